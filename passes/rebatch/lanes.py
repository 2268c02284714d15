"""How an op says along which axes it treats slices independently.

Such an axis is a lane: the batch can ride in it, and the op needs no other change. Lanes count
axes from the end, so the axis just past an operand's rank is a new leading one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tvm_ext.graph import Declined, attribute, constant, is_pure, opset_of, require
from tvm_ext.graph.ops import axis_of
from tvm_ext.graph.query import optional_operand

from .sizes import Shape, Size, is_static

NEEDS_SHAPES = "its shape is not known before the model runs; fix the input shapes with --shape"


@dataclass(frozen=True)
class Times:
    """A setting: the op's own list of sizes, each multiplied by one of these."""

    factors: Sequence[Size]


# The new value of an attribute, or of the input that takes its place.
Setting = int | str | Sequence[Size] | np.ndarray | Times


@dataclass(frozen=True)
class Lane:
    """One axis of each operand and result, along which an op keeps slices apart."""

    inputs: dict[int, int]  # operand index → axis
    outputs: Sequence[int]
    # Attributes or inputs, by their name in the op's schema, that the batched op needs changed.
    settings: Mapping[str, Setting] = field(default_factory=dict)
    broadcasts: bool = False
    # Shapes, of the same elements, in which the lane sees operands and results.
    views: dict[int, Shape] = field(default_factory=dict)
    results: Sequence[Shape] | None = None


@dataclass(frozen=True)
class OpCall:
    """A node as a rule sees it."""

    node: ir.Node
    opset: int
    shapes: Sequence[Shape | None]
    results: Sequence[Shape | None]
    batched: frozenset[int]  # the operands that differ from sample to sample
    batch: Size

    @staticmethod
    def of(
        node: ir.Node,
        shape_of: Callable[[ir.Value | None], Shape | None],
        batched: frozenset[int],
        batch: Size,
    ) -> "OpCall":
        assert node.graph is not None
        return OpCall(
            node=node,
            opset=opset_of(node.graph),
            shapes=[shape_of(value) for value in node.inputs],
            results=[shape_of(value) for value in node.outputs],
            batched=batched,
            batch=batch,
        )

    @property
    def schema(self) -> onnx.defs.OpSchema:
        return onnx.defs.get_schema(self.node.op_type, self.opset)

    @property
    def rank(self) -> int:
        return len(self.shape(0))

    @property
    def result(self) -> Shape:
        if self.results[0] is None:
            raise Declined(NEEDS_SHAPES)
        return self.results[0]

    def shape(self, index: int) -> Shape:
        shape = self.shapes[index]
        if shape is None:
            raise Declined(NEEDS_SHAPES)
        return shape

    def present(self, *indices: int) -> list[int]:
        """Those of these operands that the node has; all that it has if none is named."""
        asked = indices or range(len(self.shapes))
        return [index for index in asked if optional_operand(self.node, index) is not None]

    def input_index(self, name: str) -> int | None:
        names = [formal.name for formal in self.schema.inputs]
        return names.index(name) if name in names else None

    def setting(self, name: str, default: object = None) -> Any:
        """An attribute, or the constant input that takes its place in other opsets."""
        index = self.input_index(name)
        if index is None:
            return attribute(self.node, name, default)
        if not self.present(index):
            return default
        data = constant(self.node.inputs[index])
        if data is None:
            raise Declined(f"its input {name!r} is computed while the model runs")
        return data.tolist()

    @property
    def axis(self) -> int:
        """The op's `axis` attribute, counted from the start."""
        return axis_of(self.node) % self.rank

    def on_outputs(self, axis: int) -> list[int]:
        return [axis] * len(self.results)


def free_axes(rank: int, busy: Iterable[int] = ()) -> Iterator[tuple[int, int]]:
    """Each lane outside `busy`, with the number of leading axes that it adds."""
    taken = {axis % rank - rank for axis in busy}
    yield from ((axis, 0) for axis in range(-rank, 0) if axis not in taken)
    yield -rank - 1, 1


def batched_sizes(call: OpCall, sizes: Sequence[Size], position: int | None) -> list[Size] | Times:
    """The setting for an input that lists one sample's sizes, with the batch at `position`."""
    factors = [call.batch if index == position else 1 for index in range(len(sizes))]
    if is_static(sizes):
        return [size * factor for size, factor in zip(sizes, factors)]
    # The graph still computes the sizes of one sample, by whatever arithmetic.
    return Times(factors)


LaneRule = Callable[[OpCall], Iterable[Lane]]
RULES: dict[str, LaneRule] = {}
# Ops whose schema says which axis is the batch.
NAMES_ITS_BATCH: set[str] = set()


def lanes_of(*op_types: str, names_its_batch: bool = False) -> Callable[[LaneRule], LaneRule]:
    """Register a function as the one that gives the lanes of these ops."""

    def register(function: LaneRule) -> LaneRule:
        RULES.update(dict.fromkeys(op_types, function))
        if names_its_batch:
            NAMES_ITS_BATCH.update(op_types)
        return function

    return register


def lanes(call: OpCall) -> list[Lane]:
    """The lanes that pass through every batched operand."""
    node = call.node
    require(node.domain == "" and node.op_type in RULES, "no batched form of this op is known")
    require(is_pure(node), "it draws random numbers, so no batch can equal single runs")
    offered = list(RULES[node.op_type](call))
    found = [lane for lane in offered if call.batched <= lane.inputs.keys()]
    if offered and not found:
        index = min(call.batched - offered[0].inputs.keys())
        formal = call.schema.inputs[index].name
        raise Declined(f"its input {formal!r} would differ from sample to sample")
    return found
