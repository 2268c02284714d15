"""The facts by name."""

from collections.abc import Callable
from typing import TypeVar

import onnx_ir as ir

Scalar = bool | int | float | str
FactValue = Scalar | tuple[Scalar, ...] | None
FACTS: dict[str, Callable[[ir.Node], FactValue]] = {}

_Value = TypeVar("_Value", bound=FactValue)


def fact(function: Callable[[ir.Node], _Value]) -> Callable[[ir.Node], _Value]:
    """Let profiles ask for a function by its name. Its return type says what they may compare."""
    FACTS[function.__name__] = function
    return function
