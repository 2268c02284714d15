"""Traits that depend on a node's operands or attributes as well as on its op."""

import onnx_ir as ir

from ..query import constant, is_op, operand, optional_operand, subgraphs
from .movement import permutation_of
from .traits import Trait, has_trait, ops_with

_RANDOM_OPS = ops_with(Trait.RANDOM)


def is_pure(node: ir.Node) -> bool:
    """Whether the node is known to be a function of its inputs, so it may be copied or dropped."""
    if node.domain != "" or node.op_type in _RANDOM_OPS:
        return False
    if node.op_type == "Dropout" and optional_operand(node, 2) is not None:
        training = constant(node.inputs[2])
        return training is not None and not training.any()
    return all(is_pure(inner) for graph in subgraphs(node) for inner in graph)


def is_view(node: ir.Node | None) -> bool:
    """Whether the node only gives its input another shape, as a Transpose of unit axes does."""
    if node is None or not is_op(node, "Transpose"):
        return has_trait(node, Trait.RESHAPES)
    shape = operand(node, 0).shape
    perm = permutation_of(node)
    if shape is None or perm is None:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def is_steep_at_zero(node: ir.Node, index: int = 0) -> bool:
    """Whether the node's slope in this operand may have no bound where the operand nears zero."""
    if is_op(node, "Div"):
        return index == 1
    if is_op(node, "Pow") and index == 0:
        exponent = constant(node.inputs[1])
        return exponent is None or bool((exponent < 1).any())
    return index == 0 and has_trait(node, Trait.STEEP_AT_ZERO)
