"""3×3 convolution with fewer multiplications, by Winograd's minimal filtering.

A tile of m × n outputs takes (m + 2)(n + 2) products for each pair of channels instead of 9mn, and
the weights grow by as much. A task transforms a block of tiles into scratch memory, then for each
panel of weights runs one small matrix product per position and transforms the results back.
With m = n = 2 every coefficient is an integer, so that form is exact for quantized layers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..targets import Cpu
from . import cost
from .access import fill, vectors
from .base import Blocks, Tunable, ceil_div, share
from .convolution import BIAS, WEIGHTS, Layer
from .dot import FLOAT, Dot
from .epilogue import Result, apply
from .gemm import CACHE_LINE, Panel, Tap, Tiling, store_rows, strided_rows
from .tir import Builder, IndexLike, Pointer, Value, where
from .tir.value import size_of

# Interpolation points besides 0 and infinity. Points near 1 keep the rounding error small.
_POINTS = {2: (1, -1), 3: (1, -1, 2), 4: (0.625, -0.625, 1.5, -1.5), 5: (1, -1, 0.5, -0.5, 2)}
_LEAST_CHANNELS = 16


@cache
def _matrices(outputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transforms of the data, the weights and the products, by Toom and Cook's construction."""
    points = np.array([0, *_POINTS[outputs]], float)
    others = [np.delete(points, i) for i in range(len(points))]
    data = np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)])

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return data, powers(3) / np.append(scales, 1)[:, None], powers(outputs).T


def _combine(b: Builder, row: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(((c, v) for c, v in zip(row, values) if c), key=lambda term: term[0] != 1)
    (first, total), *rest = terms
    total = total if first == 1 else total * first
    for c, value in rest:
        total = total + value if c == 1 else total - value if c == -1 else value * c + total
    return b.keep(total)


def _transform_data(b: Builder, outputs: int, values: Sequence[Value]) -> list[Value]:
    """Rows for the points p and -p differ only in the signs of alternate columns."""
    matrix = _matrices(outputs)[0]
    results: list[Value] = []
    signs = (-1.0) ** (np.arange(len(matrix)) + len(matrix))
    while len(results) < len(matrix):
        row, following = matrix[len(results)], matrix[(len(results) + 1) % len(matrix)]
        if np.allclose(row * signs, following):
            same, flipped = (_combine(b, row * (signs == s), values) for s in (1, -1))
            results += [same + flipped, same - flipped]
        else:
            results.append(_combine(b, row, values))
    return results


def _transform_products(b: Builder, outputs: int, values: Sequence[Value]) -> list[Value]:
    """Even powers see the sum of the products at p and -p, and odd powers their difference."""
    matrix = _matrices(outputs)[2].copy()
    even, odd = list(values), list(values)
    for i in range(1, len(_POINTS[outputs]), 2):
        even[i], odd[i] = b.keep(values[i] + values[i + 1]), b.keep(values[i] - values[i + 1])
        matrix[:, i + 1] = 0
    return [_combine(b, row, odd if power % 2 else even) for power, row in enumerate(matrix)]


@dataclass(frozen=True)
class Winograd(Tunable):
    layer: Layer
    tiling: Tiling
    height: int  # of a tile of outputs
    width: int
    block: int  # tiles in a task
    column_parts: int
    threads: int

    @staticmethod
    def options(cpu: Cpu, layer: Layer, dot: Dot) -> Iterator["Winograd"]:
        plain = all((a.kernel, a.stride, a.dilation) == (3, 1, 1) for a in layer.axes)
        wide = min(layer.channels, layer.features) >= _LEAST_CHANNELS
        if not (plain and wide and len(layer.axes) == 2 and layer.groups == 1) or layer.gate:
            return
        if dot == FLOAT:
            sizes = [(m, n) for m in _POINTS for n in _POINTS if m <= n]
        elif dot.data == dot.weight == "int16" and 4 * 9 * 255 * 255 * layer.channels < 2**31:
            sizes = [(2, 2)]
        else:
            return
        for m, n in sizes:
            count = (
                layer.batch * ceil_div(layer.axes[0].output, m) * ceil_div(layer.axes[1].output, n)
            )
            counts = {
                ceil_div(count, size * cpu.threads) * cpu.threads for size in (12, 18, 24, 36, 60)
            }
            counts |= {ceil_div(count, 60)}
            for tiling in Tiling.options(cpu, dot, count, layer.features):
                for block in sorted({ceil_div(count, each) for each in counts}):
                    for parts in sorted({1, cpu.threads}):
                        yield Winograd(cpu, layer, tiling, m, n, block, parts, cpu.threads)

    def cycles(self, weight_rate: float) -> float:
        layer, tiling, cpu, dot = self.layer, self.tiling, self.cpu, self.tiling.dot
        tasks = ceil_div(self._tasks, self.workers)
        panels = ceil_div(self._panels, self.column_parts)
        part = panels / self._panels
        slots = self._positions * self.block
        products = self._positions * tiling.cycles(self.block, layer.features, self._steps) * part
        transforms = slots * (3.5 * self._steps + 3 * layer.features * part) / tiling.lanes
        weights = self.weight_count * size_of(dot.weight) * part
        data = slots * layer.channels * size_of(dot.data)
        memory = weights / weight_rate / tasks + cost.reread(cpu, weights, 1) * (tasks - 1) / tasks
        memory += cost.reread(cpu, data + slots * tiling.width * 4, panels)
        task = cost.overlapped(products, memory) + transforms + cost.reread(cpu, data, 1)
        return tasks * task + cost.BARRIER_CYCLES * (self.workers > 1)

    @property
    def weight_count(self) -> int:
        depth = self._positions * self._steps * self.tiling.dot.depth
        return depth * self.tiling.padded(self.layer.features)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        transform = np.kron(_matrices(self.height)[1], _matrices(self.width)[1]) * self._gain
        features, channels = weights.shape[:2]
        taps = weights.reshape(features, channels, 9).astype(np.float32, copy=False)
        panels = []
        for first in range(0, features, self.tiling.width):
            panel = taps[first : first + self.tiling.width].T.reshape(9, -1)
            transformed = transform.astype(np.float32) @ panel
            panels.append(self.tiling.pack(transformed.reshape(self._positions, channels, -1)))
        return np.concatenate(panels)

    @property
    def workers(self) -> int:
        return min(self.threads, self._tasks)

    @property
    def flops(self) -> int:
        return self.layer.flops

    @property
    def description(self) -> str:
        split = "columns" if self.column_parts > 1 else "tiles"
        choice = f"{self.height}x{self.width}, {self.tiling.vectors} vectors, block {self.block}"
        return f"winograd {self.layer} [{choice}, {split}]"

    @property
    def _gain(self) -> int:
        """Integer weights are scaled up so that their transform has no fractions."""
        return 1 if self.tiling.dot == FLOAT else 4

    @property
    def _positions(self) -> int:
        return (self.height + 2) * (self.width + 2)

    @property
    def _steps(self) -> int:
        return ceil_div(self.layer.channels, self.tiling.dot.depth)

    @property
    def _grid(self) -> list[int]:
        rows, columns = self.layer.axes
        return [
            self.layer.batch,
            ceil_div(rows.output, self.height),
            ceil_div(columns.output, self.width),
        ]

    @property
    def _blocks(self) -> Blocks:
        return Blocks(math.prod(self._grid), self.block)

    @property
    def _panels(self) -> int:
        return ceil_div(self.layer.features, self.tiling.width)

    @property
    def _tasks(self) -> int:
        return self._blocks.count * self.column_parts

    def _pitch(self, row: int, dtype: str) -> int:
        """Between positions: an odd number of cache lines, so that they fall in different sets."""
        line = CACHE_LINE // size_of(dtype)
        return (ceil_div(self.block * row, line) | 1) * line

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        layer, tiling, dot = self.layer, self.tiling, self.tiling.dot
        dot.declare(b)
        depth = self._steps * dot.depth
        pitch = self._pitch(depth, dot.data)
        data = b.scratch(dot.data, self._positions * pitch)
        half_done = b.scratch(dot.data, self._positions * (depth + CACHE_LINE))
        products = b.scratch(dot.total, self._positions * self._pitch(tiling.width, dot.total))
        half_back = b.scratch(dot.total, self._positions * tiling.width)
        for task in share(b, self._tasks, worker, self.workers):
            part, block = b.unravel(task, [self.column_parts, self._blocks.count])
            first = self._blocks.start(b, block)
            for tile in b.loop(self.block):
                self._scatter(b, io, first + tile, half_done, (data + tile * depth, pitch))
            for number in share(b, self._panels, part, self.column_parts):
                for panel in tiling.panel(b, number, layer.features):
                    self._multiply(b, io, (data, pitch), panel, products)
                    for tile in b.loop(self.block):
                        at = products + tile * tiling.width
                        self._gather(b, io, first + tile, panel, at, half_back)

    def _scatter(
        self,
        b: Builder,
        io: Sequence[Pointer],
        tile: IndexLike,
        half_done: Pointer,
        target: tuple[Pointer, int],
    ) -> None:
        """Transform one tile's input: along its rows, then down its columns."""
        layer, (rows, columns), (data, pitch) = self.layer, self.layer.axes, target
        lanes = self.tiling.lanes * 4 // size_of(data.dtype)
        image, y, x = b.unravel(tile, self._grid)
        top, left = y * self.height - rows.before, x * self.width - columns.before
        span, stride = self.width + 2, layer.source.strides[-1]
        slot = layer.channels + CACHE_LINE // size_of(data.dtype)
        last_left = (self._grid[2] - 1) * self.width - columns.before
        reads: list[tuple[IndexLike, Value | None]] = []
        for j in range(span):
            if j >= columns.before and last_left + j < columns.size:
                reads.append((left + j, None))
            else:
                clamped = b.min(b.max(left + j, 0), columns.size - 1)
                reads.append((clamped, b.value(clamped).equals(b.value(left + j))))
        begin = b.min(b.max(0 - top, 0), self.height + 2)
        end = b.max(b.min(rows.size - top, self.height + 2), begin)
        for i in b.loop(end - begin, begin):
            for channel, width in vectors(b, layer.channels, lanes):
                values = []
                for column, inside in reads:
                    at = layer.source.at(io, [image, top + i, column, channel])
                    value = apply(b, layer.read, at.load(width, stride)).splat(width)
                    values.append(b.keep(where(inside, value, 0) if inside else value))
                for j, value in enumerate(_transform_data(b, self.width, values)):
                    (half_done + (i * span + j) * slot + channel).store(value)
        for count, start in ((begin, 0), (self.height + 2 - end, end)):
            for i in b.loop(count, start):
                fill(b, [span * slot], (half_done + i * (span * slot), [1]), 0, lanes)
        for across in b.loop(span):
            for channel, width in vectors(b, layer.channels, lanes):
                at = half_done + across * slot + channel
                values = [
                    b.keep((at + i * span * slot).load(width)) for i in range(self.height + 2)
                ]
                for i, value in enumerate(_transform_data(b, self.height, values)):
                    (data + (i * span + across) * pitch + channel).store(value)

    def _multiply(
        self,
        b: Builder,
        io: Sequence[Pointer],
        source: tuple[Pointer, int],
        panel: Panel,
        products: Pointer,
    ) -> None:
        tiling, (data, pitch) = self.tiling, source
        depth = self._steps * tiling.dot.depth
        size = depth * panel.vectors * tiling.lanes
        for position in b.loop(self._positions):
            weights = io[WEIGHTS] + panel.first * (self._positions * depth) + position * size
            target = products + position * self._pitch(tiling.width, products.dtype)
            tiling.sweep(
                b,
                (self.block, strided_rows(data + position * pitch, depth)),
                [Tap(self._steps, tiling.dot.depth)],
                Panel(0, panel.vectors, panel.vectors * tiling.lanes),
                weights,
                None,
                True,
                store_rows(target, tiling.width),
            )

    def _gather(
        self,
        b: Builder,
        io: Sequence[Pointer],
        tile: IndexLike,
        panel: Panel,
        products: Pointer,
        half_back: Pointer,
    ) -> None:
        """Transform one tile's products into outputs: down its columns, then along its rows."""
        (rows, columns), epilogue, tiling = self.layer.axes, self.layer.epilogue, self.tiling
        span, pitch = self.width + 2, self._pitch(tiling.width, products.dtype)
        image, y, x = b.unravel(tile, self._grid)
        top, left = y * self.height, x * self.width
        for across in b.loop(span):
            for offset in range(0, panel.width, tiling.lanes):
                at = products + across * pitch + offset
                values = [
                    b.keep((at + i * span * pitch).load(tiling.lanes))
                    for i in range(self.height + 2)
                ]
                for i, value in enumerate(_transform_products(b, self.height, values)):
                    (half_back + (i * span + across) * tiling.width + offset).store(value)
        always = (columns.output - 1) % self.width + 1
        for down in b.loop(b.min(self.height, rows.output - top)):
            for column, width in vectors(b, panel.width, tiling.lanes):
                at = half_back + down * (span * tiling.width) + column
                values = [b.keep((at + j * tiling.width).load(width)) for j in range(span)]
                channel = panel.first + column
                bias = b.keep((io[BIAS] + channel).load(width))
                results = [
                    Result(
                        epilogue.at(io, [image, top + down, left + j]),
                        channel,
                        b.keep((value if self._gain == 1 else value >> 2) + bias),
                    )
                    for j, value in enumerate(_transform_products(b, self.width, values))
                ]
                epilogue.write(b, results[:always])
                for _ in b.when(x, self._grid[2] - 1) if results[always:] else []:
                    epilogue.write(b, results[always:])
