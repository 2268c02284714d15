"""The loop nest of an elementwise kernel, and the choice of its order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .access import Access, merge_axes
from .base import ceil_div
from .terms import LOAD, Term

_LINE_ELEMENTS = 16


@dataclass(frozen=True)
class Piece:
    """A loop nest that writes part of the output: kept axes outside, then reduced ones."""

    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    vector_axis: int
    term: Term
    operands: tuple[Access, ...]
    output: Access
    # Whether the loop before the vectors' runs inside it, so that a transpose uses whole lines.
    crosswise: bool = False

    @staticmethod
    def arrange(
        shape: Sequence[int],
        term: Term,
        operands: Sequence[Access],
        output: Access,
        *,
        lanes: int,
        axes: Sequence[int] = (),
    ) -> "Piece":
        """Order and merge the loops over `shape`, of which `axes` are reduced."""
        accesses = [*operands, output]
        order = _memory_order(shape, accesses)
        kept = _merged(shape, accesses, [axis for axis in order if axis not in axes])
        kept = kept or [_Level(1, (0,) * len(accesses))]
        reduced = _merged(shape, accesses, [axis for axis in order if axis in axes])

        # The vectors' loop goes last among those of its kind.
        loops = kept + reduced
        best = _best_for_vectors(loops, term, lanes)
        vector_axis = len(kept) - 1 if best < len(kept) else len(loops) - 1
        loops.insert(vector_axis, loops.pop(best))
        crossing = None if reduced else _crossing_loop(loops)
        if crossing is not None:
            loops.insert(vector_axis - 1, loops.pop(crossing))

        *reads, write = (
            access._replace(strides=tuple(loop.strides[i] for loop in loops))
            for i, access in enumerate(accesses)
        )
        extents = tuple(loop.extent for loop in loops)
        return Piece(
            kept=extents[: len(kept)],
            reduced=extents[len(kept) :],
            vector_axis=vector_axis,
            term=term,
            operands=tuple(reads),
            output=write,
            crosswise=crossing is not None,
        )

    @property
    def size(self) -> int:
        return math.prod(self.kept) * math.prod(self.reduced)


@dataclass(frozen=True)
class _Level:
    """One loop of the nest."""

    extent: int
    strides: tuple[int, ...]  # in each operand, and then in the output


def _memory_order(shape: Sequence[int], accesses: Sequence[Access]) -> list[int]:
    """The axes as the largest tensor lays them out, outermost first. The output wins a tie."""

    def elements(access: Access) -> int:
        return math.prod(size for size, stride in zip(shape, access.strides) if stride)

    guide = max(reversed(accesses), key=elements).strides
    return sorted(range(len(shape)), key=lambda axis: -abs(guide[axis]))


def _merged(shape: Sequence[int], accesses: Sequence[Access], axes: Sequence[int]) -> list[_Level]:
    extents, strides = merge_axes(
        [shape[axis] for axis in axes],
        [[access.strides[axis] for axis in axes] for access in accesses],
    )
    return list(map(_Level, extents, zip(*strides)))


def _best_for_vectors(loops: Sequence[_Level], term: Term, lanes: int) -> int:
    """The loop along which an element takes the fewest instructions. The innermost wins a tie."""
    offsets = [each.args[0] for each in term.walk() if each.op == LOAD and each.args]
    tables = [each.position for offset in offsets for each in offset.walk() if each.op == LOAD]

    def price(number: int) -> float:
        loop = loops[number]
        width = loop.extent / ceil_div(loop.extent, lanes)
        # A strided vector is moved lane by lane, and a gathered one also finds each address.
        moves = sum(1 if stride in (0, 1) else 1 + width for stride in loop.strides)
        moves += sum(2 * width for table in tables if loop.strides[table])
        return (moves + term.cost) / width

    return min(reversed(range(len(loops))), key=price)


def _crossing_loop(loops: Sequence[_Level]) -> int | None:
    """A loop that is contiguous in a tensor which the last loop crosses a cache line at a time."""
    *outer, vectors = loops
    scattered = [i for i, stride in enumerate(vectors.strides) if abs(stride) >= _LINE_ELEMENTS]
    for number, loop in enumerate(outer):
        if any(loop.strides[i] == 1 for i in scattered):
            return number
    return None
