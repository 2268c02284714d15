"""Slicing, gathering, padding and repeating in the forms that a target takes."""

from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, constant, dtype_of, require, rule
from tvm_ext.graph.ops import Pad, Slice, Trait, axis_of, block_shuffle, ops_with
from tvm_ext.graph.query import operand, optional_operand
from tvm_ext.profiles import Limit

from ..drafting import (
    Shape,
    around,
    dims,
    finish,
    ints,
    joined,
    known,
    padded,
    require_small,
    reshaped,
    sliced,
    swapped,
    taken,
    typed_like,
)

_WIDEST_CONCAT = 8


def _parts(node: ir.Node) -> dict[int, range]:
    dims(node.outputs[0])
    return known(Slice.of(node).ranges, "the bounds")


@rule("Slice")
def slice_each_axis(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """x[a:b, c:d]  →  x[a:b][:, c:d]"""
    value = operand(node, 0)
    parts = _parts(node)
    if len(parts) != 1:
        for axis, part in parts.items():
            value = sliced(edit, value, {axis: part})
        edit.replace(node, value)


@rule("Slice")
def slice_by_pooling(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """x[…, ::2, ::2]  →  a 1×1 MaxPool of stride 2"""
    x = operand(node, 0)
    parts = _parts(node)
    strided = {axis: part.step for axis, part in parts.items() if part.step != 1}
    if strided == {2: 2, 3: 2} and len(dims(x)) == 4 and dtype_of(x) == np.float32:
        spans = {axis: range(part[0], part[-1] + 1) for axis, part in parts.items()}
        whole = {a: s for a, s in spans.items() if a < 2 or s.start or s.stop < dims(x)[a] - 1}
        view = sliced(edit, x, whole)
        edit.replace(node, edit.op("MaxPool", view, kernel_shape=[1, 1], strides=[2, 2]))


@rule("Slice")
def slice_without_step(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """x[a:b:s]  →  one column of x seen as rows of s, or else a Gather"""
    x = operand(node, 0)
    parts = _parts(node)
    if len(parts) != 1:
        return
    ((axis, part),) = parts.items()
    outer, size, inner = around(dims(x), axis)
    span = len(part) * part.step
    start = min(part.start, size - span)
    if len(part) == 1 or part.step == 1:
        edit.replace(node, sliced(edit, x, parts))
    elif part.step < 0 or start < 0:
        edit.replace(node, edit.op("Gather", x, ints(part), axis=axis))
    else:
        rows = sliced(edit, x, {axis: range(start, start + span)})
        rows = reshaped(edit, rows, (1, outer * len(part), part.step, inner))
        column = part.start - start
        finish(edit, node, sliced(edit, rows, {2: range(column, column + 1)}))


@rule("Gather")
def gather_by_slice(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Gather(x, i)  →  x[i : i + 1], and likewise a run of indices"""
    x = operand(node, 0)
    indices = constant(node.inputs[1])
    if indices is None or not indices.size:
        return
    axis = axis_of(node) % len(dims(x))
    size = dims(x)[axis]
    require(((indices >= -size) & (indices < size)).all(), "an index is out of range")
    flat = indices.ravel() % size
    if (np.diff(flat) == 1).all():
        finish(edit, node, taken(edit, x, axis, flat.tolist()))


@rule("Gather")
def gather_rows(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Gather  →  a Gather of rows by a flat list of indices, between Transposes"""
    x = operand(node, 0)
    indices = operand(node, 1)
    outer, size, inner = around(dims(x), axis_of(node))
    rows = swapped(edit, reshaped(edit, x, (outer, size, inner)), 0, 1)
    picked = edit.op("Gather", rows, reshaped(edit, indices, [prod(dims(indices))]), axis=0)
    finish(edit, node, swapped(edit, picked, 0, 1))


@rule("Expand", "Tile")
def repeat_by_concat(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Expand(x) or Tile(x)  →  Concat(x, x, …), doubling where there are many copies"""
    x = operand(node, 0)
    result = dims(node.outputs[0])
    value = reshaped(edit, x, (1,) * (len(result) - len(dims(x))) + dims(x))
    for axis in reversed(range(len(result))):
        count = result[axis] // dims(value)[axis]
        odd = []
        while count > _WIDEST_CONCAT:
            if count % 2:
                odd.append(value)
            value = joined(edit, [value, value], axis)
            count //= 2
        value = joined(edit, [value] * count + odd, axis)
    edit.replace(node, value)


def _fill(node: ir.Node) -> np.ndarray:
    fill = known(Pad.of(node).fill, "the value")
    return typed_like(operand(node, 0), fill).reshape(())


@rule("Pad")
def pad_all_axes(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Pad(x, pads, axes)  →  Pad(x, pads for every axis)"""
    if optional_operand(node, 3) is not None:
        pad = Pad.of(node)
        widths = known(pad.widths, "the pads")
        edit.replace(node, padded(edit, operand(node, 0), widths, pad.stated_mode, _fill(node)))


@rule("Pad")
def pad_by_concat(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Pad  →  Concat with constants, or with Slices of the input"""
    value = operand(node, 0)
    pad = Pad.of(node)
    dims(node.outputs[0])
    for axis, (before, after) in enumerate(known(pad.widths, "the pads")):
        kept = range(max(-before, 0), dims(value)[axis] + min(after, 0))
        require(kept, "it crops the whole input")
        value = sliced(edit, value, {axis: kept})
        before, after = max(before, 0), max(after, 0)
        if pad.mode == "constant":
            shape = dims(value)
            pieces = [
                *_border(node, shape, axis, before),
                value,
                *_border(node, shape, axis, after),
            ]
            value = joined(edit, pieces, axis)
        else:
            sources = np.pad(np.arange(len(kept)), (before, after), pad.mode)
            runs = np.split(sources, np.flatnonzero(np.diff(sources) != 1) + 1)
            value = joined(edit, [taken(edit, value, axis, run.tolist()) for run in runs], axis)
    edit.replace(node, value)


def _border(node: ir.Node, shape: Shape, axis: int, width: int) -> list[ir.Value | np.ndarray]:
    """The constant that a Pad puts on one side of an axis, if it puts any."""
    if not width:
        return []
    block = (*shape[:axis], width, *shape[axis + 1 :])
    require_small(*block)
    return [np.full(block, _fill(node))]


@rule(*ops_with(Trait.RESHAPES))
def view_to_reshape(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Unsqueeze, Squeeze or Flatten  →  Reshape to a constant shape"""
    edit.replace(node, edit.reshape(operand(node, 0), dims(node.outputs[0])))


@rule("DepthToSpace", "SpaceToDepth")
def shuffle_by_transpose(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """DepthToSpace or SpaceToDepth  →  Reshape, Transpose, Reshape"""
    x = operand(node, 0)
    shape, order = block_shuffle(node, dims(x))
    finish(edit, node, edit.transpose(reshaped(edit, x, shape), order))
