"""A condition on a fact: one value, a list of allowed values, or `{ min = …, max = … }`."""

from collections.abc import Mapping, Sequence
from math import inf, isclose

import onnx_ir as ir

from ..errors import TvmExtError, suggest
from .facts import FACTS, FactValue, Scalar

Condition = Scalar | Sequence[Scalar] | Mapping[str, float]

_BOUNDS = ("min", "max")
_DTYPES = {each.name.lower() for each in ir.DataType} - {"float", "double"} | {"float32", "float64"}
_WORDS = {"bool": "true or false", "str": "a string", "int": "a whole number"}


def holds(condition: Condition, found: FactValue) -> bool:
    """Whether a fact meets a condition. A tuple does if each of its items does."""
    if isinstance(found, tuple):
        return all(holds(condition, each) for each in found)
    if isinstance(condition, Mapping):
        if not isinstance(found, int | float):
            return False
        return condition.get("min", -inf) <= found <= condition.get("max", inf)
    if isinstance(condition, list | tuple):
        return any(holds(each, found) for each in condition)
    if isinstance(condition, float) and isinstance(found, float):
        return isclose(condition, found, rel_tol=1e-7)  # attributes are single precision
    return bool(condition == found)


def describe(name: str, condition: Condition, found: FactValue) -> str:
    """In words, how a fact misses a condition."""
    if isinstance(condition, Mapping):
        words = {"min": "at least", "max": "at most"}
        wanted = " and ".join(f"{words[key]} {bound}" for key, bound in condition.items())
    elif isinstance(condition, list | tuple):
        wanted = " or ".join(map(_text, condition))
    else:
        wanted = _text(condition)
    return f"{name} is {_text(found)}, and must be {wanted}"


def validate_condition(name: str, condition: object, label: str) -> None:
    """Refuse what is no condition, or one that this fact could never meet."""
    values = list(condition) if isinstance(condition, list | tuple) else [condition]
    if isinstance(condition, Mapping):
        for key, bound in condition.items():
            if key not in _BOUNDS:
                raise TvmExtError(f"{label}: {name} has no {key!r}. {suggest(key, _BOUNDS)}")
            if type(bound) not in (int, float):
                raise TvmExtError(f"{label}: {name}.{key} must be a number, not {bound!r}.")
        values = list(condition.values())
    if not values or not all(isinstance(each, str | int | float) for each in values):
        raise TvmExtError(f"{label}: give {name} a value, a list of values, or a min or max.")
    # A value of the wrong kind would never match, and the limit would fire on every node.
    returns = str(FACTS[name].__annotations__["return"]) if name in FACTS else ""
    kind = next((each for each in _WORDS if each in returns), None)
    for each in values:
        if kind is not None and type(each).__name__ != kind:
            raise TvmExtError(f"{label}: {name} takes {_WORDS[kind]}, not {each!r}.")
        if "dtype" in name and kind is not None and each not in _DTYPES:
            raise TvmExtError(f"{label}: unknown type {each!r}. {suggest(str(each), _DTYPES)}")


def _text(value: object) -> str:
    if isinstance(value, tuple):
        return _text(value[0]) if len(value) == 1 else f"[{', '.join(map(_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
