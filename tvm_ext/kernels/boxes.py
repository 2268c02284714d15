"""Pools over boxes that are given as the model runs. Vectors run along the channels.

A box is cut into bins. Along each axis a bin has a run of samples, and a sample has some taps: a
pixel and its weight. A bin's result is the mean or the largest over all pairs of taps.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .base import Blocks, FixedKernel, share, workers_for
from .tir import Builder, IndexLike, Pointer, Value, where

_VECTORS = 8  # of channels that share the work of finding a sample
_FARTHEST = 2.0**30  # pixels
_INSTRUCTIONS_A_BIN = 16  # for each vector


class _Sample(NamedTuple):
    """One place along one axis."""

    taps: list[tuple[IndexLike, Value]]
    is_inside: Value | None = None  # Outside the image it counts as zero. None if it cannot be.


class _Bin(NamedTuple):
    """One bin along one axis of so many pixels."""

    start: Value
    length: Value
    number: Value
    size: int


@dataclass(frozen=True, kw_only=True)
class _BoxPool(FixedKernel):
    """Reads images, boxes as [x₁, y₁, x₂, y₂], and each box's image."""

    image: tuple[int, int, int, int]  # batch, rows, columns, channels
    boxes: int
    bins: tuple[int, int]
    scale: float
    averages: bool

    @property
    def workers(self) -> int:
        vectors = self._blocks.total // self.cpu.lanes(self.outputs[0].dtype) + 1
        work = self.boxes * math.prod(self.bins) * vectors * _INSTRUCTIONS_A_BIN
        return workers_for(self.cpu, self.boxes * self._blocks.count, work)

    @property
    def description(self) -> str:
        return f"{self.ALGORITHM} {self.boxes}x{self.bins[0]}x{self.bins[1]}x{self.image[-1]}"

    @property
    def _blocks(self) -> Blocks:
        channels = self.image[-1]
        return Blocks(channels, min(channels, _VECTORS * self.cpu.lanes(self.outputs[0].dtype)))

    def _span(self, b: Builder, low: Value, high: Value) -> tuple[Value, Value]:
        """A box's start and length along one axis, from its scaled ends."""
        raise NotImplementedError

    def _count(self, b: Builder, bin: _Bin) -> Value:
        """How many samples a mean is over."""
        raise NotImplementedError

    def _samples(self, b: Builder, bin: _Bin) -> Iterator[_Sample]:
        raise NotImplementedError

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        (images, boxes, owners), (output,), blocks = self.reads, self.writes, self._blocks
        dtype = self.outputs[0].dtype
        for task in share(b, self.boxes * blocks.count, worker, self.workers):
            box, block = b.unravel(task, [self.boxes, blocks.count])
            channel = blocks.start(b, block)
            owner = owners.at(io, [box]).load().at_least(0).at_most(self.image[0] - 1)
            image = images.at(io, [b.index(owner.cast(b.index_type)), 0, 0, channel])
            left, top, right, bottom = (
                b.keep(boxes.at(io, [box, corner]).load().cast(dtype) * self.scale)
                for corner in range(4)
            )
            spans = self._span(b, top, bottom), self._span(b, left, right)
            for numbers in b.loops(self.bins):
                rows, columns = (
                    _Bin(start, b.keep(length / count), b.value(number).cast(dtype), size)
                    for (start, length), count, number, size in zip(
                        spans, self.bins, numbers, self.image[1:3]
                    )
                )
                self._pool(b, image, rows, columns, output.at(io, [box, *numbers, channel]))

    def _pool(self, b: Builder, image: Pointer, rows: _Bin, columns: _Bin, output: Pointer) -> None:
        dtype, width = output.dtype, self._blocks.size
        _, row_pitch, column_pitch, stride = self.reads[0].strides
        lanes = self.cpu.lanes(dtype)
        offsets = range(0, width, lanes)
        start = Value.of(0 if self.averages else -math.inf, dtype)
        totals = [b.register(start, min(lanes, width - offset)) for offset in offsets]
        count = b.keep(self._count(b, rows) * self._count(b, columns))
        for y in self._samples(b, rows):
            for x in self._samples(b, columns):
                is_inside = x.is_inside & y.is_inside if x.is_inside and y.is_inside else None
                with b.if_(is_inside or True):
                    for (row, down), (column, across) in itertools.product(y.taps, x.taps):
                        pixel = image + row * row_pitch + column * column_pitch
                        weight = b.keep(down * across)
                        for offset, total in zip(offsets, totals):
                            loaded = (pixel + offset * stride).load(total.lanes, stride)
                            value = loaded.cast(dtype) * weight
                            total.set(value + total if self.averages else total.at_least(value))
                if is_inside and not self.averages:
                    with b.if_(~is_inside):
                        for total in totals:
                            total.set(total.at_least(0))
        share_of_each = b.keep(1 / count if self.averages else count.like(1))
        for offset, total in zip(offsets, totals):
            (output + offset).store(where(count > 0, total * share_of_each, 0))


def _within(x: Value, high: Value | float) -> Value:
    """x between 0 and `high`. A NaN gives 0, so that the result is safe to cast."""
    return where(x > 0, x.at_most(high), 0)


@dataclass(frozen=True, kw_only=True)
class RoiAlign(_BoxPool):
    """Samples lie evenly in a bin, and each blends its two nearest pixels."""

    ALGORITHM = "RoiAlign"

    samples: int  # along each axis of a bin, or 0 for one a pixel
    half_pixel: bool

    def _span(self, b: Builder, low: Value, high: Value) -> tuple[Value, Value]:
        if not self.half_pixel:
            return low, b.keep((high - low).at_least(1))
        start = b.keep(low - 0.5)
        return start, b.keep((high - 0.5) - start)

    def _count(self, b: Builder, bin: _Bin) -> Value:
        if self.samples:
            return bin.length.like(self.samples)
        return b.keep(_within(bin.length.apply("ceil"), _FARTHEST))

    def _samples(self, b: Builder, bin: _Bin) -> Iterator[_Sample]:
        count = self._count(b, bin)
        origin = b.keep(bin.start + b.keep(bin.number * bin.length))
        skipped, turns = count.like(0), count
        if not self.samples:
            # These are half a pixel to a pixel apart. One outside the image stands for all there.
            before = ((-1 - origin) / (bin.length / count)).apply("floor") - 1
            skipped = b.keep(_within(before, (count - 1).at_least(0)))
            turns = (count - skipped).at_most(2 * (bin.size + 4))
        for turn in b.loop(self.samples or b.index(turns.cast(b.index_type))):
            number = skipped + b.value(turn).cast(count.dtype)
            place = b.keep(origin + (number + 0.5) * bin.length / count)
            clamped = b.keep(_within(place, bin.size - 1))
            low = b.index(clamped.cast(b.index_type))
            fraction = b.keep(clamped - clamped.apply("floor"))
            taps = [(low, b.keep(1 - fraction)), (b.min(low + 1, bin.size - 1), fraction)]
            yield _Sample(taps, b.keep((place.like(-1) <= place) & (place <= bin.size)))


@dataclass(frozen=True, kw_only=True)
class RoiPool(_BoxPool):
    """A box is rounded to whole pixels, and a bin's samples are the pixels that it touches."""

    ALGORITHM = "RoiPool"

    def _span(self, b: Builder, low: Value, high: Value) -> tuple[Value, Value]:
        start, end = (b.keep(_rounded_away(each)) for each in (low, high))
        return start, b.keep((end - start + 1).at_least(1))

    def _ends(self, b: Builder, bin: _Bin) -> list[Value]:
        first = (bin.number * bin.length).apply("floor")
        beyond = ((bin.number + 1) * bin.length).apply("ceil")
        return [b.keep(_within(b.keep(bin.start + each), bin.size)) for each in (first, beyond)]

    def _count(self, b: Builder, bin: _Bin) -> Value:
        first, beyond = self._ends(b, bin)
        return (beyond - first).at_least(0)

    def _samples(self, b: Builder, bin: _Bin) -> Iterator[_Sample]:
        first, beyond = (b.index(each.cast(b.index_type)) for each in self._ends(b, bin))
        for pixel in b.loop(beyond - first, first):
            yield _Sample([(pixel, bin.start.like(1))])


def _rounded_away(x: Value) -> Value:
    """The nearest whole number. Halves go away from zero."""
    size = (x.apply("abs") + 0.5).apply("floor")
    return where(x < 0, -size, size)
