"""Ops whose results are known, wholly or in part, because a tensor is constant or empty."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import Declined, Editor, attribute, dtype_of, is_op, rule, static_shape
from ....graph.arrays import Array, concat, spells_out
from ....graph.evaluate import evaluate
from ....graph.ops import Gemm, Pad, Trait, constant_node_tensor, ops_with
from ....graph.query import is_constant, is_read, subgraphs
from ...terms import identity_of
from ..values import working_type

_EMPTY_REDUCTIONS = {
    **dict.fromkeys(("ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "GlobalMaxPool"), "largest"),
    "ReduceMin": "smallest",
    "ReduceProd": "product",
}
_TABLES = ("MelWeightMatrix", "Range")


def _filled(edit: Editor, output: ir.Value, value: Array | np.ndarray | float) -> Array:
    shape, dtype = static_shape(output), dtype_of(output)
    if shape is None or dtype is None:
        raise Declined("a shape is not static")
    if not isinstance(value, Array):
        value = Array(edit, edit.constant(np.asarray(value).astype(dtype)))
    return value.reshape().expand(*shape)


def _is_empty(value: ir.Value | None) -> bool:
    return 0 in (static_shape(value) or ())


@rule()
def drop_empty_work(node: ir.Node, edit: Editor) -> None:
    """an op whose results have no elements, or no readers  →  constants"""
    read = [value for value in node.outputs if is_read(value)]
    if not all(map(_is_empty, read)) or subgraphs(node):
        return
    if read and is_op(node, "Identity") and is_constant(node.inputs[0]):
        return
    empties = {y: edit.constant(np.zeros(static_shape(y) or (), dtype_of(y))) for y in read}
    edit.replace(node, *map(empties.get, node.outputs))


@spells_out("Concat")
def drop_empty_parts(node: ir.Node, *parts: Array) -> Array | None:
    """Concat(…, empty, …)  →  Concat of the others"""
    kept = [part for part in parts if part.size]
    return concat(kept, attribute(node, "axis")) if 0 < len(kept) < len(parts) else None


@spells_out("Split")
def split_without_empty_parts(node: ir.Node, x: Array, *_: Array | None) -> list[Array] | None:
    """Split with an empty part  →  Slices"""
    if not any(map(_is_empty, node.outputs)):
        return None
    axis, parts, start = attribute(node, "axis", 0), [], 0
    for value in node.outputs:
        stop = start + Array(x.edit, value).shape[axis]
        parts.append(x.part(axis, start, stop))
        start = stop
    return parts


@spells_out(*ops_with(Trait.REDUCES), "MatMul", "Gemm", "Gather", "GatherElements", "GatherND")
def combine_nothing(node: ir.Node, x: Array, *_: Array | None) -> Array | None:
    """a reduction or a product over no elements  →  its identity"""
    if x.size:
        return None
    dtype, (output,) = working_type(x.value), node.outputs
    reduction = _EMPTY_REDUCTIONS.get(node.op_type, "sum")
    start = reduction == "smallest" if x.dtype == bool else identity_of(reduction, dtype)
    result = _filled(x.edit, output, start)
    gemm = Gemm.of(node)
    if is_op(node, "Gemm") and gemm.bias is not None:
        return result + Array(x.edit, gemm.bias) * gemm.beta
    return result


@spells_out("Pad")
def pad_nothing(node: ir.Node, x: Array, pads: Array, *others: Array | None) -> Array | None:
    """Pad of an empty tensor, or one that crops it all  →  its value throughout"""
    pad = Pad.of(node)
    if pad.widths is None or pad.mode != "constant":
        return None
    if all(size + min(0, a) + min(0, b) > 0 for size, (a, b) in zip(x.shape, pad.widths)):
        return None
    return _filled(x.edit, node.outputs[0], others[0] if others and others[0] else 0)


@spells_out("ScatterElements", "ScatterND")
def scatter_nothing(node: ir.Node, x: Array, indices: Array, updates: Array) -> Array | None:
    """a scatter of no updates  →  its data"""
    return None if updates.size else x


@spells_out("ConstantOfShape")
def repeat_value(node: ir.Node, shape: Array) -> Array:
    """ConstantOfShape  →  Expand of its value"""
    shape.fixed("shape")
    value = attribute(node, "value")
    return _filled(shape.edit, node.outputs[0], 0 if value is None else value.numpy())


@spells_out("Constant")
def unwrap_constant(node: ir.Node, edit: Editor) -> Array | None:
    """Constant  →  its tensor"""
    tensor = constant_node_tensor(node)
    if tensor is None or tensor.dtype == ir.DataType.STRING:
        return None
    return Array(edit, edit.constant(tensor.numpy()))


@spells_out("Shape", "Size")
def measure(node: ir.Node, x: Array) -> Array:
    """Shape(x), Size(x)  →  constant"""
    sizes = x.shape[attribute(node, "start") : attribute(node, "end")]
    return x.like(np.array(sizes if is_op(node, "Shape") else math.prod(sizes), np.int64))


@spells_out("EyeLike")
def compare_positions(node: ir.Node, x: Array) -> Array:
    """EyeLike  →  row + k = column"""
    rows, columns = x.shape
    offset = int(np.clip(attribute(node, "k", 0), -rows, columns))
    return (x.positions(rows, 1) + offset).equals(x.positions(columns))


@spells_out(*_TABLES)
def store_table(node: ir.Node, *settings: Array) -> Array:
    """a range or a mel matrix that was too large to fold  →  constant"""
    for each in settings:
        each.fixed("size")
    results = evaluate(node, settings[0].edit.opset)
    if results is None:
        raise Declined("it cannot be computed from these constants")
    return settings[0].like(results[0])


RULES = (
    drop_empty_work,
    drop_empty_parts,
    split_without_empty_parts,
    combine_nothing,
    pad_nothing,
    scatter_nothing,
    repeat_value,
    unwrap_constant,
    measure,
    compare_positions,
    store_table,
)
