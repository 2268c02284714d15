"""What the C library computes, one lane at a time."""

import math
from collections.abc import Callable
from functools import partial

from ...dtypes import FLOAT64, INT32
from ..access import across_lanes
from ..tir import Builder, Value, where
from ..tir.value import concatenate, intrinsic


def call(name: str, b: Builder, *arguments: Value) -> Value:
    """A function of float64, with its result in the arguments' type."""
    lanes = max(each.lanes for each in arguments)
    kept = [b.keep(each.splat(lanes).cast(FLOAT64)) for each in arguments]
    by_lane = ([each.take([lane]) for each in kept] for lane in range(lanes))
    results = concatenate([intrinsic(name, FLOAT64, 1, *given) for given in by_lane])
    return b.keep(results.cast(arguments[0].dtype))


def where_hard(b: Builder, is_hard: Value, quick: Value, name: str, *arguments: Value) -> Value:
    """The quick result, but the library's in the hard lanes. It is called only if there are any."""
    result, flags = b.register(quick), b.keep(is_hard.cast(INT32))
    with b.if_(across_lanes(b, Value.at_least, [flags]) > 0):
        result.set(where(flags > 0, call(name, b, *arguments), result))
    return result


def _gelu(b: Builder, x: Value) -> Value:
    return x * 0.5 * call("erfc", b, x * -math.sqrt(0.5))


# The terms that have no vector code for float64.
FOR_DOUBLES: dict[str, Callable[..., Value]] = {
    **{name: partial(call, name) for name in ("log", "log1p", "erf", "atan", "fmod")},
    "power": partial(call, "pow"),
    "gelu": _gelu,
}
