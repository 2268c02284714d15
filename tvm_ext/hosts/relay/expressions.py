"""Walks and rebuilds Relay expressions, of any depth."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

import tvm
from tvm import relay

from ..lift.nests import Kind, TensorKind

DATAFLOW = (relay.Call, relay.Tuple, relay.TupleGetItem, relay.Var, relay.Constant)

# An expression's key, the expression, and its children's keys.
Visit = tuple[int, relay.Expr, list[int]]

# Each call into TVM costs tens of microseconds where it goes through ctypes, so they are rationed.
_array_item = tvm.get_global_func("runtime.ArrayGetItem")


def key_of(expr: relay.Expr) -> int:
    """The object's address, which tells it from all others for as long as it lives."""
    return expr.handle.value


def listed(array: tvm.ir.Array) -> list[relay.Expr]:
    return [_array_item(array, index) for index in range(len(array))]


def _is_operator(callee: relay.Expr) -> bool:
    """Whether this is an operator or a fused function, which also captures nothing."""
    if isinstance(callee, relay.Function):
        return bool(callee.attrs) and "Primitive" in callee.attrs
    return isinstance(callee, tvm.ir.Op)


def children(expr: relay.Expr) -> list[relay.Expr]:
    match expr:
        case relay.Call():
            op = expr.op
            args = listed(expr.args)
            return args if _is_operator(op) else [*args, op]
        case relay.Constant() | relay.Var():
            return []
        case relay.Tuple():
            return listed(expr.fields)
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


def with_children(expr: relay.Expr, new: list[relay.Expr], span: tvm.ir.Span | None) -> relay.Expr:
    """A copy of the expression on new children, given in the order of `children`."""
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
    root: relay.Expr, below_of: Callable[[relay.Expr], list[relay.Expr]]
) -> Iterator[Visit]:
    """Each expression once, with its key and its children's. TVM's visitors overflow the stack."""
    seen: set[int] = set()
    stack: list[tuple[int, relay.Expr, list[int] | None]] = [(key_of(root), root, None)]
    while stack:
        key, expr, below = stack.pop()
        if below is not None:
            yield key, expr, below
        elif key not in seen:
            seen.add(key)
            parts = [(key_of(child), child, None) for child in below_of(expr)]
            stack.append((key, expr, [part[0] for part in parts]))
            stack += reversed(parts)


def region(root: relay.Expr, outer: Container[int]) -> Iterator[Visit]:
    """Control flow or a closure, down to the outer expressions that it captures."""
    return post_order(root, lambda e: children(e) if e is root or key_of(e) not in outer else [])


def kind_of(checked: tvm.ir.Type) -> Kind:
    if isinstance(checked, relay.TupleType) and checked.fields:
        return tuple(kind_of(field) for field in checked.fields)
    if not isinstance(checked, relay.TensorType):
        return TensorKind()
    dims = tuple(dim.value if isinstance(dim, tvm.tir.IntImm) else None for dim in checked.shape)
    return TensorKind(str(checked.dtype), dims)


def is_region(expr: relay.Expr) -> bool:
    """Whether this is control flow or a closure."""
    return not isinstance(expr, DATAFLOW) and bool(children(expr))


@dataclass
class Structure:
    """What writing needs to know of a lifted function's expressions, by their keys."""

    operands: dict[int, list[relay.Expr]] = field(default_factory=dict)
    items: dict[tuple[int, int], relay.Expr] = field(default_factory=dict)  # by tuple and index
