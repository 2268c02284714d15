"""The register tile that every matrix product shares.

Weights are packed in panels a few vectors wide. A tile of rows × vectors accumulators fills the
registers, and walks one panel from top to bottom.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..dtypes import BFLOAT16
from ..targets import Cpu
from ..targets.isa import Costs
from .access import offset_of
from .base import Choice, ceil_div
from .dot import Dot
from .epilogue import Epilogue, Pixel, Result, numbered
from .positions import stored_as
from .sums import PRODUCT, Sum
from .tir import Builder, IndexLike, Pointer, Register, Value

CACHE_LINE = 64
_UNROLL = 4  # steps in one turn of the inner loop
_MOST_UNROLLED = 9  # steps in a window that needs no loop
_MOST_ROWS = 12  # each may need an address register
_MOST_VECTORS = 8
_MOST_OVERLAP = 50  # tiles of one height may compute one row in so many twice

# Cycles of overhead: in each step, beyond the multiplier's latency, and in each tile.
_STEP_CYCLES, _TILE_CYCLES = 0.2, 8
# Between tiles that both keep the multipliers busy, these favour the one with fewer loads.
_VECTOR_CYCLES, _ROW_CYCLES = 0.03, 0.01

Totals = list[list[Register]]  # a register tile, by rows
Rows = list[tuple[IndexLike, list[tuple[IndexLike, Value]]]]  # each row's vectors, by column
Finish = Callable[[Rows], None]  # takes the results of a tile


class Tap(NamedTuple):
    """One loop of the summation: its length in dot steps, and how far the data move in each."""

    length: int
    stride: int


class DataRows(NamedTuple):
    """The left operand of a product: its rows, and the loops that walk along each."""

    height: int
    start_of: Callable[[IndexLike], Pointer]
    taps: Sequence[Tap]

    @staticmethod
    def strided(height: int, first: Pointer, pitch: int, taps: Sequence[Tap]) -> "DataRows":
        return DataRows(height, lambda row: first + row * pitch, taps)


class Panel(NamedTuple):
    """A run of the weights' columns, one register tile wide."""

    first: IndexLike  # column
    vectors: int
    width: int  # in columns, of which the last vector may have fewer than it has lanes


class Products(NamedTuple):
    """So many products of [tiles, channels] by [channels, columns]."""

    positions: int
    tiles: int
    channels: int
    columns: int


class Ahead(NamedTuple):
    """Weights to fetch while `tiles` tiles work on the present ones. This is tile `number`."""

    weights: Pointer
    number: IndexLike
    tiles: int


@dataclass(frozen=True)
class Tiling:
    """The width of a register tile. Its height is whatever fills the registers."""

    dot: Dot
    lanes: int
    registers: int
    vectors: int
    costs: Costs = field(repr=False)

    @staticmethod
    def options(cpu: Cpu, dot: Dot, rows: int, columns: int) -> list["Tiling"]:
        lanes = dot.lanes(cpu)
        registers = (cpu.registers if lanes > 1 else cpu.isa.scalar_registers) - dot.spare_registers
        # With few rows, only a wide tile has enough totals to hide the multiplier's latency.
        for_few_rows = min(_MOST_VECTORS, (registers - 2) // (rows + 1) + 1)
        widest = min(max(3, registers // 8, for_few_rows), ceil_div(columns, lanes))
        return [
            Tiling(dot, lanes, registers, count, cpu.isa.costs) for count in range(1, widest + 1)
        ]

    def __str__(self) -> str:
        suffix = " of bf16" if self.dot.weight is BFLOAT16 else ""
        return f"{self.vectors} vectors{suffix}"

    @property
    def choice(self) -> Choice:
        return {"vectors": self.vectors, "weights": self.dot.weight.name}

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def data_lanes(self) -> int:
        """How many data values fill a register."""
        return self.lanes * self.dot.total.bits // self.dot.data.bits

    def padded(self, columns: int) -> int:
        return ceil_div(columns, self.lanes) * self.lanes

    def most_rows(self, vectors: int) -> int:
        return max(1, min(_MOST_ROWS, (self.registers - vectors - 1) // vectors))

    def row_plan(self, rows: int, vectors: int) -> list[tuple[int, int]]:
        """How many tiles of which height. One height will do if its overlap wastes little."""
        tiles = ceil_div(rows, self.most_rows(vectors))
        height = ceil_div(rows, tiles)
        short = tiles * height - rows
        if short * _MOST_OVERLAP <= rows:
            return [(tiles, height)]
        return [(tiles - short, height), (short, height - 1)]

    def cycles(self, rows: int, columns: int, steps: int, epilogue: int = 1) -> float:
        """Modelled time for a whole product, whose epilogue has so many instructions."""
        full, rest = divmod(columns, self.width)
        panels = [(full, self.vectors), (min(rest, 1), ceil_div(rest, self.lanes))]
        total = 0.0
        for count, vectors in panels:
            if count:
                for tiles, height in self.row_plan(rows, vectors):
                    total += count * tiles * self._tile_cycles(height, vectors, steps, epilogue)
        return total

    def _tile_cycles(self, height: int, vectors: int, steps: int, epilogue: int) -> float:
        """A step waits for the multipliers, for the loads, or for the step before it."""
        costs = self.costs
        work = height * vectors
        if self.dot.weight.bits < self.dot.data.bits:
            work += vectors  # to widen the weights
        multiplying = work / costs.multiplies
        loading = (height + vectors) / costs.loads
        waiting = costs.multiply_latency + _STEP_CYCLES
        step = max(multiplying, loading, waiting) + _VECTOR_CYCLES * vectors + _ROW_CYCLES * height
        return steps * step + work * (1 + epilogue) / costs.multiplies + _TILE_CYCLES

    def pack(self, matrix: np.ndarray) -> np.ndarray:
        """Pack [..., taps, channels, columns] as [..., panel × tap × step × column × depth]."""
        *outer, taps, channels, columns = matrix.shape
        depth, padded = self.dot.depth, self.padded(columns)
        steps = ceil_div(channels, depth)
        matrix = stored_as(matrix, self.dot.weight)
        if steps * depth > channels or padded > columns:
            margins = [(0, steps * depth - channels), (0, padded - columns)]
            matrix = np.pad(matrix, [(0, 0)] * (len(outer) + 1) + margins)
        lanes = matrix.reshape(*outer, taps, steps, depth, padded).swapaxes(-1, -2)
        packed = np.empty((*outer, taps * steps * depth * padded), matrix.dtype)
        for first in range(0, padded, self.width):
            panel = lanes[..., first : first + self.width, :]
            start = first * taps * steps * depth
            target = packed[..., start : start + math.prod(panel.shape[-4:])]
            target[...] = panel.reshape(target.shape)
        return packed

    def panel_cases(self, b: Builder, number: IndexLike, columns: int) -> Iterator[Panel]:
        """Yields a full panel and then the narrow last one, each in the branch for its numbers."""
        full, rest = divmod(columns, self.width)
        if full:
            with b.if_(not rest or b.less(number, full)):
                yield Panel(number * self.width, self.vectors, self.width)
        if rest:
            with b.if_(not full or b.less(full - 1, number)):
                yield Panel(full * self.width, ceil_div(rest, self.lanes), rest)

    def row_tiles(
        self, b: Builder, rows: int, vectors: int
    ) -> Iterator[tuple[IndexLike, IndexLike, int]]:
        """Yields each tile's number, first row and height."""
        number = first = 0
        for tiles, height in self.row_plan(rows, vectors):
            for tile in b.loop(tiles):
                start = first + tile * height
                overlaps = first + tiles * height > rows
                yield number + tile, b.min(start, rows - height) if overlaps else start, height
            number, first = tiles, tiles * height

    def tile_count(self, rows: int, vectors: int) -> int:
        return ceil_div(rows, self.most_rows(vectors))

    def start(self, b: Builder, height: int, vectors: int, bias: Pointer | None = None) -> Totals:
        zero = Value.of(0, self.dot.total, self.lanes)
        row = [(bias + v * self.lanes).load(self.lanes) if bias else zero for v in range(vectors)]
        return [[b.register(value) for value in row] for _ in range(height)]

    def multiply(
        self,
        b: Builder,
        tile: Totals,
        *,
        rows: Sequence[Pointer],
        taps: Sequence[Tap],
        weights: Pointer,
        ahead: Ahead | None = None,
    ) -> None:
        """Add the product of the data `rows` and one panel to `tile`."""
        dot, lanes = self.dot, self.lanes
        vector = lanes * dot.depth
        pitch = len(tile[0]) * vector
        steps = math.prod(tap.length for tap in taps)

        def run(data: IndexLike, step: IndexLike, moves: Sequence[int]) -> None:
            """Consecutive steps, unrolled. `moves` are the offsets of their data."""
            if ahead:
                portion = ceil_div(pitch, ahead.tiles)
                at = ahead.weights + (ahead.number * steps + step) * portion
                for line in range(0, len(moves) * portion, CACHE_LINE // dot.weight.size):
                    (at + line).prefetch()
            for i, move in enumerate(moves):
                at = weights + (step + i) * pitch
                columns = [
                    b.keep(dot.load_weights(at + offset, lanes))
                    for offset in range(0, pitch, vector)
                ]
                for row, totals in zip(rows, tile):
                    value = b.keep(dot.load_data(row + data + move, lanes))
                    for total, column in zip(totals, columns):
                        total.set(dot.step(total, value, column))

        # The innermost taps are unrolled whole, and the next one in part.
        outer, moves = list(taps), [0]
        while outer and outer[-1].length * len(moves) <= _MOST_UNROLLED:
            count, stride = outer.pop()
            moves = [i * stride + move for i in range(count) for move in moves]
        count, stride = outer.pop() if outer else Tap(1, 0)
        unroll = max(1, _UNROLL // len(moves))
        adding = Sum(b, [total for totals in tile for total in totals], steps, PRODUCT)
        for at in adding.loops([tap.length for tap in outer], count * len(moves)):
            data = offset_of(at, [tap.stride for tap in outer])
            step: IndexLike = 0
            for coordinate, tap in zip(at, outer):
                step = step * tap.length + coordinate
            for first, length in _unrolled(adding, count, unroll, len(moves)):
                group = [i * stride + move for i in range(length) for move in moves]
                run(data + first * stride, (step * count + first) * len(moves), group)

    def sweep(
        self,
        b: Builder,
        data: DataRows,
        panel: Panel,
        *,
        weights: Pointer,
        finish: Finish,
        bias: Pointer | None = None,
        prefetch: bool = False,
        claim: Callable[[IndexLike], Pointer] | None = None,
    ) -> None:
        """Multiply all rows by one panel, tile by tile.

        `prefetch` asks for the panel after this one meanwhile. `claim` finds a row of the output,
        to take its lines from other cores while the tile works.
        """
        tiles = self.tile_count(data.height, panel.vectors)
        steps = math.prod(tap.length for tap in data.taps)
        next_panel = weights + steps * self.dot.depth * panel.vectors * self.lanes
        for number, first, height in self.row_tiles(b, data.height, panel.vectors):
            tile = self.start(b, height, panel.vectors, bias)
            rows = [data.start_of(first + i) for i in range(height)]
            if claim:
                for output in [claim(first + i) for i in range(height)]:
                    _claim_lines(output + panel.first, panel.width)
            ahead = Ahead(next_panel, number, tiles) if prefetch else None
            self.multiply(b, tile, rows=rows, taps=data.taps, weights=weights, ahead=ahead)
            for rows_done in numbered(b, tile):
                finish([(first + i, list(self._by_column(row, panel))) for i, row in rows_done])

    def _by_column(self, row: Sequence[Value], panel: Panel) -> Iterator[tuple[IndexLike, Value]]:
        for offset, total in zip(range(0, panel.width, self.lanes), row):
            yield panel.first + offset, total.take(range(min(self.lanes, panel.width - offset)))

    def store(self, tile: Totals, target: Pointer, pitch: int) -> None:
        for row, totals in enumerate(tile):
            for column, total in enumerate(totals):
                (target + row * pitch + column * self.lanes).store(total)


def _claim_lines(first: Pointer, count: int) -> None:
    for offset in range(0, count, CACHE_LINE // first.dtype.size):
        (first + offset).prefetch(to_write=True)


def store_rows(target: Pointer, pitch: int) -> Finish:
    """A finish that stores results as they are, in a matrix."""

    def finish(rows: Rows) -> None:
        for row, vectors in rows:
            for column, total in vectors:
                (target + row * pitch + column).store(total)

    return finish


def finish_with(
    b: Builder, epilogue: Epilogue, locate: Callable[[IndexLike], Pixel], channel: IndexLike = 0
) -> Finish:
    """A finish that runs the epilogue. `locate` finds a row's pixel; `channel` is column 0's."""

    def finish(rows: Rows) -> None:
        results = []
        for row, vectors in rows:
            pixel = locate(row)
            results += [Result(pixel, channel + column, total) for column, total in vectors]
        epilogue.write(b, results)

    return finish


def _unrolled(adding: Sum, count: int, unroll: int, each: int) -> Iterator[tuple[IndexLike, int]]:
    """Cover `count` turns in runs of `unroll` and a shorter one. Yields each start and length."""
    for index in adding.loop(count // unroll, count // unroll, unroll * each):
        yield index * unroll, unroll
    if count % unroll:
        yield count - count % unroll, count % unroll
