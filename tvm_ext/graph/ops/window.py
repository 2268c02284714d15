"""The geometry of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..query import attribute, axis_size, static_shape
from .traits import Trait, has_trait

SPATIAL_START = 2  # the axes before it are the batch and the channels


class Phase(NamedTuple):
    """The taps of a ConvTranspose that reach every stride-th output along one axis.

    Tap j carries x[i] to position i × stride + j × dilation. Write that position as
    q × stride + phase. Each phase is then a convolution over q with some of the taps, and a tap's
    lag is q − i. The taps are in the order of the inputs that they read, so the lags fall.
    """

    taps: tuple[int, ...]
    lags: tuple[int, ...]


class PoolAxis(NamedTuple):
    """One spatial axis of a pool with `ceil_mode`."""

    size: int | None
    reach: int  # of one window, with its dilation
    stride: int
    before: int
    after: int

    @property
    def floor_pad(self) -> int:
        """The end pad that gives the same windows without `ceil_mode`, whatever the size.

        Adding stride − 1 rounds up, and a pad below the reach lets no window start in it.
        """
        return min(self.after + self.stride - 1, self.reach - 1)

    def windows(self, end_pad: int) -> int | None:
        """How many windows fit whole, or None if the size is unknown."""
        if self.size is None:
            return None
        return max((self.before + self.size + end_pad - self.reach) // self.stride + 1, 0)

    @property
    def drops_window(self) -> bool:
        """Whether rounding up would start a window past the input, which runtimes leave out."""
        return self.windows(self.floor_pad) != self.windows(self.after + self.stride - 1)


@dataclass(frozen=True, slots=True)
class Window:
    """A convolution or a pool. Each tuple has one item for each spatial axis.

    If only the weights could tell the kernel's shape, and theirs is unknown, `kernel` is empty
    and so are the tuples that the node does not state.
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    sizes: tuple[int | None, ...]  # of the input
    group: int
    ceil_mode: bool
    count_include_pad: bool
    is_transposed: bool
    output_padding: tuple[int, ...]
    # These three are as the node states them. `pads` says what they come to.
    auto_pad: str
    stated_pads: tuple[int, ...]
    output_shape: tuple[int, ...] | None

    @staticmethod
    def of(node: ir.Node, kernel: Sequence[int] = ()) -> "Window":
        """The view of a node. `kernel` is for an op that is no plain convolution or pool."""
        kernel = tuple(kernel) or _kernel_of(node)
        ones, zeros = (1,) * len(kernel), (0,) * len(kernel)
        spatial = range(SPATIAL_START, SPATIAL_START + len(kernel))
        output_shape = attribute(node, "output_shape")
        return Window(
            kernel=kernel,
            strides=tuple(attribute(node, "strides") or ones),
            dilations=tuple(attribute(node, "dilations") or ones),
            sizes=tuple(axis_size(node.inputs[0], axis) for axis in spatial),
            group=attribute(node, "group", 1),
            ceil_mode=bool(attribute(node, "ceil_mode")),
            count_include_pad=bool(attribute(node, "count_include_pad")),
            is_transposed=node.op_type == "ConvTranspose",
            output_padding=tuple(attribute(node, "output_padding") or zeros),
            auto_pad=attribute(node, "auto_pad", "NOTSET"),
            stated_pads=tuple(attribute(node, "pads") or zeros + zeros),
            output_shape=None if output_shape is None else tuple(output_shape),
        )

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel)

    @property
    def reach(self) -> tuple[int, ...]:
        """The extent of one window, with the gaps between its taps."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilations))

    @property
    def is_dilated(self) -> bool:
        return any(gap != 1 for gap in self.dilations)

    @property
    def is_padded_to_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def has_implicit_pads(self) -> bool:
        """Whether the node leaves its pads to be worked out."""
        return self.auto_pad != "NOTSET" or self.output_shape is not None

    @property
    def pads(self) -> tuple[int, ...] | None:
        """The explicit pads, all starts and then all ends. None if they need an unknown size.

        Also None for a ConvTranspose that is told to give more than its taps reach.
        """
        pads = self.least_pads
        if pads is None or not self.is_transposed or not self._works_out_pads:
            return pads
        return None if any((self._implied_crop(a) or 0) < 0 for a in range(self.rank)) else pads

    @property
    def _works_out_pads(self) -> bool:
        return self.is_padded_to_same or self.output_shape is not None

    @property
    def least_pads(self) -> tuple[int, ...] | None:
        """`pads`, with zeros where a ConvTranspose goes on beyond the end of its taps."""
        if not self.kernel:
            return None
        if not self._works_out_pads:
            return (0, 0) * self.rank if self.auto_pad == "VALID" else self.stated_pads
        smaller, larger = [], []
        for axis in range(self.rank):
            total = self._implied_crop(axis) if self.is_transposed else self._implied_pad(axis)
            if total is None:
                return None
            total = max(total, 0)
            smaller.append(total // 2)
            larger.append(total - total // 2)
        return tuple(smaller + larger if self.auto_pad == "SAME_UPPER" else larger + smaller)

    @property
    def counts_pads(self) -> bool:
        """Whether a pool's divisor tells its pads from the overhang of its last window."""
        if not self.count_include_pad:
            return False
        pads = self.pads
        return pads is None or any(pads)

    @property
    def ceil_axes(self) -> tuple[PoolAxis, ...]:
        """The axes of a pool whose size `ceil_mode` rounds up. Empty for any other window."""
        if not self.ceil_mode or self.is_padded_to_same:
            return ()
        pads = self.pads
        if not pads or len(pads) != 2 * self.rank or min(self.strides) < 1:
            return ()
        axes = zip(self.sizes, self.reach, self.strides, pads[: self.rank], pads[self.rank :])
        return tuple(map(PoolAxis._make, axes))

    @property
    def phases(self) -> tuple[tuple[Phase, ...], ...]:
        """For each axis of a ConvTranspose, as many phases as its stride. Some may have no taps."""
        return tuple(map(_phases, self.kernel, self.strides, self.dilations))

    def taps(self, axis: int, outputs: int) -> np.ndarray:
        """The input position that each [output, tap] of an axis reads. Pads lie outside it."""
        assert self.pads is not None
        starts = np.arange(outputs) * self.strides[axis] - self.pads[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]

    def counts(self, outputs: Sequence[int]) -> np.ndarray:
        """How many elements each average is over: one number, if that is the same for all."""
        assert self.pads is not None
        counts = np.ones(())
        for axis, size in enumerate(self.sizes):
            taps = self.taps(axis, outputs[axis])
            if self.count_include_pad:
                inside = taps < (size or 0) + self.pads[self.rank + axis]
            else:
                inside = (taps >= 0) & (taps < (size or 0))
            counts = np.multiply.outer(counts, inside.sum(1))
        return np.array(counts.flat[0]) if (counts == counts.flat[0]).all() else counts

    def _implied_pad(self, axis: int) -> int | None:
        """The sum of both pads that gives ⌈size / stride⌉ windows."""
        size = self.sizes[axis]
        stride = self.strides[axis]
        reach = self.reach[axis]
        if stride == 1:
            return reach - 1
        return None if size is None else max(reach - (size % stride or stride), 0)

    def _implied_crop(self, axis: int) -> int | None:
        """The sum of both pads that gives a ConvTranspose `output_shape`, or size × stride."""
        size = self.sizes[axis]
        stride = self.strides[axis]
        total = self.reach[axis] + self.output_padding[axis] - stride
        if self.output_shape is not None:
            if size is None:
                return None
            # Counted from the end, since some exporters list the batch and the channels too.
            total += size * stride - self.output_shape[axis - self.rank]
        return total


def _kernel_of(node: ir.Node) -> tuple[int, ...]:
    if not has_trait(node, Trait.WINDOW):
        return ()
    stated = attribute(node, "kernel_shape")
    if stated is not None or has_trait(node, Trait.POOLS):
        return tuple(stated or ())
    weights = static_shape(node.inputs[3 if node.op_type == "QLinearConv" else 1])
    return () if weights is None else weights[SPATIAL_START:]


def _phases(kernel: int, stride: int, dilation: int) -> tuple[Phase, ...]:
    phases = []
    for phase in range(stride):
        taps = tuple(tap for tap in reversed(range(kernel)) if tap * dilation % stride == phase)
        phases.append(Phase(taps, lags=tuple(tap * dilation // stride for tap in taps)))
    return tuple(phases)
