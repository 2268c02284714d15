"""Transcendental functions on float32 vectors, accurate to a few units in the last place."""

import math
from collections.abc import Sequence

from ..dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
)
from .tir import Builder, Value, where

# Minimax fits, highest power first.
_EXPM1 = (0.00833808197, 0.041872636, 0.16666831, 0.499994022)  # (e^r - 1 - r) / r²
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
_LN2_HIGH = 0.693359375  # has few bits, so its products with small integers are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it leaves a rounded integer in the low bits
_ROUNDER_BITS = 0x4B400000
_INFINITY_BITS = 0x7F800000
_DOUBLE_INFINITY_BITS = 0x7FF0 << 48
_ROOT_HALF_BITS = 0x3F3504F3
_EXPONENT_BIAS, _MANTISSA_BITS = 127, 23


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _split_exp(b: Builder, x: Value) -> tuple[Value, Value]:
    """e^x = 2^n × (1 + q). Returns a float whose low bits are n + 127, and q."""
    shifted = b.keep(x * math.log2(math.e) + (_ROUNDER + _EXPONENT_BIAS))
    n = b.keep(shifted - (_ROUNDER + _EXPONENT_BIAS))
    # A fused multiply-add keeps all of n × ln 2, which otherwise has to be taken in two parts.
    if b.cpu.fuses_multiply_add:
        r = b.keep(n * -math.log(2) + x)
    else:
        r = b.keep(n * -_LN2_LOW + (n * -_LN2_HIGH + x))
    return shifted, _polynomial(r, [*_EXPM1, 1.0]) * r


def _power_of_two(biased: Value) -> Value:
    return (biased << _MANTISSA_BITS).bitcast(FLOAT32)


def _scale_and_fraction(b: Builder, x: Value) -> tuple[Value, Value]:
    shifted, q = _split_exp(b, b.keep(x))
    return b.keep(_power_of_two(shifted.bitcast(INT32))), q


def exp(b: Builder, x: Value) -> Value:
    shifted, q = _split_exp(b, b.keep(x.at_least(-105).at_most(89)))
    # Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    twice_biased = b.keep(shifted.bitcast(INT32) - (_ROUNDER_BITS - _EXPONENT_BIAS))
    half = b.keep(twice_biased >> 1)
    return (q + 1) * _power_of_two(half) * _power_of_two(twice_biased - half)


def exp_nonpositive(b: Builder, x: Value) -> Value:
    scale, q = _scale_and_fraction(b, x.at_least(-88))
    return scale * q + scale


def _expm1(b: Builder, x: Value) -> Value:
    """e^x - 1, for |x| up to 88."""
    scale, q = _scale_and_fraction(b, x)
    return scale * q + (scale - 1)


def expm1(b: Builder, x: Value) -> Value:
    return _expm1(b, x.at_least(-88).at_most(88))


def sigmoid(b: Builder, x: Value) -> Value:
    scale, q = _scale_and_fraction(b, x.at_least(-88).at_most(20))
    grown = b.keep(scale * q + scale)
    return grown / (grown + 1)


def tanh(b: Builder, x: Value) -> Value:
    grown = b.keep(_expm1(b, (x + x).at_least(-20).at_most(20)))
    return grown / (grown + 2)


def erf(b: Builder, x: Value) -> Value:
    size = b.keep(x.apply("abs").at_most(4))
    magnitude = _expm1(b, _polynomial(size, _LOG_ERFC) * size).apply("abs")
    return _with_sign_of(x, magnitude)


def atan(b: Builder, x: Value) -> Value:
    size = b.keep(x.apply("abs"))
    small = b.keep(where(size > 1, 1 / size, size))
    angle = b.keep(_polynomial(b.keep(small * small), _ATAN) * small)
    return _with_sign_of(x, where(size > 1, math.pi / 2 - angle, angle))


def _with_sign_of(x: Value, magnitude: Value) -> Value:
    return (magnitude.bitcast(INT32) | (x.bitcast(INT32) & -(2**31))).bitcast(FLOAT32)


def is_nan(b: Builder, x: Value) -> Value:
    """Whether x is a NaN, by its bits: without the sign, every NaN is above infinity."""
    if x.dtype is FLOAT64:
        return (x.bitcast(INT64) & (2**63 - 1)) > _DOUBLE_INFINITY_BITS
    return (x.bitcast(INT32) & 0x7FFFFFFF) > _INFINITY_BITS


def relu(b: Builder, x: Value) -> Value:
    """max(x, 0) by an integer comparison, which leaves the multipliers free.

    As int32, every negative number is at most -inf, and every NaN is above it.
    """
    return where(x.bitcast(INT32) > -(1 << 23), x, 0)


def gelu(b: Builder, x: Value) -> Value:
    """x Φ(x) = max(x, 0) − |x| Φ(−|x|), to within 1e-6 of |x|. It needs no exponential."""
    size = b.keep(x.apply("abs").at_most(12))
    power = b.keep(_polynomial(size, _NORMAL_TAIL))
    for _ in range(3):
        power = b.keep(power * power)
    return x.at_least(0) - size / power


def log(b: Builder, x: Value) -> Value:
    subnormal = x < 2.0**-126
    bits = b.keep(where(subnormal, x * 2.0**24, x).bitcast(INT32))
    # x = 2^n × m, with m between √½ and √2, and ln m = 2 atanh((m - 1) / (m + 1)).
    n = b.keep((bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    m = b.keep((bits - (n << _MANTISSA_BITS)).bitcast(FLOAT32))
    s = b.keep((m - 1) / (m + 1))
    series = _polynomial(b.keep(s * s), [2 / 9, 2 / 7, 2 / 5, 2 / 3, 2]) * s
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
    return b.keep(x + _ROUNDER) - _ROUNDER


def round_to_integer(b: Builder, x: Value) -> Value:
    """The nearest int32, ties to even, for |x| below 2^22."""
    return (x + _ROUNDER).bitcast(INT32) - _ROUNDER_BITS
