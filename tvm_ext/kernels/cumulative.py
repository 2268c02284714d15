"""Running sums and products, taken in order so that each result is what a plain loop gives."""

from collections.abc import Sequence
from dataclasses import dataclass

from .base import Blocks, FixedKernel, share, workers_for
from .terms import INTERLEAVED, OPS, REDUCTIONS, identity_of
from .tir import Builder, IndexLike, Pointer, Value


@dataclass(frozen=True, kw_only=True)
class Cumulative(FixedKernel):
    """Runs along the middle axis of [outer, length, inner], for several of the inner at once."""

    ALGORITHM = "Cumulative"

    shape: tuple[int, int, int]
    reduction: str  # "sum" or "product"
    exclusive: bool

    @property
    def workers(self) -> int:
        tasks = self.shape[0] * self._blocks.count
        return workers_for(self.cpu, tasks, 2 * tasks * self.shape[1] * INTERLEAVED)

    @property
    def description(self) -> str:
        return f"running {self.reduction} {'x'.join(map(str, self.shape))}"

    @property
    def _blocks(self) -> Blocks:
        """Neighbours in memory go in whole vectors. A few others are enough to hide latency."""
        adjacent = self.reads[0].strides[-1] == self.writes[0].strides[-1] == 1
        lanes = self.cpu.lanes(self.outputs[0].dtype) if adjacent else 1
        return Blocks(self.shape[2], min(self.shape[2], INTERLEAVED * lanes))

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        (source,), (target,), blocks = self.reads, self.writes, self._blocks
        outer, length, _ = self.shape
        dtype, merge = self.outputs[0].dtype, OPS[REDUCTIONS[self.reduction]].emit
        lanes = self.cpu.lanes(dtype) if source.strides[-1] == target.strides[-1] == 1 else 1
        vectors = [(at, min(lanes, blocks.size - at)) for at in range(0, blocks.size, lanes)]
        for task in share(b, outer * blocks.count, worker, self.workers):
            row, block = b.unravel(task, [outer, blocks.count])
            first = blocks.start(b, block)
            start = Value.of(identity_of(self.reduction, dtype), dtype)
            totals = [b.register(start, width) for _, width in vectors]
            for position in b.loop(length):
                for (offset, width), total in zip(vectors, totals):
                    at = [row, position, first + offset]
                    if self.exclusive:
                        target.at(io, at).store(total)
                    total.set(merge(b, total, source.at(io, at).load(width).cast(dtype)))
                    if not self.exclusive:
                        target.at(io, at).store(total)
