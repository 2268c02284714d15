"""Functions that first take whole periods off their argument.

That is done in float64, where it is exact for all but huge arguments. Those go to the C library.
"""

import math
from decimal import Decimal

from ...dtypes import FLOAT32, FLOAT64, INT32
from ..tir import Builder, Value, where
from .floats import DOUBLE, in_parts, less_multiple, polynomial, with_sign_of
from .library import where_hard

_PART_BITS = 33
_QUARTER_TURN = in_parts(Decimal("1.57079632679489661923132169163975144209858"), _PART_BITS, 3)
# Up to here, the count of quarter turns times a part has room in a float64.
_LARGEST_ANGLE = 2.0 ** (DOUBLE.mantissa_bits + 1 - _PART_BITS)
# The last power that Taylor's series need for an eighth of a turn.
_DEGREES = {FLOAT32: 10, FLOAT64: 18}
# Up to here, a quotient of float32s is never rounded to an integer, and times one it is exact.
_LARGEST_QUOTIENT = 2.0**28


def _quadrant(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """x = n × π/2 + r. Returns the low bits of n, sin r and cos r."""
    wide = b.keep(x.cast(FLOAT64))
    shifted = b.keep(wide * (2 / math.pi) + DOUBLE.rounder)
    n = b.keep(shifted - DOUBLE.rounder)
    r = b.keep(less_multiple(wide, n, _QUARTER_TURN).cast(x.dtype))
    square, powers = b.keep(r * r), range(_DEGREES[x.dtype], -1, -1)
    odd, even = (
        [(-1) ** (power // 2) / math.factorial(power) for power in powers if power % 2 == parity]
        for parity in (1, 0)
    )
    turns = b.keep(shifted.bitcast(DOUBLE.integer).cast(INT32))
    return turns, b.keep(polynomial(square, odd) * r), b.keep(polynomial(square, even))


def _turned_sine(b: Builder, turns: Value, sine: Value, cosine: Value) -> Value:
    size = b.keep(where((turns & 1) > 0, cosine, sine))
    return where((turns & 2) > 0, -size, size)


def _unless_huge(b: Builder, x: Value, quick: Value, name: str) -> Value:
    return where_hard(b, x.apply("abs") > _LARGEST_ANGLE, quick, name, x)


def sin(b: Builder, x: Value) -> Value:
    return _unless_huge(b, x, _turned_sine(b, *_quadrant(b, x)), "sin")


def cos(b: Builder, x: Value) -> Value:
    turns, sine, cosine = _quadrant(b, x)
    return _unless_huge(b, x, _turned_sine(b, turns + 1, sine, cosine), "cos")


def tan(b: Builder, x: Value) -> Value:
    turns, sine, cosine = _quadrant(b, x)
    is_odd = (turns & 1) > 0
    return _unless_huge(b, x, where(is_odd, -cosine, sine) / where(is_odd, sine, cosine), "tan")


def fmod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder of float32s, with the sign of x."""
    size, period = (b.keep(each.cast(FLOAT64).apply("abs")) for each in (x, y))
    count = b.keep((size / period).apply("floor"))
    rest = (size - count * period).cast(FLOAT32)
    is_easy = (count < _LARGEST_QUOTIENT) & (period < math.inf)
    return where_hard(b, ~is_easy, with_sign_of(x, rest), "fmod", x, y)
