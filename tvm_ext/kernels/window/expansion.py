"""The pointwise convolution that fills a window kernel's input, one tile in cache at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..access import Strided, copy, fill
from ..base import ceil_div
from ..epilogue import Pixel, apply
from ..gemm import DataRows, Panel, Tap, Tiling, finish_with
from ..terms import RESULT
from ..tir import Builder, IndexLike, Pointer
from .slide import Slide

EXPANSION_WEIGHTS, EXPANSION_BIAS = 2, 3  # slots, after the window's own


class Expander:
    """Emits a slide's expansion, for tasks of `strip` output rows."""

    def __init__(
        self,
        b: Builder,
        io: Sequence[Pointer],
        slide: Slide,
        tiling: Tiling,
        *,
        strip: int,
        prefetch: bool,
    ) -> None:
        assert slide.expansion is not None
        self.b, self.io, self.slide, self.tiling = b, io, slide, tiling
        self.layer, self.strip, self.prefetch = slide.expansion, strip, prefetch
        self.pixels = slide.input_rows(strip) * slide.columns.size
        self.depth = ceil_div(self.layer.channels, tiling.dot.depth) * tiling.dot.depth
        tiling.dot.declare(b)
        self.tile = b.scratch(slide.read.dtype, self.pixels * tiling.width)
        self.stage: Strided | None = None
        spare = self.depth - self.layer.channels
        if self.layer.read.op != RESULT or spare:
            scratch = b.scratch(tiling.dot.data, self.pixels * self.depth)
            self.stage = Strided(scratch, (self.depth, 1))
            self.staged_pixel = b.register(b.value(-1))
            # The channels that fill up a dot step have zero weights, but garbage could be a NaN.
            if spare and tiling.dot.total.is_float:
                target = self.stage.moved(self.layer.channels)
                fill(b, [self.pixels, spare], target, 0, lanes=tiling.lanes)

    def expand(self, image: IndexLike, strip: IndexLike, chunk: IndexLike) -> Strided:
        """Fill the tile. Returns it as if it held the whole image, from row 0."""
        b, slide, tiling = self.b, self.slide, self.tiling
        rows, columns = slide.rows, slide.columns
        top = b.max(strip * (self.strip * rows.stride) - rows.before, 0)
        top = b.min(top, rows.size - slide.input_rows(self.strip))
        pixel = (image * rows.size + top) * columns.size
        data = Strided(self.layer.source.at(self.io, [0, pixel]), self.layer.source.strides[1:])
        if self.stage:
            self._stage(data, self.stage, pixel)
        for panel in tiling.panel_cases(b, chunk, slide.channels):
            self._sweep(self.stage or data, pixel, panel)
        pitch = columns.size * tiling.width
        return Strided(self.tile + top * -pitch, (pitch, tiling.width, 1))

    def _stage(self, data: Strided, stage: Strided, pixel: IndexLike) -> None:
        b, dot = self.b, self.tiling.dot
        # A worker's tasks come in order, so a strip is staged once for all its chunks.
        with b.if_(~self.staged_pixel.equals(b.value(pixel))):
            copy(
                b,
                [self.pixels, self.layer.channels],
                data,
                stage,
                lanes=self.tiling.lanes * dot.depth,
                convert=partial(apply, b, self.layer.read),
            )
            self.staged_pixel.set(b.value(pixel))

    def _sweep(self, data: Strided, pixel: IndexLike, panel: Panel) -> None:
        b, io, tiling, epilogue = self.b, self.io, self.tiling, self.layer.epilogue
        pixel_pitch, channel_pitch = data.strides
        taps = [Tap(self.depth // tiling.dot.depth, channel_pitch * tiling.dot.depth)]
        to_tile = replace(epilogue.into_scratch(), term=self.slide.read.of_operand(epilogue.term))

        def locate(row: IndexLike) -> Pixel:
            in_tile = self.tile + row * tiling.width + panel.first * -1
            return epilogue.at_flat(b, io, pixel + row)._replace(output=in_tile)

        tiling.sweep(
            b,
            DataRows.strided(self.pixels, data.start, pixel_pitch, taps),
            panel,
            weights=io[EXPANSION_WEIGHTS] + panel.first * self.depth,
            bias=io[EXPANSION_BIAS] + panel.first,
            finish=finish_with(b, to_tile, locate),
            prefetch=self.prefetch,
        )
