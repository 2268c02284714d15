"""Operators that join, cut, index or pad."""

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


@lifts("scatter_elements")
def _scatter_elements(c: HostCall) -> ir.Value:
    require(c.attr("reduction") == "update", "it accumulates")
    return c.op("ScatterElements", *c.tensors(3), axis=c.attr("axis"))


@lifts("take")
def _take(c: HostCall) -> ir.Value:
    x, indices = c.tensors(2)
    axis, mode = c.attr("axis"), c.attr("mode")
    require(not c.attr("batch_dims") and mode in ("fast", "clip", "wrap"), "ONNX has no such mode")
    require(indices.dtype in (ir.DataType.INT32, ir.DataType.INT64), "ONNX has no such indices")
    length = int(np.prod(sizes(x))) if axis is None else sizes(x)[axis]
    if axis is None:
        x, axis = c.reshape(x, [length]), 0
    return c.op("Gather", x, _in_range(c, indices, length, mode), axis=axis)


def _in_range(c: HostCall, indices: ir.Value, length: int, mode: str) -> ir.Value | np.ndarray:
    """The indices, clipped to the axis or wrapped around it as `mode` says."""
    if mode == "fast":
        return indices
    dtype = dtype_of(indices)
    first, last, count = np.array(0, dtype), np.array(length - 1, dtype), np.array(length, dtype)
    fixed = constant(indices)
    if fixed is not None:
        return np.asarray(fixed.clip(first, last) if mode == "clip" else fixed % count, dtype)
    return c.op("Clip", indices, first, last) if mode == "clip" else c.op("Mod", indices, count)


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
