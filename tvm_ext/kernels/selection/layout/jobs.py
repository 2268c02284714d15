"""Jobs: what each kernel must compute, and from which views into which.

Each is immutable, and leaves any choice of algorithm and tiles open.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...base import FixedKernel
from ...layer import Axis
from ...recurrent.cell import Cell, GateWeights
from ...terms import Term
from ...window.slide import Operation
from ..match.groups import Computed
from ..numbers import Numbers
from ..view import View


class Nest(NamedTuple):
    """A formula over everything that its operands and its output broadcast to."""

    term: Term
    operands: tuple[View, ...]
    output: View
    axes: tuple[int, ...] = ()  # that it reduces


@dataclass(frozen=True)
class LoopsJob:
    """Loop nests that together fill one buffer."""

    nests: tuple[Nest, ...]
    # Whether each operand already has the place in its own buffer that it will have in the output.
    inputs_are_parts: bool = False


@dataclass(frozen=True)
class Results:
    """The formula of a kernel's totals. All its views have one shape: pixels by channels."""

    term: Term
    operands: tuple[View, ...]
    output: View

    @staticmethod
    def of(term: Term, operands: list[View], output: View) -> "Results":
        return Results(term, tuple(view.broadcast(output.shape) for view in operands), output)

    def arranged(self, change: Callable[[View], View]) -> "Results":
        return replace(self, operands=tuple(map(change, self.operands)), output=change(self.output))


@dataclass(frozen=True, kw_only=True)
class LayerJob:
    """A product by constant weights. The source is [batch, *axes, channels]."""

    numbers: Numbers
    axes: tuple[Axis, ...]
    groups: int
    results: Results
    gate: View | None = None  # [batch, channels]


class PartialSums(NamedTuple):
    """A second output: for each strip of rows, the sum of a formula of the results."""

    term: Term
    # [batch, channels, strips, ...]. It has one strip here, as their number comes with the tiles.
    view: View


@dataclass(frozen=True, kw_only=True)
class WindowJob:
    """A window that slides over each channel. The source is [batch, rows, columns, channels]."""

    operation: Operation
    source: View | LayerJob  # in memory, or a pointwise layer that computes it tile by tile
    rows: Axis
    columns: Axis
    read: Term
    results: Results
    numbers: Numbers | None = None  # a convolution's weights
    sums: PartialSums | None = None


class SoftmaxOf(NamedTuple):
    """The Softmax of the rows of a product, which is never stored."""

    left: View
    right: View
    logits: Results
    clears_nan: bool


@dataclass(frozen=True, kw_only=True)
class MatMulJob:
    """A batch of products of two computed matrices."""

    left: View | SoftmaxOf
    right: View
    results: Results


@dataclass(frozen=True, kw_only=True, eq=False)
class CellJob:
    """One direction of a recurrent layer."""

    op_type: str
    cell: Cell
    gates: Mapping[str, GateWeights]
    vectors: Mapping[str, np.ndarray]
    computed: Computed
    source: View
    initial: Mapping[str, View]
    lengths: View | None
    states: View
    sequence: View | None


@dataclass(frozen=True)
class FixedJob:
    """A kernel that has only one form, and lacks only its accesses."""

    kernel: FixedKernel
    operands: tuple[View, ...]
    results: tuple[View, ...]


@dataclass(frozen=True)
class Export:
    """No kernel: all of a row-major buffer takes the place of one of the graph's values."""

    value: ir.Value
    view: View


Job = LoopsJob | LayerJob | WindowJob | MatMulJob | CellJob | FixedJob | Export


class JobOrigin(NamedTuple):
    """The nodes that a job stands for."""

    first: ir.Node  # as in its group
    last: ir.Node  # gives the kernel its name
    place: ir.Node  # the kernel goes before this one


class PlacedJob(NamedTuple):
    """A job in the order in which the kernels will run."""

    job: Job
    origin: JobOrigin
