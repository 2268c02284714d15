"""Relax's ONNX importer lowers some ops at once, such as Pad. This finds the operators again.

A guess is made from the PrimFunc's name and contents. It holds only if building that operator
gives the very same PrimFunc.
"""

import string
from collections.abc import Callable
from dataclasses import dataclass

import tvm
import tvm_ffi
from tvm import relax, te, tirx, topi


@dataclass(frozen=True)
class Guess:
    """An operator, its attributes, and the TOPI function that would build it."""

    name: str
    attributes: dict[str, object]
    compute: Callable[..., te.Tensor]


# Takes the PrimFunc, the shape of its first operand, and that of its result.
_Guesser = Callable[[tirx.PrimFunc, list[int], list[int]], Guess]


def recognize(name: str, function: tvm.ir.BaseFunc, call: relax.Call) -> Guess | None:
    """The operator that a `call_tir` of `function` computes."""
    guesser = _GUESSERS.get(name.rstrip("0123456789"))
    if guesser is None or not isinstance(function, tirx.PrimFunc):
        return None
    try:
        operands = call.args[1].fields
        shapes = [[int(size) for size in each.ty.shape.values] for each in (*operands, call)]
        guess = guesser(function, shapes[0], shapes[-1])
        args = [te.placeholder(x.ty.shape.values, x.ty.dtype.dtype) for x in operands]
        expected = te.create_prim_func([*args, guess.compute(*args)], index_dtype_override="int64")
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError, ZeroDivisionError):
        return None
    same = tvm_ffi.structural_equal(expected.without_attr("global_symbol"), function)
    return guess if same else None


def _store(function: tirx.PrimFunc) -> tirx.BufferStore:
    statement = function.body
    while not isinstance(statement, tirx.BufferStore):
        statement = statement.block.body if hasattr(statement, "block") else statement.body
    return statement


def _constant_pad(function: tirx.PrimFunc, before: list[int], after: list[int]) -> Guess:
    _, load, fill = _store(function).value.args
    starts = [int(index.b) if isinstance(index, tirx.Sub) else 0 for index in load.indices]
    ends = [new - old - start for new, old, start in zip(after, before, starts)]
    attributes = {
        "pad_width": [*zip(starts, ends)],
        "pad_mode": "constant",
        "pad_value": fill.value,
    }
    return Guess("nn.pad", attributes, lambda x: topi.nn.pad(x, starts, ends, fill.value))


def _even_pad(mode: str, compute: Callable[..., te.Tensor]) -> _Guesser:
    def guess(_: tirx.PrimFunc, before: list[int], after: list[int]) -> Guess:
        widths = [(new - old) // 2 for new, old in zip(after, before)]
        attributes: dict[str, object] = {"pad_width": [*zip(widths, widths)], "pad_mode": mode}
        return Guess("nn.pad", attributes, lambda x: compute(x, widths, widths))

    return guess


def _tile(_: tirx.PrimFunc, before: list[int], after: list[int]) -> Guess:
    return Guess(
        "tile", {}, lambda x: topi.tile(x, [new // old for new, old in zip(after, before)])
    )


def _flip(function: tirx.PrimFunc, *_: list[int]) -> Guess:
    is_reversed = [isinstance(index, tirx.Sub) for index in _store(function).value.indices]
    axis = is_reversed.index(True)
    return Guess("flip", {"axis": axis}, lambda x: topi.flip(x, axis))


def _factors(product: tirx.Expr) -> list[tirx.Expr]:
    return [*_factors(product.a), product.b] if isinstance(product, tirx.Mul) else [product]


def _einsum(function: tirx.PrimFunc, *_: list[int]) -> Guess:
    store = _store(function)
    loads = _factors(store.value.b if isinstance(store.value, tirx.Add) else store.value)
    # TOPI names each summed axis after its letter, and sums in their alphabetical order.
    kept = [index.name for index in store.indices]
    summed = sorted({index.name for load in loads for index in load.indices} - set(kept))
    letters = dict(zip(kept + summed, string.ascii_lowercase))
    *terms, result = ("".join(letters[i.name] for i in each.indices) for each in (*loads, store))
    equation = f"{','.join(terms)}->{result}"
    return Guess("einsum", {"equation": equation}, lambda *args: topi.einsum(equation, *args))


_GUESSERS: dict[str, _Guesser] = {
    "maximum": lambda *_: Guess("maximum", {}, topi.maximum),
    "minimum": lambda *_: Guess("minimum", {}, topi.minimum),
    "pad": _constant_pad,
    "mirror_pad": _even_pad("reflect", lambda *args: topi.nn.mirror_pad(*args, "REFLECT")),
    "replicate_pad": _even_pad("replicate", topi.nn.replicate_pad),
    "tile": _tile,
    "flip": _flip,
    "einsum": _einsum,
}
