"""What a kernel does to each result before it stores it: bias, residual, activation and so on."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..dtypes import INT32
from .access import Access, flat_offset
from .terms import INTERLEAVED, LONG_CHAIN, Term, evaluate
from .tir import Builder, IndexLike, Pointer, Value
from .tir.value import concatenate


class Pixel(NamedTuple):
    """Where channel 0 of one pixel lies, in each of an epilogue's operands and in its output."""

    operands: Sequence[Pointer]
    output: Pointer


class Result(NamedTuple):
    """One vector of sums, and where it belongs."""

    pixel: Pixel
    channel: IndexLike
    total: Value


@dataclass(frozen=True)
class Epilogue:
    """A formula of a kernel's results, and the place where it goes.

    Results form a grid of pixels by channels. Each access has the channel's stride last.
    """

    pixels: tuple[int, ...]
    term: Term
    operands: tuple[Access, ...]
    output: Access

    def at(self, io: Sequence[Pointer], coordinates: Sequence[IndexLike]) -> Pixel:
        operands = [access.at(io, coordinates) for access in self.operands]
        return Pixel(operands, self.output.at(io, coordinates))

    def at_flat(self, b: Builder, io: Sequence[Pointer], number: IndexLike) -> Pixel:
        """The pixel with this number, in row-major order."""

        def locate(access: Access) -> Pointer:
            return access.at(io, []) + flat_offset(b, number, self.pixels, access.strides[:-1])

        return Pixel([locate(access) for access in self.operands], locate(self.output))

    def into_scratch(self) -> "Epilogue":
        """The same, for pixels whose output the caller points at adjacent channels of its own."""
        return replace(self, output=Access(0, 0, (1,)))

    def write(self, b: Builder, results: Sequence[Result]) -> None:
        for result, value in self.values(b, results):
            self.store(result, value)

    def store(self, result: Result, value: Value) -> None:
        stride = self.output.strides[-1]
        (result.pixel.output + result.channel * stride).store(value, stride)

    def values(self, b: Builder, results: Sequence[Result]) -> Iterator[tuple[Result, Value]]:
        """Each result with its formula's value. Long formulas take several results at once."""
        interleaves = self.term.cost >= LONG_CHAIN and not b.cpu.isa.quirks.whole_registers_only
        most = INTERLEAVED if interleaves else 1
        ordered = sorted(results, key=lambda result: -result.total.lanes)
        for lanes, alike in itertools.groupby(ordered, lambda result: result.total.lanes):
            waiting = list(alike)
            while waiting:
                # LLVM splits a vector into registers cleanly only if its width is a power of two.
                count = _power_of_two(min(most, len(waiting))) if lanes.bit_count() == 1 else 1
                group, waiting = waiting[:count], waiting[count:]
                inputs = [self._inputs(result) for result in group]
                yield from zip(group, _evaluate_together(b, self.term, inputs))

    def _inputs(self, result: Result) -> "_Inputs":
        strides = [access.strides[-1] for access in self.operands]
        return _Inputs(result.total, result.pixel.operands, strides, result.channel)


class _Inputs(NamedTuple):
    """What a formula reads for one vector: the total, and each operand from this channel on."""

    total: Value
    operands: Sequence[Pointer] = ()
    strides: Sequence[int] = ()
    channel: IndexLike = 0

    def load(self, position: int) -> Value:
        stride = self.strides[position]
        return (self.operands[position] + self.channel * stride).load(self.total.lanes, stride)


def apply(b: Builder, term: Term, value: Value) -> Value:
    """Evaluate a formula of one variable."""
    return _evaluate_together(b, term, [_Inputs(value)])[0]


def _evaluate_together(b: Builder, term: Term, group: Sequence[_Inputs]) -> list[Value]:
    """Evaluate a formula once, on several vectors of one width joined end to end."""
    total = group[0].total
    if total.lanes > 1 and term.lanes(b.cpu) == 1:
        return [_evaluate_by_lanes(b, term, each) for each in group]
    width = total.lanes
    if width > 1 and b.cpu.isa.quirks.whole_registers_only:
        width = max(width, b.cpu.lanes(INT32))

    def load(position: int, _: Value | None) -> Value:
        return concatenate([_widened(b, each.load(position), width) for each in group])

    joined = concatenate([_widened(b, each.total, width) for each in group])
    known = {Term.result(total.dtype): b.keep(joined)}
    value = b.keep(evaluate(b, term, load, known).splat(joined.lanes))
    return [value.take(range(start, start + total.lanes)) for start in range(0, value.lanes, width)]


def _evaluate_by_lanes(b: Builder, term: Term, inputs: _Inputs) -> Value:
    """A real loop over the lanes. LLVM would unroll them, into more code than it can compile."""
    lanes = inputs.total.lanes
    totals = b.scratch(inputs.total.dtype, lanes)
    results = b.scratch(term.dtype, lanes)
    totals.store(inputs.total)
    for lane in b.loop(lanes):
        one = inputs._replace(total=(totals + lane).load(), channel=inputs.channel + lane)
        (results + lane).store(_evaluate_together(b, term, [one])[0])
    return b.keep(results.load(lanes))


def _widened(b: Builder, value: Value, width: int) -> Value:
    if value.lanes in (1, width):
        return value.splat(width)
    # Through memory: LLVM's Hexagon backend gets the shuffle that would do it wrong.
    room = b.scratch(value.dtype, width)
    room.store(value)
    return b.keep(room.load(width))


def _power_of_two(most: int) -> int:
    return 1 << (most.bit_length() - 1)


def numbered(
    b: Builder, tile: Sequence[Sequence[Value]]
) -> Iterator[list[tuple[IndexLike, Sequence[Value]]]]:
    """A tile's rows with their numbers: all at once, or one at a time in a real loop.

    The loop is for backends that would take minutes over long fixed-point epilogues, unrolled.
    """
    first = tile[0][0]
    if first.dtype.is_float or not b.cpu.isa.quirks.slow_on_long_blocks:
        yield list(enumerate(tile))
        return
    width, pitch = len(tile[0]), b.cpu.lanes(first.dtype)
    stored = b.scratch(first.dtype, len(tile) * width * pitch)
    for position, total in enumerate(itertools.chain(*tile)):
        (stored + position * pitch).store(total)
    for row in b.loop(len(tile)):
        totals = [(stored + (row * width + i) * pitch).load(first.lanes) for i in range(width)]
        yield [(row, totals)]
