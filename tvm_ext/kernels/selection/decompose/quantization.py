"""Quantized ops in the forms that the integer kernels take."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    require,
    rule,
    static_shape,
)
from ....graph.arrays import Array, spells_out
from ....graph.ops import Window, axis_of
from ....graph.query import optional_operand
from ..internal import BYTE_CONV, BYTE_MATMUL
from ..quantized import largest_sum


@rule("QLinearConv", "QLinearMatMul")
def spell_out_quantization(node: ir.Node, edit: Editor) -> None:
    """QLinearOp(x, w)  →  Quantize(Op(Dequantize(x), Dequantize(w)))"""
    convolves = node.op_type == "QLinearConv"
    scales = [static_shape(node.inputs[index]) for index in (1, 4, 6)]
    if None in scales or math.prod(scales[0] or ()) * math.prod(scales[2] or ()) != 1:
        return
    if len(scales[1] or ()) > 1 or (dtype_of(node.inputs[1]) != np.float32 and edit.opset < 19):
        return
    x = edit.op("DequantizeLinear", *node.inputs[:3])
    operands = [x, edit.op("DequantizeLinear", *node.inputs[3:6], axis=0 if convolves else -1)]
    if (bias := optional_operand(node, 8)) is not None:
        first, second = constant(node.inputs[1]), constant(node.inputs[4])
        scale: ir.Value | np.ndarray
        if first is not None and second is not None:
            scale = first * second
        else:
            scale = edit.op("Mul", node.inputs[1], node.inputs[4])
        operands.append(edit.op("DequantizeLinear", bias, scale, axis=0))
    y = edit.op("Conv" if convolves else "MatMul", *operands, **node.attributes)
    edit.replace(node, edit.op("QuantizeLinear", y, *node.inputs[6:8]))


@spells_out("QuantizeLinear", "DequantizeLinear")
def repeat_block_scales(node: ir.Node, x: Array, *parameters: Array | None) -> Array | None:
    """(De)QuantizeLinear in blocks  →  the same on one row for each block"""
    size = attribute(node, "block_size", 0)
    if not size:
        return None
    axis = axis_of(node) % x.rank
    blocks = -(-x.shape[axis] // size)
    whole = x.move(axis, -1).pad({-1: (0, blocks * size - x.shape[axis])})
    vectors = [each and each.move(axis, -1).reshape(-1) for each in parameters]
    require(
        all(each.size * size == whole.size for each in vectors if each), "its scales do not fit"
    )
    settings = {**node.attributes, "axis": 0, "block_size": None}
    rows = whole.reshape(-1, size).op(node.op_type, *vectors, **settings)
    return rows.reshape(*whole.shape).part(-1, 0, x.shape[axis]).move(-1, axis)


def _centered(x: Array, zero: Array | None, trailing: int) -> Array:
    """In int32, less a zero point whose vector runs along the axis with so many after it."""
    if zero is not None and zero.rank == 1:
        zero = zero.reshape(-1, *[1] * trailing) if zero.size > 1 else zero.reshape()
    return x.cast(np.int32) if zero is None else x.cast(np.int32) - zero.cast(np.int32)


def _byte_weights(weights: Array, features_first: np.ndarray | None) -> Array | None:
    """The weights for the integer kernels, if they are constant and no sum can overflow."""
    fits = features_first is not None and largest_sum(features_first) < 2**31
    return weights.cast(np.int16) if fits else None


@spells_out("MatMulInteger")
def multiply_bytes(
    node: ir.Node, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    """MatMulInteger  →  bytes × weights − zero point × the weights' sums, or a MatMul of int32"""
    right = _centered(b, b_zero, 0)
    weights = _byte_weights(right, right.data.T if right.data is not None and b.rank == 2 else None)
    if weights is None:
        return _centered(a, a_zero, 1) @ right
    product = a.internal(BYTE_MATMUL, weights, shape=[*a.shape[:-1], b.shape[1]], dtype=np.int32)
    return product + _centered(a.like(0), a_zero, 1) * right.sum(0) if a_zero else product


@spells_out("ConvInteger")
def convolve_bytes(
    node: ir.Node, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    """ConvInteger  →  bytes ∗ weights − zero point × the weights' sums, or a Conv of float64"""
    filters = _centered(w, w_zero, w.rank - 1)
    weights = _byte_weights(filters, filters.data)
    if weights is None:
        data = _centered(x, x_zero, 0).cast(np.float64)
        return data.op("Conv", filters.cast(np.float64), **node.attributes).cast(np.int64)
    shape, settings = Array(x.edit, node.outputs[0]).shape, dict(node.attributes)
    if x_zero is None:
        return x.internal(BYTE_CONV, weights, shape=shape, dtype=np.int32, **settings)
    window = Window.of(node)
    pads = window.stated_pads
    margins = {2 + axis: (pads[axis], pads[window.rank + axis]) for axis in range(window.rank)}
    settings.pop("pads", None)
    padded = x.pad(margins, x_zero.reshape())
    product = padded.internal(BYTE_CONV, weights, shape=shape, dtype=np.int32, **settings)
    sums = filters.reshape(w.shape[0], -1).sum(1).reshape(-1, *[1] * window.rank)
    return product - x_zero.reshape().cast(np.int32) * sums


RULES = (spell_out_quantization, repeat_block_scales, multiply_bytes, convolve_bytes)
