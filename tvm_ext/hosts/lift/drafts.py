"""New nodes and constants that join a graph only once a whole call has been lifted."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

# An array becomes a constant, and None is an input that is left out.
NodeInput = ir.Value | np.ndarray | None
NodeAttribute = int | float | str | Sequence[int]


class Drafts:
    """Makes nodes and values with names that are unique in one graph."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._nodes: list[ir.Node] = []

    def name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def constant(self, data: np.ndarray) -> ir.Value:
        tensor = ir.Tensor(data, name=self.name("const"))
        kind = ir.TensorType(tensor.dtype)
        return ir.Value(name=tensor.name, shape=tensor.shape, type=kind, const_value=tensor)

    def node(
        self, op_type: str, inputs: Sequence[NodeInput], outputs: int, **attributes: NodeAttribute
    ) -> ir.Node:
        values = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        given = ir.convenience.convert_attributes(attributes) if attributes else ()
        node = ir.Node("", op_type, values, given, num_outputs=outputs, name=self.name(op_type))
        for index, output in enumerate(node.outputs):
            output.name = self.name(f"{node.name}_{index}")
        self._nodes.append(node)
        return node

    def take(self) -> list[ir.Node]:
        """The nodes made since the last `take` or `discard`, in order."""
        nodes = self._nodes
        self._nodes = []
        return nodes

    def discard(self) -> None:
        """Drop those nodes, and take them off their inputs' lists of readers."""
        for node in self.take():
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
