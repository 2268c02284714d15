"""Ops with a loop nest of their own, and the elementwise nodes that are fused after them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from ...graph import constant, is_op, sole_consumer
from ...graph.query import permutation_of
from ..terms import Term
from .formula import Formula
from .lowering import Lowering, shape_of


@dataclass(eq=False)
class Group:
    """Nodes that become one kernel. Only the last one's result is seen outside."""

    anchor: ir.Node | None
    nodes: list[ir.Node] = field(default_factory=list)  # in order, without the anchor
    axes: tuple[int, ...] | None = None  # that its reductions share
    shape: tuple[int, ...] = ()  # of the tensors that they reduce
    # For attention: the product and the Softmax that give this product its left operand.
    scores: tuple["Group", "Group"] | None = None

    # For a convolution: the tensor and the per-channel gate whose product is its input.
    gated: tuple[ir.Value, ir.Value] | None = None

    @property
    def last(self) -> ir.Node:
        node = self.nodes[-1] if self.nodes else self.anchor
        assert node is not None
        return node

    @property
    def result(self) -> ir.Value:
        return self.last.outputs[0]

    def before_softmax(self) -> list[ir.Node] | None:
        """The nodes before the Softmax that ends this group, perhaps in PyTorch's NaN guard."""
        nodes = self.nodes
        if [node.op_type for node in nodes[-3:]] == ["Softmax", "IsNaN", "Where"]:
            softmax, is_nan, where = nodes[-3:]
            zero, weights = constant(where.inputs[1]), softmax.outputs[0]
            guards = (is_nan.inputs[0], *where.inputs[::2]) == (weights, is_nan.outputs[0], weights)
            nodes = nodes[:-2] if guards and zero is not None and not zero.any() else nodes
        return nodes[:-1] if nodes and is_op(nodes[-1], "Softmax") else None

    def finish(self, formula: Formula, raw: Term) -> Term:
        """The group's result, given the anchor's."""
        assert self.anchor is not None
        formula.terms[self.anchor.outputs[0]] = raw
        return formula.translate(self.nodes, raw)

    def layout(self, lowering: Lowering, natural: Sequence[int], inner: bool = False) -> list[int]:
        """An order of axes for the result that spares its readers a copy.

        With `inner`, the natural innermost axis stays innermost.
        """
        value, wanted = self.result, list(range(len(natural)))
        if is_op(reader := sole_consumer(value), "Transpose"):
            assert reader is not None
            value, wanted = reader.outputs[0], list(permutation_of(reader) or wanted)
        reshaped = is_op(sole_consumer(value), "Reshape") and value is not self.result
        if not (reshaped or value in lowering.exposed):
            return list(natural)
        shape = shape_of(self.result)
        moved = [axis for axis in wanted if shape[axis] > 1][-1:] != list(natural[-1:])
        return list(natural) if inner and moved else wanted


Lower = Callable[[Lowering, Group], None]
Matcher = Callable[[ir.Node], Lower]
# By op type. A matcher declines, or returns the function that will emit the op.
ANCHORS: dict[str, Matcher] = {}
# Ops whose functions take no fused nodes: free views, and ops with several results.
UNFUSED: set[str] = set()


def anchor(*op_types: str, fuses: bool = True) -> Callable[[Matcher], Matcher]:
    def register(matcher: Matcher) -> Matcher:
        ANCHORS.update(dict.fromkeys(op_types, matcher))
        UNFUSED.update(() if fuses else op_types)
        return matcher

    return register
