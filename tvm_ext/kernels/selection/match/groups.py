"""Groups: the nodes that become one kernel, or none. Only a group's last node is seen outside.

Each is immutable, and says what to compute but nothing of memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import onnx_ir as ir

from ....graph.ops import Gemm
from ...boxes import RoiAlign, RoiPool
from ...cumulative import Cumulative
from ...determinant import Determinant
from ...layer import Axis
from ...recurrent.cell import GateWeights, Stage
from ...top_k import TopK
from ..quantized import FixedTensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Group:
    """What all groups have."""

    @property
    def first(self) -> ir.Node:
        """The node that decides what kind of kernel this is."""
        raise NotImplementedError

    @property
    def last(self) -> ir.Node:
        raise NotImplementedError

    @property
    def result(self) -> ir.Value:
        return self.last.outputs[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaGroup(Group):
    """Elementwise nodes, and reductions that all work along the same axes of one shape."""

    nodes: tuple[ir.Node, ...]
    shape: tuple[int, ...] = ()  # of the tensors that it loops over
    axes: tuple[int, ...] = ()

    @property
    def first(self) -> ir.Node:
        return self.last

    @property
    def last(self) -> ir.Node:
        return self.nodes[-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorGroup(Group):
    """An op with a loop nest of its own, and the elementwise nodes that are fused after it."""

    TAKES_EPILOGUE: ClassVar[bool] = True

    node: ir.Node
    epilogue: tuple[ir.Node, ...] = ()

    @property
    def first(self) -> ir.Node:
        return self.node

    @property
    def last(self) -> ir.Node:
        return self.epilogue[-1] if self.epilogue else self.node


# Layers


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvGroup(AnchorGroup):
    """A convolution."""

    axes: tuple[Axis, ...]
    groups: int
    weights: FixedTensor | None  # None if they are computed
    bias: np.ndarray | None
    computed_bias: ir.Value | None
    slides: bool  # whether its groups are so small that it runs as a sliding window


@dataclass(frozen=True, eq=False, kw_only=True)
class PoolGroup(AnchorGroup):
    """A MaxPool or an AveragePool."""

    axes: tuple[Axis, ...]
    counts: np.ndarray | None  # how many elements each average is over; None for a MaxPool


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseGroup(AnchorGroup):
    """A Gemm or a MatMul by a constant matrix."""

    gemm: Gemm
    weights: FixedTensor  # features first
    bias: np.ndarray | None  # β C, where that is one constant for each feature


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMulGroup(AnchorGroup):
    """Any other Gemm or MatMul."""

    gemm: Gemm


class Direction(NamedTuple):
    """One direction of a recurrent layer."""

    reverse: bool
    stages: tuple[Stage, ...]
    gates: Mapping[str, GateWeights]
    vectors: Mapping[str, np.ndarray]  # constants for each unit, such as peepholes


class Computed(NamedTuple):
    """The parameters of a recurrent layer that are no constants, and have positions as data."""

    of_input: ir.Value | None
    of_state: ir.Value | None
    bias: ir.Value | None
    peepholes: ir.Value | None


@dataclass(frozen=True, eq=False, kw_only=True)
class RecurrentGroup(AnchorGroup):
    """An LSTM, GRU or RNN."""

    TAKES_EPILOGUE = False

    directions: tuple[Direction, ...]
    computed: Computed
    fed: tuple[str, ...]  # the gates that depend on the input
    initial: Mapping[str, ir.Value | None]  # by state, in the order of the node's outputs
    lengths: ir.Value | None
    batch_first: bool


# Ops that move data


class Reshaped(NamedTuple):
    shape: tuple[int, ...]


class Transposed(NamedTuple):
    perm: tuple[int, ...]


class Broadcast(NamedTuple):
    shape: tuple[int, ...]


class Sliced(NamedTuple):
    axis: int
    positions: range


class Unfolded(NamedTuple):
    axis: int
    sizes: tuple[int, ...]
    steps: tuple[int, ...]


Move = Reshaped | Transposed | Broadcast | Sliced | Unfolded


@dataclass(frozen=True, eq=False, kw_only=True)
class ViewGroup(AnchorGroup):
    """An op that only changes how its input is seen. It needs a kernel only where strides fail."""

    TAKES_EPILOGUE = False

    moves: tuple[tuple[Move, ...], ...]  # for each output


@dataclass(frozen=True, eq=False, kw_only=True)
class ConcatGroup(AnchorGroup):
    """A Concat."""

    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class PadGroup(AnchorGroup):
    """A Pad with one value. A negative margin crops."""

    margins: Mapping[int, tuple[int, int]]  # by axis


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherGroup(AnchorGroup):
    """A Gather."""

    axis: int
    index: int | None  # the only one, if it is constant


@dataclass(frozen=True, eq=False, kw_only=True)
class GatherElementsGroup(AnchorGroup):
    """A GatherElements."""

    axis: int


class Resampling(NamedTuple):
    """For one axis: the positions that each result reads and their weights, as [taps, ...]."""

    positions: ir.Value
    weights: ir.Value | None


@dataclass(frozen=True, eq=False, kw_only=True)
class ResampleGroup(AnchorGroup):
    """Weighted sums along some axes: a Resize, a GridSample and their like."""

    tables: Mapping[int, Resampling]  # by axis
    has_holes: bool  # whether a negative position stands for a zero


@dataclass(frozen=True, eq=False, kw_only=True)
class ScatterGroup(AnchorGroup):
    """A ScatterElements."""

    TAKES_EPILOGUE = False

    axis: int
    reduction: str


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckGroup(AnchorGroup):
    """No kernel: it marks a flag that makes the run fail."""

    TAKES_EPILOGUE = False

    message: str


# Ops whose kernels have one form


@dataclass(frozen=True, eq=False, kw_only=True)
class LineGroup(AnchorGroup):
    """An op along the middle axis of its input, once that has `shape`."""

    TAKES_EPILOGUE = False

    kernel: Cumulative | TopK
    shape: tuple[int, int, int]
    backwards: bool = False
    swaps: bool = False  # whether the kernel has the first and the last axis the other way round


@dataclass(frozen=True, eq=False, kw_only=True)
class DeterminantGroup(AnchorGroup):
    """A Det."""

    TAKES_EPILOGUE = False

    kernel: Determinant


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxGroup(AnchorGroup):
    """A pool over boxes."""

    TAKES_EPILOGUE = False

    kernel: RoiAlign | RoiPool


# Fusions. Each is made of other groups.


@dataclass(frozen=True, eq=False, kw_only=True)
class FusedGroup(Group):
    """A group that does other groups' work in its own kernel."""

    main: Group

    @property
    def first(self) -> ir.Node:
        return self.main.first

    @property
    def last(self) -> ir.Node:
        return self.main.last


@dataclass(frozen=True, eq=False, kw_only=True)
class GatedConv(FusedGroup):
    """A pointwise convolution of `data` × `gate`, where the gate has one value for each channel."""

    main: ConvGroup
    data: ir.Value
    gate: ir.Value


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpandedWindow(FusedGroup):
    """A sliding convolution whose input is a pointwise one, computed tile by tile in cache."""

    main: ConvGroup
    expansion: ConvGroup


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(FusedGroup):
    """A product whose left operand is the Softmax of another. The scores stay in cache."""

    main: MatMulGroup
    scores: MatMulGroup
    logits: tuple[ir.Node, ...]  # between the scores' group and the Softmax
    softmax: ir.Node
    clears_nan: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class SummedWindow(FusedGroup):
    """A sliding window that also sums its results, for a global mean of them."""

    main: ConvGroup | PoolGroup | ExpandedWindow
    mean: ir.Node
    sums: ir.Value  # stands for the partial sums


@dataclass(frozen=True, eq=False, kw_only=True)
class MeanOfSums(FusedGroup):
    """A formula whose first node is a global mean, which reads a `SummedWindow`'s sums."""

    main: FormulaGroup
    sums: ir.Value
