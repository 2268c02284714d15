"""The loops of one task of a sliding window."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...dtypes import FLOAT32
from ..access import Strided
from ..base import ceil_div
from ..epilogue import Result, apply, numbered
from ..layer import BIAS, WEIGHTS
from ..sums import Sum
from ..terms import identity_of
from ..tir import Builder, IndexLike, Pointer, Register, Value
from .slide import Slide


class StripShape(NamedTuple):
    """What all tasks of a kernel have in common."""

    rows: int
    channels: int
    tile: int  # output columns in registers
    channels_inside: bool  # whether a row goes tile by tile, and not vector by vector
    claims_output: bool  # whether other cores may hold the output's lines


class _Channels(NamedTuple):
    """One vector of a task's channels."""

    offset: IndexLike  # from the task's first
    width: int


class _Columns(NamedTuple):
    """One tile of output columns."""

    first: IndexLike
    width: int
    inside: range  # which of the columns that it reads are in the image


class _WindowRows(NamedTuple):
    """The window of one output row: where it starts, and which of its rows are in the image."""

    top: IndexLike
    begin: IndexLike
    end: IndexLike


@dataclass
class Strip:
    """Emits some rows of one image, for the channels from `first` on."""

    b: Builder
    io: Sequence[Pointer]
    slide: Slide
    shape: StripShape
    _: KW_ONLY
    source: Strided  # rows, columns and channels, from channel `first`
    image: IndexLike
    first: IndexLike

    @property
    def _lanes(self) -> int:
        return self.b.cpu.lanes(self.slide.read.dtype)

    def emit(self, number: IndexLike) -> None:
        """Compute the strip with this number."""
        b, slide, height = self.b, self.slide, self.shape.rows
        strips = ceil_div(slide.rows.output, height)
        sums = self.io[-1] + (self.image * strips + number) * slide.channels + self.first
        if slide.summed:
            for channels in self._channel_vectors():
                (sums + channels.offset).store(Value.of(0, FLOAT32, channels.width))
        top = number * height
        for y in b.loop(b.min(height, slide.rows.output - top), top):
            window = self._window_rows(y)
            for channels, columns in self._tiles_of_row():
                totals = self._totals(window, channels, columns)
                self._finish(totals, y, columns.first, channels, sums)

    def _window_rows(self, y: IndexLike) -> _WindowRows:
        b, rows = self.b, self.slide.rows
        top = y * rows.stride - rows.before
        if not rows.padded:
            return _WindowRows(top, 0, rows.kernel)
        begin = b.divide(b.max(0 - top, 0) + (rows.dilation - 1), rows.dilation)
        left = b.max(rows.size - top, 0) + (rows.dilation - 1)
        return _WindowRows(top, begin, b.min(b.divide(left, rows.dilation), rows.kernel))

    def _tiles_of_row(self) -> Iterator[tuple[_Channels, _Columns]]:
        if self.shape.channels_inside:
            for columns in self._column_tiles():
                for channels in self._channel_vectors():
                    yield channels, columns
        else:
            for channels in self._channel_vectors():
                for columns in self._column_tiles():
                    yield channels, columns

    def _channel_vectors(self) -> Iterator[_Channels]:
        b, lanes, total = self.b, self._lanes, self.slide.channels
        for index in b.loop(b.divide(b.min(total - self.first, self.shape.channels), lanes)):
            yield _Channels(index * lanes, lanes)
        if rest := total % lanes:
            with b.if_(b.less(total, self.first + self.shape.channels)):
                yield _Channels(total - rest - self.first, rest)

    def _column_tiles(self) -> Iterator[_Columns]:
        """Tiles that are alike share a loop. Those at the edges get their own code."""
        axis, tiles = self.slide.columns, []
        for x in range(0, axis.output, self.shape.tile):
            width = min(self.shape.tile, axis.output - x)
            left = x * axis.stride - axis.before
            tiles.append((width, range(max(0, -left), min(axis.span(width), axis.size - left))))
        x = 0
        for (width, inside), run in itertools.groupby(tiles):
            repeats = len(list(run))
            for index in self.b.loop(repeats):
                yield _Columns(x + index * width, width, inside)
            x += repeats * width

    def _totals(self, window: _WindowRows, channels: _Channels, tile: _Columns) -> list[Register]:
        """One tile's windows. Each input is loaded once, for all the totals that read it."""
        b, slide, rows, columns = self.b, self.slide, self.slide.rows, self.slide.columns
        start = self._start(channels)
        totals = [b.register(start) for _ in range(tile.width)]
        readers: dict[int, list[tuple[Register, int]]] = defaultdict(list)
        for i, total in enumerate(totals):
            for kx in range(columns.kernel):
                readers[i * columns.stride + kx * columns.dilation].append((total, kx))

        row_pitch, column_pitch, _ = self.source.strides
        corner = self.source.at([window.top, 0, channels.offset])
        left = tile.first * columns.stride - columns.before
        each = columns.kernel * slide.group
        adding = Sum(b, [] if slide.operation == "largest" else totals, rows.kernel * each)
        for ky in adding.loop(window.end - window.begin, rows.kernel, each, window.begin):
            row = corner + ky * (rows.dilation * row_pitch) + left * column_pitch
            for member in self._members():
                weights = self._weights(ky, member, channels) if slide.is_weighted else []
                for column in sorted(readers.keys() & set(tile.inside)):
                    value = self._load(row + column * column_pitch, member, channels.width)
                    for total, kx in readers[column]:
                        if slide.is_weighted:
                            total.set(value * weights[kx] + total)
                        elif slide.operation == "sum":
                            total.set(total + value)
                        else:
                            total.set(total.at_least(value))
        return totals

    def _start(self, channels: _Channels) -> Value:
        if self.slide.is_weighted:
            return (self.io[BIAS] + (self.first + channels.offset)).load(channels.width)
        dtype = self.slide.read.dtype
        return Value.of(identity_of(self.slide.operation, dtype), dtype, channels.width)

    @property
    def _broadcasts(self) -> bool:
        """A group that fills the vector is read by broadcasts, and a smaller one by shuffles."""
        return self.slide.group == self._lanes

    def _members(self) -> Iterable[IndexLike]:
        """The channels of a group."""
        return self.b.loop(self.slide.group) if self._broadcasts else range(self.slide.group)

    def _weights(self, ky: IndexLike, member: IndexLike, channels: _Channels) -> list[Value]:
        """One row of the window's."""
        slide, lanes, count = self.slide, self._lanes, self.slide.columns.kernel
        vector = (self.first + channels.offset) * (slide.rows.kernel * slide.group)
        row = self.io[WEIGHTS] + (vector + (ky * slide.group + member) * lanes) * count
        return [self.b.keep((row + kx * lanes).load(channels.width)) for kx in range(count)]

    def _load(self, pixel: Pointer, member: IndexLike, width: int) -> Value:
        """In each lane, this member of the lane's group."""
        slide, stride = self.slide, self.source.strides[-1]
        if isinstance(member, int) and not self._broadcasts:
            picks = [lane - lane % slide.group + member for lane in range(width)]
            loaded = pixel.load(width, stride).splat(width).take(picks)
        else:
            loaded = (pixel + member * stride).load()
        # An expansion has converted its results already.
        value = loaded if slide.expansion else apply(self.b, slide.read, loaded)
        return self.b.keep(value.splat(width))

    def _finish(
        self,
        totals: Sequence[Value],
        y: IndexLike,
        x: IndexLike,
        channels: _Channels,
        sums: Pointer,
    ) -> None:
        b, slide, epilogue = self.b, self.slide, self.slide.epilogue
        channel = self.first + channels.offset
        # The next lines that this task will write.
        ahead = self.shape.channels if slide.expansion else epilogue.output.strides[1]
        for columns in numbered(b, [[total] for total in totals]):
            results = [
                Result(epilogue.at(self.io, [self.image, y, x + i]), channel, total)
                for i, (total,) in columns
            ]
            addends = []
            for result, value in epilogue.values(b, results):
                epilogue.store(result, value)
                if self.shape.claims_output:
                    (result.pixel.output + channel + ahead).prefetch(to_write=True)
                if slide.summed:
                    addends.append(apply(b, slide.summed, value))
            if addends:
                place = sums + channels.offset
                place.store(sum(addends[1:], addends[0]) + place.load(channels.width))
