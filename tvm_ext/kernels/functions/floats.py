"""How a float lies in its bits, and the arithmetic that the functions share."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from ...dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ..tir import Builder, Value


class FloatLayout(NamedTuple):
    """One of IEEE's binary formats."""

    real: DType
    integer: DType  # of the same width
    mantissa_bits: int
    exponent_bias: int

    @property
    def rounder(self) -> float:
        """Adding it to a small number leaves the nearest integer in the low bits."""
        return 1.5 * 2.0**self.mantissa_bits

    @property
    def rounder_bits(self) -> int:
        return self.bits_of(self.rounder)

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.real.numpy).view(self.integer.numpy))


SINGLE = FloatLayout(FLOAT32, INT32, mantissa_bits=23, exponent_bias=127)
DOUBLE = FloatLayout(FLOAT64, INT64, mantissa_bits=52, exponent_bias=1023)


def layout_of(x: Value) -> FloatLayout:
    return DOUBLE if x.dtype is FLOAT64 else SINGLE


def is_nan(b: Builder, x: Value) -> Value:
    """Whether x is a NaN, by its bits: without the sign, every NaN is above infinity."""
    layout = layout_of(x)
    return (x.bitcast(layout.integer) & layout.integer.highest) > layout.bits_of(math.inf)


def with_sign_of(x: Value, magnitude: Value) -> Value:
    """Both are float32."""
    return (magnitude.bitcast(INT32) | (x.bitcast(INT32) & -(2**31))).bitcast(FLOAT32)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power's coefficient comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def in_parts(number: Decimal, bits: int, count: int) -> list[float]:
    """Floats that add up to the number.

    All but the last have so many bits, so that their products with small integers are exact.
    """
    parts: list[float] = []
    for _ in range(count - 1):
        fraction, exponent = math.frexp(number)
        parts.append(math.ldexp(round(fraction * 2**bits), exponent - bits))
        number -= Decimal(parts[-1])
    return [*parts, float(number)]


def less_multiple(x: Value, n: Value, parts: Sequence[float]) -> Value:
    """x − n × a number that is given in parts."""
    for part in parts:
        x = n * -part + x
    return x
