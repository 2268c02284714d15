"""Relay functions to the shared graph and back."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir
import tvm
from tvm import relay

from ...graph import constant
from ...report import Event, record
from ..lift.lifted import Lifted, Nest, Tensor
from ..stock_import import describe, quietly, single_node_model
from ..write.writer import Writer
from .kernel import kernel_call

_DATAFLOW = (relay.Call, relay.Tuple, relay.TupleGetItem, relay.Var, relay.Constant)
_FINISHED_FUNCTIONS = ("Primitive", "Compiler", "SkipOptimization")


# Each call into TVM costs tens of microseconds where it goes through ctypes, so they are rationed.
_array_item = tvm.get_global_func("runtime.ArrayGetItem")


def key_of(expr: Any) -> int:
    """The object's address, which tells it from all others for as long as it lives."""
    return expr.handle.value


def _listed(array: Any) -> list[Any]:
    return [_array_item(array, index) for index in range(len(array))]


def _is_operator(callee: Any) -> bool:
    """A fused function captures nothing and stays as it is, like an operator."""
    if isinstance(callee, relay.Function):
        return bool(callee.attrs) and "Primitive" in callee.attrs
    return isinstance(callee, tvm.ir.Op)


def children(expr: Any) -> list[Any]:
    match expr:
        case relay.Call():
            args, op = _listed(expr.args), expr.op
            return args if _is_operator(op) else [*args, op]
        case relay.Constant() | relay.Var():
            return []
        case relay.Tuple():
            return _listed(expr.fields)
        case relay.TupleGetItem():
            return [expr.tuple_value]
        case relay.If():
            return [expr.cond, expr.true_branch, expr.false_branch]
        case relay.Let():
            return [expr.value, expr.body]
        case relay.Function():
            return [expr.body]
        case relay.Match():
            return [expr.data, *(clause.rhs for clause in expr.clauses)]
        case relay.RefCreate():
            return [expr.value]
        case relay.RefRead():
            return [expr.ref]
        case relay.RefWrite():
            return [expr.ref, expr.value]
    return []


def _with_children(expr: Any, new: list[Any], span: Any) -> Any:
    match expr:
        case relay.Call():
            if _is_operator(op := expr.op):
                return relay.Call(op, new, expr.attrs, None, span)
            return relay.Call(new[-1], new[:-1], expr.attrs, expr.type_args, span)
        case relay.Tuple():
            return relay.Tuple(new, span)
        case relay.TupleGetItem():
            return relay.TupleGetItem(new[0], expr.index, span)
        case relay.Let():
            return relay.Let(expr.var, *new, span)
        case relay.Function():
            return relay.Function(
                expr.params, new[0], expr.ret_type, expr.type_params, expr.attrs, span
            )
        case relay.Match():
            clauses = [relay.Clause(old.lhs, rhs) for old, rhs in zip(expr.clauses, new[1:])]
            return relay.Match(new[0], clauses, expr.complete)
    return type(expr)(*new, span)


def post_order(
    root: Any, below_of: Callable[[Any], list[Any]]
) -> Iterator[tuple[int, Any, list[int]]]:
    """Each expression once, with its key and its children's. TVM's visitors overflow the stack."""
    seen: set[int] = set()
    stack: list[tuple[int, Any, list[int] | None]] = [(key_of(root), root, None)]
    while stack:
        key, expr, below = stack.pop()
        if below is not None:
            yield key, expr, below
        elif key not in seen:
            seen.add(key)
            parts = [(key_of(child), child, None) for child in below_of(expr)]
            stack.append((key, expr, [part[0] for part in parts]))
            stack += reversed(parts)


def _region(root: Any, outer: Container[int]) -> Iterator[tuple[int, Any, list[int]]]:
    """Control flow or a closure, down to the outer expressions that it captures."""
    return post_order(root, lambda e: children(e) if e is root or key_of(e) not in outer else [])


def kind_of(checked: Any) -> Any:
    if isinstance(checked, relay.TupleType) and checked.fields:
        return tuple(kind_of(field) for field in checked.fields)
    if not isinstance(checked, relay.TensorType):
        return Tensor()
    dims = tuple(dim.value if isinstance(dim, tvm.tir.IntImm) else None for dim in checked.shape)
    return Tensor(str(checked.dtype), dims)


def _plain(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else getattr(value, "value", value)


def _attribute(call: Any, name: str) -> Any:
    return _plain(getattr(call.attrs, name, None))


class LiftedFunction(Lifted):
    """A typed Relay function. Control flow is one opaque node that reads what it captures."""

    def __init__(self, function: Any, name: str = "main") -> None:
        super().__init__(name)
        self.function = function
        self.items: dict[tuple[int, int], Any] = {}
        self._captured: dict[int, list[Any]] = {}
        self._nests: dict[int, Nest] = {}
        self._kinds: dict[str, Any] = {}
        self._ops: dict[int, Any] = {}  # by call
        self._op_names: dict[int, str] = {}
        self.children: dict[int, list[Any]] = {}
        for var in function.params:
            kind = kind_of(var._checked_type_)
            self._nests[key_of(var)] = self.parameter(var.name_hint, kind, var, relay.TupleGetItem)
        order = list(post_order(function.body, self._evaluated_children))
        regions = [(key, expr) for key, expr, _ in order if _is_region(expr)]
        if regions:
            outer = {key for key, _, _ in order} | set(self._nests)
            for key, region in regions:
                inside = _region(region, outer)
                self._captured[key] = [e for k, e, _ in inside if k in outer and k != key]
            order = list(post_order(function.body, self._operands))
        seen = {}
        for key, expr, below in order:
            seen[key] = expr
            self.children[key] = [seen[each] for each in below]
            if key not in self._nests:
                self._nests[key] = self._lift(expr, below)
        self.finish(self._nests[order[-1][0]])

    def _evaluated_children(self, expr: Any) -> list[Any]:
        """The children that are evaluated whenever `expr` is, in the scope that it has."""
        if isinstance(expr, relay.Call) and isinstance(op := expr.op, tvm.ir.Op):
            self._ops[key_of(expr)] = op
            return _listed(expr.args)
        if isinstance(expr, _DATAFLOW):
            return children(expr)
        return children(expr)[:1] if isinstance(expr, relay.If | relay.Match | relay.Let) else []

    def _operands(self, expr: Any) -> list[Any]:
        return self._captured[key_of(expr)] if _is_region(expr) else children(expr)

    def _lift(self, expr: Any, below: list[int]) -> Nest:
        operands = tuple(self._nests[key] for key in below)
        if isinstance(expr, relay.Constant):
            return self.tensor(expr.data, expr)
        if isinstance(expr, relay.Tuple) and operands:
            return operands
        if isinstance(expr, relay.TupleGetItem) and isinstance(operands[0], tuple):
            self.items[below[0], expr.index] = expr
            return operands[0][expr.index]
        checked = expr._checked_type_
        text = repr(checked)
        kind = self._kinds[text] = self._kinds.get(text) or kind_of(checked)
        if (op := self._ops.get(key_of(expr))) is not None:
            name = self._op_names[key_of(op)] = self._op_names.get(key_of(op)) or op.name
            return self.call(name, expr, operands, partial(_attribute, expr), kind, expr.span)
        name = type(expr).__name__
        if _is_region(expr):
            reason = "what is inside control flow or a closure stays as it is"
            record(Event("Lift", "control_flow", name, "declined", reason))
        return self.opaque(name, expr, operands, kind)

    def written(self) -> Any:
        writer = RelayWriter(self)
        old = self.function
        params = writer.new_parameters()
        body = writer.result(old.body, writer.write())
        result_type = old.ret_type if params is None else None
        return relay.Function(params or old.params, body, result_type, None, old.attrs, old.span)


def _is_region(expr: Any) -> bool:
    return not isinstance(expr, _DATAFLOW) and bool(children(expr))


class RelayWriter(Writer):
    is_relay = True
    Tuple = relay.Tuple
    TupleGetItem = relay.TupleGetItem

    def __init__(self, lifted: Lifted) -> None:
        super().__init__(lifted)
        self._items = getattr(lifted, "items", {})
        self._children = getattr(lifted, "children", {})
        self._inside_regions: dict[int, Any] = {}

    def constant(self, data: np.ndarray) -> Any:
        return relay.Constant(tvm.nd.array(data), self.span)

    def weight(self, value: ir.Value) -> Any:
        # CSE tells constants apart by identity, so a new one on the same data is enough.
        native = self.native(value)
        return relay.Constant(native.data, self.span) if constant(value) is not None else native

    def op(self, name: str, *args: Any, **attributes: Any) -> Any:
        call = reduce(getattr, name.split("."), relay)(*args, **attributes)
        call = call.astuple() if isinstance(call, relay.TupleWrapper) else call
        if self.span is None:
            return call
        return relay.Call(call.op, call.args, call.attrs, span=self.span)

    def item(self, native: Any, index: int) -> Any:
        known = self._items.get((key_of(native), index))
        return super().item(native, index) if known is None else known

    def parameter(self, value: ir.Value) -> Any:
        shape = [dim if isinstance(dim, int) else relay.Any() for dim in value.shape or ()]
        return relay.var(value.name, shape=shape, dtype=str(value.dtype and value.dtype.numpy()))

    def kernel(self, kernel: Any, args: list[Any], outputs: Sequence[ir.Value]) -> Any:
        call = kernel_call(kernel, args, self.span)
        return [call] if len(outputs) == 1 else [self.item(call, i) for i in range(len(outputs))]

    def for_importer(self, results: list[Any]) -> Any:
        return relay.TupleWrapper(relay.Tuple(results), len(results)) if results[1:] else results[0]

    def stock(self, node: ir.Node) -> Sequence[Any]:
        # The importer infers the types of all that is upstream, so it gets fresh inputs.
        model, inputs = single_node_model(node)
        with quietly(f"import {describe(node)}"):
            function = relay.frontend.from_onnx(model)[0]["main"]
        new = {key_of(var): self.native(value) for var, value in zip(function.params, inputs)}
        for key, expr, below in post_order(function.body, children):
            if key not in new:
                new[key] = (
                    _with_children(expr, [new[k] for k in below], self.span) if below else expr
                )
        body = new[key_of(function.body)]
        if not isinstance(function.ret_type, relay.TupleType):
            return [body] * len(node.outputs)
        # An output with no name is absent from the module, and nothing reads what stands for it.
        named = [value for value in node.outputs if value.name]
        return [self.item(body, named.index(x) if x.name else 0) for x in node.outputs]

    def replay(self, native: Any, operands: tuple[Nest, ...], find: Callable[..., Any]) -> Any:
        old = self._children[key_of(native)]
        new = [self.repack(expr, nest, find) for expr, nest in zip(old, operands)]
        if list(map(key_of, new)) == list(map(key_of, old)):
            return native
        if not _is_region(native):
            return _with_children(native, new, native.span)
        # Regions can share an inner expression, which must not be copied once for each.
        done = self._inside_regions
        done.update((key_of(then), now) for then, now in zip(old, new))
        for key, expr, below in _region(native, done):
            if key not in done:
                same = all(key_of(done[child]) == child for child in below)
                parts = [done[child] for child in below]
                done[key] = expr if same else _with_children(expr, parts, expr.span)
        return done[key_of(native)]


def module_of(lifted: Lifted, node: ir.Node | None = None) -> tuple[Any, list[ir.Value]]:
    """A new module of the graph or of one node, and the values that are its parameters."""
    writer = RelayWriter(lifted)
    inputs, results = writer.write_apart(node)
    body = results[0] if len(results) == 1 else relay.Tuple(results)
    function = relay.Function([writer.native(value) for value in inputs], body)
    return tvm.IRModule.from_expr(function), inputs


class LiftedModule:
    """Every Relay function of a module that passes may change."""

    def __init__(self, module: Any) -> None:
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

    def written(self, changed: Container[Lifted]) -> Any:
        old = self._typed
        functions = dict(old.functions.items())
        for name, lifted in self._functions.items():
            if lifted in changed:
                functions[old.get_global_var(name)] = lifted.written()
        module = tvm.IRModule(functions, old.type_definitions, old.attrs, old.global_infos)
        return relay.transform.InferType()(module)


def _is_open(function: Any) -> bool:
    if not isinstance(function, relay.Function) or function.type_params:
        return False
    return not (function.attrs and any(key in function.attrs for key in _FINISHED_FUNCTIONS))
