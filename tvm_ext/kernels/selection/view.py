"""Every tensor is a strided view of a flat buffer, so moving data around is mostly free."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ..access import dense_strides, merge_axes


@dataclass(frozen=True)
class View:
    buffer: ir.Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(buffer: ir.Value, shape: Sequence[int], order: Sequence[int] | None = None) -> "View":
        return View(buffer, tuple(shape), dense_strides(shape, order))

    @property
    def dtype(self) -> str:
        assert self.buffer.dtype is not None
        return self.buffer.dtype.numpy().name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, outermost first. Those with no stride go outside."""

        def distance(axis: int) -> float:
            return (
                abs(self.strides[axis]) if self.shape[axis] > 1 and self.strides[axis] else math.inf
            )

        return sorted(range(len(self.shape)), key=lambda axis: -distance(axis))

    @property
    def is_row_major(self) -> bool:
        return self.offset == 0 and merge_axes(self.shape, [self.strides])[1][0] in ([], [1])

    def transpose(self, perm: Sequence[int]) -> "View":
        shape, strides = (tuple(each[axis] for axis in perm) for each in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def move_last(self, axis: int) -> "View":
        axis %= len(self.shape)
        return self.transpose([*(i for i in range(len(self.shape)) if i != axis), axis])

    def broadcast(self, shape: Sequence[int]) -> "View":
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return replace(
            self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(strides)), *strides)
        )

    def slice(self, axis: int, positions: range) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + positions.start * strides[axis]
        shape[axis], strides[axis] = len(positions), strides[axis] * positions.step
        return View(self.buffer, tuple(shape), tuple(strides), offset)

    def try_reshape(self, shape: Sequence[int]) -> "View | None":
        """None if strides cannot express it."""
        runs, (steps,) = merge_axes(self.shape, [self.strides])
        strides: list[int] = []
        for size in reversed(shape):
            if size > 1 and runs[-1] % size:
                return None
            strides.append(steps[-1] if size > 1 else 0)
            if size > 1:
                runs[-1], steps[-1] = runs[-1] // size, steps[-1] * size
                if runs[-1] == 1:
                    del runs[-1], steps[-1]
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def reshape(self, shape: Sequence[int]) -> "View":
        """For changes that always work, such as adding unit axes or splitting one."""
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
