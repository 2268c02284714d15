"""Common subexpressions: one node for each distinct computation."""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, constant, is_pure, rule
from tvm_ext.graph.ops import Trait, ops_with
from tvm_ext.graph.query import subgraphs

_COMMUTATIVE = ops_with(Trait.COMMUTES)
# Vendor tools expect each layer to have its own quantizers.
_KEPT_APART = ops_with(Trait.QUANTIZES) | {"Identity", "Constant"}
_SAMPLED_ELEMENTS = 64


class Seen:
    """The computations met so far in one sweep down a graph."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, ir.Node] = {}
        self._first_equal: dict[ir.Value, ir.Value] = {}
        self._by_sample: dict[Hashable, list[tuple[ir.Value, np.ndarray]]] = {}

    def canonical(self, value: ir.Value | None) -> ir.Value | None:
        """The value itself, or for a constant the first one with the same bits."""
        if value in self._first_equal:
            return self._first_equal[value]
        data = constant(value)
        if value is None or data is None:
            return value
        # A sample tells weights apart without reading them whole.
        sample = data.flat[:: data.size // _SAMPLED_ELEMENTS + 1].tobytes()
        alike = self._by_sample.setdefault((data.dtype, data.shape, sample), [])
        first = next((each for each, other in alike if _same_bits(data, other)), value)
        if first is value and len(alike) < _SAMPLED_ELEMENTS:
            alike.append((value, data))
        self._first_equal[value] = first
        return first


def _same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays with the same sample are equal. A short one is its own sample."""
    return first.size < _SAMPLED_ELEMENTS or first.tobytes() == second.tobytes()


def _attribute_key(attribute: ir.Attr) -> Hashable:
    if attribute.type == ir.AttributeType.TENSOR:
        data = attribute.value.numpy()
        return attribute.name, data.dtype, data.shape, data.tobytes()
    # As text, because 0.0 == -0.0.
    return attribute.name, repr(attribute.value)


@rule()
def merge_duplicates(node: ir.Node, edit: Editor, seen: Seen) -> None:
    """f(x), f(x)  →  one f(x)"""
    if node.op_type in _KEPT_APART or subgraphs(node):
        return
    inputs = [id(seen.canonical(value)) for value in node.inputs]
    key = (
        node.op_type,
        tuple(sorted(inputs) if node.op_type in _COMMUTATIVE else inputs),
        tuple(bool(value.name) for value in node.outputs),
        frozenset(map(_attribute_key, node.attributes.data.values())),
    )
    first = seen.nodes.setdefault(key, node)
    if first.graph is not edit.graph:
        seen.nodes[key] = node
    elif first is not node and is_pure(node):
        edit.replace(node, *(value if value.name else None for value in first.outputs))
