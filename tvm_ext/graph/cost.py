"""How much arithmetic a node does. A multiply-add counts as two."""

from math import prod

import onnx_ir as ir

from .padding import kernel_shape
from .query import attribute, static_shape

_MOVES_DATA = frozenset(
    """Cast Concat Constant DepthToSpace Dropout Expand Flatten Gather Identity Pad Reshape Shape
    Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)


def flops(node: ir.Node) -> int | None:
    """None if a shape is unknown. An op with no formula here counts once per element."""
    op = node.op_type
    if op in _MOVES_DATA or not node.inputs or not node.outputs:
        return 0
    source, result = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if source is None or result is None:
        return None
    if op in ("Conv", "ConvTranspose"):
        weights = static_shape(node.inputs[1])
        positions = prod(result if op == "Conv" else source)
        return None if weights is None else 2 * positions * prod(weights[1:])
    if op in ("Gemm", "MatMul"):
        return 2 * prod(result) * source[0 if attribute(node, "transA") else -1]
    if op in ("AveragePool", "LpPool", "MaxPool"):
        return prod(result) * prod(kernel_shape(node) or ())
    return max(prod(source), prod(result)) * (2 if op == "BatchNormalization" else 1)


def total_flops(graph: ir.Graph) -> int:
    """Of the nodes whose shapes are known."""
    return sum(flops(node) or 0 for node in graph)
