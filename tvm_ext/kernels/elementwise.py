"""One kernel for elementwise chains, copies, gathers and reductions.

A formula may hold reductions over the same axes, so Softmax and LayerNorm are formulas too. Each
reduction is one pass over those axes, and a last pass writes the result. Vectors run along the
axis that is contiguous in memory, whether or not it is reduced.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from ..targets import Cpu
from .access import Access, across_lanes, merge_axes
from .base import Blocks, Kernel, Tensor, ceil_div, lanes_of, share, workers_for
from .sums import Sum
from .terms import INTERLEAVED, LOAD, LONG_CHAIN, OPS, REDUCTIONS, Term, evaluate, identity_of
from .tir import Builder, IndexLike, Pointer, Register, Value

_TASKS_PER_WORKER = 8
_LINE_ELEMENTS = 16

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
    # Whether the loop before the vectors' runs inside it, so that a transpose uses whole lines.
    crosswise: bool = False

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
        scattered = [] if reduced else [s for s in strides if abs(s[last]) >= _LINE_ELEMENTS]
        across = [i for i in range(last) for s in scattered if s[i] == 1]
        for row in (extents, *strides) if across else ():
            row.insert(last - 1, row.pop(across[0]))
        *reads, write = (a._replace(strides=tuple(s)) for a, s in zip(accesses, strides))
        split = len(kept)
        loops = tuple(extents[:split]), tuple(extents[split:])
        return Piece(*loops, last, term, tuple(reads), write, bool(across))

    @property
    def size(self) -> int:
        return math.prod(self.kept) * math.prod(self.reduced)


@dataclass(frozen=True)
class Elementwise(Kernel):
    pieces: tuple[Piece, ...]
    # Whether no kernel writes or reads more of an input than the piece here does.
    inputs_are_parts: bool = False

    @property
    def workers(self) -> int:
        work = sum(p.size * (p.term.cost + len(p.operands) + 1) for p in self.pieces)
        tasks = max(math.prod(piece.kept) for piece in self.pieces)
        return workers_for(self.cpu, tasks, work // lanes_of(self.cpu))

    @property
    def only_overlays(self) -> bool:
        """Whether it would have nothing to do, were its inputs all placed at its output."""
        copies = (
            piece.term is Term(LOAD, (), tensor.dtype, 0)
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
    nest = _Nest(b, io, piece)
    for outer, span in nest.kept_points(worker, workers):
        nest.compute(outer, span)


class _Nest:
    def __init__(self, b: Builder, io: Sequence[Pointer], piece: Piece) -> None:
        self.b, self.io, self.piece = b, io, piece
        self.lanes = self.widest = lanes_of(b.cpu, integer=not piece.term.has_floats)
        self.reductions = [term for term in piece.term.walk() if term.op in REDUCTIONS]
        self.reduces_lanes = piece.vector_axis >= len(piece.kept)
        self.writes_all = any(piece.output.strides[len(piece.kept) :])
        strides = {access.strides[piece.vector_axis] for access in (*piece.operands, piece.output)}
        gathers = any(term.op == LOAD and term.args for term in piece.term.walk())
        chained = self.reductions or piece.term.cost >= LONG_CHAIN
        if chained and strides <= {0, 1} and not gathers and b.cpu.isa.float_vectors:
            self.widest *= INTERLEAVED

    def widths(self, extent: int) -> list[int]:
        """The vectors after the last of the widest: powers of two, then a part of a register."""
        rest = extent % self.widest
        whole = [self.lanes << i for i in (1, 0) if rest & (self.lanes << i)]
        return whole + [rest % self.lanes] * (rest % self.lanes > 0)

    def spans(self, extent: int, start: IndexLike = 0, adding: Sum | None = None) -> Iterator[Span]:
        count = extent // self.widest
        for index in adding.loop(count, count) if adding else self.b.loop(count):
            yield start + index * self.widest, self.widest
        start += extent - extent % self.widest
        for width in self.widths(extent):
            yield start, width
            start += width

    def kept_points(
        self, worker: IndexLike, workers: int
    ) -> Iterator[tuple[list[IndexLike], Span]]:
        """This worker's share of the kept axes, with the vectors on the last if it has them."""
        b, kept = self.b, list(self.piece.kept)
        crossed = kept[-2:-1] if self.piece.crosswise else []
        scalar = kept if self.reduces_lanes else kept[: -1 - len(crossed)]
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
                        for innermost in b.loops(crossed):
                            yield outer + inner + innermost, span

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
        b, piece = self.b, self.piece
        stride = piece.output.strides[piece.vector_axis]
        known: dict[Term, Value] = {}
        stashed = self._worth_stashing()
        widths = [span[1]]
        if self.reduces_lanes:
            extent = piece.reduced[-1]
            widths = [self.widest] * (extent >= self.widest) + self.widths(extent)

        for reduction in self.reductions:
            start = Value.of(identity_of(reduction.op, reduction.dtype), reduction.dtype)
            merge = partial(OPS[REDUCTIONS[reduction.op]].emit, b)
            totals = {width: b.register(start, width) for width in widths}
            sums = list(totals.values()) if reduction.op == "sum" else []
            for at, width in self.points(outer, span, sums):
                value = self.value(reduction.args[0], at, width, known)
                if reduction.args[0] is stashed and reduction is self.reductions[-1]:
                    value = b.keep(value)
                    piece.output.at(self.io, at).store(value, stride)
                totals[width].set(merge(value, totals[width]))
            parts: list[Value] = list(totals.values())
            known[reduction] = across_lanes(b, merge, parts) if self.reduces_lanes else parts[0]

        once = outer if self.reduces_lanes else [*outer, span[0]]
        for at, width in self.points(outer, span) if self.writes_all else [(once, span[1])]:
            target = piece.output.at(self.io, at)
            reused = {stashed: target.load(width, stride)} if stashed else {}
            target.store(self.value(piece.term, at, width, known | reused), stride)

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


def byte_copy(cpu: Cpu, size: int) -> Elementwise:
    dtype, count = ("int32", size // 4) if size % 4 == 0 else ("uint8", size)
    source, target = Access(0, 0, (1,)), Access(1, 0, (1,))
    piece = Piece((count,), (), 0, Term(LOAD, (), dtype, 0), (source,), target)
    tensors = (Tensor(dtype, count),)
    return Elementwise(cpu, (piece,), inputs=tensors, outputs=tensors)
