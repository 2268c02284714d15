"""Scalars and vectors in a kernel."""

from functools import lru_cache
from typing import Any, Union

from .compat import tir

ValueLike = Union["Value", float]


def type_name(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def stored_type(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def bits_of(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz"))


def size_of(dtype: str) -> int:
    return bits_of(dtype) // 8


@lru_cache(maxsize=1 << 16)
def integer(number: int, dtype: str) -> Any:
    """Cached, because each TIR node costs a slow foreign call."""
    return tir.IntImm(dtype, number)


@lru_cache(maxsize=1 << 12)
def _literal(text: str, dtype: str, lanes: int) -> Any:
    # Keyed by text, since 0.0 == -0.0.
    if lanes > 1:
        return tir.Broadcast(_literal(text, dtype, 1), lanes)
    if dtype.startswith("float"):
        return tir.FloatImm(dtype, float(text))
    return tir.const(int(text), dtype)


class Value:
    """A TIR expression. It is evaluated at each use: see `Builder.keep`."""

    __slots__ = ("dtype", "expr", "lanes")

    def __init__(self, expr: Any, dtype: str, lanes: int = 1) -> None:
        self.expr = expr
        self.dtype = dtype
        self.lanes = lanes

    @staticmethod
    def of(number: float, dtype: str = "float32", lanes: int = 1) -> "Value":
        text = repr(float(number) if dtype.startswith("float") else int(number))
        return Value(_literal(text, dtype, lanes), dtype, lanes)

    def like(self, other: ValueLike) -> "Value":
        """`other` with at least this value's lanes; a number takes its type too."""
        if isinstance(other, Value):
            return other.splat(self.lanes)
        return Value.of(other, self.dtype, self.lanes)

    def splat(self, lanes: int) -> "Value":
        if self.lanes > 1 or lanes == 1:
            return self
        return Value(tir.Broadcast(self.expr, lanes), self.dtype, lanes)

    def take(self, lanes: range | list[int]) -> "Value":
        if list(lanes) == list(range(self.lanes)):
            return self
        picks = [integer(lane, "int32") for lane in lanes]
        return Value(tir.Shuffle([self.expr], picks), self.dtype, len(picks))

    def cast(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return ~self.equals(0)
        if self.dtype == "bool":
            return where(self, Value.of(1, dtype), 0)
        return Value(tir.Cast(type_name(dtype, self.lanes), self.expr), dtype, self.lanes)

    def bitcast(self, dtype: str) -> "Value":
        if dtype == self.dtype:
            return self
        lanes = self.lanes * bits_of(self.dtype) // bits_of(dtype)
        return Value(tir.reinterpret(type_name(dtype, lanes), self.expr), dtype, lanes)

    def apply(self, function: str, *others: ValueLike, dtype: str | None = None) -> "Value":
        """One of TIR's operators or intrinsics, such as `Add` or `sqrt`."""
        rest = [self.like(other) for other in others]
        lanes = max(value.lanes for value in (self, *rest))
        operands = [value.splat(lanes).expr for value in (self, *rest)]
        return Value(getattr(tir, function)(*operands), dtype or self.dtype, lanes)

    def __add__(self, other: ValueLike) -> "Value":
        return self.apply("Add", other)

    def __sub__(self, other: ValueLike) -> "Value":
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: ValueLike) -> "Value":
        return self.apply("Mul", other)

    def __truediv__(self, other: ValueLike) -> "Value":
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __neg__(self) -> "Value":
        return self * -1 if self.dtype.startswith("float") else 0 - self

    def __lshift__(self, bits: int) -> "Value":
        return self.apply("shift_left", bits)

    def __rshift__(self, bits: int) -> "Value":
        return self.apply("shift_right", bits)

    def __and__(self, other: ValueLike) -> "Value":
        return self.apply("And" if self.dtype == "bool" else "bitwise_and", other)

    def __or__(self, other: ValueLike) -> "Value":
        return self.apply("Or" if self.dtype == "bool" else "bitwise_or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __lt__(self, other: ValueLike) -> "Value":
        return self.apply("LT", other, dtype="bool")

    def __le__(self, other: ValueLike) -> "Value":
        return self.apply("LE", other, dtype="bool")

    def __gt__(self, other: ValueLike) -> "Value":
        return self.apply("GT", other, dtype="bool")

    def equals(self, other: ValueLike) -> "Value":
        return self.apply("EQ", other, dtype="bool")

    def at_least(self, other: ValueLike) -> "Value":
        """The larger of the two. A NaN in `self` stays."""
        return self.like(other).apply("Max", self)

    def at_most(self, other: ValueLike) -> "Value":
        return self.like(other).apply("Min", self)


def where(condition: Value, yes: Value, no: ValueLike) -> Value:
    other = yes.like(no)
    lanes = max(condition.lanes, other.lanes)
    operands = (value.splat(lanes).expr for value in (condition, yes, other))
    return Value(tir.Select(*operands), yes.dtype, lanes)


def concatenate(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    picks = [integer(lane, "int32") for lane in range(sum(part.lanes for part in parts))]
    return Value(tir.Shuffle([part.expr for part in parts], picks), parts[0].dtype, len(picks))


def intrinsic(name: str, dtype: str, lanes: int, *operands: Value) -> Value:
    """An LLVM intrinsic, called by name so that the LLVM inside TVM need not know it."""
    call = tir.call_pure_extern(type_name(dtype, lanes), name, *(x.expr for x in operands))
    return Value(call, dtype, lanes)
