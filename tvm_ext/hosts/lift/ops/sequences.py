"""Running sums, sorts and Fourier transforms."""

import math

import onnx_ir as ir

from ....graph import dtype_of, require
from ..call import HostCall, ints, lifts, rank, sizes
from ..nests import Nest, tensors_of

_WIDE_NUMBERS = ("float", "int32", "int64")


@lifts("cumsum")
def _cumsum(c: HostCall) -> ir.Value:
    require(c.dtype.startswith(_WIDE_NUMBERS), "ONNX has no such op for this dtype")
    x, axis = c.cast(c.x, c.dtype), c.attr("axis")
    if axis is None:
        x, axis = c.reshape(x, c.shape), 0
    exclusive = int(bool(c.attr("exclusive")))
    return c.op("CumSum", x, ints([axis]).reshape(()), exclusive=exclusive)


@lifts("topk", "sort", "argsort")
def _top_k(c: HostCall) -> Nest:
    """The hosts' sorts are stable in both directions, as TopK is."""
    require(str(dtype_of(c.x)).startswith(_WIDE_NUMBERS), "hosts cannot sort it")
    require(c.dims and 0 not in c.dims, "there is nothing to sort")
    axis = c.attr("axis") % len(c.dims)
    count, length = c.dims[axis], (c.x.shape or ())[axis]
    require(count and isinstance(length, int) and count <= length, "the axis may be too short")
    largest = not c.attr("is_ascend") if c.is_relay else c.attr("largest", "descending")
    node = c.drafts.node("TopK", [c.x, ints([count or 0])], 2, axis=axis, largest=int(largest))
    values, indices = node.outputs
    wanted = {"sort": "values", "argsort": "indices"}.get(c.name) or c.attr("ret_type")
    if wanted == "values":
        return values
    *_, of_indices = tensors_of(c.kind)
    if of_indices.dtype != "int64":
        indices = c.cast(indices, of_indices.dtype)
    return indices if wanted == "indices" else (values, indices)


@lifts("dft")
def _dft(c: HostCall) -> Nest:
    """A transform along the last axis, of real and imaginary parts that are two tensors."""
    c.needs("float32", "float64")
    parts = c.tensors(2)
    require(parts[1].dtype == c.x.dtype and sizes(parts[1]) == c.shape, "the parts differ")
    require(c.shape and 0 not in c.shape, "there is no signal")
    column = ints([math.prod(c.shape[:-1]), c.shape[-1], 1])
    signal = c.op("Concat", *(c.op("Reshape", part, column) for part in parts), axis=-1)
    spectrum = c.op("DFT", signal, None, ints([-2]).reshape(()), inverse=int(c.attr("inverse")))
    halves = c.drafts.node("Split", [spectrum, ints([1, 1])], 2, axis=-1).outputs
    return tuple(c.op("Reshape", half, ints(c.shape)) for half in halves)


@lifts("stft")
def _stft(c: HostCall) -> ir.Value:
    c.needs("float32", "float64")
    x, window = c.tensors(2)
    length = c.attr("n_fft")
    require(sizes(window) == (length,) == (c.attr("win_length"),), "the window is not one frame")
    require(rank(x) == 2 and 0 not in c.shape, "there is no batch of frames")
    signal, step = c.reshape(x, [*sizes(x), 1]), ints([c.attr("hop_length")]).reshape(())
    onesided = int(c.attr("onesided"))
    frames = c.op("STFT", signal, step, c.cast(window, c.dtype), onesided=onesided)
    y = c.transpose(frames, [0, 2, 1, 3])
    return c.op("Div", y, c.scalar(math.sqrt(length))) if c.attr("normalized") else y
