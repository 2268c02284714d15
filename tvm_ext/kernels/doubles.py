"""Transcendental functions on float64, which the C library computes one lane at a time."""

import math
from collections.abc import Callable
from functools import partial

from ..dtypes import FLOAT64
from .tir import Builder, Value
from .tir.value import concatenate, intrinsic


def _call(name: str, b: Builder, *arguments: Value) -> Value:
    lanes = max(each.lanes for each in arguments)
    kept = [b.keep(each.splat(lanes)) for each in arguments]
    by_lane = ([each.take([lane]) for each in kept] for lane in range(lanes))
    return b.keep(concatenate([intrinsic(name, FLOAT64, 1, *given) for given in by_lane]))


def _sigmoid(b: Builder, x: Value) -> Value:
    return 1 / (_call("exp", b, -x) + 1)


def _gelu(b: Builder, x: Value) -> Value:
    return x * 0.5 * _call("erfc", b, x * -math.sqrt(0.5))


# By the name of the term.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(_call, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf")},
    **{name: partial(_call, name) for name in ("sin", "cos", "tan", "atan")},
    "exp_nonpositive": partial(_call, "exp"),
    "power": partial(_call, "pow"),
    "sigmoid": _sigmoid,
    "gelu": _gelu,
}
