"""3×3 convolution with fewer multiplications, by Winograd's minimal filtering.

A tile of m × n outputs takes (m + 2)(n + 2) products for each pair of channels instead of 9mn, and
the weights grow by as much. With m = n = 2 every coefficient is an integer, so that form is exact
for quantized layers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ..dtypes import (
    INT16,
)
from ..targets import Cpu
from .access import Strided, fill, vectors
from .base import Choice, ceil_div
from .dot import FLOAT, Dot
from .epilogue import Result, apply
from .gemm import CACHE_LINE, Panel, Products
from .layer import BIAS, Layer
from .tir import Builder, IndexLike, Pointer, Value, where
from .transformed import Tile, Transformed, Transforms, splits

# Interpolation points besides 0 and infinity. Points near 1 keep the rounding error small.
_POINTS = {2: (1, -1), 3: (1, -1, 2), 4: (0.625, -0.625, 1.5, -1.5), 5: (1, -1, 0.5, -0.5, 2)}
_LEAST_CHANNELS = 16
# Integer weights are scaled up by 2 to this power, so that their transform has no fractions.
_INTEGER_SHIFT = 2
_LARGEST_INTEGER_TERM = 2**_INTEGER_SHIFT * 9 * 255 * 255  # that one channel adds to a total
# Modelled cycles for a vector at one position, in a tile whose sides add up to `_USUAL_SIDES`.
_SCATTER_CYCLES, _GATHER_CYCLES, _USUAL_SIDES = 3.5, 3, 8


class _Matrices(NamedTuple):
    data: np.ndarray
    weights: np.ndarray
    products: np.ndarray


@cache
def _matrices(outputs: int) -> _Matrices:
    """The three transforms along one axis, by Toom and Cook's construction."""
    points = np.array([0, *_POINTS[outputs]], float)
    others = [np.delete(points, i) for i in range(len(points))]
    data = np.array([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    scales = np.array([np.prod(point - rest) for point, rest in zip(points, others)])

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    return _Matrices(data, powers(3) / np.append(scales, 1)[:, None], powers(outputs).T)


def _combine(b: Builder, row: Sequence[float], values: Sequence[Value]) -> Value:
    """Σ coefficient × value, with no multiplication by 0 or ±1."""
    terms = sorted(((c, v) for c, v in zip(row, values) if c), key=lambda term: term[0] != 1)
    (first, total), *rest = terms
    total = total if first == 1 else total * first
    for c, value in rest:
        if c == 1:
            total = total + value
        elif c == -1:
            total = total - value
        else:
            total = value * c + total
    return b.keep(total)


def _transform_data(b: Builder, outputs: int, values: Sequence[Value]) -> list[Value]:
    """One axis of the data's transform.

    Rows for the points p and -p differ only in the signs of alternate columns.
    """
    matrix = _matrices(outputs).data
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
    """One axis of the products' transform.

    Even powers see the sum of the products at p and -p, and odd powers their difference.
    """
    matrix = _matrices(outputs).products.copy()
    even, odd = list(values), list(values)
    for i in range(1, len(_POINTS[outputs]), 2):
        even[i], odd[i] = b.keep(values[i] + values[i + 1]), b.keep(values[i] - values[i + 1])
        matrix[:, i + 1] = 0
    return [_combine(b, row, odd if power % 2 else even) for power, row in enumerate(matrix)]


def _grid(layer: Layer, height: int, width: int) -> list[int]:
    rows, columns = layer.axes
    return [layer.batch, ceil_div(rows.output, height), ceil_div(columns.output, width)]


@dataclass(frozen=True)
class Winograd(Transformed):
    """Minimal filtering, in tiles of `height` × `width` outputs."""

    ALGORITHM = "Winograd"

    height: int
    width: int

    @staticmethod
    def options(cpu: Cpu, layer: Layer, dot: Dot) -> Iterator["Winograd"]:
        plain = all((a.kernel, a.stride, a.dilation) == (3, 1, 1) for a in layer.axes)
        wide = min(layer.channels, layer.features) >= _LEAST_CHANNELS
        if not (plain and wide and len(layer.axes) == 2 and layer.groups == 1) or layer.gate:
            return
        if dot is FLOAT:
            sizes = [(m, n) for m in _POINTS for n in _POINTS if m <= n]
        elif dot.data is dot.weight is INT16 and _LARGEST_INTEGER_TERM * layer.channels < 2**31:
            sizes = [(2, 2)]
        else:
            return
        for m, n in sizes:
            tiles = math.prod(_grid(layer, m, n))
            for split in splits(cpu, dot, tiles, layer.features):
                yield Winograd(cpu, layer, height=m, width=n, **split)

    @property
    def choice(self) -> Choice:
        return super().choice | {"height": self.height, "width": self.width}

    @cached_property
    def products(self) -> Products:
        positions = (self.height + 2) * (self.width + 2)
        return Products(positions, math.prod(self._grid), self.layer.channels, self.layer.features)

    def transform_cycles(self, part: float) -> float:
        each = _SCATTER_CYCLES * self._steps + _GATHER_CYCLES * self.layer.features * part
        # Each position of a larger tile is a sum of more terms.
        each *= max(1, (self.height + self.width) / _USUAL_SIDES)
        return self.products.positions * each / self.tiling.lanes

    @property
    def weight_transform(self) -> np.ndarray:
        transform = np.kron(_matrices(self.height).weights, _matrices(self.width).weights)
        return transform if self._floats else transform * 2**_INTEGER_SHIFT

    def transform_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        transform = self.weight_transform
        features, channels = weights.shape[:2]
        taps = weights.reshape(features, channels, 9).astype(np.float32, copy=False)
        panels = []
        for first in range(0, features, self.tiling.width):
            panel = taps[first : first + self.tiling.width].T.reshape(9, -1)
            transformed = transform.astype(np.float32) @ panel
            panels.append(self.tiling.pack(transformed.reshape(len(transform), channels, -1)))
        return panels

    def pixels_of(self, b: Builder, tile: IndexLike) -> Iterator[IndexLike]:
        rows, columns = self.layer.axes
        image, y, x = b.unravel(tile, self._grid)
        top, left = y * self.height, x * self.width
        for row in b.loop(b.min(self.height, rows.output - top), top):
            for column in b.loop(b.min(self.width, columns.output - left), left):
                yield (image * rows.output + row) * columns.output + column

    @property
    def description(self) -> str:
        return f"winograd {self.layer} [{self.height}x{self.width}, {self._split}]"

    @property
    def _grid(self) -> list[int]:
        return _grid(self.layer, self.height, self.width)

    def transforms(self, b: Builder, io: Sequence[Pointer]) -> Transforms:
        positions, dot = self.products.positions, self.tiling.dot
        half_done = b.scratch(dot.data, positions * (self._depth + CACHE_LINE))
        half_back = b.scratch(dot.total, positions * self.tiling.width)
        return Transforms(
            partial(self._scatter, b, io, half_done), partial(self._gather, b, io, half_back)
        )

    def _scatter(self, b: Builder, io: Sequence[Pointer], half_done: Pointer, tile: Tile) -> None:
        """Transform one tile's input: along its rows, then down its columns."""
        layer, lanes = self.layer, self.tiling.data_lanes
        rows, columns = layer.axes
        image, y, x = b.unravel(tile.number, self._grid)
        top, left = y * self.height - rows.before, x * self.width - columns.before
        span, stride = self.width + 2, layer.source.strides[-1]
        slot = layer.channels + CACHE_LINE // tile.row.dtype.size
        last_left = (self._grid[2] - 1) * self.width - columns.before
        # Each column to read, and whether it is inside the image if that is not certain.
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
                fill(b, [span * slot], Strided(half_done + i * (span * slot), [1]), 0, lanes=lanes)
        for across in b.loop(span):
            for channel, width in vectors(b, layer.channels, lanes):
                at = half_done + across * slot + channel
                values = [
                    b.keep((at + i * span * slot).load(width)) for i in range(self.height + 2)
                ]
                for i, value in enumerate(_transform_data(b, self.height, values)):
                    (tile.row + (i * span + across) * tile.pitch + channel).store(value)

    def _gather(
        self, b: Builder, io: Sequence[Pointer], half_back: Pointer, tile: Tile, panel: Panel
    ) -> None:
        """Transform one tile's products into outputs: down its columns, then along its rows."""
        (rows, columns), epilogue, tiling = self.layer.axes, self.layer.epilogue, self.tiling
        span, pitch = self.width + 2, tile.pitch
        image, y, x = b.unravel(tile.number, self._grid)
        top, left = y * self.height, x * self.width
        for across in b.loop(span):
            for offset in range(0, panel.width, tiling.lanes):
                at = tile.row + across * pitch + offset
                values = [
                    b.keep((at + i * span * pitch).load(tiling.lanes))
                    for i in range(self.height + 2)
                ]
                for i, value in enumerate(_transform_products(b, self.height, values)):
                    (half_back + (i * span + across) * tiling.width + offset).store(value)
        widths = {min(tiling.lanes, panel.width), panel.width % tiling.lanes or tiling.lanes}
        alarms = {width: b.register(Value.of(1), width) for width in widths if self._floats}
        # The last tile of a row has only so many columns.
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
                        b.keep((value if self._floats else value >> _INTEGER_SHIFT) + bias),
                    )
                    for j, value in enumerate(_transform_products(b, self.width, values))
                ]
                if self._floats:
                    # Every position reaches one end of the row or the other. The squares overflow
                    # long before anything between the ends does.
                    first, last = results[0].total, results[-1].total
                    alarm = alarms[width]
                    alarm.set(last * last + (first * first + alarm))
                epilogue.write(b, results[:always])
                if results[always:] and self._grid[2] > 1:
                    with b.if_(b.less(x, self._grid[2] - 1)):
                        epilogue.write(b, results[always:])
        for width, alarm in alarms.items():
            tile.alarm.store(tile.alarm.load(width) + alarm)
