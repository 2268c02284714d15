"""Writes an edited graph back to its host, reusing every expression that no rule touched."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import Declined, constant
from ...graph.kernel_call import kernel_of
from ...graph.query import OPAQUE_DOMAIN, is_constant
from ..lift.lifted import Lifted, Nest, Origin, dims_of, leaves
from .ops import WRITES


class Writer(ABC):
    """The part of writing that Relay and Relax share. Subclasses spell the expressions."""

    is_relay: bool
    Tuple: Any
    TupleGetItem: Any

    def __init__(self, lifted: Lifted) -> None:
        self.lifted = lifted
        self.natives: MutableMapping[ir.Value, Any] = ChainMap({}, lifted.natives)
        self.span: Any = None  # of the node being written

    @abstractmethod
    def constant(self, data: np.ndarray) -> Any: ...

    @abstractmethod
    def op(self, name: str, *args: Any, **attributes: Any) -> Any:
        """Call an operator by its Relay name."""

    @abstractmethod
    def stock(self, node: ir.Node) -> Sequence[Any]:
        """Convert a node with the host's own ONNX importer."""

    @abstractmethod
    def kernel(self, kernel: Any, args: list[Any], outputs: Sequence[ir.Value]) -> Any:
        """Call an `Embedded` program."""

    @abstractmethod
    def replay(self, native: Any, operands: tuple[Nest, ...], find: Callable[..., Any]) -> Any:
        """A lifted expression on today's operands: the very same object if they are unchanged."""

    @abstractmethod
    def parameter(self, value: ir.Value) -> Any: ...

    def item(self, native: Any, index: int) -> Any:
        return self.TupleGetItem(native, index, self.span)

    def native(self, value: ir.Value | None) -> Any:
        if value is not None and value not in self.natives:
            self.natives[value] = self.constant(np.asarray(constant(value)))
        return None if value is None else self.natives[value]

    def is_tensor(self, native: Any) -> bool:
        """False for what an importer holds in another form, such as a shape."""
        return True

    def weight(self, value: ir.Value) -> Any:
        """The weight of a new layer. With `apart`, it keeps CSE from undoing a deliberate copy."""
        return self.native(value)

    def apart(self, layer: ir.Node) -> dict[str, Any]:
        """Attributes that change nothing, but tell a new layer from one with the same operands."""
        return {}

    def new_parameters(self) -> list[Any] | None:
        """The function's parameters, if a pass changed them. Call this before `write`."""
        before, inputs = self.lifted.parameters, self.lifted.graph.inputs
        kept = [value in before and before[value] == dims_of(value) for value in inputs]
        if all(kept) and len(inputs) == len(before):
            return None
        for value, same in zip(inputs, kept):
            if not same or isinstance(self.natives[value], self.TupleGetItem):
                self.natives[value] = self.parameter(value)
        return [self.natives[value] for value in inputs]

    def write(self) -> list[Any]:
        """Write every node that is needed, and return the graph's outputs."""
        graph = self.lifted.graph
        needed: set[ir.Value | None] = set(graph.outputs)
        plan = []
        for node in reversed(graph):
            if node.domain == OPAQUE_DOMAIN or not needed.isdisjoint(node.outputs):
                origin = self.lifted.origins.get(node)
                sources = None if origin is None else _sources(origin, graph)
                needed.update(node.inputs if sources is None else sources.values())
                plan.append((node, origin, sources))
        for node, origin, sources in reversed(plan):
            self.span = node.meta.get("span")
            if origin is not None and sources is not None:
                results = self._replay(origin, sources, node)
            else:
                results = list(self._convert(node))
            self.natives.update(zip(node.outputs, results))
        self.span = None
        return [self.native(value) for value in graph.outputs]

    def write_apart(self, node: ir.Node | None) -> tuple[list[ir.Value], list[Any]]:
        """One node, or else the whole graph, on new parameters. Returns its inputs and results."""
        read = self.lifted.graph.inputs if node is None else dict.fromkeys(node.inputs)
        inputs = [value for value in read if value is not None and not is_constant(value)]
        self.natives.update((value, self.parameter(value)) for value in inputs)
        if node is None:
            return inputs, self.write()
        if node.domain != OPAQUE_DOMAIN:
            return inputs, list(self._convert(node))
        origin = self.lifted.origins[node]
        return inputs, self._replay(origin, dict(zip(origin.nodes[0][1], node.inputs)), node)

    def result(self, old: Any, outputs: list[Any]) -> Any:
        """The outputs, nested as the expression `old` had them if there are still as many."""
        nest, remaining = self.lifted.result, iter(outputs)
        if len(outputs) != len(list(leaves(nest))):
            return outputs[0] if len(outputs) == 1 else self.Tuple(outputs)
        return self.repack(old, nest, lambda _: next(remaining))

    def repack(self, old: Any, nest: Nest, find: Callable[[ir.Value], Any]) -> Any:
        """The expression that now stands where `old`, lifted as `nest`, stood."""
        if not isinstance(nest, tuple):
            return find(nest)
        if not nest:
            return old
        spelt_out = isinstance(old, self.Tuple)
        olds = list(old.fields) if spelt_out else [self.Tuple([])] * len(nest)
        fields = [self.repack(field, part, find) for field, part in zip(olds, nest)]
        if spelt_out and all(new.same_as(field) for new, field in zip(fields, olds)):
            return old
        return self.Tuple(fields, old.span if spelt_out else None)

    def _replay(self, origin: Origin, sources: dict[Any, Any], last: ir.Node) -> list[Any]:
        made: dict[ir.Value, Any] = {}

        def find(value: ir.Value) -> Any:
            return made[value] if value in made else self.native(sources.get(value, value))

        def unpack(native: Any, nest: Nest) -> None:
            if isinstance(nest, tuple):
                for index, part in enumerate(nest):
                    unpack(self.item(native, index), part)
            else:
                made[nest] = native

        for step in origin.steps:
            unpack(self.replay(step.native, step.operands, find), step.results)
        return [made[value] for value in last.outputs]

    def _convert(self, node: ir.Node) -> Sequence[Any]:
        return self.own(node) or self.stock(node)

    def own(self, node: ir.Node) -> list[Any]:
        """The node's results, or none if it is left to the host's importer."""
        kernel = kernel_of(node)
        if kernel is not None:
            args = [self.native(value) for value in node.inputs]
            return self.kernel(kernel, args, node.outputs)
        if node.op_type in WRITES:
            with suppress(Declined):
                written = WRITES[node.op_type](self, node)
                return written if isinstance(written, list) else [written]
        return []


def _sources(origin: Origin, graph: ir.Graph) -> dict[Any, Any] | None:
    """What each operand has become, or None if a rule changed the nodes in any other way."""
    last = origin.nodes[-1][0]
    opaque = last.domain == OPAQUE_DOMAIN
    if not opaque and [dims_of(value) for value in last.outputs] != origin.dims:
        return None
    inner = {value for step in origin.steps[:-1] for value in leaves(step.results)}
    operands = {value for step in origin.steps for value in leaves(step.operands)} - inner
    sources: dict[Any, Any] = {}
    for node, inputs in origin.nodes:
        if node.graph is not graph:
            return None
        for then, now in zip(inputs, node.inputs):
            if then not in operands:
                if now is not then:
                    return None
            elif sources.setdefault(then, now) is not now and not opaque:
                return None
    complete = all(value in sources or is_constant(value) for value in operands)
    return sources if complete else None
