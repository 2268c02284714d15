"""The frame of the algorithms that trade multiplications for additions.

A task transforms a block of tiles of pixels into scratch memory, where each tile has a row at
each of several positions. Then, for each panel of weights, it runs one matrix product a position,
and transforms the results back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..targets import Cpu
from . import cost
from .base import Blocks, ceil_div, share
from .dot import Dot
from .gemm import CACHE_LINE, Panel, Tap, Tiling, store_rows, strided_rows
from .layer import WEIGHTS, LayerKernel
from .tir import Builder, IndexLike, Pointer
from .tir.value import size_of


class Products(NamedTuple):
    """So many products of [tiles, channels] by [channels, columns]."""

    positions: int
    tiles: int
    channels: int
    columns: int


class Tile(NamedTuple):
    number: IndexLike
    place: IndexLike  # in its block
    row: Pointer  # at position 0
    pitch: int  # from one position to the next


class Transforms(NamedTuple):
    scatter: Callable[[Tile], None]
    gather: Callable[[Tile, Panel], None]


def splits(cpu: Cpu, dot: Dot, tiles: int, columns: int) -> Iterator[tuple[Tiling, int, int, int]]:
    """The register tiles, blocks, column parts and threads that are worth considering."""
    counts = {ceil_div(tiles, size * cpu.threads) * cpu.threads for size in (12, 18, 24, 36, 60)}
    counts |= {ceil_div(tiles, most) for most in (36, 60, 100)}
    for tiling in Tiling.options(cpu, dot, tiles, columns):
        for block in sorted({ceil_div(tiles, each) for each in counts}):
            for parts in sorted({1, cpu.threads}):
                yield tiling, block, parts, cpu.threads


@dataclass(frozen=True)
class Transformed(LayerKernel):
    """`block` counts tiles."""

    @property
    def products(self) -> Products:
        raise NotImplementedError

    def transforms(self, b: Builder, io: Sequence[Pointer]) -> Transforms:
        raise NotImplementedError

    def transform_cycles(self, part: float) -> float:
        """For one tile, and this share of the columns."""
        raise NotImplementedError

    def cycles(self, weight_rate: float) -> float:
        tiling, cpu, dot = self.tiling, self.cpu, self.tiling.dot
        positions, _, channels, columns = self.products
        tasks = ceil_div(self._tasks, self.workers)
        panels = ceil_div(self._panels, self.column_parts)
        part = panels / self._panels
        slots = positions * self.block
        products = positions * tiling.cycles(self.block, columns, self._steps) * part
        weights = self.weight_count * size_of(dot.weight) * part
        data = slots * channels * size_of(dot.data)
        memory = cost.weight_cycles(cpu, weights, weight_rate, tasks)
        memory += cost.reread(cpu, data + slots * tiling.width * 4, panels)
        task = cost.overlapped(products, memory) + cost.reread(cpu, data, 1)
        task += self.block * self.transform_cycles(part)
        return tasks * task + cost.BARRIER_CYCLES * (self.workers > 1)

    @property
    def weight_count(self) -> int:
        return self.products.positions * self._depth * self.tiling.padded(self.products.columns)

    @property
    def _split(self) -> str:
        split = "columns" if self.column_parts > 1 else "tiles"
        return f"{self.tiling}, block {self.block}, {split}"

    @property
    def _steps(self) -> int:
        return ceil_div(self.products.channels, self.tiling.dot.depth)

    @property
    def _depth(self) -> int:
        return self._steps * self.tiling.dot.depth

    @property
    def _blocks(self) -> Blocks:
        return Blocks(self.products.tiles, self.block)

    @property
    def _panels(self) -> int:
        return ceil_div(self.products.columns, self.tiling.width)

    @property
    def _tasks(self) -> int:
        return self._blocks.count * self.column_parts

    def _scratch(self, b: Builder, dtype: str, row: int) -> tuple[Pointer, int]:
        """Positions are an odd number of cache lines apart, so that they fall in different sets."""
        line = CACHE_LINE // size_of(dtype)
        pitch = (ceil_div(self.block * row, line) | 1) * line
        return b.scratch(dtype, self.products.positions * pitch), pitch

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        tiling, dot = self.tiling, self.tiling.dot
        dot.declare(b)
        data, data_pitch = self._scratch(b, dot.data, self._depth)
        results, pitch = self._scratch(b, dot.total, tiling.width)
        scatter, gather = self.transforms(b, io)
        for task in share(b, self._tasks, worker, self.workers):
            part, block = b.unravel(task, [self.column_parts, self._blocks.count])
            first = self._blocks.start(b, block)
            for place in b.loop(self.block):
                scatter(Tile(first + place, place, data + place * self._depth, data_pitch))
            for number in share(b, self._panels, part, self.column_parts):
                for panel in tiling.panel(b, number, self.products.columns):
                    self._multiply(b, io, (data, data_pitch), panel, (results, pitch))
                    for place in b.loop(self.block):
                        row = results + place * tiling.width
                        gather(Tile(first + place, place, row, pitch), panel)

    def _multiply(
        self,
        b: Builder,
        io: Sequence[Pointer],
        source: tuple[Pointer, int],
        panel: Panel,
        target: tuple[Pointer, int],
    ) -> None:
        tiling, positions, depth = self.tiling, self.products.positions, self._depth
        width = panel.vectors * tiling.lanes
        for position in b.loop(positions):
            data, results = (first + position * pitch for first, pitch in (source, target))
            tiling.sweep(
                b,
                (self.block, strided_rows(data, depth)),
                [Tap(self._steps, tiling.dot.depth)],
                Panel(0, panel.vectors, width),
                io[WEIGHTS] + (panel.first * positions + position * width) * depth,
                None,
                True,
                store_rows(results, tiling.width),
            )
