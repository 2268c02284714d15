"""Einsum, as batched matrix products."""

import math
from collections import Counter
from typing import NamedTuple

import onnx_ir as ir

from ....graph import require
from ....graph.arrays import Array, spells_out
from ....graph.ops import Einsum


class _Factor(NamedTuple):
    """A tensor with a letter for each axis. No two are the same, and no axis has one element."""

    array: Array
    letters: str

    @staticmethod
    def of(array: Array, letters: str) -> "_Factor":
        for letter, count in Counter(letters).items():
            for _ in range(count - 1):
                array, letters = _diagonal(array, letters, letter)
        kept = [axis for axis, size in enumerate(array.shape) if size != 1]
        return _Factor(
            array.reshape(*(array.shape[axis] for axis in kept)),
            "".join(letters[axis] for axis in kept),
        )

    def size(self, letters: str) -> int:
        return math.prod(self.array.shape[self.letters.index(each)] for each in letters)

    def keeping(self, letters: str) -> Array:
        """Summed over the other letters, and with these in this order."""
        summed = [axis for axis, each in enumerate(self.letters) if each not in letters]
        rest = [each for each in self.letters if each in letters]
        return self.array.sum(summed).transpose(*map(rest.index, letters))


def _diagonal(array: Array, letters: str, letter: str) -> tuple[Array, str]:
    """Join a letter's first two axes into one, which comes last."""
    first = letters.index(letter)
    second, size = letters.index(letter, first + 1), array.shape[first]
    require(array.shape[second] == size, f"its axes {letter!r} differ in size")
    others = [axis for axis in range(array.rank) if axis not in (first, second)]
    square = array.transpose(*others, first, second).reshape(*(array.shape[a] for a in others), -1)
    return square.part(-1, 0, size * size, size + 1), "".join(letters[a] for a in others) + letter


def _product(a: _Factor, b: _Factor, needed: str) -> _Factor:
    shared = [each for each in a.letters if each in b.letters]
    require(all(a.size(each) == b.size(each) for each in shared), "its operands' sizes differ")
    batch = "".join(each for each in shared if each in needed)
    inner = "".join(each for each in shared if each not in needed)
    rows = "".join(each for each in a.letters if each in needed and each not in shared)
    columns = "".join(each for each in b.letters if each in needed and each not in shared)
    # Vectors run along the columns, and a constant is packed once only if it is on the right.
    is_fixed = [each.array.data is not None for each in (a, b)]
    if (is_fixed[0], a.size(rows) > 1) > (is_fixed[1], b.size(columns) > 1):
        return _product(b, a, needed)
    outer = [a.size(each) for each in batch]
    left = a.keeping(batch + rows + inner).reshape(*outer, a.size(rows), -1)
    right = b.keeping(batch + inner + columns).reshape(*outer, -1, b.size(columns))
    product = left @ right if inner else left * right
    shape = [*outer, *map(a.size, rows), *map(b.size, columns)]
    return _Factor(product.reshape(*shape), batch + rows + columns)


@spells_out("Einsum")
def multiply_in_pairs(node: ir.Node, *operands: Array) -> Array:
    """Einsum  →  diagonals, sums and MatMuls, the pair with the smallest product first"""
    terms, wanted = Einsum.of(node).letters([each.rank for each in operands])
    require(all(len(t) == x.rank for t, x in zip(terms, operands)), "its equation does not fit")
    if not all(each.size for each in operands):
        return operands[0].like(0).expand(*Array(operands[0].edit, node.outputs[0]).shape)
    factors = [_Factor.of(_wide(x), term) for x, term in zip(operands, terms)]
    sizes = {letter: each.size(letter) for each in factors for letter in each.letters}

    def needed_after(number: int) -> str:
        others = (each.letters for n, each in enumerate(factors) if n not in (0, number))
        return wanted + "".join(others)

    def product_size(number: int) -> int:
        letters = set(factors[0].letters + factors[number].letters) & set(needed_after(number))
        return math.prod(sizes[each] for each in letters)

    while len(factors) > 1:
        number = min(range(1, len(factors)), key=product_size)
        factors[0] = _product(factors[0], factors[number], needed_after(number))
        del factors[number]
    result = factors[0].keeping("".join(each for each in wanted if each in sizes))
    return result.reshape(*(sizes.get(each, 1) for each in wanted))


def _wide(x: Array) -> Array:
    """In a type that MatMul and ReduceSum take."""
    return x.cast("int32") if x.dtype.itemsize < 4 and not x.is_float else x.wide()


RULES = (multiply_in_pairs,)
