"""Finds GELU where an exporter has spelt it out, in any order of its factors."""

import math

from ....dtypes import (
    FLOAT32,
)
from ...terms import CONST, Term

_MOST_FACTORS = 4


def _factors(term: Term) -> tuple[float, list[Term]]:
    """A constant and the other factors whose product is `term`."""
    factors: list[Term] = []
    gain, waiting = 1.0, [term]
    while waiting:
        each = waiting.pop()
        if each.op == CONST:
            gain *= each.number
        elif each.op == "mul" and len(factors) + len(waiting) < _MOST_FACTORS:
            waiting += each.args
        elif each.op == "div" and each.args[1].op == CONST and each.args[1].number:
            gain /= each.args[1].number
            waiting.append(each.args[0])
        else:
            factors.append(each)
    return gain, factors


def _normal_distribution(term: Term) -> tuple[float, float, Term] | None:
    """g, s and x, if `term` is g Φ(s x), written as g/2 erf(s x / √2) + g/2."""
    if term.op != "add":
        return None
    varying, fixed = sorted(term.args, key=lambda each: each.op == CONST)
    half, factors = _factors(varying)
    if fixed.op != CONST or half != fixed.number or [each.op for each in factors] != ["erf"]:
        return None
    slope, arguments = _factors(factors[0].args[0])
    return (2 * half, slope * math.sqrt(2), arguments[0]) if len(arguments) == 1 else None


def product(left: Term, right: Term) -> Term:
    """left × right, with x Φ(x) as one function."""
    plain = left * right
    if plain.dtype is not FLOAT32:
        return plain
    gain, factors = _factors(plain)
    for factor in factors:
        found = _normal_distribution(factor)
        if found and found[2] in factors and math.isclose(found[1], 1, rel_tol=2e-7):
            factors.remove(factor)
            factors[factors.index(found[2])] = found[2].apply("gelu")
            gain *= found[0]
            break
    # A last factor of ½ must meet the 2 that the rest left behind.
    if [each.op for each in factors] == ["gelu"] and 1e-6 < abs(gain) < 1e6:
        return factors[0] * gain
    return plain
