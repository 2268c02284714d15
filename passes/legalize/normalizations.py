"""Normalizations in terms of LayerNormalization or of plain arithmetic."""

from collections.abc import Sequence
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, is_op, require, rule
from tvm_ext.graph.ops import Reduce, Trait, axis_of, epsilon_of, ops_with
from tvm_ext.graph.query import is_read, operand, optional_operand
from tvm_ext.profiles import Limit

from ..drafting import arithmetic, around, dims, float_type, known, reduced, reshaped, typed_like

_BY_GROUP = ops_with(Trait.NORMALIZES | Trait.SPANS_IMAGE)
_SCALE_PER_CHANNEL_SINCE = 21  # before it, a GroupNormalization has one for each group


def _require_one_result(node: ir.Node) -> None:
    read = any(map(is_read, node.outputs[1:]))
    require(not read, "its statistics are read")


def _require_wide(x: ir.Value) -> None:
    require(float_type(x).itemsize >= 4, "its squares could overflow in half precision")


def _standardized(edit: Editor, x: ir.Value, axes: Sequence[int], epsilon: float) -> ir.Value:
    """The sequence that exporters write for a LayerNormalization, and that tools fuse."""
    _require_wide(x)
    centred = edit.op("Sub", x, reduced(edit, "ReduceMean", x, axes))
    variance = reduced(edit, "ReduceMean", arithmetic(edit, "Pow", centred, 2), axes)
    return edit.op("Div", centred, edit.op("Sqrt", arithmetic(edit, "Add", variance, epsilon)))


def _rows(node: ir.Node) -> tuple[int, int, int]:
    """The input's shape with each set of elements that is normalized together as one row."""
    shape = dims(node.inputs[0])
    if is_op(node, "LayerNormalization"):
        return 1, *around(shape, axis_of(node), -1)[:2]
    groups = attribute(node, "num_groups", shape[1])
    return shape[0], groups, prod(shape[1:]) // groups


def _scaled(edit: Editor, node: ir.Node, rows: ir.Value) -> ir.Value:
    """Give normalized rows the input's shape, then the node's scale and bias."""
    shape = dims(node.inputs[0])
    parameters = [optional_operand(node, index) for index in (1, 2)]
    per_group = is_op(node, "GroupNormalization") and edit.opset < _SCALE_PER_CHANNEL_SINCE
    result = rows if per_group else reshaped(edit, rows, shape)
    for op, value in zip(("Mul", "Add"), parameters):
        if value is None:
            continue
        if is_op(node, *_BY_GROUP):
            value = reshaped(edit, value, (*dims(value), *[1] * (len(dims(result)) - 2)))
        result = edit.op(op, result, value)
    return reshaped(edit, result, shape)


@rule("LayerNormalization", *_BY_GROUP)
def normalize_by_layer_norm(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """InstanceNormalization(x)  →  LayerNormalization over the last axis of Reshape(x)"""
    _require_one_result(node)
    rows = reshaped(edit, operand(node, 0), _rows(node))
    epsilon = epsilon_of(node)
    if edit.opset < 17:
        normal = _standardized(edit, rows, [2], epsilon)
    else:
        ones = typed_like(rows, np.ones(dims(rows)[-1]))
        normal = edit.op("LayerNormalization", rows, ones, axis=-1, epsilon=epsilon)
    edit.replace(node, _scaled(edit, node, normal))


@rule("BatchNormalization", *ops_with(Trait.NORMALIZES))
def spell_out_normalization(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """LayerNormalization(x)  →  (x − mean) / Sqrt(variance + ε) · scale + bias, and the like"""
    _require_one_result(node)
    x = operand(node, 0)
    epsilon = epsilon_of(node)
    rank = len(dims(x))
    if is_op(node, "BatchNormalization"):
        require(len(node.outputs) == 1, "it is in training mode")
        require(all(v and v.dtype == x.dtype for v in node.inputs), "its inputs differ in type")
        column = (*dims(node.inputs[1]), *[1] * (rank - 2))
        scale, bias, mean, variance = (
            reshaped(edit, operand(node, i), column) for i in range(1, 5)
        )
        gain = edit.op("Div", scale, edit.op("Sqrt", arithmetic(edit, "Add", variance, epsilon)))
        result = edit.op("Add", edit.op("Mul", edit.op("Sub", x, mean), gain), bias)
    elif is_op(node, "LpNormalization"):
        _require_wide(x)
        is_l1 = attribute(node, "p", 2) == 1
        norm = reduced(edit, "ReduceL1" if is_l1 else "ReduceL2", x, [axis_of(node) % rank])
        # A row of zeros stays zero.
        result = edit.op("Div", x, arithmetic(edit, "Max", norm, np.finfo(float_type(x)).tiny))
    elif is_op(node, "RMSNormalization"):
        _require_wide(x)
        trailing = known(Reduce.of(node).axes, "the axes")
        power = reduced(edit, "ReduceMean", edit.op("Mul", x, x), trailing)
        normal = edit.op("Div", x, edit.op("Sqrt", arithmetic(edit, "Add", power, epsilon)))
        result = edit.op("Mul", normal, node.inputs[1])
    elif is_op(node, "MeanVarianceNormalization"):
        _require_wide(x)
        axes = [each % rank for each in Reduce.of(node).stated_axes or range(rank)]
        centred = edit.op("Sub", x, reduced(edit, "ReduceMean", x, axes))
        spread = edit.op(
            "Sqrt", reduced(edit, "ReduceMean", edit.op("Mul", centred, centred), axes)
        )
        guarded = arithmetic(edit, "Add", spread, epsilon)
        result = edit.op("Div", centred, guarded)
    else:
        result = _scaled(
            edit, node, _standardized(edit, reshaped(edit, x, _rows(node)), [2], epsilon)
        )
    edit.replace(node, result)


@rule("LayerNormalization", "MaxPool")
def drop_unread_outputs(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """y, indices = MaxPool(x)  →  y = MaxPool(x), if nothing reads the indices"""
    if len(node.outputs) > 1 or attribute(node, "storage_order"):
        _require_one_result(node)
        edit.replace(node, edit.like(node, *node.inputs, storage_order=None))
