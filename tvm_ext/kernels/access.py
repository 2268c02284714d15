"""Strided access to a kernel's flat tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .tir import Builder, IndexLike, Pointer, Value


class Access(NamedTuple):
    """Element `(i, j, ...)` of a loop nest is `io[slot][offset + i * strides[0] + ...]`."""

    slot: int
    offset: int
    strides: tuple[int, ...]

    def at(self, io: Sequence[Pointer], coordinates: Sequence[IndexLike]) -> Pointer:
        return io[self.slot] + self.offset + dot(coordinates, self.strides)


def dot(coordinates: Sequence[IndexLike], strides: Sequence[int]) -> IndexLike:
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
        if merged and all(s[-1] == old[axis] * extent for s, old in zip(steps, strides)):
            extent *= merged.pop()
            for s in steps:
                s.pop()
        merged.append(extent)
        for s, old in zip(steps, strides):
            s.append(old[axis])
    return merged, steps


def flat_offset(
    b: Builder, flat: IndexLike, extents: Sequence[int], strides: Sequence[int]
) -> IndexLike:
    """The offset of the `flat`-th point of a grid, dividing only where the strides have gaps."""
    merged, (steps,) = merge_axes(extents, [strides])
    return dot(b.unravel(flat, merged), steps) if any(steps) else 0


def vectors(b: Builder, extent: int, lanes: int) -> Iterator[tuple[IndexLike, int]]:
    """Cover a range with full vectors and one narrow one. Yields each start and width."""
    for index in b.loop(extent // lanes):
        yield index * lanes, lanes
    if extent % lanes:
        yield extent - extent % lanes, extent % lanes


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


def copy(
    b: Builder,
    extents: Sequence[int],
    source: tuple[Pointer, Sequence[int]],
    target: tuple[Pointer, Sequence[int]],
    lanes: int,
    convert: Callable[[Value], Value] = lambda value: value,
) -> None:
    """Copy a block between two (pointer, strides) pairs, in the target's order."""
    order = sorted(range(len(extents)), key=lambda axis: -target[1][axis])
    sizes, (reads, writes) = merge_axes(
        [extents[axis] for axis in order],
        [[strides[axis] for axis in order] for strides in (source[1], target[1])],
    )
    sizes, reads, writes = sizes or [1], reads or [1], writes or [1]
    for outer in b.loops(sizes[:-1]):
        for inner, width in vectors(b, sizes[-1], lanes):
            value = (source[0] + dot([*outer, inner], reads)).load(width, reads[-1])
            (target[0] + dot([*outer, inner], writes)).store(
                convert(value).splat(width), writes[-1]
            )


def fill(
    b: Builder,
    extents: Sequence[int],
    target: tuple[Pointer, Sequence[int]],
    number: float,
    lanes: int,
) -> None:
    nowhere = target[0], [0] * len(extents)
    copy(b, extents, nowhere, target, lanes, lambda _: Value.of(number, target[0].dtype))
