"""Strided access to a kernel's flat tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..dtypes import BOOL, DType
from .tir import Builder, IndexLike, Pointer, Value
from .tir.value import concatenate


class Strided(NamedTuple):
    """A block of memory: its first element, and the distance between neighbours on each axis."""

    start: Pointer
    strides: Sequence[int]

    def at(self, coordinates: Sequence[IndexLike]) -> Pointer:
        return self.start + offset_of(coordinates, self.strides)

    def moved(self, offset: IndexLike) -> "Strided":
        return Strided(self.start + offset, self.strides)


class Access(NamedTuple):
    """Element `(i, j, ...)` of a loop nest is `io[slot][offset + i * strides[0] + ...]`."""

    slot: int
    offset: int
    strides: tuple[int, ...]

    def at(self, io: Sequence[Pointer], coordinates: Sequence[IndexLike]) -> Pointer:
        return io[self.slot] + self.offset + offset_of(coordinates, self.strides)


def offset_of(coordinates: Sequence[IndexLike], strides: Sequence[int]) -> IndexLike:
    total: IndexLike = 0
    for coordinate, stride in zip(coordinates, strides):
        total = total + coordinate * stride
    return total


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a gapless tensor whose axes lie in memory in `order`, outermost first."""
    order = list(range(len(shape)) if order is None else order)
    return tuple(
        math.prod(shape[inner] for inner in order[order.index(axis) + 1 :])
        for axis in range(len(shape))
    )


def merge_axes(
    extents: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """Drop unit axes, and join neighbours that all these tensors cross in one run."""
    merged: list[int] = []
    steps: list[list[int]] = [[] for _ in strides]
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue
        if merged and all(new[-1] == old[axis] * extent for new, old in zip(steps, strides)):
            extent *= merged.pop()
            for new in steps:
                new.pop()
        merged.append(extent)
        for new, old in zip(steps, strides):
            new.append(old[axis])
    return merged, steps


def flat_offset(
    b: Builder, flat: IndexLike, extents: Sequence[int], strides: Sequence[int]
) -> IndexLike:
    """The offset of the `flat`-th point of a grid, dividing only where the strides have gaps."""
    merged, (steps,) = merge_axes(extents, [strides])
    return offset_of(b.unravel(flat, merged), steps) if any(steps) else 0


def vectors(b: Builder, extent: int, lanes: int) -> Iterator[tuple[IndexLike, int]]:
    """Cover a range with full vectors and one narrow one. Yields each start and width."""
    for index in b.loop(extent // lanes):
        yield index * lanes, lanes
    if extent % lanes:
        yield extent - extent % lanes, extent % lanes


def overlapping(b: Builder, extent: int, size: int) -> Iterator[IndexLike]:
    """Cover a range with blocks of one size, of which the last may overlap. Yields each start."""
    for index in b.loop(-(-extent // size)):
        yield b.min(index * size, extent - size) if extent % size else index * size


def across_lanes(
    b: Builder, merge: Callable[[Value, Value], Value], parts: Sequence[Value]
) -> Value:
    """Halve the widest vector, and merge those of one width, until one scalar is left."""
    while len(parts) > 1 or parts[0].lanes > 1:
        widest, *rest = sorted(parts, key=lambda part: -part.lanes)
        if rest and rest[0].lanes == widest.lanes:
            parts = [b.keep(merge(widest, rest[0])), *rest[1:]]
        else:
            half = 1 << ((widest.lanes - 1).bit_length() - 1)
            parts = [*rest, widest.take(range(half)), widest.take(range(half, widest.lanes))]
    return parts[0]


def can_transpose(b: Builder, dtype: DType, lanes: int) -> bool:
    """Whether `load_columns` works on squares of this size."""
    is_square = lanes > 1 and lanes.bit_count() == 1
    return is_square and dtype is not BOOL and not b.cpu.isa.quirks.whole_registers_only


def load_columns(b: Builder, start: Pointer, pitch: int, size: int) -> list[Value]:
    """The columns of a square block, as vectors. Its rows are `pitch` apart.

    Interleaving each row with the one half a block below rotates the bits of an element's place
    by one. Once for each bit of `size` swaps its row and its column.
    """
    rows = [b.keep((start + row * pitch).load(size)) for row in range(size)]
    half = size // 2
    zipped = [lane for pair in zip(range(size), range(size, 2 * size)) for lane in pair]
    for _ in range(half.bit_length()):
        pairs = [concatenate([upper, lower]) for upper, lower in zip(rows[:half], rows[half:])]
        rows = [
            b.keep(pair.take(part)) for pair in pairs for part in (zipped[:size], zipped[size:])
        ]
    return rows


def copy(
    b: Builder,
    extents: Sequence[int],
    source: Strided,
    target: Strided,
    *,
    lanes: int,
    convert: Callable[[Value], Value] = lambda value: value,
) -> None:
    """Copy a block, in the target's order."""
    order = sorted(range(len(extents)), key=lambda axis: -target.strides[axis])
    sizes, (reads, writes) = merge_axes(
        [extents[axis] for axis in order],
        [[side.strides[axis] for axis in order] for side in (source, target)],
    )
    if not sizes:
        sizes, reads, writes = [1], [1], [1]

    def store(point: list[IndexLike], value: Value) -> None:
        (target.start + offset_of(point, writes)).store(value, writes[-1])

    crosses = reads[-2:-1] == [1] and min(sizes[-2:]) >= lanes
    if crosses and can_transpose(b, source.start.dtype, lanes):
        for outer in b.loops(sizes[:-2]):
            for column in overlapping(b, sizes[-1], lanes):
                for row in overlapping(b, sizes[-2], lanes):
                    corner = source.start + offset_of([*outer, row, column], reads)
                    for below, value in enumerate(load_columns(b, corner, reads[-1], lanes)):
                        store([*outer, row + below, column], convert(value).splat(lanes))
        return
    for outer in b.loops(sizes[:-1]):
        for inner, width in vectors(b, sizes[-1], lanes):
            value = (source.start + offset_of([*outer, inner], reads)).load(width, reads[-1])
            store([*outer, inner], convert(value).splat(width))


def fill(b: Builder, extents: Sequence[int], target: Strided, number: float, *, lanes: int) -> None:
    """Set every element of a block."""
    nowhere = Strided(target.start, [0] * len(extents))
    value = Value.of(number, target.start.dtype)
    copy(b, extents, nowhere, target, lanes=lanes, convert=lambda _: value)
