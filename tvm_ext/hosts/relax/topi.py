"""Relax's ONNX importer lowers Clip, Pad and Tile at once. This finds the operators again.

A guess is made from the PrimFunc's name and contents. It holds only if building that operator
gives the very same PrimFunc.
"""

from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import te, tirx, topi

Guess = tuple[str, dict[str, Any], Callable[..., Any]]


def recognize(name: str, function: Any, call: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and attributes of the operator that a `call_tir` of `function` computes."""
    guess = _GUESSES.get(name.rstrip("0123456789"))
    if guess is None or not isinstance(function, tirx.PrimFunc):
        return None
    try:
        shapes = [[int(n) for n in each.ty.shape.values] for each in (*call.args[1].fields, call)]
        operator, attributes, compute = guess(function, shapes[0], shapes[-1])
        args = [te.placeholder(a.ty.shape.values, a.ty.dtype.dtype) for a in call.args[1].fields]
        expected = te.create_prim_func([*args, compute(*args)], index_dtype_override="int64")
    except (AttributeError, IndexError, TypeError, ValueError, RuntimeError, ZeroDivisionError):
        return None
    same = tvm_ffi.structural_equal(expected.without_attr("global_symbol"), function)
    return (operator, attributes) if same else None


def _store(function: Any) -> Any:
    statement = function.body
    while not isinstance(statement, tirx.BufferStore):
        statement = statement.block.body if hasattr(statement, "block") else statement.body
    return statement


def _constant_pad(function: Any, before: list[int], after: list[int]) -> Guess:
    _, load, fill = _store(function).value.args
    starts = [int(index.b) if isinstance(index, tirx.Sub) else 0 for index in load.indices]
    ends = [new - old - start for new, old, start in zip(after, before, starts)]
    attributes = {
        "pad_width": [*zip(starts, ends)],
        "pad_mode": "constant",
        "pad_value": fill.value,
    }
    return "nn.pad", attributes, lambda x: topi.nn.pad(x, starts, ends, fill.value)


def _even_pad(mode: str, compute: Callable[..., Any]) -> Callable[..., Guess]:
    def guess(_: Any, before: list[int], after: list[int]) -> Guess:
        widths = [(new - old) // 2 for new, old in zip(after, before)]
        attributes = {"pad_width": [*zip(widths, widths)], "pad_mode": mode}
        return "nn.pad", attributes, lambda x: compute(x, widths, widths)

    return guess


def _tile(_: Any, before: list[int], after: list[int]) -> Guess:
    return "tile", {}, lambda x: topi.tile(x, [new // old for new, old in zip(after, before)])


_GUESSES: dict[str, Callable[..., Guess]] = {
    "maximum": lambda *_: ("maximum", {}, topi.maximum),
    "minimum": lambda *_: ("minimum", {}, topi.minimum),
    "pad": _constant_pad,
    "mirror_pad": _even_pad("reflect", lambda *args: topi.nn.mirror_pad(*args, "REFLECT")),
    "replicate_pad": _even_pad("replicate", topi.nn.replicate_pad),
    "tile": _tile,
}
