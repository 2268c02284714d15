"""Pooling, and convolution in small groups: one vector of channels slides over the image.

Nothing is padded. Window rows outside the image are skipped, and the tiles at the left and right
edges get their own code. A pointwise convolution before the window can be fused in: its result
then exists only as a tile of a few rows and channels, which stays in cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...targets import Cpu
from .. import cost
from ..access import Strided
from ..base import Choice, Tunable, ceil_div, share
from ..dot import Dot
from ..gemm import Tiling
from ..positions import stored_as
from ..tir import Builder, IndexLike, Pointer
from .expansion import Expander
from .slide import USUAL_TILE, Slide
from .strip import Strip, StripShape

_LEAST_TILE, _MOST_TILE = 4, 12
_STRIPS_PER_THREAD = (1, 2, 3, 4, 6, 8, 12, 16, 32)  # short ones keep an expansion in cache
_EXPANSION_ROWS = 64  # for choosing register tiles: any number that is not few
# The model's overheads, in cycles: for each row of a tile's window, and for each task.
_ROW_CYCLES, _TASK_CYCLES = 2, 30
_TILE_PASSES = 6  # how often an expansion's result is written and read
# An input from outside is best read in memory order, and one in cache along its rows.
_WRONG_ORDER = 1.1
# The share of a task's work that shrinks with a last, narrower chunk, and the share that stays.
_SHRINKS, _STAYS = 0.8, 0.2


@dataclass(frozen=True)
class SlidingWindow(Tunable):
    """One way to compute a `Slide`. A task is a strip of rows by a chunk of channels."""

    ALGORITHM = "Window"

    slide: Slide
    tiling: Tiling | None  # of the expansion
    tile: int  # output columns in registers
    strip: int  # output rows in a task
    by_channels: bool  # whether workers split the channels and not the rows
    threads: int
    channels_inside: bool  # whether a row goes tile by tile, and not vector by vector

    @staticmethod
    def options(cpu: Cpu, slide: Slide, dot: Dot | None) -> Iterator["SlidingWindow"]:
        """Those for one dot step of the expansion, if there is one."""
        rows, columns = slide.rows, slide.columns
        # Two registers are for the data, and a row of the window has one for each weight.
        free = cpu.registers - 2 - (columns.kernel if slide.is_weighted else 0)
        room = max(_LEAST_TILE, min(_MOST_TILE, free))
        across = [ceil_div(columns.output, most) for most in (room, USUAL_TILE)]
        tiles = sorted({min(ceil_div(columns.output, count), room) for count in across})
        counts = [cpu.threads * each for each in (_STRIPS_PER_THREAD if dot else [1])]
        strips = sorted({ceil_div(rows.output, count) for count in (1, *counts)})
        tilings = Tiling.options(cpu, dot, _EXPANSION_ROWS, slide.channels) if dot else [None]
        splits = sorted({(False, 1), (False, cpu.threads), (cpu.threads > 1, cpu.threads)})
        every = itertools.product(tilings, tiles, strips, splits, (False, True))
        for tiling, tile, strip, (by_channels, threads), channels_inside in every:
            yield SlidingWindow(
                cpu,
                slide,
                tiling,
                tile=tile,
                strip=strip,
                by_channels=by_channels,
                threads=threads,
                channels_inside=channels_inside,
            )

    @property
    def choice(self) -> Choice:
        return {
            "algorithm": self.ALGORITHM,
            **(self.tiling.choice if self.tiling else {}),
            "tile": self.tile,
            "strip": self.strip,
            "by_channels": self.by_channels,
            "threads": self.threads,
            "channels_inside": self.channels_inside,
        }

    def cycles(self, weight_rate: float) -> float:
        slide, cpu, columns = self.slide, self.cpu, self.slide.columns
        size = slide.read.dtype.size
        width = min(self._chunk, ceil_div(slide.channels, self._lanes) * self._lanes)
        work = self._tile_cycles() * ceil_div(columns.output, self.tile)
        work = work * self.strip * width / self._lanes
        memory = 0.0
        if slide.expansion and self.tiling:
            layer, dot = slide.expansion, self.tiling.dot
            pixels = slide.input_rows(self.strip) * columns.size
            steps = ceil_div(layer.channels, dot.depth)
            work += self.tiling.cycles(pixels, width, steps, layer.epilogue.term.cost)
            work *= slide.channels / (self._chunks * width) * _SHRINKS + _STAYS
            memory += cost.reread(cpu, pixels * width * size, _TILE_PASSES)
            memory += cost.reread(cpu, pixels * layer.channels * dot.data.size, 1)
            memory += layer.channels * width * dot.weight.size / weight_rate
        if self.by_channels:
            # Neighbouring layers mostly split by rows, so the data are in another core's cache.
            memory += self.strip * columns.output * width * size / cpu.isa.costs.shared_cache_rate
        if self.channels_inside == bool(slide.expansion):
            work *= _WRONG_ORDER
        task = cost.overlapped(work, memory) + _TASK_CYCLES
        return ceil_div(self._tasks, self.workers) * task + cost.barrier(cpu, self.workers)

    def _tile_cycles(self) -> float:
        """A row of the window waits for the multipliers, for its loads, or for a total's chain."""
        slide, columns, costs = self.slide, self.slide.columns, self.cpu.isa.costs
        multiplying = self.tile * columns.kernel / costs.multiplies
        # Each value is converted as it is loaded, so loads go at the pace of arithmetic.
        loads = columns.span(self.tile) * (1 + slide.read.cost) + columns.kernel
        waiting = columns.kernel * costs.multiply_latency
        row = max(multiplying, loads / costs.multiplies, waiting) + _ROW_CYCLES
        results = self.tile * (1 + slide.epilogue.term.cost) / costs.multiplies
        return slide.rows.kernel * slide.group * row + results

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """Pack [channels, group, rows, columns] as [vector, row × group × column, lane]."""
        by_rows = weights.reshape(*weights.shape[:2], self.slide.rows.kernel, -1).swapaxes(1, 2)
        taps = stored_as(by_rows.reshape(len(weights), -1), self.slide.read.dtype)
        padded = np.pad(taps, [(0, -len(taps) % self._lanes), (0, 0)])
        return padded.reshape(-1, self._lanes, taps.shape[1]).swapaxes(1, 2)

    @property
    def workers(self) -> int:
        return min(self.threads, self._tasks)

    @property
    def flops(self) -> int:
        slide = self.slide
        taps = slide.rows.kernel * slide.columns.kernel * slide.group
        taps *= 2 if slide.is_weighted else 1
        own = slide.batch * slide.rows.output * slide.columns.output * slide.channels * taps
        return own + (slide.expansion.flops if slide.expansion else 0)

    @property
    def description(self) -> str:
        split = "channels" if self.by_channels else "rows"
        if self.channels_inside:
            split += ", tile by tile"
        choice = f"tile {self.tile}, strip {self.strip}, chunk {self._chunk}, {split}"
        return f"{self.slide} [{choice}]"

    @property
    def strips(self) -> int:
        return ceil_div(self.slide.rows.output, self.strip)

    @property
    def _lanes(self) -> int:
        return self.cpu.lanes(self.slide.read.dtype)

    @property
    def _chunk(self) -> int:
        """Channels in a task."""
        if self.tiling:
            return self.tiling.width
        parts = self.threads if self.by_channels else 1
        return ceil_div(self.slide.channels, parts * 2 * self._lanes) * 2 * self._lanes

    @property
    def _chunks(self) -> int:
        return ceil_div(self.slide.channels, self._chunk)

    @property
    def _tasks(self) -> int:
        return self.slide.batch * self.strips * self._chunks

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        slide = self.slide
        expander = None
        if self.tiling:
            streams = self.strips <= self.workers
            expander = Expander(b, io, slide, self.tiling, strip=self.strip, prefetch=streams)
        shape = StripShape(
            rows=self.strip,
            channels=self._chunk,
            tile=self.tile,
            channels_inside=self.channels_inside,
            claims_output=self.workers > 1,
        )
        for task in share(b, self._tasks, worker, self.workers):
            if self.by_channels:
                chunk, image, strip = b.unravel(task, [self._chunks, slide.batch, self.strips])
            else:
                image, strip, chunk = b.unravel(task, [slide.batch, self.strips, self._chunks])
            first = chunk * self._chunk
            if expander:
                source = expander.expand(image, strip, chunk)
            else:
                start = slide.source.at(io, [image, 0, 0, first])
                source = Strided(start, slide.source.strides[1:])
            Strip(b, io, slide, shape, source=source, image=image, first=first).emit(strip)
