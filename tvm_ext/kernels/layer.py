"""A convolution or dense layer, and what all the algorithms for one have in common."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .access import Access
from .base import Choice, Tunable
from .epilogue import Epilogue
from .gemm import Tiling
from .terms import Term

WEIGHTS, BIAS = 0, 1  # slots of every layer that has them


class Axis(NamedTuple):
    """One spatial axis of a sliding window."""

    size: int
    output: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding

    def span(self, outputs: int) -> int:
        """How many input positions this many consecutive outputs read."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def is_plain(self) -> bool:
        """Whether each output reads just the input at its own position."""
        return self == Axis(self.size, self.size)

    @property
    def padded(self) -> bool:
        return self.before > 0 or self.span(self.output) - self.before > self.size


@dataclass(frozen=True)
class Layer:
    """A product of pixels by constant weights, through a window.

    `source` has strides for the batch, each axis and the channels.
    """

    batch: int
    axes: tuple[Axis, ...]
    groups: int
    channels: int  # of each group, like `features`
    features: int
    source: Access
    read: Term  # turns an input element into the data type of the dot step
    padding: float  # after `read`
    epilogue: Epilogue
    gate: Access | None = None  # multiplies the input, by image and channel

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    @property
    def pixels(self) -> int:
        return self.batch * math.prod(axis.output for axis in self.axes)

    @property
    def flops(self) -> int:
        return 2 * self.pixels * self.taps * self.groups * self.channels * self.features

    def __str__(self) -> str:
        def sizes(field: str) -> str:
            return "x".join(str(getattr(axis, field)) for axis in self.axes)

        groups = f" in {self.groups} groups" if self.groups > 1 else ""
        window = f" k{sizes('kernel')} s{sizes('stride')}" if len(self.axes) > 1 else ""
        return f"{self.batch}x{sizes('output')} {self.channels}->{self.features}{groups}{window}"


@dataclass(frozen=True)
class LayerKernel(Tunable):
    """One way to compute a layer. A task is a block of the pixels by a run of weight panels."""

    layer: Layer
    tiling: Tiling
    block: int
    column_parts: int
    threads: int

    @property
    def choice(self) -> Choice:
        return {
            "algorithm": self.ALGORITHM,
            **self.tiling.choice,
            "block": self.block,
            "column_parts": self.column_parts,
            "threads": self.threads,
        }

    @property
    def weight_count(self) -> int:
        """The size of what `pack` returns."""
        raise NotImplementedError

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """The weights for this kernel, from ONNX's [groups × features, channels, *window]."""
        raise NotImplementedError

    @property
    def _tasks(self) -> int:
        raise NotImplementedError

    @property
    def workers(self) -> int:
        return min(self.threads, self._tasks)

    @property
    def flops(self) -> int:
        return self.layer.flops
