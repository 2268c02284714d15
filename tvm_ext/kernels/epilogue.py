"""What a kernel does to each result before it stores it: bias, residual, activation and so on."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .access import Access, flat_offset
from .base import lanes_of
from .terms import INTERLEAVED, LONG_CHAIN, RESULT, Term, evaluate
from .tir import Builder, IndexLike, Pointer, Value
from .tir.value import concatenate


class Result(NamedTuple):
    """One vector of sums, and where it belongs."""

    pixel: Sequence[Pointer]  # from `Epilogue.at`
    channel: IndexLike
    total: Value


def numbered(
    b: Builder, tile: Sequence[Sequence[Value]]
) -> Iterator[list[tuple[IndexLike, Sequence[Value]]]]:
    """A tile's rows with their numbers: all at once, or on a DSP one at a time in a real loop.

    Unrolled, a DSP's long fixed-point epilogues take minutes to compile.
    """
    if b.cpu.isa.float_vectors or tile[0][0].dtype == "float32":
        yield list(enumerate(tile))
        return
    dtype, lanes, width = tile[0][0].dtype, tile[0][0].lanes, len(tile[0])
    pitch = lanes_of(b.cpu, integer=True)
    stored = b.scratch(dtype, len(tile) * width * pitch)
    for position, total in enumerate(itertools.chain(*tile)):
        (stored + position * pitch).store(total)
    for row in b.loop(len(tile)):
        yield [(row, [(stored + (row * width + i) * pitch).load(lanes) for i in range(width)])]


def apply(b: Builder, term: Term, value: Value) -> Value:
    """Evaluate a formula of one variable."""
    return Epilogue((), term, (), Access(0, 0, (0,)))._together(b, [Result([], 0, value)])[0]


@dataclass(frozen=True)
class Epilogue:
    """Results form a grid of pixels by channels. Each access has the channel's stride last."""

    pixels: tuple[int, ...]
    term: Term
    operands: tuple[Access, ...]
    output: Access

    def at(self, io: Sequence[Pointer], pixel: Sequence[IndexLike]) -> list[Pointer]:
        """Channel 0 of a pixel, in each operand and then in the output."""
        return [access.at(io, pixel) for access in (*self.operands, self.output)]

    def at_flat(self, b: Builder, io: Sequence[Pointer], pixel: IndexLike) -> list[Pointer]:
        return [
            io[each.slot] + each.offset + flat_offset(b, pixel, self.pixels, each.strides[:-1])
            for each in (*self.operands, self.output)
        ]

    def values(self, b: Builder, results: Sequence[Result]) -> Iterator[tuple[Result, Value]]:
        size = INTERLEAVED if self.term.cost >= LONG_CHAIN and b.cpu.isa.float_vectors else 1
        ordered = sorted(results, key=lambda result: -result.total.lanes)
        for lanes, alike in itertools.groupby(ordered, lambda result: result.total.lanes):
            waiting = list(alike)
            while waiting:
                # LLVM splits a vector into registers cleanly only if its width is a power of two.
                count = 1 << (min(size, len(waiting)).bit_length() - 1)
                count = 1 if lanes & (lanes - 1) else count
                group, waiting = waiting[:count], waiting[count:]
                yield from zip(group, self._together(b, group))

    def _together(self, b: Builder, group: Sequence[Result]) -> list[Value]:
        pixel, first, total = group[0]
        lanes = total.lanes
        if lanes > 1 and self.term.has_floats and not b.cpu.isa.float_vectors:
            # A real loop: LLVM would unroll the lanes, into more code than it can compile.
            totals, results = (b.scratch(each.dtype, lanes) for each in (total, self.term))
            totals.store(total)
            for lane in b.loop(lanes):
                one = Result(pixel, first + lane, (totals + lane).load())
                (results + lane).store(self._together(b, [one])[0])
            return [b.keep(results.load(lanes))]

        # A DSP computes whole registers only; LLVM would take anything narrower lane by lane.
        width = (
            lanes if b.cpu.isa.float_vectors or lanes == 1 else max(lanes, lanes_of(b.cpu, True))
        )

        def widened(value: Value) -> Value:
            if value.lanes in (1, width):
                return value.splat(width)
            # Through memory: LLVM's Hexagon backend gets the shuffle that would do it wrong.
            room = b.scratch(value.dtype, width)
            room.store(value)
            return b.keep(room.load(width))

        def load(position: int, _: Value | None) -> Value:
            stride = self.operands[position].strides[-1]
            places = (each.pixel[position] + each.channel * stride for each in group)
            return concatenate([widened(place.load(lanes, stride)) for place in places])

        joined = concatenate([widened(each.total) for each in group])
        known = {Term(RESULT, (), total.dtype): b.keep(joined)}
        value = b.keep(evaluate(b, self.term, load, known).splat(joined.lanes))
        return [value.take(range(start, start + lanes)) for start in range(0, value.lanes, width)]

    def store(self, result: Result, value: Value) -> None:
        stride = self.output.strides[-1]
        (result.pixel[-1] + result.channel * stride).store(value, stride)

    def write(self, b: Builder, results: Sequence[Result]) -> None:
        for result, value in self.values(b, results):
            self.store(result, value)
