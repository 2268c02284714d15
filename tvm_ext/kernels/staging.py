"""A convolution's input rows in scratch memory: padded, gated, and in the dot step's type."""

import math
from collections.abc import Sequence

from ..dtypes import FLOAT32
from .access import Access, Strided, dense_strides, fill
from .base import ceil_div
from .dot import Dot
from .elementwise import emit_piece
from .gemm import Tiling
from .layer import Layer
from .piece import Piece
from .terms import Term
from .tir import Builder, IndexLike, Pointer


def staged_shape(layer: Layer, dot: Dot, block: int) -> list[int]:
    """What `block` output rows read: each axis with its padding, the groups, and the channels."""
    first, *rest = layer.axes
    spans = [first.span(block), *(axis.span(axis.output) for axis in rest)]
    return [*spans, layer.groups, ceil_div(layer.channels, dot.depth) * dot.depth]


class Staging:
    """One worker's scratch for the rows of a task."""

    def __init__(self, b: Builder, layer: Layer, tiling: Tiling, block: int) -> None:
        self._b, self._layer, self._tiling = b, layer, tiling
        self._shape = staged_shape(layer, tiling.dot, block)
        order = list(range(len(self._shape)))
        *_, column_stride, channel_stride = layer.source.strides
        if abs(channel_stride) > abs(column_stride) and tiling.dot.depth == 1:
            order = order[-2:] + order[:-2]  # planes stay planes, so that rows copy as vectors
        self._strides = dense_strides(self._shape, order)
        self._start = b.scratch(tiling.dot.data, math.prod(self._shape))
        self._clear_margins()

    def stage(self, source: Strided, top: IndexLike, gate: Strided | None) -> Strided:
        """Copy the rows from `top` on, which may begin and end outside the image."""
        b, first, rows = self._b, self._layer.axes[0], self._shape[0]
        begin: IndexLike = 0
        end: IndexLike = rows
        if first.padded:
            begin = b.min(b.max(0 - top, 0), rows)
            end = b.max(b.min(first.size - top, rows), begin)
        if piece := self._row_copy(source, gate):
            for row in b.loop(end - begin, begin):
                io = [self._row(row), source.at([row])]
                emit_piece(b, [*io, gate.start] if gate else io, piece)
        for count, start in ((begin, 0), (rows - end, end)):
            for row in b.loop(count, start):
                self._pad(self._shape[1:], Strided(self._row(row), self._strides[1:]))
        return Strided(self._start, self._strides)

    def _row(self, row: IndexLike) -> Pointer:
        return self._start + row * self._strides[0]

    def _row_copy(self, source: Strided, gate: Strided | None) -> Piece | None:
        """The loops that copy a row, on slots [stage, source, gate]. None if it is all padding."""
        layer, axes = self._layer, self._layer.axes[1:]
        inside = [min(axis.size, span - axis.before) for axis, span in zip(axes, self._shape[1:])]
        inside += [layer.groups, layer.channels]
        if min(inside) <= 0:
            return None
        element = Term.operand(0, source.start.dtype)
        operands = [Access(1, 0, tuple(source.strides[1:]))]
        if gate:
            element = element.cast(FLOAT32) * Term.operand(1, FLOAT32)
            operands.append(Access(2, 0, (*[0] * (len(inside) - 1), gate.strides[-1])))
        corner = sum(axis.before * stride for axis, stride in zip(axes, self._strides[1:]))
        output = Access(0, corner, self._strides[1:])
        term = layer.read.of_operand(element)
        return Piece.arrange(inside, term, operands, output, lanes=self._tiling.lanes)

    def _clear_margins(self) -> None:
        """Fill the padding on every axis but the first, which is the same for all tasks."""
        shape, channels = self._shape, self._layer.channels
        stage = Strided(self._start, self._strides)
        # The channels that fill up a dot step have zero weights, but garbage could be a NaN.
        if shape[-1] > channels and self._tiling.dot.total.is_float:
            self._pad([*shape[:-1], shape[-1] - channels], stage.moved(channels))
        for number, axis in enumerate(self._layer.axes[1:], 1):
            end = min(axis.before + axis.size, shape[number])
            for start, stop in ((0, min(axis.before, shape[number])), (end, shape[number])):
                if start < stop:
                    extents = [*shape[:number], stop - start, *shape[number + 1 :]]
                    self._pad(extents, stage.moved(start * self._strides[number]))

    def _pad(self, extents: Sequence[int], target: Strided) -> None:
        fill(self._b, extents, target, self._layer.padding, lanes=self._tiling.data_lanes)
