"""A copy of a tensor, in which some elements are then replaced or combined with updates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .access import merge_axes, offset_of, vectors
from .base import FixedKernel, share, workers_for
from .elementwise import emit_piece
from .piece import Piece
from .terms import Term, evaluate
from .tir import Builder, IndexLike, Pointer, Value

# The names under which the formulas find their variables.
INDEX, OLD, UPDATE = "index", "old", "update"


@dataclass(frozen=True, kw_only=True)
class Scatter(FixedKernel):
    """Reads data, indices and updates. Updates for one element are applied in their order.

    Only updates that differ along `axis` can meet, so workers share the axes before it.
    """

    ALGORITHM = "Scatter"

    shape: tuple[int, ...]  # of the data
    updates: tuple[int, ...]  # their shape, and the indices'
    axis: int
    position: Term  # of INDEX, always inside the axis
    merge: Term  # of OLD and UPDATE

    @property
    def workers(self) -> int:
        # A lone worker would have to fetch most lines of the copy from the other cores.
        places = self.updates[self.axis] * self._lanes
        if math.prod(self.updates[: self.axis]) == 1 and places >= math.prod(self.shape):
            return 1
        work = math.prod(self.shape) + math.prod(self.updates)
        return workers_for(self.cpu, self.cpu.threads, 2 * work // self._lanes)

    @property
    def steps(self) -> int:
        return 2

    @property
    def description(self) -> str:
        return f"scatter {math.prod(self.updates)} into {'x'.join(map(str, self.shape))}"

    @property
    def _lanes(self) -> int:
        return self.cpu.lanes(self.merge.dtype)

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        with b.if_(b.less(step, 1)):
            element = Term.operand(0, self.merge.dtype)
            copy = Piece.arrange(
                self.shape, element, self.reads[:1], self.writes[0], lanes=self._lanes
            )
            emit_piece(b, io, copy, worker, self.workers)
        with b.if_(b.less(0, step)):
            before = self.updates[: self.axis]
            for task in share(b, math.prod(before), worker, self.workers):
                outer = b.unravel(task, before)
                for number in b.loop(self.updates[self.axis]):
                    self._update(b, io, outer, number)

    def _update(
        self, b: Builder, io: Sequence[Pointer], outer: list[IndexLike], number: IndexLike
    ) -> None:
        """Apply the updates that have this number along the axis."""
        (_, indices, updates), (output,), after = self.reads, self.writes, self.axis + 1
        starts = [each.at(io, [*outer, number]) for each in (indices, updates)]
        starts.append(output.at(io, outer))
        inner_strides = [each.strides[after:] for each in (indices, updates, output)]
        sizes, strides = merge_axes(self.updates[after:], inner_strides)
        if not sizes:
            sizes, strides = [1], [[0], [1], [1]]
        # A vector can go at once only if all of it has one index.
        lanes = 1 if strides[0][-1] else self._lanes
        for inner in b.loops(sizes[:-1]):
            for start, width in vectors(b, sizes[-1], lanes):
                index, update, target = (
                    pointer + offset_of([*inner, start], steps)
                    for pointer, steps in zip(starts, strides)
                )
                position = _value(b, self.position, {INDEX: index.load()}).cast(b.index_type)
                target += b.index(position) * output.strides[self.axis]
                old = target.load(width, strides[2][-1])
                new = update.load(width, strides[1][-1]).cast(old.dtype)
                merged = _value(b, self.merge, {OLD: old, UPDATE: new})
                target.store(merged.splat(width), strides[2][-1])


def _value(b: Builder, term: Term, variables: dict[str, Value]) -> Value:
    known = {Term.result(value.dtype, name): b.keep(value) for name, value in variables.items()}
    return evaluate(b, term, None, known)
