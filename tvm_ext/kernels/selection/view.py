"""Every tensor is a strided view of a flat buffer, so moving data around is mostly free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ...dtypes import DType
from ..access import dense_strides, merge_axes
from .values import declared_type, flat_constant, flat_value


@dataclass(frozen=True)
class View:
    """A tensor whose element `(i, j, ...)` is `buffer[offset + i * strides[0] + ...]`."""

    buffer: ir.Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(buffer: ir.Value, shape: Sequence[int], order: Sequence[int] | None = None) -> "View":
        return View(buffer, tuple(shape), dense_strides(shape, order))

    @staticmethod
    def new(dtype: DType, shape: Sequence[int], order: Sequence[int] | None = None) -> "View":
        """All of a new buffer, with its axes in `order`, outermost first."""
        return View.dense(flat_value(dtype, math.prod(shape)), shape, order)

    @staticmethod
    def constant(data: np.ndarray) -> "View":
        return View.dense(flat_constant(data), data.shape)

    @property
    def dtype(self) -> DType:
        return declared_type(self.buffer)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_elements(self) -> int:
        """Its size, without the repeats of broadcasting."""
        return math.prod(size for size, stride in zip(self.shape, self.strides) if stride)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, outermost first. Those with no stride go outside."""

        def distance(axis: int) -> float:
            moves = self.shape[axis] > 1 and self.strides[axis] != 0
            return abs(self.strides[axis]) if moves else math.inf

        return sorted(range(len(self.shape)), key=lambda axis: -distance(axis))

    @property
    def is_row_major(self) -> bool:
        _, (steps,) = merge_axes(self.shape, [self.strides])
        return self.offset == 0 and steps in ([], [1])

    def transpose(self, perm: Sequence[int]) -> "View":
        shape = tuple(self.shape[axis] for axis in perm)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in perm))

    def move_last(self, axis: int) -> "View":
        axis %= len(self.shape)
        return self.transpose([*(i for i in range(len(self.shape)) if i != axis), axis])

    def broadcast(self, shape: Sequence[int]) -> "View":
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        new_axes = [0] * (len(shape) - len(strides))
        return replace(self, shape=tuple(shape), strides=(*new_axes, *strides))

    def slice(self, axis: int, positions: range) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + positions.start * strides[axis]
        shape[axis], strides[axis] = len(positions), strides[axis] * positions.step
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def unfold(self, axis: int, sizes: Sequence[int], steps: Sequence[int]) -> "View":
        """Several axes in place of one, each of which takes steps of its own along it."""
        own = [step * self.strides[axis] for step in steps]
        return replace(
            self,
            shape=(*self.shape[:axis], *sizes, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], *own, *self.strides[axis + 1 :]),
        )

    def try_reshape(self, shape: Sequence[int]) -> "View | None":
        """The same elements in another shape, or None if strides cannot express it."""
        runs, (steps,) = merge_axes(self.shape, [self.strides])
        strides: list[int] = []
        for size in reversed(shape):
            if size <= 1:
                strides.append(0)
                continue
            if runs[-1] % size:
                return None
            strides.append(steps[-1])
            runs[-1] //= size
            steps[-1] *= size
            if runs[-1] == 1:
                del runs[-1], steps[-1]
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def reshape(self, shape: Sequence[int]) -> "View":
        """`try_reshape`, for changes that always work, like adding unit axes or splitting one."""
        reshaped = self.try_reshape(shape)
        assert reshaped is not None, f"{self} cannot become {shape}"
        return reshaped

    def order_for_reshape(self, shape: Sequence[int]) -> list[int]:
        """The layout nearest to this one in which the reshape is free."""
        boundaries = {math.prod(shape[:axis]) for axis in range(len(shape))}
        runs: list[list[int]] = []
        for axis in range(len(self.shape)):
            if math.prod(self.shape[:axis]) in boundaries:
                runs.append([])
            runs[-1].append(axis)
        order = self.order
        runs.sort(key=lambda run: max(map(order.index, run)))
        return [axis for run in runs for axis in run]
