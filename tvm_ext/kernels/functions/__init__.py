"""Transcendental functions on vectors, accurate to a few units in the last place."""

from .exponentials import exp, exp_nonpositive, expm1, sigmoid, tanh
from .floats import is_nan
from .library import FOR_DOUBLES
from .periodic import cos, fmod, sin, tan
from .singles import atan, erf, gelu, log, log1p, relu, round_small, round_to_integer

__all__ = [
    "FOR_DOUBLES",
    "atan",
    "cos",
    "erf",
    "exp",
    "exp_nonpositive",
    "expm1",
    "fmod",
    "gelu",
    "is_nan",
    "log",
    "log1p",
    "relu",
    "round_small",
    "round_to_integer",
    "sigmoid",
    "sin",
    "tan",
    "tanh",
]
