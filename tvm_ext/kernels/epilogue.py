"""What a kernel does to each result before it stores it: bias, residual, activation and so on."""

from collections.abc import Sequence
from dataclasses import dataclass

from .access import Access, flat_offset
from .terms import RESULT, Term, evaluate
from .tir import Builder, IndexLike, Pointer, Value


def apply(b: Builder, term: Term, value: Value) -> Value:
    """Evaluate a formula of one variable."""
    return Epilogue((), term, (), Access(0, 0, (0,))).value(b, [], 0, value)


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
            io[access.slot]
            + access.offset
            + flat_offset(b, pixel, self.pixels, access.strides[:-1])
            for access in (*self.operands, self.output)
        ]

    def value(
        self, b: Builder, pixel: Sequence[Pointer], channel: IndexLike, total: Value
    ) -> Value:
        if total.lanes > 1 and self.term.has_floats and not b.cpu.float_vectors:
            # A real loop: LLVM would unroll the lanes, into more code than it can compile.
            totals, results = (b.scratch(each.dtype, total.lanes) for each in (total, self.term))
            totals.store(total)
            for lane in b.loop(total.lanes):
                (results + lane).store(self.value(b, pixel, channel + lane, (totals + lane).load()))
            return b.keep(results.load(total.lanes))

        def load(position: int, _: Value | None) -> Value:
            stride = self.operands[position].strides[-1]
            return (pixel[position] + channel * stride).load(total.lanes, stride)

        known = {Term(RESULT, (), total.dtype): total}
        return evaluate(b, self.term, load, known).splat(total.lanes)

    def store(self, pixel: Sequence[Pointer], channel: IndexLike, value: Value) -> None:
        stride = self.output.strides[-1]
        (pixel[-1] + channel * stride).store(value, stride)

    def write(self, b: Builder, pixel: Sequence[Pointer], channel: IndexLike, total: Value) -> None:
        self.store(pixel, channel, self.value(b, pixel, channel, total))
