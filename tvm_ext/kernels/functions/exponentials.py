"""e^x and the functions that are made of it, on float32 and float64."""

import math
from decimal import Context
from typing import NamedTuple

from ...dtypes import FLOAT32, FLOAT64
from ..tir import Builder, Value
from .floats import in_parts, layout_of, less_multiple, polynomial

_LN2 = Context(prec=40).ln(2)


class _Fit(NamedTuple):
    """The constants for one type of float."""

    series: list[float]  # (e^r − 1) / r for |r| up to ½ ln 2, highest power first
    ln2: list[float]  # in parts
    reach: int  # the largest |x| whose power of two fits an exponent field
    underflow: int  # below this, e^x rounds to zero
    saturation: int  # above this, 1 is lost beside e^x


_FITS = {
    FLOAT32: _Fit(
        series=[0.00833808197, 0.041872636, 0.16666831, 0.499994022, 1.0],  # minimax
        ln2=in_parts(_LN2, bits=9, count=2),
        reach=88,
        underflow=-105,
        saturation=20,
    ),
    FLOAT64: _Fit(
        series=[1 / math.factorial(power) for power in range(13, 0, -1)],
        ln2=in_parts(_LN2, bits=32, count=2),
        reach=709,
        underflow=-746,
        saturation=40,
    ),
}


def _split_exp(b: Builder, x: Value) -> tuple[Value, Value]:
    """e^x = 2^n × (1 + q). Returns an integer whose low bits are n + the exponent's bias, and q."""
    fit, layout = _FITS[x.dtype], layout_of(x)
    rounder = layout.rounder + layout.exponent_bias
    shifted = b.keep(x * math.log2(math.e) + rounder)
    n = b.keep(shifted - rounder)
    # A fused multiply-add keeps enough of n × ln 2 for a float32, with no need for parts.
    is_enough = b.cpu.fuses_multiply_add and x.dtype is FLOAT32
    r = b.keep(less_multiple(x, n, [math.log(2)] if is_enough else fit.ln2))
    return shifted.bitcast(layout.integer), polynomial(r, fit.series) * r


def _power_of_two(biased: Value, like: Value) -> Value:
    return (biased << layout_of(like).mantissa_bits).bitcast(like.dtype)


def _scale_and_fraction(b: Builder, x: Value) -> tuple[Value, Value]:
    biased, q = _split_exp(b, b.keep(x))
    return b.keep(_power_of_two(biased, x)), q


def exp(b: Builder, x: Value) -> Value:
    fit, layout = _FITS[x.dtype], layout_of(x)
    biased, q = _split_exp(b, b.keep(x.at_least(fit.underflow).at_most(fit.reach + 1)))
    # Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    twice_biased = b.keep(biased - (layout.rounder_bits - layout.exponent_bias))
    half = b.keep(twice_biased >> 1)
    return (q + 1) * _power_of_two(half, x) * _power_of_two(twice_biased - half, x)


def exp_nonpositive(b: Builder, x: Value) -> Value:
    scale, q = _scale_and_fraction(b, x.at_least(-_FITS[x.dtype].reach))
    return scale * q + scale


def bounded_expm1(b: Builder, x: Value) -> Value:
    """e^x − 1, for an x that is within reach."""
    scale, q = _scale_and_fraction(b, x)
    return scale * q + (scale - 1)


def expm1(b: Builder, x: Value) -> Value:
    reach = _FITS[x.dtype].reach
    return bounded_expm1(b, x.at_least(-reach).at_most(reach))


def sigmoid(b: Builder, x: Value) -> Value:
    fit = _FITS[x.dtype]
    scale, q = _scale_and_fraction(b, x.at_least(-fit.reach).at_most(fit.saturation))
    grown = b.keep(scale * q + scale)
    return grown / (grown + 1)


def tanh(b: Builder, x: Value) -> Value:
    limit = _FITS[x.dtype].saturation
    grown = b.keep(bounded_expm1(b, (x + x).at_least(-limit).at_most(limit)))
    return grown / (grown + 2)
