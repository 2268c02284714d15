"""Normalizations in the forms that have a formula, and that do not cancel."""

import numpy as np
import onnx_ir as ir

from ....graph import (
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
from ....graph.arrays import Array, spells_out
from ....graph.ops import Reduce, epsilon_of
from ....graph.query import is_constant, operand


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


@spells_out("BatchNormalization")
def normalize_by_batch(node: ir.Node, x: Array, *parameters: Array) -> list[Array] | None:
    """BatchNormalization in training  →  the same with the batch's own statistics"""
    if not attribute(node, "training_mode", 0):
        return None
    x, axes = x.wide(), [axis for axis in range(x.rank) if axis != 1]
    scale, bias, *running = (each.cast(x.dtype) for each in parameters)
    center = x.reduce("ReduceMean", axes, keep=True)
    own = center.reshape(-1), ((x - center) * (x - center)).reduce("ReduceMean", axes)
    y = x.op("BatchNormalization", scale, bias, *own, epsilon=epsilon_of(node))
    momentum = attribute(node, "momentum", 0.9)
    return [y, *(old * momentum + new * (1 - momentum) for old, new in zip(running, own))]


RULES = (normalize_groups, keep_axes_of_groups, center_variance, normalize_by_batch)
