"""Batched products of two tensors that are both computed at run time, and attention.

A task takes one matrix of the batch and a block of its rows. It packs each panel of the right
operand as it goes, so either operand may be any strided view, and a transpose costs nothing more.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ..dtypes import (
    FLOAT32,
)
from .access import Access, Strided, across_lanes, copy, fill
from .base import Blocks, Kernel, ceil_div, share, workers_for
from .dot import FLOAT, Dot
from .epilogue import Epilogue, Pixel
from .functions import exp_nonpositive, is_nan
from .gemm import DataRows, Finish, Rows, Tap, Tiling, finish_with
from .sums import Sum
from .terms import INTERLEAVED
from .tir import Builder, IndexLike, Pointer, Value

_LEAST_ROWS_FOR_A_WORKER = 8
_TASKS_PER_WORKER = 8
_ROW_GAP = 16  # floats between rows of scores, which keep a tile's rows in different cache sets


@dataclass(frozen=True)
class Scores:
    """A left operand that is never stored: the Softmax of the rows of another product."""

    depth: int
    left: Access
    right: Access
    logits: Epilogue  # has no output of its own
    clears_nan: bool  # whether a row of NaN, as a mask that hides everything gives, becomes zero


@dataclass(frozen=True)
class MatMul(Kernel):
    """A batch of products of [rows, depth] by [depth, columns]."""

    ALGORITHM = "MatMul"

    batch: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    left: Access | Scores
    right: Access
    epilogue: Epilogue
    dot: Dot = FLOAT  # which `Scores` need

    @property
    def workers(self) -> int:
        tasks = math.prod(self.batch) * ceil_div(self.rows, _LEAST_ROWS_FOR_A_WORKER)
        return workers_for(self.cpu, tasks, self.flops // (2 * self.dot.lanes(self.cpu)))

    @property
    def flops(self) -> int:
        width = self.columns + (self.left.depth if isinstance(self.left, Scores) else 0)
        return 2 * math.prod(self.batch) * self.rows * self.depth * width

    @property
    def description(self) -> str:
        kind = "attention" if isinstance(self.left, Scores) else "matmul"
        return f"{kind} {math.prod(self.batch)}x{self.rows} {self.depth}->{self.columns}"

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        blocks = self._row_blocks()
        for task in share(b, math.prod(self.batch) * blocks.count, worker, self.workers):
            *matrix, block = b.unravel(task, [*self.batch, blocks.count])
            first = [*matrix, blocks.start(b, block)]
            finish = finish_with(b, self.epilogue, partial(_row_at, self.epilogue, io, first))
            if isinstance(self.left, Scores):
                left, gains = self._scores(b, io, self.left, first, blocks.size)
                finish = partial(_scale_rows, finish, gains)
            else:
                left = _matrix(self.left, io, first)
            right = _matrix(self.right, io, matrix)
            self._product(b, (blocks.size, self.depth, self.columns), left, right, finish)

    def _row_blocks(self) -> Blocks:
        """Blocks that fit half of L2, in a number that the workers share evenly."""
        matrices, workers = math.prod(self.batch), self.workers
        count = ceil_div(self.rows * self.depth * self.dot.data.size, self.cpu.l2_bytes // 2)
        while matrices * count % workers and matrices * count < _TASKS_PER_WORKER * workers:
            count += 1
        return Blocks.of(self.rows, count)

    def _scores(
        self, b: Builder, io: Sequence[Pointer], scores: Scores, first: list[IndexLike], rows: int
    ) -> tuple[Strided, Pointer]:
        """The Softmax's numerators, and what to multiply each row by."""
        lanes = FLOAT.lanes(self.cpu)
        width = ceil_div(self.depth, lanes) * lanes
        pitch = width + _ROW_GAP
        block = Strided(b.scratch(FLOAT32, rows * pitch), (pitch, 1))
        if width > self.depth:
            fill(b, [rows, lanes], block.moved(width - lanes), -math.inf, lanes=lanes)

        def locate(row: IndexLike) -> Pixel:
            return _row_at(scores.logits, io, first, row)._replace(output=block.at([row]))

        left, right = _matrix(scores.left, io, first), _matrix(scores.right, io, first[:-1])
        finish = finish_with(b, scores.logits.into_scratch(), locate)
        self._product(b, (rows, scores.depth, self.depth), left, right, finish)
        gains = _exponentiate(b, block, rows, width)
        if scores.clears_nan:
            for row in b.loop(rows):
                with b.if_(is_nan(b, (gains + row).load())):
                    (gains + row).store(Value.of(0))
                    fill(b, [width], Strided(block.at([row]), [1]), 0, lanes=lanes)
        return block, gains

    def _product(
        self, b: Builder, shape: tuple[int, int, int], left: Strided, right: Strided, finish: Finish
    ) -> None:
        """One product of [rows, depth] by [depth, columns], packing each panel before its sweep."""
        rows, depth, columns = shape
        options = Tiling.options(b.cpu, self.dot, rows, columns)
        tiling = min(options, key=lambda each: each.cycles(rows, columns, depth))
        packed = b.scratch(self.dot.weight, depth * tiling.width)
        row_pitch, step = left.strides
        data = DataRows.strided(rows, left.start, row_pitch, [Tap(depth, step)])
        for number in b.loop(ceil_div(columns, tiling.width)):
            for panel in tiling.panel_cases(b, number, columns):
                pitch = panel.vectors * tiling.lanes
                if pitch > panel.width:
                    fill(b, [depth * pitch], Strided(packed, [1]), 0, lanes=tiling.lanes)
                source = right.moved(panel.first * right.strides[1])
                copy(
                    b, [depth, panel.width], source, Strided(packed, [pitch, 1]), lanes=tiling.lanes
                )
                tiling.sweep(b, data, panel, weights=packed, finish=finish)


def _matrix(access: Access, io: Sequence[Pointer], coordinates: Sequence[IndexLike]) -> Strided:
    return Strided(access.at(io, coordinates), access.strides[-2:])


def _row_at(
    epilogue: Epilogue, io: Sequence[Pointer], first: list[IndexLike], row: IndexLike
) -> Pixel:
    return epilogue.at(io, [*first[:-1], first[-1] + row])


def _scale_rows(finish: Finish, gains: Pointer, rows: Rows) -> None:
    scaled: Rows = []
    for row, vectors in rows:
        gain = (gains + row).load()
        scaled.append((row, [(column, total * gain) for column, total in vectors]))
    finish(scaled)


def _exponentiate(b: Builder, block: Strided, rows: int, width: int) -> Pointer:
    """Replace x by e^(x − its row's largest), and return the reciprocals of the rows' sums.

    Each pass covers all rows before the next starts, so that none waits for a row's result.
    """
    lanes = FLOAT.lanes(b.cpu)
    widest = lanes * INTERLEAVED
    rest = [size for size in (2 * lanes, lanes) if width % widest & size]
    results = b.scratch(FLOAT32, rows)

    def reduce_row(
        row: IndexLike,
        start: float,
        merge: Callable[[Value, Value], Value],
        read: Callable[[Pointer, int], Value],
    ) -> Value:
        at = block.at([row])
        parts: list[Value] = []
        if width >= widest:
            total = b.register(Value.of(start), widest)
            parts.append(total)
            count = width // widest
            adding = Sum(b, [total] if merge is Value.__add__ else [], count)
            for index in adding.loop(count, count):
                total.set(merge(read(at + index * widest, widest), total))
        for i, size in enumerate(rest):
            parts.append(b.register(read(at + (width - sum(rest[i:])), size)))
        return across_lanes(b, merge, parts)

    def power(largest: Value, at: Pointer, size: int) -> Value:
        value = b.keep(exp_nonpositive(b, b.keep(at.load(size) - largest)))
        at.store(value)
        return value

    for row in b.loop(rows):
        (results + row).store(reduce_row(row, -math.inf, Value.at_least, Pointer.load))
    for row in b.loop(rows):
        largest = b.keep((results + row).load())
        (results + row).store(1 / reduce_row(row, 0, Value.__add__, partial(power, largest)))
    return results
