"""Writes an edited graph back to its host, reusing every expression that no rule touched."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress

import onnx_ir as ir

from ...codegen.embedded import Embedded
from ...graph import Declined
from ...graph.kernel_call import kernel_of
from ...graph.query import OPAQUE_DOMAIN, is_constant
from ..lift.lifted import Lifted, Origin, dims_of
from ..lift.nests import Expr, Nest, leaves
from .builder import ExprBuilder
from .ops import WRITES

# Gives the expression that stands for a value as it was lifted.
Find = Callable[[ir.Value], Expr]
# For each input that some nodes had when they were lifted, the one that they have in its place.
_Sources = dict[ir.Value | None, ir.Value | None]


class Writer(ExprBuilder):
    """The part of writing that Relay and Relax share. Subclasses spell the expressions."""

    def __init__(self, lifted: Lifted) -> None:
        super().__init__(lifted.natives)
        self.lifted = lifted

    @abstractmethod
    def stock(self, node: ir.Node) -> Sequence[Expr]:
        """Convert a node with the host's own ONNX importer."""

    @abstractmethod
    def kernel(
        self, program: Embedded, args: list[Expr], outputs: Sequence[ir.Value]
    ) -> list[Expr]:
        """Call a program of kernels, and return its results."""

    @abstractmethod
    def replay(self, native: Expr, operands: tuple[Nest, ...], find: Find) -> Expr:
        """A lifted expression on today's operands: the very same object if they are unchanged."""

    @abstractmethod
    def parameter(self, value: ir.Value) -> Expr:
        """A new variable of the value's name and type."""

    @abstractmethod
    def for_importer(self, results: list[Expr]) -> Expr:
        """A node's results, in the form that the host's importer takes from a converter."""

    def is_tensor(self, native: Expr) -> bool:
        """False for what an importer holds in another form, such as a shape."""
        return True

    def new_parameters(self) -> list[Expr] | None:
        """The function's parameters, if a pass changed them. Call this before `write`."""
        before = self.lifted.parameters
        inputs = self.lifted.graph.inputs
        kept = [value in before and before[value] == dims_of(value) for value in inputs]
        if all(kept) and len(inputs) == len(before):
            return None
        for value, same in zip(inputs, kept):
            if not same or isinstance(self.natives[value], self.TupleGetItem):
                self.natives[value] = self.parameter(value)
        return [self.natives[value] for value in inputs]

    def write(self) -> list[Expr]:
        """Write every node that is needed, and return the graph's outputs."""
        for node, sources in self._needed_nodes():
            self.span = node.meta.get("span")
            if sources is None:
                self.natives.update(zip(node.outputs, self._convert(node)))
            else:
                self.natives.update(self._replay(node, sources))
        self.span = None
        return [self.native(value) for value in self.lifted.graph.outputs]

    def _needed_nodes(self) -> list[tuple[ir.Node, _Sources | None]]:
        """The nodes to write, in order. Those that can be replayed come with their sources."""
        graph = self.lifted.graph
        needed: set[ir.Value | None] = set(graph.outputs)
        found = []
        for node in reversed(graph):
            wanted = needed.intersection(node.outputs)
            if node.domain != OPAQUE_DOMAIN and not wanted:
                continue
            origin = self.lifted.origins.get(node)
            sources = None
            # A rule may have found a use for an output that the host's call does not give.
            if origin is not None and wanted.issubset(origin.results):
                sources = _sources(origin, graph)
                needed.difference_update(() if sources is None else origin.results)
            needed.update(node.inputs if sources is None else sources.values())
            found.append((node, sources))
        return found[::-1]

    def write_apart(self, node: ir.Node | None) -> tuple[list[ir.Value], list[Expr]]:
        """One node, or else the whole graph, on new parameters. Returns its inputs and results."""
        read = self.lifted.graph.inputs if node is None else dict.fromkeys(node.inputs)
        inputs = [value for value in read if value is not None and not is_constant(value)]
        self.natives.update((value, self.parameter(value)) for value in inputs)
        if node is None:
            return inputs, self.write()
        if node.domain != OPAQUE_DOMAIN:
            return inputs, self._convert(node)
        _, lifted_inputs = self.lifted.origins[node].nodes[0]
        results = self._replay(node, dict(zip(lifted_inputs, node.inputs)))
        return inputs, [results[value] for value in node.outputs]

    def result(self, old: Expr, outputs: list[Expr]) -> Expr:
        """The outputs, nested as the expression `old` had them if there are still as many."""
        nest = self.lifted.result
        if len(outputs) != len(list(leaves(nest))):
            return self.packed(outputs)
        remaining = iter(outputs)
        return self.repack(old, nest, lambda _: next(remaining))

    def packed(self, results: list[Expr]) -> Expr:
        """The only result, or a tuple of them."""
        return results[0] if len(results) == 1 else self.Tuple(results)

    def repack(self, old: Expr, nest: Nest, find: Find) -> Expr:
        """The expression that takes the place of `old`, which was lifted as `nest`."""
        if not isinstance(nest, tuple):
            return find(nest)
        if not nest:
            return old
        if not isinstance(old, self.Tuple):
            return self.Tuple([self.repack(self.Tuple([]), part, find) for part in nest], None)
        old_fields = list(old.fields)
        fields = [self.repack(field, part, find) for field, part in zip(old_fields, nest)]
        if all(new.same_as(field) for new, field in zip(fields, old_fields)):
            return old
        return self.Tuple(fields, old.span)

    def _replay(self, last: ir.Node, sources: _Sources) -> dict[ir.Value, Expr]:
        """Write again the expressions whose lifted nodes end with `last`."""
        made: dict[ir.Value, Expr] = {}

        def find(value: ir.Value) -> Expr:
            return made[value] if value in made else self.native(sources.get(value, value))

        def unpack(native: Expr, nest: Nest) -> None:
            if isinstance(nest, tuple):
                for index, part in enumerate(nest):
                    unpack(self.item(native, index), part)
            else:
                made[nest] = native

        origin = self.lifted.origins[last]
        for expr in origin.exprs:
            unpack(self.replay(expr.native, expr.operands, find), expr.results)
        return {value: made[value] for value in origin.results}

    def _convert(self, node: ir.Node) -> list[Expr]:
        return self.own(node) or list(self.stock(node))

    def own(self, node: ir.Node) -> list[Expr]:
        """The node's results, or none if it is left to the host's importer."""
        program = kernel_of(node)
        if program is not None:
            assert isinstance(program, Embedded), "join the kernels first"
            args = [self.native(value) for value in node.inputs]
            return self.kernel(program, args, node.outputs)
        if node.op_type in WRITES:
            with suppress(Declined):
                written = WRITES[node.op_type](self, node)
                return written if isinstance(written, list) else [written]
        return []


def _sources(origin: Origin, graph: ir.Graph) -> _Sources | None:
    """What each operand has become, or None if a rule changed the nodes in any other way."""
    last, _ = origin.nodes[-1]
    is_opaque = last.domain == OPAQUE_DOMAIN
    if not is_opaque and any(dims_of(value) != dims for value, dims in origin.results.items()):
        return None
    inner = {value for expr in origin.exprs[:-1] for value in leaves(expr.results)}
    operands = {value for expr in origin.exprs for value in leaves(expr.operands)} - inner
    sources: _Sources = {}
    for node, lifted_inputs in origin.nodes:
        if node.graph is not graph:
            return None
        for then, now in zip(lifted_inputs, node.inputs):
            if then not in operands:
                if now is not then:
                    return None
            elif sources.setdefault(then, now) is not now and not is_opaque:
                return None
    complete = all(value in sources or is_constant(value) for value in operands)
    return sources if complete else None
