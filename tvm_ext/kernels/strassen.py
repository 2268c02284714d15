"""Dense layers and 1×1 convolutions in seven multiplications for every eight, after Strassen.

A tile is two pixels, and the channels and the features are each cut in halves. The weights' sums
are made at compile time, so they take 7/4 of the room.

Adding unrelated numbers would let the large ones drown the small. So every pixel, channel and
feature is first scaled by a power of two to about the same size. A result's error then depends on
its own pixel and feature only.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from ..dtypes import (
    FLOAT32,
    INT32,
)
from ..targets import Cpu
from .access import across_lanes, flat_offset, vectors
from .base import ceil_div
from .dot import FLOAT, Dot
from .epilogue import Result, apply
from .gemm import Panel, Products
from .layer import BIAS, WEIGHTS, Layer
from .tir import Builder, IndexLike, Pointer, Value
from .transformed import Tile, Transformed, Transforms, splits

_LEAST_CHANNELS, _LEAST_PIXELS = 64, 32
# The gain that is worth the larger weights.
_LEAST_GAIN = 0.035
# Balanced weights below this size are about zero, and no more than this share of them may be.
_ABOUT_ZERO, _MOST_ABOUT_ZERO = 2.0**-12, 0.02
# Of one channel's weights this share may be, and none may be smaller than chance would make it.
_MOST_IGNORING, _AS_GOOD_AS_ZERO = 0.05, 2.0**-32
_DEAD = 2.0**-14  # a feature this far below the largest has decayed in training
_EXPONENT, _ONE, _EXPONENT_STEP = 0x7F800000, 0x3F800000, 1 << 23  # float32 bits
# Modelled cycles: for a vector of channels and of features, and for a tile.
_SCATTER_CYCLES, _GATHER_CYCLES, _TILE_CYCLES = 8, 2, 60


def _power_of_two(sizes: np.ndarray) -> np.ndarray:
    return (sizes.view(np.int32) & _EXPONENT).view(np.float32)


def _balance(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Factor the weights into a matrix whose rows and columns peak near 1, and their scales."""
    matrix = weights.reshape(len(weights), -1).astype(np.float32)
    scales = []
    for axis in (1, 0):
        largest = np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True))
        scales.append(_power_of_two(largest))
        matrix /= np.where(scales[-1] > 0, scales[-1], 1)
    return matrix, scales[0].ravel(), scales[1].ravel()


def _weight_sums(b11: np.ndarray, b21: np.ndarray, b12: np.ndarray, b22: np.ndarray) -> np.ndarray:
    """The weights of the seven products.

    The quarters are numbered by their half of the channels, and then of the features.
    """
    return np.stack([b11 + b22, b11, b12 - b22, b21 - b11, b22, b11 + b12, b21 + b22])


@dataclass(frozen=True)
class Strassen(Transformed):
    """Seven products of halves. A tile is two pixels."""

    ALGORITHM = "Strassen"
    KEEPS_ZEROS: ClassVar[bool] = True
    GROWTH: ClassVar[float] = 3 / 4 + 1 / 16  # of the weights: their sums, and their signs

    @staticmethod
    def options(cpu: Cpu, layer: Layer, dot: Dot) -> Iterator["Strassen"]:
        pointwise = all(axis.kernel == 1 and not axis.padded for axis in layer.axes)
        plain = pointwise and layer.groups == layer.source.strides[-1] == 1 and not layer.gate
        sizes = layer.channels, layer.features
        large = min(sizes) >= _LEAST_CHANNELS and layer.pixels >= _LEAST_PIXELS
        if plain and large and math.gcd(*sizes) % 2 == 0 and dot is FLOAT and dot.lanes(cpu) > 1:
            for split in splits(cpu, dot, ceil_div(layer.pixels, 2), layer.features // 2):
                yield Strassen(cpu, layer, **split)

    @staticmethod
    def objection(weights: np.ndarray) -> str | None:
        # Every feature gets the noise of every channel, even of one that it should not see.
        matrix, features, channels = _balance(weights)
        # Where a whole feature or channel is zero, its scale removes the noise.
        if np.count_nonzero(matrix) < np.count_nonzero(features) * np.count_nonzero(channels):
            return "some of its weights are zero"
        sizes = np.abs(matrix, out=matrix)
        if np.count_nonzero(sizes < _ABOUT_ZERO) >= _MOST_ABOUT_ZERO * sizes.size:
            return "many of its weights are about zero"
        alive = sizes[features > features.max() * _DEAD]
        peaks = alive.max(axis=0, initial=0)
        ignoring = np.count_nonzero(alive < peaks * _ABOUT_ZERO, axis=0).max()
        if ignoring > _MOST_IGNORING * len(alive) or (alive < peaks * _AS_GOOD_AS_ZERO).any():
            return "some features all but ignore a channel"
        return None

    @cached_property
    def products(self) -> Products:
        layer = self.layer
        return Products(7, ceil_div(layer.pixels, 2), layer.channels // 2, layer.features // 2)

    def cycles(self, weight_rate: float) -> float:
        return super().cycles(weight_rate) * (1 + _LEAST_GAIN)

    def transform_cycles(self, part: float) -> float:
        layer = self.layer
        results = layer.features * part * (_GATHER_CYCLES + layer.epilogue.term.cost)
        return (_SCATTER_CYCLES * layer.channels + results) / self.tiling.lanes + _TILE_CYCLES

    @property
    def description(self) -> str:
        return f"strassen {self.layer} [{self._split}]"

    @property
    def transformed_count(self) -> int:
        # The features' scales and then the channels' come after the panels.
        return super().transformed_count + self.layer.features + self.layer.channels

    def _scales(self, io: Sequence[Pointer]) -> tuple[Pointer, Pointer]:
        features = io[WEIGHTS] + super().transformed_count
        return features, features + self.layer.features

    @property
    def weight_transform(self) -> np.ndarray:
        return _weight_sums(*np.eye(4))

    def transform_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        matrix, *scales = _balance(weights)
        panels = []
        for first in range(0, len(matrix), 2 * self.tiling.width):
            features = matrix[first : first + 2 * self.tiling.width]
            halves = features.reshape(2, -1, 2, self.products.channels)
            (b11, b12), (b21, b22) = halves.transpose(2, 0, 3, 1)
            panels.append(self.tiling.pack(_weight_sums(b11, b21, b12, b22)))
        return [*panels, *scales]

    def unscaled(
        self, io: Sequence[Pointer], weights: Value, channel: IndexLike, feature: IndexLike
    ) -> Value:
        features, channels = self._scales(io)
        return weights * (channels + channel).load() * (features + feature).load(weights.lanes)

    def pixels_of(self, b: Builder, tile: IndexLike) -> Iterator[IndexLike]:
        return b.loop(b.min(2, self.layer.pixels - tile * 2), tile * 2)

    def transforms(self, b: Builder, io: Sequence[Pointer]) -> Transforms:
        pixel_scales = b.scratch(FLOAT32, 2 * self.block)
        return Transforms(
            partial(self._scatter, b, io, pixel_scales), partial(self._gather, b, io, pixel_scales)
        )

    def _pixels(self, b: Builder, tile: Tile) -> list[IndexLike]:
        first, count = tile.number * 2, self.layer.pixels
        return [first, b.min(first + 1, count - 1) if count % 2 else first + 1]

    def _scatter(
        self, b: Builder, io: Sequence[Pointer], pixel_scales: Pointer, tile: Tile
    ) -> None:
        layer, lanes, half = self.layer, self.tiling.lanes, self.products.channels
        grid = [layer.batch, *(axis.output for axis in layer.axes)]
        moves = [1, *(axis.stride for axis in layer.axes)]
        pitches = [move * stride for move, stride in zip(moves, layer.source.strides)]
        origin = layer.source.at(io, [])
        rows = [origin + flat_offset(b, each, grid, pitches) for each in self._pixels(b, tile)]
        _, channel_scales = self._scales(io)

        def quarters(channel: IndexLike, width: int) -> list[list[Value]]:
            starts = channel, channel + half
            scales = [b.keep((channel_scales + start).load(width)) for start in starts]
            return [
                [apply(b, layer.read, (row + k).load(width)) * s for k, s in zip(starts, scales)]
                for row in rows
            ]

        # As integers, exponents compare the same way, and NaN is the largest.
        widths = {lanes, half % lanes or lanes}
        largest = [{width: b.register(Value.of(0, INT32, width)) for width in widths} for _ in rows]
        for channel, width in vectors(b, half, lanes):
            for values, so_far in zip(quarters(channel, width), largest):
                low, high = (value.bitcast(INT32) & _EXPONENT for value in values)
                so_far[width].set(low.at_least(high).at_least(so_far[width]))
        exponents = [across_lanes(b, Value.at_least, list(parts.values())) for parts in largest]
        # The exponent of an infinity or a NaN, with no fraction, is infinity.
        tile.alarm.store(tile.alarm.load() + exponents[0].at_least(exponents[1]).bitcast(FLOAT32))
        shrinks = []
        for i, exponent in enumerate(exponents):
            scale = exponent.at_most(2 * _ONE - _EXPONENT_STEP)
            (pixel_scales + tile.place * 2 + i).store(scale.bitcast(FLOAT32))
            shrinks.append(b.keep((2 * _ONE - scale).bitcast(FLOAT32)))
        for channel, width in vectors(b, half, lanes):
            (a11, a12), (a21, a22) = (
                [b.keep(value * shrink) for value in values]
                for values, shrink in zip(quarters(channel, width), shrinks)
            )
            sums = [a11 + a22, a21 + a22, a11, a22, a11 + a12, a21 - a11, a12 - a22]
            for position, value in enumerate(sums):
                (tile.row + position * tile.pitch + channel).store(value)

    def _gather(
        self, b: Builder, io: Sequence[Pointer], pixel_scales: Pointer, tile: Tile, panel: Panel
    ) -> None:
        epilogue = self.layer.epilogue
        feature_scales, _ = self._scales(io)
        pixels = [epilogue.at_flat(b, io, pixel) for pixel in self._pixels(b, tile)]
        scales = [b.keep((pixel_scales + tile.place * 2 + i).load()) for i in range(2)]
        for column, width in vectors(b, panel.width, self.tiling.lanes):
            m1, m2, m3, m4, m5, m6, m7 = (
                b.keep((tile.row + position * tile.pitch + column).load(width))
                for position in range(7)
            )
            totals = [[(m1 + m4) + (m7 - m5), m3 + m5], [m2 + m4, (m1 - m2) + (m3 + m6)]]
            results = []
            for pixel, scale, halves in zip(pixels, scales, totals):
                for i, total in enumerate(halves):
                    feature = panel.first * 2 + i * panel.width + column
                    gain, bias = ((at + feature).load(width) for at in (feature_scales, io[BIAS]))
                    results.append(Result(pixel, feature, b.keep(total * gain * scale + bias)))
            epilogue.write(b, results)
