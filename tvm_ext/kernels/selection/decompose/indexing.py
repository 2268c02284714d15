"""Ops that pick, place or mask elements by their positions."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....graph import attribute, require
from ....graph.arrays import Array, spells_out
from ....graph.ops import Pad, axis_of
from ...access import dense_strides
from ..internal import Taps, resample


def _row_numbers(indices: Array, sizes: Sequence[int]) -> Array:
    """Coordinates on the last axis as one number each, in a grid of these sizes."""
    total = indices.like(np.zeros((), np.int64))
    for coordinate, size, stride in zip(indices.unstack(-1), sizes, dense_strides(sizes)):
        total += (coordinate + size).where(coordinate < 0, coordinate) * stride
    return total.expand(*indices.shape[:-1])


@spells_out("GatherND")
def gather_rows(node: ir.Node, x: Array, indices: Array) -> Array:
    """GatherND  →  Gather of rows"""
    first = attribute(node, "batch_dims", 0)
    last = first + indices.shape[-1]
    batch, sizes = x.shape[:first], x.shape[first:last]
    require(last <= x.rank and batch == indices.shape[:first], "its indices do not fit its data")
    rows = _row_numbers(indices.cast(np.int64), sizes).reshape(math.prod(batch), -1)
    if math.prod(batch) > 1:
        rows += x.positions(math.prod(batch), 1, np.int64) * math.prod(sizes)
    picked = x.reshape(math.prod(x.shape[:last]), *x.shape[last:]).take(rows, 0)
    return picked.reshape(*indices.shape[:-1], *x.shape[last:])


@spells_out("ScatterND")
def scatter_rows(node: ir.Node, x: Array, indices: Array, updates: Array) -> Array:
    """ScatterND  →  ScatterElements of rows"""
    depth = indices.shape[-1]
    fits = depth <= x.rank and updates.shape == indices.shape[:-1] + x.shape[depth:]
    require(fits, "its updates do not fit its indices and data")
    rows = _row_numbers(indices.cast(np.int64), x.shape[:depth]).reshape(-1, 1)
    updates = updates.reshape(rows.size, -1)
    matrix = x.reshape(-1, updates.shape[1])
    result = matrix.op("ScatterElements", rows.expand(*updates.shape), updates, **node.attributes)
    return result.reshape(*x.shape)


@spells_out("MaxUnpool")
def scatter_maxima(node: ir.Node, x: Array, indices: Array, shape: Array | None = None) -> Array:
    """MaxUnpool  →  ScatterElements into zeros"""
    result = Array(x.edit, node.outputs[0])
    zeros = x.like(0).expand(result.size)
    return zeros.op("ScatterElements", indices.reshape(-1), x.reshape(-1)).reshape(*result.shape)


@spells_out("OneHot")
def compare_classes(node: ir.Node, indices: Array, depth: Array, values: Array) -> Array:
    """OneHot  →  Where(index = class, on, off)"""
    count, axis = int(depth.fixed("depth").item()), axis_of(node) % (indices.rank + 1)
    index = indices.cast(np.int64).reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
    position = (index + count).where(index < 0, index).clip(-1, count).cast(np.int32)
    off, on = values.unstack(0)
    return on.where(position.equals(indices.positions(count, indices.rank - axis)), off)


@spells_out("Hardmax")
def mark_largest(node: ir.Node, x: Array) -> Array:
    """Hardmax  →  ArgMax = position"""
    axis = axis_of(node) % x.rank
    first = x.op("ArgMax", axis=axis).cast(np.int32)
    return first.equals(x.positions(x.shape[axis], x.rank - 1 - axis))


@spells_out("Trilu")
def mask_triangle(node: ir.Node, x: Array, k: Array | None = None) -> Array:
    """Trilu  →  Where(row + k against column, x, 0)"""
    rows, columns = x.shape[-2:]
    diagonal = x.positions(rows, 1)
    if k is not None:
        diagonal += k.reshape().clip(-rows, columns).cast(np.int32)
    column = x.positions(columns)
    return x.where(column >= diagonal if attribute(node, "upper", 1) else column <= diagonal, 0)


@spells_out("ReverseSequence")
def reverse_starts(node: ir.Node, x: Array, lengths: Array) -> Array:
    """ReverseSequence  →  a table of times for each sample"""
    axis = attribute(node, "time_axis", 0)
    time = x.positions(x.shape[axis], x.rank - 1 - axis)
    length = lengths.cast(np.int32).reshape(-1, *[1] * (x.rank - 2 + axis))
    source = (length - 1 - time).where(time < length, time)
    return resample(x, {axis: Taps(source.reshape(1, *source.shape))})


@spells_out("Pad")
def repeat_edges(node: ir.Node, x: Array, *_: Array | None) -> Array | None:
    """Pad that repeats its input  →  a table of positions for each axis"""
    pad = Pad.of(node)
    if pad.mode == "constant" or pad.widths is None:
        return None
    tables = {}
    for axis, (before, after) in enumerate(pad.widths):
        kept = np.arange(max(0, -before), x.shape[axis] - max(0, -after), dtype=np.int32)
        require(kept.size, "it crops everything")
        if before or after:
            positions = np.pad(kept, (max(0, before), max(0, after)), pad.mode)
            tables[axis] = Taps(x.like(positions.reshape(1, -1, *[1] * (x.rank - 1 - axis))))
    return resample(x, tables) if tables else x


RULES = (
    gather_rows,
    scatter_rows,
    scatter_maxima,
    compare_classes,
    mark_largest,
    mask_triangle,
    reverse_starts,
    repeat_edges,
)
