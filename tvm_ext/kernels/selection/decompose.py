"""Rewrites that turn ops with no kernel of their own into ops that have one, or that round less."""

import math

import numpy as np
import onnx_ir as ir

from ...graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    is_op,
    producer,
    rule,
    sole_consumer,
    static_shape,
)
from ...graph.ops import Reduce, Window, epsilon_of
from ...graph.query import is_constant, operand, optional_operand
from ..window.slide import WIDEST_WINDOW
from .phases import interleave_phases


@rule("GroupNormalization")
def normalize_groups(node: ir.Node, edit: Editor) -> None:
    """GroupNormalization  →  LayerNormalization of each group, then a scale and a bias"""
    shape, sizes = static_shape(node.inputs[0]), static_shape(node.inputs[1])
    if not shape or not sizes or len(shape) < 2:
        return
    groups = attribute(node, "num_groups")
    x = edit.reshape(operand(node, 0), [shape[0], groups, shape[1] // groups, *shape[2:]])
    one, epsilon = np.ones(1, dtype_of(x)), epsilon_of(node)
    y = edit.op("LayerNormalization", x, one, axis=2, epsilon=epsilon)
    layout = [groups, sizes[0] // groups, *[1] * (len(shape) - 2)]
    scale, bias = (edit.reshape(operand(node, index), layout) for index in (1, 2))
    edit.replace(node, edit.reshape(edit.op("Add", edit.op("Mul", y, scale), bias), shape))


@rule("InstanceNormalization")
def keep_axes_of_groups(node: ir.Node, edit: Editor) -> None:
    """InstanceNorm(Reshape(x, [N, G, -1]))  →  the same on [N, G, C / G, ...]

    This is how PyTorch exports GroupNorm. Merging the axes would copy x out of channels-last order.
    """
    merge, merged = producer(node.inputs[0], "Reshape"), static_shape(node.inputs[0])
    split = sole_consumer(node.outputs[0])
    if not (merge and merged and len(merged) == 3 and split and is_op(split, "Reshape")):
        return
    shape, settings = static_shape(merge.inputs[0]), [merge.inputs[1], split.inputs[1]]
    if not shape or len(shape) < 3 or static_shape(split.outputs[0]) != shape or 0 in shape:
        return
    if shape[0] == merged[0] and shape[1] % merged[1] == 0 and all(map(is_constant, settings)):
        x = edit.reshape(operand(merge, 0), [*merged[:2], shape[1] // merged[1], *shape[2:]])
        y = edit.op("InstanceNormalization", x, *node.inputs[1:], **node.attributes)
        edit.replace(split, edit.reshape(y, shape))


@rule("AveragePool")
def average_blocks(node: ir.Node, edit: Editor) -> None:
    """AveragePool whose windows tile the input  →  ReduceMean, if the window kernel declines it"""
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    window = Window.of(node)
    if not before or not after or (window.rank <= 2 and window.kernel[-1] <= WIDEST_WINDOW):
        return
    axes = zip(before[2:], after[2:], window.kernel, window.strides)
    tiles = all(size == count * k and (count == 1 or step == k) for size, count, k, step in axes)
    unpadded = window.pads is not None and not any(window.pads)
    if tiles and unpadded and not window.is_dilated and 0 not in before:
        blocks = [size for pair in zip(after[2:], window.kernel) for size in pair]
        x = edit.reshape(operand(node, 0), [*before[:2], *blocks])
        inner = np.arange(3, 2 + len(blocks), 2, dtype=np.int64)
        edit.replace(node, edit.op("ReduceMean", x, inner, keepdims=0))


def _squared(value: ir.Value | None) -> ir.Value | None:
    """The x of x × x or of x²."""
    node = producer(value, "Mul", "Pow")
    if node is None:
        return None
    if is_op(node, "Mul"):
        return node.inputs[0] if node.inputs[0] is node.inputs[1] else None
    exponent = constant(node.inputs[1])
    plain = exponent is not None and exponent.size == 1 and exponent.ndim <= 1
    return node.inputs[0] if plain and exponent == 2 else None


@rule("Sub")
def center_variance(node: ir.Node, edit: Editor) -> None:
    """mean(x²) − mean(x)²  →  mean((x − mean(x))²)

    The first cancels when the mean is large. ONNX defines several of its norms by it.
    """
    power = producer(node.inputs[0], "ReduceMean")
    mean = producer(_squared(node.inputs[1]), "ReduceMean")
    if power is None or mean is None or _squared(power.inputs[0]) is not mean.inputs[0]:
        return
    x, reduce = operand(mean, 0), Reduce.of(mean)
    if reduce != Reduce.of(power) or reduce.stated_axes is None or reduce.is_idle:
        return
    if node.outputs[0].shape != power.outputs[0].shape or not (
        x.dtype and x.dtype.is_floating_point()
    ):
        return
    center = mean.outputs[0] if reduce.keepdims else edit.like(mean, *mean.inputs, keepdims=1)
    centered = edit.op("Sub", x, center)
    edit.replace(node, edit.like(power, edit.op("Mul", centered, centered), *power.inputs[1:]))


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


RULES = (
    interleave_phases,
    normalize_groups,
    keep_axes_of_groups,
    average_blocks,
    center_variance,
    spell_out_quantization,
)
