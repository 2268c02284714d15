"""Offsets, kept as linear forms so that each address reaches LLVM as `base + constant`."""

from typing import Union

from .compat import Expr

IndexLike = Union["Index", int]


class Symbol:
    """A TIR integer variable, compared by identity."""

    __slots__ = ("var",)

    def __init__(self, var: Expr) -> None:
        self.var = var


class Index:
    """Σ coefficient × symbol + offset. Arithmetic that leaves no symbol gives a plain int."""

    __slots__ = ("offset", "terms")

    def __init__(self, terms: dict[Symbol, int], offset: int = 0) -> None:
        self.terms = terms
        self.offset = offset

    def __add__(self, other: IndexLike) -> IndexLike:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        terms = dict(self.terms)
        for symbol, coefficient in other.terms.items():
            terms[symbol] = terms.get(symbol, 0) + coefficient
        return linear(terms, self.offset + other.offset)

    def __mul__(self, factor: int) -> IndexLike:
        return linear({s: c * factor for s, c in self.terms.items()}, self.offset * factor)

    def __sub__(self, other: IndexLike) -> IndexLike:
        return self + other * -1

    def __rsub__(self, other: int) -> IndexLike:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__


def linear(terms: dict[Symbol, int], offset: int) -> IndexLike:
    kept = {symbol: coefficient for symbol, coefficient in terms.items() if coefficient}
    return Index(kept, offset) if kept else offset
