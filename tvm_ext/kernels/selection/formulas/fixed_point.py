"""Rewrites a formula from integers to integers so that it needs no floats on the way.

This is for DSPs whose vectors hold only integers. Each float becomes an int32 with a binary point,
placed by the largest value that it can take. The rounding error is tracked, and a formula that
could be off by a sizeable part of a quantization step is left in floats.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....dtypes import (
    BOOL,
    FLOAT32,
    INT32,
)
from ....graph import Declined, constant, require
from ...terms import CONST, LOAD, RESULT, Term
from ..values import flat_constant
from ..view import View

_BITS = 30  # of magnitude, which leaves room for one addition
_LARGEST_ERROR = 1 / 8  # of a step, before rounding


class _Scaled(NamedTuple):
    """`term` / 2^point, which lies in [low, high] and is within `error` of the true value."""

    term: Term
    point: int
    low: float
    high: float
    error: float = 0.0

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    def at(self, point: int) -> "_Scaled":
        """The same number with another binary point."""
        error = self.error if point >= self.point else self.error + 2.0**-point
        return self._replace(term=_shift(self.term, point - self.point), point=point, error=error)


def _shift(term: Term, bits: int) -> Term:
    bits = max(-31, min(bits, 31))
    if term.op == CONST:
        return term.like(math.floor(term.number * 2.0**bits))
    return term.apply("shift_left" if bits > 0 else "shift_right", abs(bits)) if bits else term


def _finest_point(size: float) -> int:
    require(math.isfinite(size), "a value is unbounded")
    return _BITS - math.frexp(size)[1]


class _Rewriter:
    """Finds the fixed-point form of each float in a formula, arguments first."""

    def __init__(self, views: Sequence[View], largest_total: float, addends: int) -> None:
        self.views, self.largest_total, self.addends = list(views), largest_total, addends
        self.floats: dict[Term, _Scaled] = {}
        self.others: dict[Term, Term] = {}

    def rewrite(self, root: Term) -> Term:
        for term in root.walk():
            if term.dtype is FLOAT32:
                self.floats[term] = self._float(term)
            elif term.op == "round_to_integer":
                self.others[term] = self._rounded(self.floats[term.args[0]]).term
            else:
                require(all(arg in self.others for arg in term.args), "it compares floats")
                args = [self.others[arg] for arg in term.args]
                self.others[term] = Term(term.op, args, term.dtype, term.literal)
        return self.others[root]

    def _range(self, term: Term) -> tuple[float, float]:
        if term.op == CONST:
            return term.number, term.number
        if term.op == RESULT and term.dtype is INT32:
            return -self.largest_total, self.largest_total
        if term.op == "sub":
            (a, b), (c, d) = map(self._range, term.args)
            return a - d, b - c
        if term.op == "cast" and term.dtype is INT32 and term.args[0] in self.others:
            return self._range(term.args[0])
        require(term.dtype is not BOOL, "it counts booleans")
        return float(term.dtype.lowest), float(term.dtype.highest)

    def _float(self, term: Term) -> _Scaled:
        if term.op == CONST:
            point = _finest_point(abs(term.number))
            scaled = Term.of(round(term.number * 2.0**point), INT32)
            return _Scaled(scaled, point, term.number, term.number)
        if term.op == LOAD and not term.args:
            return self._table(term.position)
        if term.op == "cast" and term.args[0] in self.others:
            low, high = self._range(term.args[0])
            require(max(-low, high) < 2**31, "an integer is unbounded")
            return _Scaled(self.others[term.args[0]].cast(INT32), 0, low, high)
        args = [self.floats[arg] for arg in term.args if arg in self.floats]
        if term.op == "round_small":
            return self._rounded(args[0])
        if term.op == "div" and term.args[1].op == CONST and term.args[1].number:
            return _product(args[0], self._float(Term.of(1 / term.args[1].number)))
        if term.op == "sum":
            each = args[0].at(_finest_point(args[0].size * self.addends))
            bounds = (bound * self.addends for bound in (each.low, each.high, each.error))
            return _Scaled(each.term.apply("sum"), each.point, *bounds)
        if term.op == "mul":
            return _product(*args)
        require(term.op in ("add", "sub", "max", "min"), f"{term.op} needs floats")
        return _aligned(term.op, *args)

    def _table(self, position: int) -> _Scaled:
        view = self.views[position]
        data = constant(view.buffer)
        require(data is not None, "it reads floats")
        assert data is not None
        point = _finest_point(float(np.abs(data).max()))
        scaled = np.round(data.astype(float) * 2.0**point).astype(np.int32)
        self.views[position] = replace(view, buffer=flat_constant(scaled))
        load = Term.operand(position, INT32)
        return _Scaled(load, point, float(data.min()), float(data.max()), 2.0**-point / 2)

    def _rounded(self, x: _Scaled) -> _Scaled:
        require(x.error < _LARGEST_ERROR and x.point < _BITS, "32 bits are too few")
        if x.point <= 0:
            return x.at(0)
        # Ties go to the even neighbour: sums of two tensors with one scale meet them often.
        odd = _shift(x.term, -x.point).apply("and", 1)
        whole = _shift(x.term + (2 ** (x.point - 1) - 1) + odd, -x.point)
        return _Scaled(whole, 0, math.floor(x.low), math.ceil(x.high))


def _product(a: _Scaled, b: _Scaled) -> _Scaled:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    a, b = (each.at(_finest_point(each.size)) for each in (a, b))
    point = a.point + b.point - 32
    error = a.error * b.size + b.error * a.size + 2.0**-point
    return _Scaled(a.term.apply("multiply_high", b.term), point, min(corners), max(corners), error)


def _aligned(op: str, a: _Scaled, b: _Scaled) -> _Scaled:
    low, high = {
        "add": (a.low + b.low, a.high + b.high),
        "sub": (a.low - b.high, a.high - b.low),
        "max": (max(a.low, b.low), max(a.high, b.high)),
        "min": (min(a.low, b.low), min(a.high, b.high)),
    }[op]
    point = min(max(a.point, b.point), _finest_point(max(a.size, b.size, -low, high)))
    a, b = a.at(point), b.at(point)
    return _Scaled(a.term.apply(op, b.term), point, low, high, a.error + b.error)


def without_floats(
    term: Term, views: Sequence[View], largest_total: float, addends: int
) -> tuple[Term, Sequence[View]]:
    """The formula and its operands in fixed point, or as they are if that cannot be done.

    `largest_total` bounds the kernel's own sum, and `addends` is the length of a reduction.
    """
    has_other_floats = any(t.dtype.is_float and t.dtype is not FLOAT32 for t in term.walk())
    if term.dtype is FLOAT32 or has_other_floats:
        return term, views
    rewriter = _Rewriter(views, largest_total, addends)
    try:
        return rewriter.rewrite(term), rewriter.views
    except Declined:
        return term, views
