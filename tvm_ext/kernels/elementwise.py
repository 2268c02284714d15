"""One kernel for elementwise chains, copies, gathers and reductions.

A formula may hold reductions over the same axes, so Softmax and LayerNorm are formulas too. Each
reduction is one pass over those axes, and a last pass writes the result. Vectors run along the
axis that is contiguous in memory, whether or not it is reduced.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..dtypes import (
    FLOAT32,
    INT32,
    UINT8,
)
from ..targets import Cpu
from .access import Access, across_lanes, can_transpose, load_columns, overlapping
from .base import Blocks, Kernel, Tensor, ceil_div, share, workers_for
from .piece import Piece
from .sums import Sum
from .terms import INTERLEAVED, LOAD, LONG_CHAIN, OPS, REDUCTIONS, Term, evaluate, identity_of
from .tir import Builder, IndexLike, Pointer, Register, Value

_TASKS_PER_WORKER = 8
_WORTH_STASHING = 8  # instructions

Span = tuple[IndexLike, int]  # a vector's start along its axis, and its width


@dataclass(frozen=True)
class Elementwise(Kernel):
    """Loop nests that together fill one output."""

    ALGORITHM = "Elementwise"

    pieces: tuple[Piece, ...]
    # Whether no kernel writes or reads more of an input than the piece here does.
    inputs_are_parts: bool = False

    @property
    def workers(self) -> int:
        work = sum(p.size * (p.term.cost + len(p.operands) + 1) for p in self.pieces)
        tasks = max(math.prod(piece.kept) for piece in self.pieces)
        return workers_for(self.cpu, tasks, work // self.cpu.lanes(FLOAT32))

    @property
    def only_overlays(self) -> bool:
        """Whether it would have nothing to do, were its inputs all placed at its output."""
        copies = (
            piece.term is Term.operand(0, tensor.dtype)
            and tensor == self.outputs[0]
            and piece.operands == (piece.output._replace(slot=slot),)
            for slot, (piece, tensor) in enumerate(zip(self.pieces, self.inputs))
        )
        return self.inputs_are_parts and len(self.pieces) == len(self.inputs) and all(copies)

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
    nest = _PieceWriter(b, io, piece)
    for outer, span in nest.kept_points(worker, workers):
        if nest.transposes(span):
            nest.compute_squares(outer, span)
        else:
            for innermost in b.loops(nest.crossed):
                nest.compute(outer + innermost, span)


class _PieceWriter:
    """Emits one piece."""

    def __init__(self, b: Builder, io: Sequence[Pointer], piece: Piece) -> None:
        self.b, self.io, self.piece = b, io, piece
        self.lanes = self.widest = piece.term.lanes(b.cpu)
        self.crossed = piece.kept[-2:-1] if piece.crosswise else ()
        self.overlaps = False  # whether two workers write some of the same elements
        self.reductions = [term for term in piece.term.walk() if term.op in REDUCTIONS]
        self.reduces_lanes = piece.vector_axis >= len(piece.kept)
        self.writes_all = any(piece.output.strides[len(piece.kept) :])
        strides = {access.strides[piece.vector_axis] for access in (*piece.operands, piece.output)}
        gathers = any(term.op == LOAD and term.args for term in piece.term.walk())
        chained = self.reductions or piece.term.cost >= LONG_CHAIN
        contiguous = strides <= {0, 1} and not gathers
        if chained and contiguous and not b.cpu.isa.quirks.whole_registers_only:
            self.widest *= INTERLEAVED

    def widths(self, extent: int) -> list[int]:
        """The vectors after the last of the widest: powers of two, then a part of a register."""
        rest = extent % self.widest
        whole = [width for width in (2 * self.lanes, self.lanes) if rest & width]
        return [*whole, rest % self.lanes] if rest % self.lanes else whole

    def spans(self, extent: int, start: IndexLike = 0, adding: Sum | None = None) -> Iterator[Span]:
        count = extent // self.widest
        turns = adding.loop(count, count) if adding else self.b.loop(count)
        for index in turns:
            yield start + index * self.widest, self.widest
        start += extent - extent % self.widest
        for width in self.widths(extent):
            yield start, width
            start += width

    def kept_points(
        self, worker: IndexLike, workers: int
    ) -> Iterator[tuple[list[IndexLike], Span]]:
        """This worker's share of the kept axes, with the vectors on the last if it has them.

        The crossed loop is left to the caller.
        """
        b, kept = self.b, list(self.piece.kept)
        scalar = kept if self.reduces_lanes else kept[: -1 - len(self.crossed)]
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
                    yield outer + inner, (0, 1)
                else:
                    for span in self.spans(blocks.size, blocks.start(b, block)):
                        yield outer + inner, span

    def points(
        self, outer: list[IndexLike], span: Span, sums: Sequence[Register] = ()
    ) -> Iterator[tuple[list[IndexLike], int]]:
        """One pass over the reduced axes. Yields each vector's coordinates and width."""
        reduced = self.piece.reduced
        scalar = reduced[:-1] if self.reduces_lanes else reduced
        each = max(1, reduced[-1] // self.widest) if self.reduces_lanes else 1
        adding = Sum(self.b, sums, math.prod(scalar) * each)
        for inner in adding.loops(scalar, each):
            if self.reduces_lanes:
                for start, width in self.spans(reduced[-1], adding=adding):
                    yield [*outer, *inner, start], width
            else:
                yield [*outer, span[0], *inner], span[1]

    def value(self, term: Term, at: list[IndexLike], width: int, known: dict[Term, Value]) -> Value:
        def load(position: int, offset: Value | None) -> Value:
            access = self.piece.operands[position]
            pointer, stride = access.at(self.io, at), access.strides[self.piece.vector_axis]
            if offset is None:
                return pointer.load(width, stride)
            return pointer.gather(offset, width, stride)

        return evaluate(self.b, term, load, known).splat(width)

    def compute(self, outer: list[IndexLike], span: Span) -> None:
        """One pass for each reduction, and a last one that writes the result."""
        piece, stashed = self.piece, self._worth_stashing()
        known: dict[Term, Value] = {}
        for reduction in self.reductions:
            stashes = stashed is not None and reduction is self.reductions[-1]
            known[reduction] = self._reduce(reduction, outer, span, known=known, stashes=stashes)

        points: Iterable[tuple[list[IndexLike], int]]
        if self.writes_all:
            points = self.points(outer, span)
        else:
            points = [(outer if self.reduces_lanes else [*outer, span[0]], span[1])]
        stride = piece.output.strides[piece.vector_axis]
        for at, width in points:
            target = piece.output.at(self.io, at)
            reused = {stashed: target.load(width, stride)} if stashed else {}
            target.store(self.value(piece.term, at, width, known | reused), stride)

    def _crossing_loads(self) -> list[Term]:
        """The loads that are contiguous along the crossed loop, and not along the vectors."""
        loads = (term for term in self.piece.term.walk() if term.op == LOAD and not term.args)
        strides = ((term, self.piece.operands[term.position].strides) for term in loads)
        return [term for term, (*_, down, across) in strides if down == 1 and across not in (0, 1)]

    def transposes(self, span: Span) -> bool:
        """Whether to go in squares. That unrolls the formula, so it must be short."""
        _, width = span
        if not self.crossed or self.crossed[0] < width or self.piece.term.cost >= LONG_CHAIN:
            return False
        loads = self._crossing_loads()
        return len(loads) == 1 and can_transpose(self.b, loads[0].dtype, width)

    def compute_squares(self, outer: list[IndexLike], span: Span) -> None:
        """The whole crossed loop, with one operand transposed in registers."""
        b, piece, (start, width) = self.b, self.piece, span
        (load,) = self._crossing_loads()
        source = piece.operands[load.position]
        for top in overlapping(b, self.crossed[0], width):
            corner = source.at(self.io, [*outer, top, start])
            for row, loaded in enumerate(load_columns(b, corner, source.strides[-1], width)):
                at = [*outer, top + row, start]
                value = self.value(piece.term, at, width, {load: loaded.cast(load.dtype)})
                piece.output.at(self.io, at).store(value, piece.output.strides[-1])

    def _reduce(
        self,
        reduction: Term,
        outer: list[IndexLike],
        span: Span,
        *,
        known: dict[Term, Value],
        stashes: bool,
    ) -> Value:
        """A reduction's value. With `stashes`, its argument is left in the output."""
        b, piece = self.b, self.piece
        widths = [span[1]]
        if self.reduces_lanes:
            widths = self.widths(piece.reduced[-1])
            if piece.reduced[-1] >= self.widest:
                widths.insert(0, self.widest)
        start = Value.of(identity_of(reduction.op, reduction.dtype), reduction.dtype)
        merge = partial(OPS[REDUCTIONS[reduction.op]].emit, b)
        totals = {width: b.register(start, width) for width in widths}
        sums = list(totals.values()) if reduction.op == "sum" else []
        for at, width in self.points(outer, span, sums):
            value = self.value(reduction.args[0], at, width, known)
            if stashes:
                value = b.keep(value)
                piece.output.at(self.io, at).store(value, piece.output.strides[piece.vector_axis])
            totals[width].set(merge(value, totals[width]))
        parts: list[Value] = list(totals.values())
        return across_lanes(b, merge, parts) if self.reduces_lanes else parts[0]

    def _worth_stashing(self) -> Term | None:
        """A costly term that the last two passes share, like Softmax's exponential.

        It waits in the output, unless two workers write the same elements.
        """
        if not self.reductions or not self.writes_all or self.overlaps:
            return None
        term = self.reductions[-1].args[0]
        needed = term in self.piece.term.walk(stop=lambda each: each.op in REDUCTIONS)
        fits = term.dtype is self.io[self.piece.output.slot].dtype
        return term if needed and fits and term.cost >= _WORTH_STASHING else None


def byte_copy(cpu: Cpu, size: int) -> Elementwise:
    """A kernel that copies so many bytes."""
    dtype, count = (INT32, size // 4) if size % 4 == 0 else (UINT8, size)
    source, target = Access(0, 0, (1,)), Access(1, 0, (1,))
    piece = Piece(
        kept=(count,),
        reduced=(),
        vector_axis=0,
        term=Term.operand(0, dtype),
        operands=(source,),
        output=target,
    )
    tensors = (Tensor(dtype, count),)
    return Elementwise(cpu, (piece,), inputs=tensors, outputs=tensors)
