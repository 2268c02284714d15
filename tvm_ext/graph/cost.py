"""How much arithmetic a node does. A multiply-add counts as two."""

from math import prod

import onnx_ir as ir

from .ops import Gemm, Trait, Window, ops_with
from .query import static_shape

_FREE_OPS = ops_with(Trait.MOVES_DATA) | {"Cast", "Constant", "Dropout", "Shape"}


def flops(node: ir.Node) -> int | None:
    """A node's work, or None if a shape is unknown. An op with no formula counts its elements."""
    op = node.op_type
    if op in _FREE_OPS or not node.inputs or not node.outputs:
        return 0
    source, result = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if source is None or result is None:
        return None
    if op in ("Conv", "ConvTranspose"):
        weights = static_shape(node.inputs[1])
        positions = prod(result if op == "Conv" else source)
        return None if weights is None else 2 * positions * prod(weights[1:])
    if op in ("Gemm", "MatMul"):
        depth = source[0] if Gemm.of(node).transposes[0] else source[-1]
        return 2 * prod(result) * depth
    if op in ops_with(Trait.POOLS):
        return prod(result) * prod(Window.of(node).kernel)
    return max(prod(source), prod(result)) * (2 if op == "BatchNormalization" else 1)


def total_flops(graph: ir.Graph) -> int:
    """The work of all nodes whose shapes are known."""
    return sum(flops(node) or 0 for node in graph)
