"""One kernel for elementwise chains, copies, gathers and reductions.

A formula may hold reductions over the same axes, so Softmax and LayerNorm are formulas too. Each
reduction is one pass over those axes, and a last pass writes the result. Vectors run along the
axis that is contiguous in memory, whether or not it is reduced.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from ..targets import Cpu
from .access import Access, merge_axes
from .base import Blocks, Kernel, Tensor, ceil_div, lanes_of, share, workers_for
from .terms import LOAD, OPS, REDUCTIONS, Term, evaluate, identity_of
from .tir import Builder, IndexLike, Pointer, Register, Value

# Independent vectors in flight, to hide the latency of a reduction and to use whole cache lines.
_CHAINS = 4
_TASKS_PER_WORKER = 8

Span = tuple[IndexLike, int]  # a vector's start along its axis, and its width


@dataclass(frozen=True)
class Piece:
    """A loop nest that writes part of the output: kept axes outside, then reduced ones."""

    kept: tuple[int, ...]
    reduced: tuple[int, ...]
    vector_axis: int
    term: Term
    operands: tuple[Access, ...]
    output: Access

    @staticmethod
    def arrange(
        shape: Sequence[int],
        axes: Sequence[int],
        term: Term,
        operands: Sequence[Access],
        output: Access,
        lanes: int,
    ) -> "Piece":
        """Order and merge the loops over `shape`, of which `axes` are reduced."""
        accesses = [*operands, output]

        def reach(access: Access) -> int:
            return math.prod(size for size, stride in zip(shape, access.strides) if stride)

        guide = max(reversed(accesses), key=reach).strides
        order = sorted(range(len(shape)), key=lambda axis: -abs(guide[axis]))
        (kept, outer), (reduced, inner) = (
            merge_axes([shape[i] for i in part], [[a.strides[i] for i in part] for a in accesses])
            for part in ([i for i in order if i not in axes], [i for i in order if i in axes])
        )
        if not kept:
            kept, outer = [1], [[0] for _ in accesses]
        extents = kept + reduced
        strides = [a + b for a, b in zip(outer, inner)]

        offsets = [each.args[0] for each in term.walk() if each.op == LOAD and each.args]
        tables = [each.literal for offset in offsets for each in offset.walk() if each.op == LOAD]

        def price(axis: int) -> float:
            width = extents[axis] / ceil_div(extents[axis], lanes)
            moves = sum(1 if s[axis] in (0, 1) else 1 + width for s in strides)
            moves += sum(2 * width for table in tables if strides[table][axis])
            return (moves + term.cost) / width

        axis = min(reversed(range(len(extents))), key=price)
        last = len(kept) - 1 if axis < len(kept) else len(extents) - 1
        for row in (extents, *strides):
            row.insert(last, row.pop(axis))
        *reads, write = (a._replace(strides=tuple(s)) for a, s in zip(accesses, strides))
        split = len(kept)
        return Piece(
            tuple(extents[:split]), tuple(extents[split:]), last, term, tuple(reads), write
        )

    @property
    def size(self) -> int:
        return math.prod(self.kept) * math.prod(self.reduced)


@dataclass(frozen=True)
class Elementwise(Kernel):
    pieces: tuple[Piece, ...]

    @property
    def workers(self) -> int:
        work = sum(p.size * (p.term.cost + len(p.operands) + 1) for p in self.pieces)
        tasks = max(math.prod(piece.kept) for piece in self.pieces)
        return workers_for(self.cpu, tasks, work // lanes_of(self.cpu))

    @property
    def description(self) -> str:
        first = self.pieces[0]
        ops = dict.fromkeys(t.op for t in first.term.walk() if t.op in OPS or t.op in REDUCTIONS)
        shape = "x".join(map(str, first.kept + first.reduced))
        more = f" in {len(self.pieces)} pieces" if len(self.pieces) > 1 else ""
        return f"{'+'.join(ops) or 'copy'} {shape}{more}"

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        for piece in self.pieces:
            emit_piece(b, io, piece, worker, self.workers)


def emit_piece(
    b: Builder, io: Sequence[Pointer], piece: Piece, worker: IndexLike = 0, workers: int = 1
) -> None:
    nest = _Nest(b, io, piece)
    for outer, spans in nest.kept_points(worker, workers):
        nest.compute(outer, spans)


class _Nest:
    def __init__(self, b: Builder, io: Sequence[Pointer], piece: Piece) -> None:
        self.b, self.io, self.piece = b, io, piece
        self.lanes = lanes_of(b.cpu, integer=not piece.term.has_floats)
        self.reductions = [term for term in piece.term.walk() if term.op in REDUCTIONS]
        self.reduces_lanes = piece.vector_axis >= len(piece.kept)
        self.chains = _CHAINS if self.reductions and piece.term.cost < 12 else 1
        self.writes_all = any(piece.output.strides[len(piece.kept) :])

    def spans(self, extent: int, start: IndexLike = 0) -> Iterator[list[Span]]:
        """Cover the vector axis with groups of adjacent vectors."""
        group = self.chains * self.lanes
        for index in self.b.loop(extent // group):
            yield [(start + index * group + i, self.lanes) for i in range(0, group, self.lanes)]
        rest = range(extent - extent % group, extent, self.lanes)
        if rest:
            yield [(start + i, min(self.lanes, extent - i)) for i in rest]

    def kept_points(
        self, worker: IndexLike, workers: int
    ) -> Iterator[tuple[list[IndexLike], list[Span]]]:
        """This worker's share of the kept axes, with the vectors on the last if it has them."""
        b, kept = self.b, list(self.piece.kept)
        scalar = kept if self.reduces_lanes else kept[:-1]
        shared = 0
        while workers > 1 and shared < len(scalar):
            tasks = math.prod(scalar[:shared])
            if tasks % workers == 0 or tasks >= _TASKS_PER_WORKER * workers:
                break
            shared += 1
        tasks = math.prod(scalar[:shared])
        blocks = Blocks(kept[-1], kept[-1])
        if not self.reduces_lanes and tasks % workers and tasks < _TASKS_PER_WORKER * workers:
            vectors = ceil_div(ceil_div(kept[-1], workers), self.lanes)
            blocks = Blocks(kept[-1], min(kept[-1], vectors * self.lanes))
        self.overlaps = blocks.total % blocks.size != 0
        for task in share(b, tasks * blocks.count, worker, workers):
            *outer, block = b.unravel(task, [*scalar[:shared], blocks.count])
            for inner in b.loops(scalar[shared:]):
                if self.reduces_lanes:
                    yield outer + inner, [(0, 1)]
                else:
                    for spans in self.spans(blocks.size, blocks.start(b, block)):
                        yield outer + inner, spans

    def points(
        self, outer: list[IndexLike], spans: list[Span]
    ) -> Iterator[tuple[int, list[IndexLike], int]]:
        """One pass over the reduced axes. Yields each vector's chain, coordinates and width."""
        reduced = self.piece.reduced
        for inner in self.b.loops(reduced[:-1] if self.reduces_lanes else reduced):
            if self.reduces_lanes:
                for group in self.spans(reduced[-1]):
                    for chain, (start, width) in enumerate(group):
                        yield chain, [*outer, *inner, start], width
            else:
                for chain, (start, width) in enumerate(spans):
                    yield chain, [*outer, start, *inner], width

    def value(self, term: Term, at: list[IndexLike], width: int, known: dict[Term, Value]) -> Value:
        def load(position: int, offset: Value | None) -> Value:
            access = self.piece.operands[position]
            pointer, stride = access.at(self.io, at), access.strides[self.piece.vector_axis]
            if offset is None:
                return pointer.load(width, stride)
            return pointer.gather(offset, width, stride)

        return evaluate(self.b, term, load, known).splat(width)

    def compute(self, outer: list[IndexLike], spans: list[Span]) -> None:
        b, piece = self.b, self.piece
        stride = piece.output.strides[piece.vector_axis]
        known: list[dict[Term, Value]] = [{} for _ in spans]
        stashed = self._worth_stashing()

        def known_to(chain: int) -> dict[Term, Value]:
            return known[0 if self.reduces_lanes else chain]

        for reduction in self.reductions:
            totals = self._accumulators(reduction, spans)
            combine = OPS[REDUCTIONS[reduction.op]].emit
            for chain, at, width in self.points(outer, spans):
                value = self.value(reduction.args[0], at, width, known_to(chain))
                if reduction.args[0] is stashed and reduction is self.reductions[-1]:
                    value = b.keep(value)
                    piece.output.at(self.io, at).store(value, stride)
                totals[chain, width].set(combine(b, value, totals[chain, width]))
            if self.reduces_lanes:
                known[0][reduction] = self._across_lanes(reduction, list(totals.values()))
            else:
                for (chain, _), total in totals.items():
                    known[chain][reduction] = total

        if self.writes_all:
            points = self.points(outer, spans)
        elif self.reduces_lanes:
            points = iter([(0, outer, 1)])
        else:
            points = ((i, [*outer, start], width) for i, (start, width) in enumerate(spans))
        for chain, at, width in points:
            target = piece.output.at(self.io, at)
            reused = {stashed: target.load(width, stride)} if stashed else {}
            target.store(self.value(piece.term, at, width, known_to(chain) | reused), stride)

    def _worth_stashing(self) -> Term | None:
        """A costly term that the last two passes share, like Softmax's exponential.

        It waits in the output, unless two workers write the same elements.
        """
        if not self.reductions or not self.writes_all or self.overlaps:
            return None
        term = self.reductions[-1].args[0]
        needed = term in self.piece.term.walk(stop=lambda each: each.op in REDUCTIONS)
        fits = term.dtype == self.io[self.piece.output.slot].dtype
        return term if needed and fits and term.cost >= 8 else None

    def _accumulators(self, reduction: Term, spans: list[Span]) -> dict[tuple[int, int], Register]:
        if self.reduces_lanes:
            full, rest = divmod(self.piece.reduced[-1], self.lanes)
            slots = [(chain, self.lanes) for chain in range(min(full, self.chains))]
            slots += [(full % self.chains, rest)] if rest else []
        else:
            slots = [(chain, width) for chain, (_, width) in enumerate(spans)]
        start = Value.of(identity_of(reduction.op, reduction.dtype), reduction.dtype)
        return {(chain, width): self.b.register(start, width) for chain, width in slots}

    def _across_lanes(self, reduction: Term, parts: list[Value]) -> Value:
        b = self.b

        def combine(x: Value, y: Value) -> Value:
            return b.keep(OPS[REDUCTIONS[reduction.op]].emit(b, x, y))

        scalars: list[Value] = []
        for width in dict.fromkeys(part.lanes for part in parts):
            total = reduce(combine, (part for part in parts if part.lanes == width))
            while total.lanes > 1:
                half = total.lanes // 2
                scalars += [total.take([2 * half])] if total.lanes % 2 else []
                total = combine(total.take(range(half)), total.take(range(half, 2 * half)))
            scalars.append(total)
        return reduce(combine, scalars)


def byte_copy(cpu: Cpu, size: int) -> Elementwise:
    dtype, count = ("int32", size // 4) if size % 4 == 0 else ("uint8", size)
    source, target = Access(0, 0, (1,)), Access(1, 0, (1,))
    piece = Piece((count,), (), 0, Term(LOAD, (), dtype, 0), (source,), target)
    tensors = (Tensor(dtype, count),)
    return Elementwise(cpu, (piece,), inputs=tensors, outputs=tensors)
