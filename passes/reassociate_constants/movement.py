"""Carries a broadcast constant from one side of a reshape or transpose to the other."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, is_op, require, static_shape
from tvm_ext.graph.ops import Trait, has_trait, permutation_of
from tvm_ext.graph.query import is_constant

from .affine import Affine


def is_movement(node: ir.Node | None) -> bool:
    """Whether the node only moves its first input's elements, in a way fixed before the run."""
    if node is None or not (is_op(node, "Transpose") or has_trait(node, Trait.RESHAPES)):
        return False
    return all(value is None or is_constant(value) for value in node.inputs[1:])


def carry(affine: Affine, node: ir.Node, forward: bool, budget: int = 0) -> Affine:
    """The same map on the node's output (`forward`) or input. It may grow to `budget` elements."""
    scale, shift = (_carry(data, node, forward, budget) for data in (affine.scale, affine.shift))
    return Affine(affine.dtype, scale, shift, affine.moved)


def replay(x: ir.Value, nodes: Sequence[ir.Node], edit: Editor) -> ir.Value:
    """Apply copies of these movements to `x`."""
    for node in nodes:
        x = edit.like(node, x, *node.inputs[1:])
        x.shape = node.outputs[0].shape
    return x


def _carry(data: np.ndarray | None, node: ir.Node, forward: bool, budget: int) -> np.ndarray | None:
    if data is None or data.size == 1:
        return None if data is None else data.reshape(())
    if node.op_type == "Transpose":
        perm = permutation_of(node)
        if perm is None:
            raise Declined("the rank is unknown")
        return _padded(data, len(perm)).transpose(perm if forward else np.argsort(perm))
    source, target = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if source is None or target is None or 0 in source:
        raise Declined("the reshape's sizes are unknown")
    if not forward:
        source, target = target, source
    data = _padded(data, len(source))
    spread: list[int] = []
    shape: list[int] = []
    for old, new in _axis_groups(source, target):
        varies = math.prod(data.shape[old]) > 1
        spread += source[old] if varies else data.shape[old]
        shape += target[new] if varies else [1] * len(target[new])
    require(
        math.prod(shape) <= max(data.size, budget),
        "the reshape mixes the constant's axis with others, so the constant would be larger",
    )
    return np.broadcast_to(data, spread).reshape(shape)


def _padded(data: np.ndarray, rank: int) -> np.ndarray:
    return data.reshape((1,) * (rank - data.ndim) + data.shape)


def _axis_groups(source: Sequence[int], target: Sequence[int]) -> list[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    groups = []
    first = start = end = 0
    for last in range(1, len(source) + 1):
        size = math.prod(source[:last])
        while math.prod(target[:end]) < size and end < len(target):
            end += 1
        if math.prod(target[:end]) == size:
            groups.append((slice(first, last), slice(start, end)))
            first = last
            start = end
    return [*groups, (slice(first, None), slice(start, None))]
