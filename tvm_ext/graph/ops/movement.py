"""Which elements the ops that only move data take, and where they put them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Literal

import numpy as np
import onnx_ir as ir

from ..query import Dim, attribute, constant, optional_operand, rank_of, static_shape
from .settings import ints_of

# NumPy's modes have the same names and meanings.
PadMode = Literal["constant", "edge", "reflect", "wrap"]
# ONNX Runtime reads the largest integer of either type as "to the end", in both directions.
_TO_THE_END = (2**31 - 1, 2**63 - 1)


@dataclass(frozen=True, slots=True, eq=False)
class Pad:
    """A Pad. A negative amount crops."""

    stated_mode: PadMode | None
    fill: np.ndarray | None  # of the constant mode: zero if absent, None if it is computed
    states_fill: bool
    # As they are written: all starts and then all ends, of `stated_axes` or else of every axis.
    stated_pads: tuple[int, ...] | None
    stated_axes: tuple[int, ...] | None
    rank: int | None

    @staticmethod
    def of(node: ir.Node, rank: int | None = None) -> "Pad":
        """The view of a node. `rank` is for a caller that knows more than the input's shape."""
        given = optional_operand(node, 2)
        return Pad(
            stated_mode=attribute(node, "mode"),
            fill=np.asarray(attribute(node, "value", 0)) if given is None else constant(given),
            states_fill=given is not None or "value" in node.attributes,
            stated_pads=ints_of(node, "pads", 1),
            stated_axes=ints_of(node, "axes", 3),
            rank=rank_of(node.inputs[0]) if rank is None else rank,
        )

    @property
    def mode(self) -> PadMode:
        return self.stated_mode or "constant"

    @property
    def widths(self) -> tuple[tuple[int, int], ...] | None:
        """What it adds before and after each axis of the input."""
        pads = self.stated_pads
        axes = self.stated_axes
        if self.rank is None or pads is None or axes is None:
            return None
        widths = [(0, 0)] * self.rank
        for axis, before, after in zip(axes or range(self.rank), pads, pads[len(pads) // 2 :]):
            widths[axis] = before, after
        return tuple(widths)


@dataclass(frozen=True, slots=True)
class Slice:
    """A Slice. Each list is as it is written: empty if absent, and None if it is computed."""

    starts: tuple[int, ...] | None
    ends: tuple[int, ...] | None
    axes: tuple[int, ...] | None
    steps: tuple[int, ...] | None
    shape: tuple[int, ...] | None  # of the input, if it is static

    @staticmethod
    def of(node: ir.Node) -> "Slice":
        return Slice(
            starts=ints_of(node, "starts", 1),
            ends=ints_of(node, "ends", 2),
            axes=ints_of(node, "axes", 3),
            steps=ints_of(node, "steps", 4),
            shape=static_shape(node.inputs[0]),
        )

    def index(self, shape: Sequence[Dim]) -> tuple[slice, ...] | None:
        """The NumPy index that slices a tensor of this shape, whose sizes may be symbolic."""
        if self.starts is None or self.ends is None or self.axes is None or self.steps is None:
            return None
        index = [slice(None)] * len(shape)
        axes = self.axes or range(len(self.starts))
        for axis, start, end, step in zip(axes, self.starts, self.ends, self.steps or repeat(1)):
            if step < 0 and isinstance(size := shape[axis], int):
                # Going backwards, ONNX clamps the start to the first element. NumPy gives none.
                start = max(start, -size)
                end = -size - 1 if end in _TO_THE_END else end
            index[axis] = slice(start, end, step)
        return tuple(index)

    @property
    def ranges(self) -> dict[int, range] | None:
        """What it keeps of each axis that it changes."""
        index = None if self.shape is None else self.index(self.shape)
        if self.shape is None or index is None:
            return None
        kept = [range(size)[part] for size, part in zip(self.shape, index)]
        return {axis: part for axis, part in enumerate(kept) if part != range(self.shape[axis])}


def permutation_of(node: ir.Node) -> list[int] | None:
    """A Transpose's `perm`, which by default reverses the axes."""
    given = attribute(node, "perm")
    if given is not None:
        return list(given)
    rank = rank_of(node.inputs[0])
    return None if rank is None else list(reversed(range(rank)))


def block_shuffle(node: ir.Node, shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A DepthToSpace or SpaceToDepth: the six axes to see its input in, and their new order."""
    n, c, h, w = shape
    k = attribute(node, "blocksize")
    channel_first = attribute(node, "mode", "DCR") == "CRD"
    if node.op_type == "SpaceToDepth":
        order = (0, 1, 3, 5, 2, 4) if channel_first else (0, 3, 5, 1, 2, 4)
        return (n, c, h // k, k, w // k, k), order
    if channel_first:
        return (n, c // k**2, k, k, h, w), (0, 1, 4, 2, 5, 3)
    return (n, k, k, c // k**2, h, w), (0, 3, 4, 1, 5, 2)


def measured_axes(node: ir.Node) -> slice:
    """The part of its input's shape that a Shape or Size reads."""
    return slice(attribute(node, "start"), attribute(node, "end"))
