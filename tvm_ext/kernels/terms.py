"""Formulas that kernels evaluate for each element: fused chains, epilogues and reductions."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Union
from weakref import WeakValueDictionary

import numpy as np

from ..dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
)
from ..targets import Cpu
from . import functions
from .tir import Builder, Value, where

TermLike = Union["Term", float]
Literal = float | str | None  # a number, an operand's position, or a variable's name

# Leaves: a number, the operand whose position is the literal, and the result of the kernel's own
# loops. "load" may have one argument, an offset to add to the operand's address.
CONST, LOAD, RESULT = "const", "load", "result"
# A formula this costly is a long chain of dependent instructions. It is evaluated on several
# registers at once, as one wide vector, so that their chains interleave.
LONG_CHAIN, INTERLEAVED = 12, 4
REDUCTIONS = {"sum": "add", "product": "mul", "largest": "max", "smallest": "min"}


class Term:
    """A node of a formula. Equal terms are the same object."""

    _interned: ClassVar[WeakValueDictionary[str, "Term"]] = WeakValueDictionary()
    op: str
    args: tuple["Term", ...]
    dtype: DType
    literal: Literal
    digest: str

    def __new__(
        cls, op: str, args: Sequence["Term"], dtype: DType, literal: Literal = None
    ) -> "Term":
        digest = hashlib.sha256(repr((op, tuple(args), dtype, literal)).encode()).hexdigest()[:24]
        term = cls._interned.get(digest)
        if term is None:
            term = cls._interned[digest] = super().__new__(cls)
            term.op, term.args, term.dtype = op, tuple(args), dtype
            term.literal, term.digest = literal, digest
        return term

    def __repr__(self) -> str:
        return self.digest

    @staticmethod
    def of(number: float, dtype: DType = FLOAT32) -> "Term":
        return Term(CONST, (), dtype, dtype.nearest(number))

    @staticmethod
    def operand(position: int, dtype: DType, offset: "Term | None" = None) -> "Term":
        """An element of one of the kernel's operands, `offset` elements from its usual place."""
        return Term(LOAD, () if offset is None else (offset,), dtype, position)

    @staticmethod
    def result(dtype: DType, name: str | None = None) -> "Term":
        """What the kernel's own loops have computed. `name` tells several of them apart."""
        return Term(RESULT, (), dtype, name)

    @property
    def number(self) -> float:
        """A constant's value."""
        assert self.op == CONST and isinstance(self.literal, float | int)
        return self.literal

    @property
    def position(self) -> int:
        """Which operand a load reads."""
        assert self.op == LOAD and isinstance(self.literal, int)
        return self.literal

    def like(self, other: TermLike) -> "Term":
        return other if isinstance(other, Term) else Term.of(other, self.dtype)

    def apply(self, op: str, *others: TermLike, dtype: DType | None = None) -> "Term":
        return Term(op, (self, *map(self.like, others)), dtype or self.dtype)

    def cast(self, dtype: DType) -> "Term":
        is_exact = dtype in (FLOAT32, FLOAT64) or (dtype is INT32 and not self.dtype.is_float)
        if self.op == CONST and is_exact:
            return Term.of(
                np.array(self.number, self.dtype.numpy).astype(dtype.numpy).item(), dtype
            )
        return self if dtype is self.dtype else Term("cast", (self,), dtype)

    def choose(self, yes: "Term", no: TermLike) -> "Term":
        return Term("where", (self, yes, yes.like(no)), yes.dtype)

    def clip(self, low: TermLike, high: TermLike) -> "Term":
        return self.apply("max", low).apply("min", high)

    def __add__(self, other: TermLike) -> "Term":
        return self if self.like(other) is Term.of(0, self.dtype) else self.apply("add", other)

    def __sub__(self, other: TermLike) -> "Term":
        return self if self.like(other) is Term.of(0, self.dtype) else self.apply("sub", other)

    def __mul__(self, other: TermLike) -> "Term":
        return self if self.like(other) is Term.of(1, self.dtype) else self.apply("mul", other)

    def __truediv__(self, other: TermLike) -> "Term":
        return self.apply("div", other)

    def __lt__(self, other: TermLike) -> "Term":
        return self.apply("less", other, dtype=BOOL)

    def __gt__(self, other: TermLike) -> "Term":
        return self.like(other) < self

    def walk(self, stop: Callable[["Term"], bool] = lambda _: False) -> Iterator["Term"]:
        """Each distinct term, arguments first. The arguments of a `stop` term are skipped."""
        seen: set[Term] = set()
        stack = [(self, False)]
        while stack:
            term, expanded = stack.pop()
            if expanded:
                yield term
            elif term not in seen:
                seen.add(term)
                stack.append((term, True))
                if not stop(term):
                    stack += [(arg, False) for arg in reversed(term.args)]

    def of_operand(self, operand: "Term") -> "Term":
        """This formula of one variable, applied to `operand`."""
        applied: dict[Term, Term] = {}
        for each in self.walk():
            args = [applied[arg] for arg in each.args]
            same = Term(each.op, args, each.dtype, each.literal)
            applied[each] = operand if each.op == RESULT else same
        return applied[self]

    @cached_property
    def _lane_type(self) -> DType:
        """The type that decides how many lanes fill a register."""
        floats = {term.dtype for term in self.walk() if term.dtype.is_float}
        return FLOAT64 if FLOAT64 in floats else FLOAT32 if floats else INT32

    @property
    def is_library_call(self) -> bool:
        return self.dtype is FLOAT64 and self.op in functions.FOR_DOUBLES

    def lanes(self, cpu: Cpu) -> int:
        """How many elements the processor evaluates this for at once."""
        if self._lane_type is FLOAT64 and any(term.is_library_call for term in self.walk()):
            return 1
        return cpu.lanes(self._lane_type)

    @cached_property
    def cost(self) -> int:
        """Roughly, vector instructions for one evaluation."""
        return sum(OPS[term.op].cost for term in self.walk() if term.op in OPS)


class Op(NamedTuple):
    """How one kind of term is emitted, and what it costs."""

    emit: Callable[..., Value]
    cost: int = 1
    reads_twice: bool = False


def _operator(name: str, dtype: DType | None = None, cost: int = 1) -> Op:
    return Op(lambda b, first, *rest: first.apply(name, *rest, dtype=dtype), cost)


def _guarded(name: str, by_minus_one: Callable[[Value], Value]) -> Op:
    """Integer division that cannot trap: by 0 it acts as by 1, and by -1 it never overflows."""

    def emit(b: Builder, x: Value, y: Value) -> Value:
        if x.dtype.is_unsigned:
            return x.apply(name, y.at_least(1))
        result = x.apply(name, where(y.equals(0) | y.equals(-1), y.like(1), y))
        return where(y.equals(-1), by_minus_one(x), result)

    return Op(emit, 20, reads_twice=True)


OPS: dict[str, Op] = {
    "add": _operator("Add"),
    "sub": _operator("Sub"),
    "mul": _operator("Mul"),
    "div": _operator("Div", cost=5),
    "quotient": _guarded("Div", lambda x: -x),
    "fmod": Op(functions.fmod, 30, reads_twice=True),
    "remainder": _guarded("Mod", lambda x: x.like(0)),
    "max": Op(lambda b, x, y: x.at_least(y)),
    "min": Op(lambda b, x, y: x.at_most(y)),
    "less": _operator("LT", BOOL),
    "less_equal": _operator("LE", BOOL),
    "equal": _operator("EQ", BOOL),
    "isnan": Op(functions.is_nan),
    "and": Op(lambda b, x, y: x & y),
    "or": Op(lambda b, x, y: x | y),
    "xor": _operator("bitwise_xor"),
    "shift_left": _operator("shift_left"),
    "shift_right": _operator("shift_right"),
    "multiply_high": Op(lambda b, x, y: (x.cast(INT64) * y.cast(INT64) >> 32).cast(INT32), 3),
    "not": Op(lambda b, x: ~x),
    "where": Op(lambda b, condition, x, y: where(condition, x, y)),
    "sqrt": _operator("sqrt", cost=5),
    "to_bfloat": Op(lambda b, x: x.cast(BFLOAT16), 5, reads_twice=True),
    "round_small": Op(functions.round_small, 2),
    "round_to_integer": Op(functions.round_to_integer, 2),
    **{name: _operator(name) for name in ("abs", "floor", "ceil", "nearbyint")},
    **{name: Op(getattr(functions, name), 40, reads_twice=True) for name in ("sin", "cos", "tan")},
    # TVM prints a warning for a constant exponent.
    "power": Op(lambda b, x, y: x.apply("power", b.keep(y)), 100),
    **{
        name: Op(getattr(functions, name), 16, reads_twice=True)
        for name in ("exp", "exp_nonpositive", "expm1", "sigmoid", "tanh", "erf", "log", "log1p")
    },
    "atan": Op(functions.atan, 16, reads_twice=True),
    "gelu": Op(functions.gelu, 16, reads_twice=True),
}


def identity_of(reduction: str, dtype: DType) -> float:
    """What a reduction's total starts from."""
    if reduction in ("sum", "product"):
        return int(reduction == "product")
    return dtype.lowest if reduction == "largest" else dtype.highest


def evaluate(
    b: Builder,
    term: Term,
    load: Callable[[int, Value | None], Value] | None,
    known: dict[Term, Value],
) -> Value:
    """Emit a formula. `known` gives the terms already computed, such as reductions."""
    order = list(term.walk(stop=known.__contains__))
    reads: Counter[Term] = Counter()
    for each in order:
        if each not in known:
            reads.update(each.args)
            if each.op in OPS and OPS[each.op].reads_twice:
                reads.update(each.args)
    values = dict(known)
    for each in order:
        if each in values:
            continue
        args = [values[arg] for arg in each.args]
        if each.op == CONST:
            values[each] = Value.of(each.number, each.dtype)
            continue
        if each.op == LOAD:
            assert load is not None, "this formula may read only variables"
            value = load(each.position, b.keep(args[0]) if args else None).cast(each.dtype)
        elif each is term and each.op == "max" and each.args[1] is Term.of(0):
            value = functions.relu(b, b.keep(args[0]))
        elif each.op == "cast":
            value = args[0].cast(each.dtype)
        elif each.op == "bitcast":
            value = args[0].bitcast(each.dtype)
        elif each.is_library_call:
            value = functions.FOR_DOUBLES[each.op](b, *args)
        else:
            value = OPS[each.op].emit(b, *args)
        values[each] = b.keep(value) if reads[each] > 1 else value
    return values[term]
