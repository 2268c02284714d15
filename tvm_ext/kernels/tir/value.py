"""Scalars and vectors in a kernel."""

from functools import lru_cache
from typing import Union

import numpy as np

from ...dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    INT8,
    INT32,
    UINT16,
    UINT32,
    DType,
)
from .compat import Expr, tir

ValueLike = Union["Value", float]


_FLOAT_INFINITY, _BFLOAT_NAN = 0x7F800000, 0x7FC0  # their bits


def _in_tir(dtype: DType) -> DType:
    """bfloat16 travels as its bits, since the two TVMs would each lower it in their own way."""
    return UINT16 if dtype is BFLOAT16 else dtype


def type_name(dtype: DType, lanes: int = 1) -> str:
    name = _in_tir(dtype).name
    return name if lanes == 1 else f"{name}x{lanes}"


def stored_type(dtype: DType) -> DType:
    return INT8 if dtype is BOOL else dtype


@lru_cache(maxsize=1 << 16)
def integer(number: int, dtype: DType) -> Expr:
    """A constant. It is cached, because each TIR node costs a slow foreign call."""
    return tir.IntImm(dtype.name, number)


@lru_cache(maxsize=1 << 12)
def _literal(text: str, dtype: DType, lanes: int) -> Expr:
    # Keyed by text, since 0.0 == -0.0.
    if lanes > 1:
        return tir.Broadcast(_literal(text, dtype, 1), lanes)
    if dtype is BFLOAT16:
        return integer(int(np.array(float(text), dtype.numpy).view(np.uint16)), UINT16)
    if dtype.is_float:
        return tir.FloatImm(dtype.name, float(text))
    return tir.const(int(text), dtype.name)


class Value:
    """A TIR expression with its type. It is evaluated at each use: see `Builder.keep`."""

    __slots__ = ("dtype", "expr", "lanes")

    def __init__(self, expr: Expr, dtype: DType, lanes: int = 1) -> None:
        self.expr = expr
        self.dtype = dtype
        self.lanes = lanes

    @staticmethod
    def of(number: float, dtype: DType = FLOAT32, lanes: int = 1) -> "Value":
        text = repr(float(number) if dtype.is_float else int(number))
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
        picks = [integer(lane, INT32) for lane in lanes]
        return Value(tir.Shuffle([self.expr], picks), self.dtype, len(picks))

    def cast(self, dtype: DType) -> "Value":
        if dtype is self.dtype:
            return self
        if dtype is BOOL:
            return ~self.equals(0)
        if self.dtype is BOOL:
            return where(self, Value.of(1, dtype), 0)
        if self.dtype is BFLOAT16:
            return (self.bitcast(UINT16).cast(UINT32) << 16).bitcast(FLOAT32).cast(dtype)
        if dtype is BFLOAT16:
            return _nearest_bfloat(self.cast(FLOAT32))
        return Value(tir.Cast(type_name(dtype, self.lanes), self.expr), dtype, self.lanes)

    def bitcast(self, dtype: DType) -> "Value":
        if _in_tir(dtype) is _in_tir(self.dtype):
            return Value(self.expr, dtype, self.lanes)
        lanes = self.lanes * self.dtype.bits // dtype.bits
        return Value(tir.reinterpret(type_name(dtype, lanes), self.expr), dtype, lanes)

    def apply(self, function: str, *others: ValueLike, dtype: DType | None = None) -> "Value":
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
        return self * -1 if self.dtype.is_float else 0 - self

    def __lshift__(self, bits: int) -> "Value":
        return self.apply("shift_left", bits)

    def __rshift__(self, bits: int) -> "Value":
        return self.apply("shift_right", bits)

    def __and__(self, other: ValueLike) -> "Value":
        return self.apply("And" if self.dtype is BOOL else "bitwise_and", other)

    def __or__(self, other: ValueLike) -> "Value":
        return self.apply("Or" if self.dtype is BOOL else "bitwise_or", other)

    def __invert__(self) -> "Value":
        return self.apply("Not")

    def __lt__(self, other: ValueLike) -> "Value":
        return self.apply("LT", other, dtype=BOOL)

    def __le__(self, other: ValueLike) -> "Value":
        return self.apply("LE", other, dtype=BOOL)

    def __gt__(self, other: ValueLike) -> "Value":
        return self.apply("GT", other, dtype=BOOL)

    def equals(self, other: ValueLike) -> "Value":
        return self.apply("EQ", other, dtype=BOOL)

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


def _nearest_bfloat(x: Value) -> Value:
    """Ties go to even."""
    bits = x.bitcast(UINT32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    # Rounding would turn some NaNs into infinity or zero.
    is_number = (bits & 0x7FFFFFFF) <= _FLOAT_INFINITY
    return where(is_number, rounded, _BFLOAT_NAN).cast(UINT16).bitcast(BFLOAT16)


def concatenate(parts: list[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    picks = [integer(lane, INT32) for lane in range(sum(part.lanes for part in parts))]
    return Value(tir.Shuffle([part.expr for part in parts], picks), parts[0].dtype, len(picks))


def intrinsic(name: str, dtype: DType, lanes: int, *operands: Value) -> Value:
    """An LLVM intrinsic, called by name so that the LLVM inside TVM need not know it."""
    call = tir.call_pure_extern(type_name(dtype, lanes), name, *(x.expr for x in operands))
    return Value(call, dtype, lanes)
