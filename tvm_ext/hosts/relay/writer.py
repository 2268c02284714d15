"""Writes a shared graph as Relay expressions, and reuses those that did not change."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir
import tvm
from tvm import relay

from ...codegen.embedded import Embedded
from ...graph import constant
from ...graph.query import describe
from ..lift.lifted import Lifted
from ..lift.nests import Nest
from ..stock_import import quietly, single_node_model
from ..write.writer import Find, Writer
from .expressions import Structure, children, is_region, key_of, post_order, region, with_children
from .kernel import kernel_call


class RelayWriter(Writer):
    """Makes Relay expressions. Only a graph that was lifted from Relay has a `structure`."""

    is_relay = True
    Tuple = relay.Tuple
    TupleGetItem = relay.TupleGetItem

    def __init__(self, lifted: Lifted, structure: Structure | None = None) -> None:
        super().__init__(lifted)
        self._structure = structure or Structure()
        self._inside_regions: dict[int, relay.Expr] = {}

    def constant(self, data: np.ndarray) -> relay.Expr:
        return relay.Constant(tvm.nd.array(data), self.span)

    def weight(self, value: ir.Value) -> relay.Expr:
        # CSE tells constants apart by identity, so a new one on the same data is enough.
        native = self.native(value)
        return relay.Constant(native.data, self.span) if constant(value) is not None else native

    def op(self, name: str, *args: object, **attributes: object) -> relay.Expr:
        call = reduce(getattr, name.split("."), relay)(*args, **attributes)
        call = call.astuple() if isinstance(call, relay.TupleWrapper) else call
        if self.span is None:
            return call
        return relay.Call(call.op, call.args, call.attrs, span=self.span)

    def item(self, native: relay.Expr, index: int) -> relay.Expr:
        known = self._structure.items.get((key_of(native), index))
        return super().item(native, index) if known is None else known

    def parameter(self, value: ir.Value) -> relay.Expr:
        shape = [dim if isinstance(dim, int) else relay.Any() for dim in value.shape or ()]
        return relay.var(value.name, shape=shape, dtype=str(value.dtype and value.dtype.numpy()))

    def kernel(
        self, program: Embedded, args: list[relay.Expr], outputs: Sequence[ir.Value]
    ) -> list[relay.Expr]:
        call = kernel_call(program, args, self.span)
        return [call] if len(outputs) == 1 else [self.item(call, i) for i in range(len(outputs))]

    def for_importer(self, results: list[relay.Expr]) -> relay.Expr:
        if len(results) == 1:
            return results[0]
        return relay.TupleWrapper(relay.Tuple(results), len(results))

    def stock(self, node: ir.Node) -> Sequence[relay.Expr]:
        # The importer infers the types of all that is upstream, so it gets fresh inputs.
        model, inputs = single_node_model(node)
        with quietly(f"import {describe(node)}"):
            function = relay.frontend.from_onnx(model)[0]["main"]
        new = {key_of(var): self.native(value) for var, value in zip(function.params, inputs)}
        for key, expr, below in post_order(function.body, children):
            if key not in new:
                parts = [new[child] for child in below]
                new[key] = with_children(expr, parts, self.span) if parts else expr
        body = new[key_of(function.body)]
        if not isinstance(function.ret_type, relay.TupleType):
            return [body] * len(node.outputs)
        # An output with no name is absent from the module, and nothing reads what stands for it.
        named = [value for value in node.outputs if value.name]
        return [self.item(body, named.index(x) if x.name else 0) for x in node.outputs]

    def replay(self, native: relay.Expr, operands: tuple[Nest, ...], find: Find) -> relay.Expr:
        old = self._structure.operands[key_of(native)]
        new = [self.repack(expr, nest, find) for expr, nest in zip(old, operands)]
        if list(map(key_of, new)) == list(map(key_of, old)):
            return native
        if not is_region(native):
            return with_children(native, new, native.span)
        # Regions can share an inner expression, which must not be copied once for each.
        done = self._inside_regions
        done.update((key_of(then), now) for then, now in zip(old, new))
        for key, expr, below in region(native, done):
            if key not in done:
                same = all(key_of(done[child]) == child for child in below)
                parts = [done[child] for child in below]
                done[key] = expr if same else with_children(expr, parts, expr.span)
        return done[key_of(native)]
