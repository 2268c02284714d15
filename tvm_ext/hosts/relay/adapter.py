"""Relay functions to the shared graph and back. This module is an `Adapter`."""

from collections.abc import Container
from functools import partial

import onnx_ir as ir
import tvm
from tvm import relay

from ...report import Event, record
from ..lift.lifted import HostExpr, Lifted
from ..lift.nests import Kind, Nest
from ..protocol import LiftedModule
from .expressions import (
    DATAFLOW,
    Structure,
    Visit,
    children,
    is_region,
    key_of,
    kind_of,
    listed,
    post_order,
    region,
)
from .writer import RelayWriter

_FINISHED_FUNCTIONS = ("Primitive", "Compiler", "SkipOptimization")


def lift(module: tvm.IRModule) -> LiftedModule:
    return LiftedRelayModule(module)


def module_of(lifted: Lifted, node: ir.Node | None = None) -> tuple[tvm.IRModule, list[ir.Value]]:
    writer = RelayWriter(lifted, lifted.structure if isinstance(lifted, LiftedFunction) else None)
    inputs, results = writer.write_apart(node)
    function = relay.Function([writer.native(value) for value in inputs], writer.packed(results))
    return tvm.IRModule.from_expr(function), inputs


class LiftedFunction(Lifted):
    """A typed Relay function. Control flow is one opaque node that reads what it captures."""

    def __init__(self, function: relay.Function, name: str = "main") -> None:
        super().__init__(name)
        self.function = function
        self.structure = Structure()
        self._nests: dict[int, Nest] = {}
        self._captured: dict[int, list[relay.Expr]] = {}  # by region
        # These save calls into TVM.
        self._kinds: dict[str, Kind] = {}  # by the type's text
        self._ops: dict[int, tvm.ir.Op] = {}  # by call
        self._op_names: dict[int, str] = {}

        for var in function.params:
            kind = kind_of(var._checked_type_)
            self._nests[key_of(var)] = self.parameter(var.name_hint, kind, var, relay.TupleGetItem)
        seen = {}
        for key, expr, below in self._in_order():
            seen[key] = expr
            self.structure.operands[key] = [seen[each] for each in below]
            if key not in self._nests:
                self._nests[key] = self._lift(expr, below)
        self.finish(self._nests[key_of(function.body)])

    def _in_order(self) -> list[Visit]:
        """The expressions outside regions, with each region after all that it captures."""
        order = list(post_order(self.function.body, self._evaluated_children))
        regions = [(key, expr) for key, expr, _ in order if is_region(expr)]
        if not regions:
            return order
        outer = {key for key, _, _ in order} | set(self._nests)
        for root_key, root in regions:
            self._captured[root_key] = [
                expr for key, expr, _ in region(root, outer) if key in outer and key != root_key
            ]
        return list(post_order(self.function.body, self._operands))

    def _evaluated_children(self, expr: relay.Expr) -> list[relay.Expr]:
        """The children that are evaluated whenever `expr` is, in the scope that it has."""
        if isinstance(expr, relay.Call) and isinstance(op := expr.op, tvm.ir.Op):
            self._ops[key_of(expr)] = op
            return listed(expr.args)
        if isinstance(expr, DATAFLOW):
            return children(expr)
        return children(expr)[:1] if isinstance(expr, relay.If | relay.Match | relay.Let) else []

    def _operands(self, expr: relay.Expr) -> list[relay.Expr]:
        return self._captured[key_of(expr)] if is_region(expr) else children(expr)

    def _lift(self, expr: relay.Expr, below: list[int]) -> Nest:
        operands = tuple(self._nests[key] for key in below)
        if isinstance(expr, relay.Constant):
            return self.tensor(expr.data, expr)
        if isinstance(expr, relay.Tuple) and operands:
            return operands
        if isinstance(expr, relay.TupleGetItem) and isinstance(operands[0], tuple):
            self.structure.items[below[0], expr.index] = expr
            return operands[0][expr.index]
        kind = self._kind_of(expr)
        op = self._ops.get(key_of(expr))
        if op is not None:
            call = HostExpr(expr, operands, kind, expr.span)
            return self.call(self._name_of(op), call, partial(_attribute, expr))
        name = type(expr).__name__
        if is_region(expr):
            reason = "what is inside control flow or a closure stays as it is"
            record(Event("Lift", "control_flow", name, "declined", reason))
        return self.opaque(name, HostExpr(expr, operands, kind))

    def _kind_of(self, expr: relay.Expr) -> Kind:
        checked = expr._checked_type_
        text = repr(checked)
        if text not in self._kinds:
            self._kinds[text] = kind_of(checked)
        return self._kinds[text]

    def _name_of(self, op: tvm.ir.Op) -> str:
        if key_of(op) not in self._op_names:
            self._op_names[key_of(op)] = op.name
        return self._op_names[key_of(op)]

    def written(self) -> relay.Function:
        writer = RelayWriter(self, self.structure)
        old = self.function
        params = writer.new_parameters()
        body = writer.result(old.body, writer.write())
        result_type = old.ret_type if params is None else None
        return relay.Function(
            params or old.params, body, ret_type=result_type, attrs=old.attrs, span=old.span
        )


def _attribute(call: relay.Call, name: str) -> object:
    return _plain(getattr(call.attrs, name, None))


def _plain(value: object) -> object:
    """An attribute in Python's terms."""
    if isinstance(value, tvm.ir.Array):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else getattr(value, "value", value)


class LiftedRelayModule:
    """Every Relay function of a module that passes may change."""

    def __init__(self, module: tvm.IRModule) -> None:
        self.module = module
        names = [var for var, function in module.functions.items() if _is_open(function)]
        typed = all(module[var].body._checked_type_ is not None for var in names)
        self._typed = module if typed else relay.transform.InferType()(module)
        self._functions = {
            var.name_hint: LiftedFunction(self._typed[var.name_hint], var.name_hint)
            for var in sorted(names, key=lambda var: var.name_hint)
        }
        self.parts: list[Lifted] = list(self._functions.values())
        self.main = self._functions.get("main")

    def written(self, changed: Container[Lifted]) -> tvm.IRModule:
        old = self._typed
        functions = dict(old.functions.items())
        for name, lifted in self._functions.items():
            if lifted in changed:
                functions[old.get_global_var(name)] = lifted.written()
        module = tvm.IRModule(functions, old.type_definitions, old.attrs, old.global_infos)
        return relay.transform.InferType()(module)


def _is_open(function: tvm.ir.BaseFunc) -> bool:
    """Whether passes may change the function."""
    if not isinstance(function, relay.Function) or function.type_params:
        return False
    return not (function.attrs and any(key in function.attrs for key in _FINISHED_FUNCTIONS))
