"""Who reads each result of the nodes that kernels will replace."""

from collections.abc import Collection

import onnx_ir as ir

from ....graph import is_op
from ....graph.query import is_constant


class Dataflow:
    """The readers of the matched nodes' results. It does not change once it is made."""

    def __init__(self, nodes: Collection[ir.Node]) -> None:
        results = [value for node in nodes for value in node.outputs]
        # Results that the caller, or a node that stays, must find as the graph declares them.
        self.exposed = frozenset(
            value
            for value in results
            if value.is_graph_output() or any(reader not in nodes for reader in value.consumers())
        )
        self._dequantizing = frozenset(filter(_dequantizes, nodes))
        # Dequantizing is repeated in each reader, so that tensors stay small in memory.
        self.inlined = frozenset(
            node for node in self._dequantizing if node.outputs[0] not in self.exposed
        )
        self._readers = {value: self._find_readers(value) for value in results}

    def readers(self, value: ir.Value) -> tuple[ir.Node, ...]:
        """The nodes that read a result, looking through dequantizing."""
        return self._readers[value]

    def _find_readers(self, value: ir.Value) -> tuple[ir.Node, ...]:
        found: list[ir.Node] = []
        for node in value.consumers():
            if node not in self.inlined:
                found.append(node)
            # A layer reads the bytes even where the dequantized tensor is stored as well.
            if node in self._dequantizing:
                found += node.outputs[0].consumers()
        return tuple(dict.fromkeys(found))


def _dequantizes(node: ir.Node) -> bool:
    """Whether this is a DequantizeLinear with constant parameters."""
    parameters = (value for value in node.inputs[1:] if value is not None)
    return is_op(node, "DequantizeLinear") and all(map(is_constant, parameters))
