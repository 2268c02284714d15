"""Sizes that may be symbolic: an integer, or a product of an integer and named dimensions."""

from collections.abc import Iterable
from math import prod
from typing import TypeAlias

import onnx_ir as ir
import sympy

Size: TypeAlias = int | sympy.Expr
Shape = tuple[Size, ...]

_TYPICAL_SIZE = 64


def symbol(name: str | None) -> sympy.Symbol:
    """A symbolic size. With no name, it equals no other."""
    make = sympy.Dummy if name is None else sympy.Symbol
    return make(name, integer=True, positive=True)


def read_shape(value: ir.Value | None) -> Shape | None:
    if value is None or value.shape is None:
        return None
    return tuple(
        (dim if dim >= 0 else symbol(None)) if isinstance(dim, int) else symbol(dim.value)
        for dim in value.shape
    )


def write_shape(shape: Shape) -> ir.Shape:
    return ir.Shape(
        size if isinstance(size, int) else size.name if type(size) is sympy.Symbol else None
        for size in shape
    )


def is_static(shape: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def symbols_in(size: Size) -> set[sympy.Symbol]:
    return set() if isinstance(size, int) else size.free_symbols


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, or None unless the division is exact whatever the symbols stand for."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and dividend % divisor == 0 else None
    result = sympy.sympify(dividend) / divisor
    if not result.is_integer:
        return None
    return int(result) if result.is_number else result


def outer_factor(shape: Shape, axis: int, before: Size) -> Size | None:
    """The part of `axis` that varies slower than a factor with `before` elements outside it.

    None if that factor does not lie within the axis.
    """
    outer = quotient(before, prod(shape[:axis]))
    return None if outer is None or quotient(shape[axis], outer) is None else outer


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def weight(shape: Shape) -> int:
    """About how many elements there are, to compare the costs of copies."""
    return prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in shape)
