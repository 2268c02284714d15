"""Functions whose vector code is for float32 alone."""

import math

from ...dtypes import (
    FLOAT32,
    INT32,
)
from ..tir import Builder, Value, where
from .exponentials import bounded_expm1
from .floats import SINGLE, polynomial, with_sign_of

# Minimax fits, highest power first.
_LOG_ERFC = (  # ln(erfc x) / x on [0, 4]
    0.000108507729,
    -0.00056173193,
    -0.00103728814,
    0.0198135018,
    -0.102946147,
    -0.636603988,
    -1.12837939,
)
_NORMAL_TAIL = (  # Φ(-x)^(-1/8) on [0, 6]; it goes on rising after that
    1.84400524e-05,
    -6.00767889e-05,
    0.000503478048,
    0.00059834437,
    0.00967463665,
    0.048748631,
    0.108769536,
    1.09050763,
)
_ATAN = (  # atan(x) / x as a function of x², on [0, 1]
    -0.00482252327,
    0.0247340278,
    -0.0602030855,
    0.0996847035,
    -0.140413269,
    0.19974214,
    -0.333323916,
    1.0,
)
_ROOT_HALF_BITS = 0x3F3504F3


def erf(b: Builder, x: Value) -> Value:
    size = b.keep(x.apply("abs").at_most(4))
    magnitude = bounded_expm1(b, polynomial(size, _LOG_ERFC) * size).apply("abs")
    return with_sign_of(x, magnitude)


def atan(b: Builder, x: Value) -> Value:
    size = b.keep(x.apply("abs"))
    small = b.keep(where(size > 1, 1 / size, size))
    angle = b.keep(polynomial(b.keep(small * small), _ATAN) * small)
    return with_sign_of(x, where(size > 1, math.pi / 2 - angle, angle))


def relu(b: Builder, x: Value) -> Value:
    """max(x, 0) by an integer comparison, which leaves the multipliers free.

    As int32, every negative number is at most -inf, and every NaN is above it.
    """
    return where(x.bitcast(INT32) > -(1 << 23), x, 0)


def gelu(b: Builder, x: Value) -> Value:
    """x Φ(x) = max(x, 0) − |x| Φ(−|x|), to within 1e-6 of |x|. It needs no exponential."""
    size = b.keep(x.apply("abs").at_most(12))
    power = b.keep(polynomial(size, _NORMAL_TAIL))
    for _ in range(3):
        power = b.keep(power * power)
    return x.at_least(0) - size / power


def log(b: Builder, x: Value) -> Value:
    subnormal = x < 2.0**-126
    bits = b.keep(where(subnormal, x * 2.0**24, x).bitcast(INT32))
    # x = 2^n × m, with m between √½ and √2, and ln m = 2 atanh((m - 1) / (m + 1)).
    n = b.keep((bits - _ROOT_HALF_BITS) >> SINGLE.mantissa_bits)
    m = b.keep((bits - (n << SINGLE.mantissa_bits)).bitcast(FLOAT32))
    s = b.keep((m - 1) / (m + 1))
    series = polynomial(b.keep(s * s), [2 / 9, 2 / 7, 2 / 5, 2 / 3, 2]) * s
    result = (n.cast(FLOAT32) - where(subnormal, x.like(24), 0)) * math.log(2) + series
    ordinary = (x > 0) & (x < math.inf)
    special = where(x.equals(0), x.like(-math.inf), where(x < 0, x.like(math.nan), x))
    return where(ordinary, result, special)


def log1p(b: Builder, x: Value) -> Value:
    """ln(1 + x), for finite x above -1."""
    grown = b.keep(x + 1)
    return log(b, grown) - ((grown - 1) - x) / grown


def round_small(b: Builder, x: Value) -> Value:
    """The nearest integer, ties to even, for |x| below 2^22."""
    return b.keep(x + SINGLE.rounder) - SINGLE.rounder


def round_to_integer(b: Builder, x: Value) -> Value:
    """The nearest int32, ties to even, for |x| below 2^22."""
    return (x + SINGLE.rounder).bitcast(INT32) - SINGLE.rounder_bits
