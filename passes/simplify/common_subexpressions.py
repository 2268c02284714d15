"""Common subexpressions: one node for each distinct computation."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, constant, is_pure, rule
from tvm_ext.graph.query import is_constant, subgraphs

from .folding import QUANTIZATION_OPS

_COMMUTATIVE = frozenset({"Add", "Mul", "And", "Or", "Xor", "Equal"})
_SAMPLED_ELEMENTS = 64


class Seen:
    """The computations met so far in one sweep down a graph."""

    def __init__(self) -> None:
        self.nodes: dict[Hashable, ir.Node] = {}
        self._first_equal: dict[ir.Value, ir.Value] = {}
        self._by_sample: dict[Hashable, list[ir.Value]] = {}

    def canonical(self, value: ir.Value | None) -> ir.Value | None:
        """The value itself, or for a constant the first one with the same bits."""
        if value is None or not is_constant(value):
            return value
        if value not in self._first_equal:
            data: Any = constant(value)
            # A sample tells weights apart without reading them whole.
            sample = data.flat[:: data.size // _SAMPLED_ELEMENTS + 1].tobytes()
            alike = self._by_sample.setdefault((data.dtype, data.shape, sample), [])
            equal = (each for each in alike if _same_bits(data, constant(each)))
            self._first_equal[value] = next(equal, value)
            if self._first_equal[value] is value and len(alike) < _SAMPLED_ELEMENTS:
                alike.append(value)
        return self._first_equal[value]


def _same_bits(first: np.ndarray, second: Any) -> bool:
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
    if node.op_type in ("Identity", "Constant", *QUANTIZATION_OPS):
        return
    inputs = [id(seen.canonical(value)) for value in node.inputs]
    key = (
        node.op_type,
        tuple(sorted(inputs) if node.op_type in _COMMUTATIVE else inputs),
        tuple(bool(value.name) for value in node.outputs),
    )
    if node.attributes:
        if subgraphs(node):
            return
        key += (frozenset(map(_attribute_key, node.attributes.values())),)  # type: ignore
    first = seen.nodes.setdefault(key, node)
    if first.graph is not edit.graph:
        seen.nodes[key] = node
    elif first is not node and is_pure(node):
        edit.replace(node, *(value if value.name else None for value in first.outputs))
