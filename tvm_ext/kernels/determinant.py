"""Determinants, by Gaussian elimination with row swaps."""

from collections.abc import Sequence
from dataclasses import dataclass

from .access import Strided, copy, fill
from .base import FixedKernel, ceil_div, share, workers_for
from .tir import Builder, IndexLike, Pointer, Value, where


@dataclass(frozen=True, kw_only=True)
class Determinant(FixedKernel):
    """Of each matrix of [batch, size, size]."""

    ALGORITHM = "Determinant"

    batch: int
    size: int

    @property
    def workers(self) -> int:
        return workers_for(self.cpu, self.batch, self.batch * self.size**3)

    @property
    def description(self) -> str:
        return f"determinant {self.batch}x{self.size}x{self.size}"

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        (source,), (target,), size = self.reads, self.writes, self.size
        dtype = self.outputs[0].dtype
        lanes = min(self.cpu.lanes(dtype), 1 << (size - 1).bit_length())
        pitch = ceil_div(size, lanes) * lanes
        matrix = Strided(b.scratch(dtype, size * pitch), (pitch, 1))
        # Garbage in the margins could be subnormal, and so slow.
        fill(b, [size, pitch], matrix, 0, lanes=lanes)
        for number in share(b, self.batch, worker, self.workers):
            given = Strided(source.at(io, [number]), source.strides[1:])
            copy(b, [size, size], given, matrix, lanes=lanes)
            product = b.register(Value.of(1, dtype))
            for turn in b.loop(size):
                product.set(product * self._eliminate(b, matrix, turn, lanes))
            target.at(io, [number]).store(product)

    def _eliminate(self, b: Builder, matrix: Strided, turn: IndexLike, lanes: int) -> Value:
        """Clear a column below the diagonal. Gives the pivot, negated if rows were swapped."""
        below = self.size - 1 - turn
        best, pivot = b.register(b.value(turn)), b.register(matrix.at([turn, turn]).load())
        for row in b.loop(below, turn + 1):
            element = b.keep(matrix.at([row, turn]).load())
            is_larger = b.keep(element.apply("abs") > pivot.apply("abs"))
            best.set(where(is_larger, b.value(row), best))
            pivot.set(where(is_larger, element, pivot))
        first = b.divide(turn, lanes)
        vectors = matrix.strides[0] // lanes - first
        top, chosen = matrix.at([turn]), matrix.at([b.index(best)])
        for vector in b.loop(vectors, first):
            upper, lower = top + vector * lanes, chosen + vector * lanes
            moved = b.keep(upper.load(lanes))
            upper.store(lower.load(lanes))
            lower.store(moved)
        divisor = b.keep(where(pivot.equals(0), pivot.like(1), pivot))
        for row in b.loop(below, turn + 1):
            factor = b.keep(matrix.at([row, turn]).load() / divisor)
            for vector in b.loop(vectors, first):
                place = matrix.at([row, vector * lanes])
                place.store(place.load(lanes) - (top + vector * lanes).load(lanes) * factor)
        return where(best.equals(b.value(turn)), pivot, -pivot)
