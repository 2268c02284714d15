"""The one way in which rules change a graph."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from .ops import is_pure
from .query import ORIGINAL, is_read, opset_of, original_of, subgraphs, use_count
from .shapes import infer_outputs

Operand = ir.Value | np.ndarray | np.generic | None


class Editor:
    """Builds nodes beside the node that a rule is looking at, and swaps them in.

    Nodes are never changed in place: a host adapter writes back only the nodes that it did not
    lift itself. New nodes are drafts until `replace` or `rewire` uses them, so a rule may decline
    at any point before that.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self.opset = opset_of(graph)
        self._taken: set[str | None] | None = None
        self._suffixes: Counter[str] = Counter()
        self._drafts: list[ir.Node] = []
        self._anchor: ir.Node
        self._after = False
        self.touched: list[ir.Node] = []
        self.changed = False
        self.added_flops = self.added_bytes = 0

    def within(self, subgraph: ir.Graph) -> "Editor":
        """An editor of a subgraph, whose new names are unique in this whole graph."""
        inner = Editor(subgraph)
        inner._taken = self._names()
        inner._suffixes = self._suffixes
        return inner

    def begin(self, anchor: ir.Node, after: bool = False) -> None:
        """Start an edit. New nodes will stand just before `anchor` and inherit its origin."""
        self._anchor = anchor
        self._after = after
        self.touched = []
        self.changed = False
        self.added_flops = self.added_bytes = 0

    def discard_drafts(self) -> None:
        if not self._drafts:
            return
        for node in self._drafts:
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
        self._drafts = []

    def _names(self) -> set[str | None]:
        if self._taken is None:
            self._taken = _names_in(self.graph)
        return self._taken

    def fresh_name(self, stem: str) -> str:
        name = stem
        taken = self._names()
        while name in taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        taken.add(name)
        return name

    def constant(self, data: np.ndarray | np.generic) -> ir.Value:
        name = self.fresh_name("const")
        tensor = ir.Tensor(np.asarray(data), name=name)
        return ir.Value(
            name=name, shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor
        )

    def node(
        self,
        op_type: str,
        inputs: Iterable[Operand],
        attributes: Mapping[str, object] | None = None,
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        """Draft a node. Arrays become constants, and the outputs' types are inferred."""
        values = [self.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
        name = self.fresh_name(op_type)
        node = make_node(op_type, values, attributes or {}, name=name, outputs=outputs)
        node.domain = domain
        for output in node.outputs:
            output.name = self.fresh_name(f"{name}_out")
        # Hosts keep their source location under this key.
        if self._anchor.meta.get("span") is not None:
            node.meta["span"] = self._anchor.meta["span"]
        if op_type == self._anchor.op_type or ORIGINAL in self._anchor.meta:
            node.meta[ORIGINAL] = original_of(self._anchor)
        self._drafts.append(node)
        infer_outputs(node, self.opset)
        return node

    def adopt(self, nodes: Iterable[ir.Node]) -> None:
        """Draft nodes that were taken out of a subgraph."""
        self._drafts += nodes

    def op(self, op_type: str, *inputs: Operand, **attributes: object) -> ir.Value:
        """Draft a node with one output."""
        return self.node(op_type, inputs, attributes).outputs[0]

    def like(self, node: ir.Node, *inputs: Operand, **attributes: object) -> ir.Value:
        """Draft a copy of a one-output node with other inputs. An attribute of None is dropped."""
        return self.op(node.op_type, *inputs, **{**node.attributes, **attributes})

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, np.array(shape, np.int64))

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        return self.op("Transpose", value, perm=[int(axis) for axis in perm])

    def charge(self, flops: int = 0, size: int = 0) -> None:
        """Report the work and the bytes that this edit adds to the model."""
        self.added_flops += flops
        self.added_bytes += size

    def replace(self, node: ir.Node, *new: ir.Value | None) -> None:
        """Make everything that reads the outputs of `node` read `new`, and drop what dies.

        An output that nothing reads may be left out or given as None.
        """
        self._swap([node], zip(node.outputs, new))

    def replace_all(self, results: Mapping[ir.Node, ir.Value]) -> None:
        """Replace several one-output nodes that share drafts."""
        self._swap(list(results), ((node.outputs[0], new) for node, new in results.items()))

    def _swap(
        self, nodes: list[ir.Node], pairs: Iterable[tuple[ir.Value, ir.Value | None]]
    ) -> None:
        results = [
            (old, self._nameable(value) if old.is_graph_output() else value)
            for old, value in pairs
            if value is not None
        ]
        drafts = self._commit(value for _, value in results)
        for old, value in results:
            self.touched += old.consumers()
            if value.producer() in drafts or old.is_graph_output():
                self._hand_over(old, value)
            old.replace_all_uses_with(value, replace_graph_outputs=True)
        self._remove_dead([*nodes, *reversed(drafts)], replaced=set(nodes))

    def keep(self, value: ir.Value) -> None:
        """Add a draft that has an effect though nothing reads it, and those that it needs."""
        self._remove_dead(self._commit([value])[::-1])

    def rewire(self, node: ir.Node, index: int, value: ir.Value) -> None:
        """Change one edge. `node` must not stand before the anchor."""
        drafts = self._commit([value])
        old = node.inputs[index]
        node.replace_input_with(index, value)
        self.touched.append(node)
        self._remove_dead([*self._release(old), *reversed(drafts)])

    def _nameable(self, value: ir.Value) -> ir.Value:
        """A value that is free to take a graph output's name."""
        source = value.producer()
        free = source is not None and source.graph in (None, self.graph)
        return value if free and not value.is_graph_output() else self.op("Identity", value)

    def _hand_over(self, old: ir.Value, new: ir.Value) -> None:
        name = old.name
        old.name = self.fresh_name("replaced")
        new.name = name
        new.type = new.type or old.type
        if old.shape is not None and (new.shape is None or not new.shape.is_static()):
            new.shape = old.shape.copy()

    def _commit(self, results: Iterable[ir.Value]) -> list[ir.Node]:
        drafts = self._drafts
        self._drafts = []
        for value in (*(x for node in drafts for x in node.inputs), *results):
            if value is not None and value.const_value is not None and value.graph is None:
                self.graph.register_initializer(value)
        if drafts:
            insert = self.graph.insert_after if self._after else self.graph.insert_before
            insert(self._anchor, drafts)
        self.touched += drafts
        self.changed = True
        return drafts

    def _remove_dead(self, candidates: list[ir.Node], replaced: Container[ir.Node] = ()) -> None:
        """Remove what nothing reads. A node that may have effects goes only if it was replaced."""
        while candidates:
            node = candidates.pop()
            alive = any(map(is_read, node.outputs))
            if alive or node.graph is not self.graph or not (node in replaced or is_pure(node)):
                continue
            inputs = [*node.inputs, *_detach_subgraphs(node)]
            # `safe=True` would only check again that nothing reads the node.
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
            self.graph.remove([node])
            for value in dict.fromkeys(inputs):
                candidates += self._release(value)

    def _release(self, value: ir.Value | None) -> list[ir.Node]:
        """Note that `value` lost a reader, and return the node that may have died of it."""
        if value is None:
            return []
        source = value.producer()
        if source is not None:
            # A value with one reader left opens rewrites that sharing blocked.
            if use_count(value) == 1:
                self.touched += value.consumers()
            return [source]
        drop_unread_initializers(self.graph, [value])
        return []


def make_node(
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, object],
    name: str | None,
    outputs: int = 1,
) -> ir.Node:
    """A node in no graph, whose outputs have no types yet. An attribute of None is dropped."""
    given: dict[str, Any] = {key: value for key, value in attributes.items() if value is not None}
    return ir.node(op_type, inputs, given, num_outputs=outputs, name=name)


def drop_unread_initializers(graph: ir.Graph, among: Iterable[ir.Value] | None = None) -> None:
    """Delete the initializers that nothing reads and that are no input, of all or of `among`."""
    for value in list(graph.initializers.values() if among is None else among):
        is_needed = is_read(value) or value.is_graph_input()
        if not is_needed and graph.initializers.get(str(value.name)) is value:
            del graph.initializers[str(value.name)]


def _detach_subgraphs(node: ir.Node) -> list[ir.Value | None]:
    """Stop a dead node's subgraphs from reading anything, and return what they read."""
    read: list[ir.Value | None] = []
    for inner in (inner for graph in subgraphs(node) for inner in graph):
        read += [*inner.inputs, *_detach_subgraphs(inner)]
        inner.resize_inputs(0)
    return read


def _names_in(graph: ir.Graph) -> set[str | None]:
    names: set[str | None] = set()
    scopes = [graph]
    for scope in scopes:
        names.update(scope.initializers, (value.name for value in scope.inputs))
        for node in scope:
            names.add(node.name)
            names.update([value.name for value in node.outputs])
            if node.attributes:
                scopes += subgraphs(node)
    return names
