"""The frame of the algorithms that trade multiplications for additions.

A task transforms a block of tiles of pixels into scratch memory, where each tile has a row at
each of several positions. Then, for each panel of weights, it runs one matrix product a position,
and transforms the results back.

The transforms would spread an infinity or a NaN over its tile, and can overflow where a direct
product does not. A task that meets such a number raises an alarm, and is then computed directly.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypedDict

import numpy as np

from ..dtypes import (
    FLOAT32,
    DType,
)
from ..targets import Cpu
from . import cost
from .access import Strided
from .base import Blocks, ceil_div, share
from .dot import FLOAT, Dot
from .gemm import CACHE_LINE, DataRows, Panel, Products, Tap, Tiling, store_rows
from .layer import WEIGHTS, LayerKernel
from .redo import Redo, table_size, tables
from .tir import Builder, IndexLike, Pointer, Value

# Tiles in a block: sizes that fill register tiles, and larger ones that need no even split.
_EVEN_BLOCKS, _LARGE_BLOCKS = (12, 18, 24, 36, 60), (36, 60, 100)


class Tile(NamedTuple):
    """One tile of pixels, and its rows in scratch memory."""

    number: IndexLike
    place: IndexLike  # in its block
    row: Pointer  # at position 0
    pitch: int  # from one position to the next
    alarm: Pointer  # its task's vector of floats: to raise it, add an infinity or a NaN to one


class Transforms(NamedTuple):
    """Emit the transform of a tile's data, and that of its products for one panel."""

    scatter: Callable[[Tile], None]
    gather: Callable[[Tile, Panel], None]


class Split(TypedDict):
    """The fields of a `LayerKernel` that divide its work."""

    tiling: Tiling
    block: int
    column_parts: int
    threads: int


def splits(cpu: Cpu, dot: Dot, tiles: int, columns: int) -> Iterator[Split]:
    """Those that are worth considering."""
    counts = {ceil_div(tiles, size * cpu.threads) * cpu.threads for size in _EVEN_BLOCKS}
    counts |= {ceil_div(tiles, most) for most in _LARGE_BLOCKS}
    for tiling in Tiling.options(cpu, dot, tiles, columns):
        for block in sorted({ceil_div(tiles, each) for each in counts}):
            for parts in sorted({1, cpu.threads}):
                yield Split(tiling=tiling, block=block, column_parts=parts, threads=cpu.threads)


@dataclass(frozen=True)
class Transformed(LayerKernel):
    """A layer as products of transformed operands. `block` counts tiles."""

    # Whether a result whose own inputs are all zero comes out as zero.
    KEEPS_ZEROS: ClassVar[bool] = False

    @staticmethod
    def objection(weights: np.ndarray) -> str | None:
        """Why these weights do not suit this algorithm, though they may suit others."""
        return None

    @property
    def products(self) -> Products:
        raise NotImplementedError

    def transforms(self, b: Builder, io: Sequence[Pointer]) -> Transforms:
        raise NotImplementedError

    def transform_cycles(self, part: float) -> float:
        """Modelled time for both transforms of one tile, and this share of the columns."""
        raise NotImplementedError

    @property
    def weight_transform(self) -> np.ndarray:
        """A matrix of positions by the weights that are mixed.

        Those are ordered by their part of the features, their part of the channels, and their tap.
        """
        raise NotImplementedError

    def transform_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """The panels, and whatever else the transforms read: `transformed_count` in all."""
        raise NotImplementedError

    def unscaled(
        self, io: Sequence[Pointer], weights: Value, channel: IndexLike, feature: IndexLike
    ) -> Value:
        """Undo what was done to a vector of weights before `weight_transform`."""
        return weights

    def pixels_of(self, b: Builder, tile: IndexLike) -> Iterator[IndexLike]:
        """Loop over the numbers of a tile's output pixels."""
        raise NotImplementedError

    def cycles(self, weight_rate: float) -> float:
        tiling, cpu, dot = self.tiling, self.cpu, self.tiling.dot
        positions, _, channels, columns = self.products
        tasks = ceil_div(self._tasks, self.workers)
        panels = ceil_div(self._panels, self.column_parts)
        part = panels / self._panels
        slots = positions * self.block
        products = positions * tiling.cycles(self.block, columns, self._steps) * part
        weights = self.transformed_count * dot.weight.size * part
        data = slots * channels * dot.data.size
        memory = cost.weight_cycles(cpu, weights, weight_rate, tasks)
        memory += cost.reread(cpu, data + slots * tiling.width * dot.total.size, panels)
        task = cost.overlapped(products, memory) + cost.reread(cpu, data, 1)
        task += self.block * self.transform_cycles(part)
        return tasks * task + cost.barrier(cpu, self.workers)

    @property
    def transformed_count(self) -> int:
        return self.products.positions * self._depth * self.tiling.padded(self.products.columns)

    @property
    def weight_count(self) -> int:
        return self.transformed_count + (table_size(self) if self._floats else 0)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        for_redo = tables(self, weights) if self._floats else []
        return np.concatenate([*self.transform_weights(weights), *for_redo])

    @property
    def _floats(self) -> bool:
        return self.tiling.dot is FLOAT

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

    def _scratch(self, b: Builder, dtype: DType, row: int) -> Strided:
        """Room for [position, tile] rows of this length.

        Positions are an odd number of cache lines apart, so that they fall in different sets.
        """
        line = CACHE_LINE // dtype.size
        pitch = (ceil_div(self.block * row, line) | 1) * line
        return Strided(b.scratch(dtype, self.products.positions * pitch), (pitch, row))

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        tiling, dot = self.tiling, self.tiling.dot
        dot.declare(b)
        data = self._scratch(b, dot.data, self._depth)
        results = self._scratch(b, dot.total, tiling.width)
        alarms = b.scratch(FLOAT32, self._tasks * tiling.lanes)
        scatter, gather = self.transforms(b, io)

        def tiles(rows: Strided, first: IndexLike, alarm: Pointer) -> Iterator[Tile]:
            for place in b.loop(self.block):
                yield Tile(first + place, place, rows.at([0, place]), rows.strides[0], alarm)

        for task, first, panels in self._own_tasks(b, worker):
            alarm = alarms + task * tiling.lanes
            alarm.store(Value.of(1, lanes=tiling.lanes))
            for tile in tiles(data, first, alarm):
                scatter(tile)
            for number in panels:
                for panel in tiling.panel_cases(b, number, self.products.columns):
                    self._multiply(b, data, io[WEIGHTS], panel, results)
                    for tile in tiles(results, first, alarm):
                        gather(tile, panel)
        if self._floats:
            # In the same function, it would make LLVM spill the products' registers.
            with b.out_of_line(f"{self.name}_redo"):
                for task, first, panels in self._own_tasks(b, worker):
                    Redo(b, io, self).if_alarmed(alarms + task * tiling.lanes, first, panels)

    def _own_tasks(
        self, b: Builder, worker: IndexLike
    ) -> Iterator[tuple[IndexLike, IndexLike, Iterator[IndexLike]]]:
        """Loop over a worker's tasks, each with its first tile and a loop over its panels."""
        for task in share(b, self._tasks, worker, self.workers):
            part, block = b.unravel(task, [self.column_parts, self._blocks.count])
            first = self._blocks.start(b, block)
            yield task, first, share(b, self._panels, part, self.column_parts)

    def _multiply(
        self, b: Builder, data: Strided, weights: Pointer, panel: Panel, results: Strided
    ) -> None:
        """One product at each position, for one panel."""
        tiling, positions, depth = self.tiling, self.products.positions, self._depth
        width = panel.vectors * tiling.lanes
        taps = [Tap(self._steps, tiling.dot.depth)]
        for position in b.loop(positions):
            tiling.sweep(
                b,
                DataRows.strided(self.block, data.at([position]), depth, taps),
                Panel(0, panel.vectors, width),
                weights=weights + (panel.first * positions + position * width) * depth,
                finish=store_rows(results.at([position]), tiling.width),
                prefetch=True,
            )
