"""Batched products of two tensors that are both computed at run time, and attention.

A task takes one matrix of the batch and a block of its rows. It packs each panel of the right
operand as it goes, so either operand may be any strided view, and a transpose costs nothing more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .access import Access, copy, fill
from .base import Blocks, Kernel, ceil_div, share, workers_for
from .dot import FLOAT
from .elementwise import Piece, emit_piece
from .epilogue import Epilogue
from .gemm import Finish, Tap, Tiling, finish_with, store_rows, strided_rows
from .tir import Builder, IndexLike, Pointer

Strided = tuple[Pointer, Sequence[int]]


@dataclass(frozen=True)
class Scores:
    """A left operand that is never stored: a row formula, such as Softmax, of another product.

    The piece covers one row. Its output and its first operand are that row in scratch memory, and
    `operands` say where the others start, over the batch and the rows.
    """

    depth: int
    left: Access
    right: Access
    piece: Piece
    operands: tuple[Access, ...]


@dataclass(frozen=True)
class MatMul(Kernel):
    batch: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    left: Access | Scores
    right: Access
    epilogue: Epilogue

    @property
    def workers(self) -> int:
        tasks = math.prod(self.batch) * ceil_div(self.rows, 8)
        return workers_for(self.cpu, tasks, self.flops // (2 * FLOAT.lanes(self.cpu)))

    @property
    def flops(self) -> int:
        width = self.columns + (self.left.depth if isinstance(self.left, Scores) else 0)
        return 2 * math.prod(self.batch) * self.rows * self.depth * width

    @property
    def description(self) -> str:
        kind = "attention" if isinstance(self.left, Scores) else "matmul"
        return f"{kind} {math.prod(self.batch)}x{self.rows} {self.depth}->{self.columns}"

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        matrices = math.prod(self.batch)
        count = ceil_div(self.rows * self.depth * 4, self.cpu.l2_bytes // 2)
        while matrices * count % self.workers and matrices * count < 8 * self.workers:
            count += 1
        blocks = Blocks.of(self.rows, count)
        for task in share(b, matrices * blocks.count, worker, self.workers):
            *matrix, block = b.unravel(task, [*self.batch, blocks.count])
            first = [*matrix, blocks.start(b, block)]
            if isinstance(self.left, Scores):
                left = self._scores(b, io, self.left, first, blocks.size)
            else:
                left = self.left.at(io, first), self.left.strides[-2:]

            def locate(row: IndexLike, first: list[IndexLike] = first) -> list[Pointer]:
                return self.epilogue.at(io, [*first[:-1], first[-1] + row])

            right = self.right.at(io, matrix), self.right.strides[-2:]
            shape = blocks.size, self.depth, self.columns
            _product(b, shape, left, right, finish_with(b, self.epilogue, locate))

    def _scores(
        self, b: Builder, io: Sequence[Pointer], scores: Scores, first: list[IndexLike], rows: int
    ) -> Strided:
        pitch = self.depth + 16  # keeps the rows of a tile in different cache sets
        block = b.scratch("float32", rows * pitch)

        left = scores.left.at(io, first), scores.left.strides[-2:]
        right = scores.right.at(io, first[:-1]), scores.right.strides[-2:]
        _product(b, (rows, scores.depth, self.depth), left, right, store_rows(block, pitch))
        for row in b.loop(rows):
            others = [each.at(io, [*first[:-1], first[-1] + row]) for each in scores.operands]
            emit_piece(b, [block + row * pitch, *others], scores.piece)
        return block, (pitch, 1)


def _product(
    b: Builder,
    shape: tuple[int, int, int],
    left: Strided,
    right: Strided,
    finish: Finish,
) -> None:
    rows, depth, columns = shape
    options = Tiling.options(b.cpu, FLOAT, rows, columns)
    tiling = min(options, key=lambda each: each.cycles(rows, columns, depth))
    packed = b.scratch("float32", depth * tiling.width)
    (data, (row_pitch, step)), (weights, strides) = left, right
    for number in b.loop(ceil_div(columns, tiling.width)):
        for panel in tiling.panel(b, number, columns):
            pitch = panel.vectors * tiling.lanes
            if pitch > panel.width:
                fill(b, [depth * pitch], (packed, [1]), 0, tiling.lanes)
            source = weights + panel.first * strides[1], strides
            copy(b, [depth, panel.width], source, (packed, [pitch, 1]), tiling.lanes)
            each_row = rows, strided_rows(data, row_pitch)
            tiling.sweep(b, each_row, [Tap(depth, step)], panel, packed, None, False, finish)
