"""Operators that read or write at places that a tensor of indices names.

But for `take`'s modes, the hosts leave an index out of range undefined.
"""

import numpy as np
import onnx_ir as ir

from ....graph import constant, dtype_of, require
from ...operator_names import SCATTER_REDUCTIONS
from ..call import NUMBERS, HostCall, ints, lifts, rank, sizes
from ..nests import leaves


def _as_int64(c: HostCall, indices: ir.Value) -> ir.Value:
    require(str(dtype_of(indices)).startswith(("int", "uint")), "the indices are no integers")
    return c.cast(indices, "int64")


def _as_indices(c: HostCall, indices: ir.Value) -> ir.Value:
    """The indices, for an op that takes both int32 and int64."""
    return indices if indices.dtype == ir.DataType.INT32 else _as_int64(c, indices)


def _as_points(c: HostCall, indices: ir.Value) -> ir.Value:
    """Indices with each point's coordinates on the last axis. Relay has them on the first."""
    require(0 not in sizes(c.x) + sizes(indices), "a tensor is empty")
    indices = _as_int64(c, indices)
    return c.transpose(indices, [*range(1, rank(indices)), 0]) if c.is_relay else indices


def _reduction(c: HostCall) -> str:
    name = c.attr("reduction", "mode")
    require(name in SCATTER_REDUCTIONS, "ONNX has no such reduction")
    if name != "update":
        c.needs(*NUMBERS)
    return SCATTER_REDUCTIONS[name]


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


@lifts("gather", "gather_elements")
def _gather_elements(c: HostCall) -> ir.Value:
    x, indices = c.tensors(2)
    require(0 not in sizes(x) + sizes(indices), "a tensor is empty")
    return c.op("GatherElements", x, _as_indices(c, indices), axis=c.attr("axis"))


@lifts("gather_nd")
def _gather_nd(c: HostCall) -> ir.Value:
    x, indices = c.tensors(2)
    return c.op("GatherND", x, _as_points(c, indices), batch_dims=c.attr("batch_dims"))


@lifts("adv_index", "index_tensor")
def _index_tensor(c: HostCall) -> ir.Value:
    """NumPy's `x[i, j, ...]`, where the indices broadcast against each other."""
    x, *indices = leaves(c.args)
    require(indices and 0 not in sizes(x) + c.shape, "a tensor is empty")
    if len(indices) == 1:
        return c.op("Gather", x, _as_indices(c, indices[0]), axis=0)
    shape = (*np.broadcast_shapes(*map(sizes, indices)), 1)
    columns = [c.reshape(_as_int64(c, each), [*sizes(each), 1]) for each in indices]
    columns = [c.op("Expand", column, ints(shape)) for column in columns]
    return c.op("GatherND", x, c.op("Concat", *columns, axis=-1))


@lifts("scatter_elements")
def _scatter_elements(c: HostCall) -> ir.Value:
    x, indices, updates = c.tensors(3)
    axis = c.attr("axis") % rank(x)
    # The hosts flatten the axes on each side of `axis`, so only the first of a side may be short.
    pairs = enumerate(zip(x.shape or (), indices.shape or ()))
    short = {each for each, (whole, part) in pairs if whole != part}
    require(short <= {0, axis, axis + 1}, "hosts misplace the updates of a corner")
    indices = _as_indices(c, indices)
    return c.op("ScatterElements", x, indices, updates, axis=axis, reduction=_reduction(c))


@lifts("scatter_nd")
def _scatter_nd(c: HostCall) -> ir.Value:
    x, indices, updates = c.tensors(3)
    return c.op("ScatterND", x, _as_points(c, indices), updates, reduction=_reduction(c))


@lifts("one_hot")
def _one_hot(c: HostCall) -> ir.Value:
    """A comparison, since a negative index selects nothing here and counts back in OneHot."""
    axis = c.attr("axis") % len(c.dims)
    if c.is_relay:
        on, off = (c.cast(each, c.dtype) for each in c.tensors(3)[1:])
        require(rank(on) == rank(off) == 0, "a value is no scalar")
    else:
        values = c.attr("on_value"), c.attr("off_value")
        require(None not in values, "a value is symbolic")
        on, off = (c.constant(c.scalar(each)) for each in values)
    require(0 not in c.shape, "the tensor is empty")
    indices = _as_indices(c, c.x)
    classes = c.constant(np.arange(c.shape[axis], dtype=dtype_of(indices)))
    column = c.reshape(indices, [*c.shape[:axis], 1, *c.shape[axis + 1 :]])
    return c.op("Where", c.op("Equal", column, c.along(classes, axis)), on, off)


@lifts("reverse_sequence")
def _reverse_sequence(c: HostCall) -> ir.Value:
    x, lengths = c.tensors(2)
    leading = [c.attr(name) % rank(x) for name in ("batch_axis", "seq_axis")]
    require(len(set(leading)) == 2 and 0 not in sizes(x), "there is no batch of sequences")
    order = leading + [axis for axis in range(rank(x)) if axis not in leading]
    # The hosts take any length, and ONNX only those that fit.
    steps = sizes(x)[leading[1]]
    lengths = c.op("Clip", _as_int64(c, lengths), np.array(1, np.int64), np.array(steps, np.int64))
    y = c.op("ReverseSequence", c.transpose(x, order), lengths, batch_axis=0, time_axis=1)
    return c.transpose(y, np.argsort(order).tolist())
