"""Rewrites that turn ops with no kernel of their own into ops that have one."""

import math
from typing import Any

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
from ...graph.padding import explicit_pads
from ...graph.query import is_constant, operand, optional_operand
from .numbers import Fixed


def _ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@rule("ConvTranspose")
def interleave_phases(node: ir.Node, edit: Editor) -> None:
    """ConvTranspose  →  one Conv with a set of channels for each output phase, then a shuffle"""
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    fixed, given = Fixed.of(node.inputs[1]), optional_operand(node, 2)
    bias, pads, dtype = Fixed.of(given), explicit_pads(node), dtype_of(node.inputs[0])
    known = before and after and fixed and pads is not None and (bias or given is None)
    if not (known and dtype in (np.float32, np.float16)) or min(pads or [0]) < 0:
        return
    assert before and after and fixed and pads is not None
    rank, groups = len(before) - 2, attribute(node, "group", 1)
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    weights = fixed.real
    spans = [(k - 1) * d + 1 for k, d in zip(weights.shape[2:], dilations)]
    taps = [-(-span // stride) for span, stride in zip(spans, strides)]
    spread = np.zeros([*weights.shape[:2], *np.multiply(taps, strides)], np.float32)
    places: Any = (..., *(slice(0, span, d) for span, d in zip(spans, dilations)))
    spread[places] = weights
    # Output position q × stride + phase is the sum over t of x[q - t] × w[t × stride + phase].
    split = spread.reshape(groups, before[1] // groups, -1, *np.stack([taps, strides], 1).flat)
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    arranged = np.flip(split, tuple(tap_axes)).transpose(0, *phase_axes, 2, 1, *tap_axes)
    phases, features = math.prod(strides), after[1] // groups
    sizes = [
        max(-(-(pad + size) // stride), old)
        for pad, size, stride, old in zip(pads, after[2:], strides, before[2:])
    ]
    inputs = [arranged.reshape(after[1] * phases, -1, *taps).astype(dtype)]
    if bias:
        inputs.append(np.repeat(bias.real.reshape(groups, 1, -1), phases, 1).ravel().astype(dtype))
    margins = [tap - 1 for tap in taps] + [new - old for new, old in zip(sizes, before[2:])]
    y = edit.op("Conv", node.inputs[0], *inputs, group=groups, pads=margins, kernel_shape=taps)
    y = edit.reshape(y, [before[0], groups, *strides, features, *sizes])
    pairs = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = edit.transpose(y, [0, 1, 2 + rank, *pairs])
    y = edit.reshape(y, [*after[:2], *np.multiply(sizes, strides)])
    ends = _ints(*np.add(pads[:rank], after[2:]))
    edit.replace(node, edit.op("Slice", y, _ints(*pads[:rank]), ends, _ints(*range(2, 2 + rank))))


@rule("GroupNormalization")
def normalize_groups(node: ir.Node, edit: Editor) -> None:
    """GroupNormalization  →  LayerNormalization of each group, then a scale and a bias"""
    shape, sizes = static_shape(node.inputs[0]), static_shape(node.inputs[1])
    if not shape or not sizes or len(shape) < 2:
        return
    groups = attribute(node, "num_groups")
    x = edit.reshape(operand(node, 0), [shape[0], groups, shape[1] // groups, *shape[2:]])
    one, epsilon = np.ones(1, dtype_of(x)), attribute(node, "epsilon", 1e-5)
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
        fixed = first is not None and second is not None
        scale = first * second if fixed else edit.op("Mul", node.inputs[1], node.inputs[4])  # type: ignore[operator]
        operands.append(edit.op("DequantizeLinear", bias, scale, axis=0))
    y = edit.op("Conv" if convolves else "MatMul", *operands, **node.attributes)
    edit.replace(node, edit.op("QuantizeLinear", y, *node.inputs[6:8]))


RULES = (interleave_phases, normalize_groups, keep_axes_of_groups, spell_out_quantization)
