"""InsertReshapes: break the edges that a profile forbids."""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ext.graph import Editor, GraphPass, Rule, rule
from tvm_ext.graph.rules import sweep
from tvm_ext.profiles import DirectEdge, ProfileLike, load

NAME = "InsertReshapes"


def insert_reshapes(profile: ProfileLike) -> GraphPass:
    """Put a Reshape to the same shape on each forbidden edge, one for each tensor."""
    edges = load(profile).active(DirectEdge)

    def run(graph: ir.Graph) -> bool:
        bound = insert_reshape.bind(edges=edges, made={})

        def choose(node: ir.Node) -> list[Rule]:
            return [bound] if any(edge.violation(node) for edge in edges) else []

        return sweep(graph, NAME, choose)

    return GraphPass(NAME, run, (insert_reshape,))


@rule()
def insert_reshape(
    node: ir.Node, edit: Editor, edges: Sequence[DirectEdge], made: dict[ir.Value, ir.Value]
) -> None:
    """f(Transpose(x))  →  f(Reshape(Transpose(x))), to the same shape"""
    for index, value in enumerate(node.inputs):
        if value is not None and any(edge.forbids(value, node) for edge in edges):
            if value not in made:
                made[value] = _same_shape(edit, value)
            edit.rewire(node, index, made[value])


def _same_shape(edit: Editor, value: ir.Value) -> ir.Value:
    if value.shape is None:
        return edit.op("Reshape", value, edit.op("Shape", value))
    # A 0 copies the input's size.
    result = edit.reshape(value, [size if isinstance(size, int) else 0 for size in value.shape])
    result.shape = value.shape.copy()
    return result
