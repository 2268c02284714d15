"""Operators that join, cut, mask or pad."""

import numpy as np
import onnx_ir as ir

from ....graph import constant, dtype_of, require
from ..call import NUMBERS, HostCall, ints, lifts, rank, sizes, static
from ..nests import Nest, fields, tensors_of

# Relax pads with the constant in any other mode.
_RELAX_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@lifts("concatenate", "concat", "stack")
def _concat(c: HostCall) -> ir.Value:
    axis = c.attr("axis")
    given = fields(c.args[0])
    parts = [part for part in given if isinstance(part, ir.Value)]
    require(axis is not None and len(parts) == len(given), "it flattens")
    axis %= len(c.dims)
    if c.name == "stack":
        require(0 not in c.shape, "the tensor is empty")
        parts = [c.reshape(part, [*c.shape[:axis], 1, *c.shape[axis + 1 :]]) for part in parts]
    return c.op("Concat", *parts, axis=axis)


@lifts("split")
def _split(c: HostCall) -> Nest:
    axis = c.attr("axis") % len(c.dims)
    require(isinstance(c.kind, tuple), "there is one part")
    lengths = static(tuple(part.dims[axis] if part.dims else None for part in tensors_of(c.kind)))
    require(sum(lengths) == sizes(c.x)[axis], "the parts overlap")
    return tuple(c.drafts.node("Split", [c.x, ints(lengths)], len(lengths), axis=axis).outputs)


@lifts("strided_slice")
def _strided_slice(c: HostCall) -> ir.Value:
    begin = c.attr("begin")
    shape = sizes(c.x)
    require(begin and 0 not in c.shape, "the bounds are symbolic or the result is empty")
    axes = [axis % len(shape) for axis in c.attr("axes") or range(len(begin))]
    steps = [] if c.attr("slice_mode") == "size" else c.attr("strides", default=[])
    require(set(steps[len(axes) :]) <= {1}, "it has more strides than starts")
    steps = [*steps, *[1] * len(axes)][: len(axes)]
    require(None not in [*begin, *steps], "a bound is symbolic")
    require(all(c.shape[a] == n for a, n in enumerate(shape) if a not in axes), "bounds are short")
    starts, ends = [], []
    for axis, given, step in zip(axes, begin, steps):
        start, _, _ = slice(given, None, step).indices(shape[axis])
        # The end follows from the result's shape, whichever way the host spells it.
        end = start + (c.shape[axis] - 1) * step + np.sign(step)
        starts.append(start)
        ends.append(np.iinfo(np.int64).min if end < 0 else end)
    return c.op("Slice", c.x, ints(starts), ints(ends), ints(axes), ints(steps))


@lifts("slice_like")
def _slice_like(c: HostCall) -> ir.Value:
    axes = [axis for axis, size in enumerate(sizes(c.x)) if size != c.shape[axis]]
    if not axes:
        return c.op("Identity", c.x)
    return c.op("Slice", c.x, ints([0] * len(axes)), ints(c.shape)[axes], ints(axes))


@lifts("reverse", "flip")
def _flip(c: HostCall) -> ir.Value:
    require(c.shape and 0 not in c.shape, "the tensor is a scalar or empty")
    before_first = np.iinfo(np.int64).min
    return c.op("Slice", c.x, ints([-1]), ints([before_first]), ints([c.attr("axis")]), ints([-1]))


@lifts("dynamic_strided_slice")
def _dynamic_slice(c: HostCall) -> ir.Value:
    x, begin, end, steps = c.tensors(4)
    fixed = constant(steps)
    if fixed is None or (fixed < 0).any():
        # Going backwards from before the first element, the host gives nothing and ONNX that one.
        # ONNX Runtime also reads the largest integer as "to the end" in either direction.
        lengths = np.array(sizes(x), dtype_of(end))
        zero = np.zeros_like(lengths)
        is_empty = c.op("And", c.op("Less", steps, zero), c.op("Less", begin, -lengths))
        begin = c.op("Where", is_empty, zero, begin)
        end = c.op("Where", is_empty, zero, c.op("Min", end, lengths))
    return c.op("Slice", x, begin, end, ints(range(rank(x))), steps)


@lifts("trilu", "tril", "triu")
def _triangle(c: HostCall) -> ir.Value:
    diagonal = constant(c.tensors(2)[1]) if c.is_relay else c.attr("k")
    require(diagonal is not None and np.size(diagonal) == 1, "the diagonal is not constant")
    require(len(c.dims) >= 2, "it is no matrix")
    upper = c.attr("upper", default=c.name == "triu")
    return c.op("Trilu", c.x, np.array(diagonal, np.int64).reshape(()), upper=int(upper))


@lifts("nn.pad")
def _pad(c: HostCall) -> ir.Value:
    c.needs(*NUMBERS)
    widths = np.reshape(c.attr("pad_width"), (-1, 2))
    mode = c.attr("pad_mode")
    if not c.is_relay:
        mode = _RELAX_PAD_MODES.get(mode, "constant")
    require(len(widths) == len(c.dims) and widths.min(initial=0) >= 0, "it crops")
    if mode == "reflect":
        lengths = zip(widths.max(axis=1), c.x.shape or ())
        fits = all(width < size for width, size in lengths if width and isinstance(size, int))
        require(fits, "it reflects more than once")
    pads = ints(widths.T.ravel())
    if mode != "constant":
        return c.op("Pad", c.x, pads, mode=mode)
    fill = constant(c.tensors(2)[1]) if len(c.args) > 1 else c.attr("pad_value")
    require(fill is not None and np.size(fill) == 1, "the fill value is not constant")
    return c.op("Pad", c.x, pads, np.asarray(fill).reshape(()).astype(c.dtype))


@lifts("nn.mirror_pad")
def _mirror_pad(c: HostCall) -> ir.Value:
    c.needs(*NUMBERS)
    widths = np.array(c.attr("pad_width"))
    repeats_edge = c.attr("mode") == "SYMMETRIC"
    most = np.array(sizes(c.x)) - (0 if repeats_edge else 1)
    require(widths.min() >= 0 and (widths.max(axis=1) <= most).all(), "it crops or reflects twice")
    if not repeats_edge:
        return c.op("Pad", c.x, ints(widths.T.ravel()), mode="reflect")
    y = c.x
    for axis, length in enumerate(sizes(c.x)):
        if widths[axis].any():
            y = c.op("Gather", y, np.pad(ints(range(length)), widths[axis], "symmetric"), axis=axis)
    return y
