"""The slow path of Winograd's and Strassen's algorithms: a direct product for the alarmed tasks.

The weights are not stored twice. Inverting their transform gives them back to within its rounding
error. That could change the sign of a tiny one, or lose a zero, and with it what an infinity turns
into. So each weight's sign is kept too, in two bits.

All loops are rolled, since this code is compiled for every layer and hardly ever runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from ..dtypes import (
    FLOAT32,
    INT32,
)
from .access import across_lanes
from .base import ceil_div
from .epilogue import Result, apply
from .gemm import Products, Tiling
from .layer import BIAS, WEIGHTS, Layer
from .sums import PRODUCT, Sum
from .tir import Builder, IndexLike, Pointer, Value

_SIGNS_IN_A_WORD = 16
_EXPONENT = 0x7F800000  # float32 bits
_TINY = float(np.finfo(np.float32).tiny)


class Invertible(Protocol):
    """What the slow path needs of a kernel. `Transformed` describes each member."""

    @property
    def layer(self) -> Layer: ...
    @property
    def tiling(self) -> Tiling: ...
    @property
    def block(self) -> int: ...
    @property
    def products(self) -> Products: ...
    @property
    def weight_transform(self) -> np.ndarray: ...
    @property
    def transformed_count(self) -> int: ...
    def pixels_of(self, b: Builder, tile: IndexLike) -> Iterator[IndexLike]: ...
    def unscaled(
        self, io: Sequence[Pointer], weights: Value, channel: IndexLike, feature: IndexLike
    ) -> Value: ...


def _words(kernel: Invertible) -> int:
    """How many words of signs each feature has."""
    return ceil_div(kernel.layer.channels * kernel.layer.taps, _SIGNS_IN_A_WORD)


def table_size(kernel: Invertible) -> int:
    signs = _words(kernel) * kernel.layer.features
    return kernel.weight_transform.size + signs + kernel.tiling.lanes


def tables(kernel: Invertible, weights: np.ndarray) -> list[np.ndarray]:
    """The inverse transform, the signs as [word, feature], and room for a last whole vector."""
    # A position's rounding error goes with its size, so each is weighed by that.
    sizes = np.linalg.norm(kernel.weight_transform, axis=1)
    inverse = np.linalg.pinv(kernel.weight_transform / sizes[:, None]) / sizes
    rows = weights.reshape(len(weights), -1)
    # No pair has both bits set, so no word looks like a NaN to whatever copies the weights.
    bits = np.zeros((len(rows), _words(kernel) * _SIGNS_IN_A_WORD, 2), bool)
    bits[:, : rows.shape[1], 0], bits[:, : rows.shape[1], 1] = rows > 0, rows < 0
    signs = np.packbits(bits.reshape(len(rows), -1), axis=1, bitorder="little").view(np.float32)
    room = np.zeros(kernel.tiling.lanes, np.float32)
    return [inverse.astype(np.float32).ravel(), signs.T.ravel(), room]


class Redo:
    """Emits the slow path of one kernel."""

    def __init__(self, b: Builder, io: Sequence[Pointer], kernel: Invertible) -> None:
        self.b, self.io, self.kernel = b, io, kernel
        self.layer, self.lanes = kernel.layer, kernel.tiling.lanes
        self.depth = self.layer.channels * self.layer.taps
        self.weights = b.scratch(FLOAT32, self.depth * self.lanes)  # [channel, tap, lane]
        self.totals = b.scratch(FLOAT32, self.lanes)

    def if_alarmed(self, alarm: Pointer, first: IndexLike, panels: Iterable[IndexLike]) -> None:
        """Overwrite these panels' results, in the block of tiles that starts at `first`."""
        b, kernel = self.b, self.kernel
        with b.if_(self._is_raised(b.keep(alarm.load(self.lanes)))):
            for panel in panels:
                for feature, count in self._recover_vectors(panel):
                    for tile in b.loop(kernel.block, first):
                        for pixel in kernel.pixels_of(b, tile):
                            self._write(pixel, feature, count)

    def _is_raised(self, alarm: Value) -> Value:
        exponent = across_lanes(self.b, Value.__add__, [alarm]).bitcast(INT32) & _EXPONENT
        return exponent.equals(_EXPONENT)

    def _times(self, first: IndexLike, second: IndexLike) -> IndexLike:
        return self.b.index(self.b.value(first) * self.b.value(second))

    def _recover_vectors(self, panel: IndexLike) -> Iterator[tuple[IndexLike, IndexLike]]:
        """Put each vector of a panel's features in `weights`. Yields its first and their count."""
        b, kernel, lanes, tiling = self.b, self.kernel, self.lanes, self.kernel.tiling
        positions, _, channels, columns = kernel.products
        parts = self.layer.features // columns
        start = panel * tiling.width
        width = b.min(tiling.width, columns - start)
        pitch = b.min(tiling.width, tiling.padded(columns) - start)
        packed = self.io[WEIGHTS] + start * (positions * channels)
        inverse = self.io[WEIGHTS] + kernel.transformed_count
        sections, taps = self.layer.channels // channels, self.layer.taps
        for part in b.loop(parts):
            for vector in b.loop(b.divide(pitch, lanes)):
                feature = start * parts + self._times(part, width) + vector * lanes
                for number in b.loop(self.depth):
                    section, channel, tap = b.unravel(number, [sections, channels, taps])
                    shares = inverse + ((part * sections + section) * taps + tap) * positions
                    total = b.register(Value.of(0), lanes)
                    for position in b.loop(positions):
                        row = packed + self._times(position * channels + channel, pitch)
                        mixed = (row + vector * lanes).load(lanes)
                        total.set(mixed * (shares + position).load() + total)
                    near = kernel.unscaled(self.io, total, section * channels + channel, feature)
                    size = near.apply("abs").at_least(_TINY)
                    (self.weights + number * lanes).store(size * self._signs(number, feature))
                yield feature, b.min(lanes, width - vector * lanes)

    def _signs(self, number: IndexLike, feature: IndexLike) -> Value:
        b, kernel = self.b, self.kernel
        word, place = b.unravel(number, [_words(kernel), _SIGNS_IN_A_WORD])
        table = self.io[WEIGHTS] + kernel.transformed_count + kernel.weight_transform.size
        words = (table + word * self.layer.features + feature).load(self.lanes).bitcast(INT32)
        bits = b.keep(words.apply("shift_right", b.value(place * 2).cast(INT32)))
        return ((bits & 1) - (bits >> 1 & 1)).cast(FLOAT32)

    def _write(self, pixel: IndexLike, feature: IndexLike, count: IndexLike) -> None:
        b, layer, lanes = self.b, self.layer, self.lanes
        image, *outputs = b.unravel(pixel, [layer.batch, *(axis.output for axis in layer.axes)])
        total = b.register(Value.of(0), lanes)
        adding = Sum(b, [total], self.depth, PRODUCT)
        for tap in adding.loop(layer.taps, layer.taps, layer.channels):
            offsets = b.unravel(tap, [axis.kernel for axis in layer.axes])
            at = [image]
            outside: IndexLike = 0
            for axis, output, offset in zip(layer.axes, outputs, offsets):
                at.append(output * axis.stride + offset * axis.dilation - axis.before)
                outside = b.max(outside, b.max(0 - at[-1], at[-1] + 1 - axis.size))
            with b.if_(b.less(outside, 1)):
                for channel in adding.loop(layer.channels, layer.channels):
                    value = apply(b, layer.read, layer.source.at(self.io, [*at, channel]).load())
                    weights = (self.weights + (channel * layer.taps + tap) * lanes).load(lanes)
                    total.set(weights * value + total)
        self.totals.store(total)
        results = layer.epilogue.at_flat(b, self.io, pixel)
        for lane in b.loop(count):
            biased = (self.totals + lane).load() + (self.io[BIAS] + feature + lane).load()
            layer.epilogue.write(b, [Result(results, feature + lane, biased)])
