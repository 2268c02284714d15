"""Following an axis through a graph as it stands, with no change to the graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Declined, constant, is_op, require
from tvm_ext.graph.ops import Trait, has_trait
from tvm_ext.graph.query import operand, reads

from .lanes import NEEDS_SHAPES, Lane, OpCall, lanes
from .sizes import Shape, Size, is_static, outer_factor, quotient, read_shape

_MIXES = "it mixes the samples of the batch"


class Unbatchable(TvmExtError):
    """A node that cannot run on several samples at once."""

    def __init__(self, node: ir.Node, reason: object) -> None:
        label = node.name or node.outputs[0].name
        super().__init__(f"Cannot batch {node.op_type} {label!r}: {reason}.")
        self.node = node
        self.mixes = str(reason) == _MIXES


@dataclass(frozen=True)
class BatchPlace:
    """The batch is a factor of `axis`, and `outer` is the factor that varies slower."""

    axis: int
    outer: Size = 1


@dataclass
class Trail:
    """Where the batch lies in each value that it reaches."""

    places: dict[ir.Value, BatchPlace] = field(default_factory=dict)
    # For each operand that does not depend on the batch but spans it, where it does so.
    spanning: dict[tuple[ir.Node, int], BatchPlace] = field(default_factory=dict)
    # Those of them that are indices, whose first column is the sample's own number.
    numbering: set[tuple[ir.Node, int]] = field(default_factory=set)


def dependents(graph: ir.Graph, inputs: Collection[ir.Value]) -> set[ir.Value]:
    """The values that differ from sample to sample."""
    found = set(inputs)
    for node in graph:
        if not has_trait(node, Trait.MEASURES) and not found.isdisjoint(reads(node)):
            found.update(node.outputs)
    return found


def follow(graph: ir.Graph, axes: Mapping[ir.Value, int], size: int) -> Trail:
    """Where a batch of `size` lies in each value. Raises at the first op that acts across it.

    An axis of size 1 leaves no trace in a Reshape, so its trail may end there.
    """
    trail = Trail({value: BatchPlace(axis) for value, axis in axes.items()})
    for node in graph:
        batched = frozenset(i for i, value in enumerate(node.inputs) if value in trail.places)
        if not batched or has_trait(node, Trait.MEASURES):
            continue
        call = OpCall.of(node, read_shape, batched, size)
        through = _through_reshape if has_trait(node, Trait.VIEW) else _through_lane
        try:
            through(call, trail, size)
        except Declined as reason:
            raise Unbatchable(node, reason) from None
    return trail


def axis_after_reshape(call: OpCall, axis: int) -> int | None:
    """Where an axis goes, for the ops that say so. None if they do not, or if they drop it."""
    if call.node.op_type == "Identity":
        return axis
    if call.node.op_type not in ("Squeeze", "Unsqueeze"):
        return None
    listed = call.setting("axes")
    if call.node.op_type == "Unsqueeze":
        rank = len(call.result)
        added = {each % rank for each in np.ravel(listed).tolist()}
        return [each for each in range(rank) if each not in added][axis]
    ones = [each for each, size in enumerate(call.shape(0)) if size == 1]
    dropped = {each % call.rank for each in listed or ones}
    return None if axis in dropped else axis - sum(each < axis for each in dropped)


def axes_of_one(shape: Shape, before: Size) -> list[int]:
    """The axes of size 1 that have `before` elements outside them."""
    return [a for a, size in enumerate(shape) if size == 1 and prod(shape[:a]) == before]


def _through_reshape(call: OpCall, trail: Trail, size: int) -> None:
    require(call.batched == {0}, "its target would differ from sample to sample")
    output = call.node.outputs[0]
    place = trail.places[operand(call.node, 0)]
    if size == 1 and call.results[0] is None:
        return
    if (axis := axis_after_reshape(call, place.axis)) is not None:
        trail.places[output] = BatchPlace(axis, place.outer)
        return
    require(call.node.op_type != "Squeeze", "it drops the batch axis")
    before = prod(call.shape(0)[: place.axis]) * place.outer
    if size == 1:
        if len(fitting := axes_of_one(call.result, before)) == 1:
            trail.places[output] = BatchPlace(fitting[0])
        return
    for axis, length in enumerate(call.result):
        outer = outer_factor(call.result, axis, before)
        if outer is not None and quotient(length, outer * size) is not None:
            trail.places[output] = BatchPlace(axis, outer)
            return
    require(is_static(call.result), NEEDS_SHAPES)
    require(0 not in call.result, "its result is empty, so no axis can be shown to hold the batch")
    raise Declined("it splits the batch over several axes")


def _through_lane(call: OpCall, trail: Trail, size: int) -> None:
    node = call.node
    if size == 1 and any(call.shapes[index] is None for index in call.batched):
        return
    places = {index: trail.places[operand(node, index)] for index in call.batched}
    if _scatters_within_samples(call, places, size):
        trail.places[node.outputs[0]] = BatchPlace(0)
        trail.spanning.update({(node, index): BatchPlace(0) for index in {0, 1, 2} - call.batched})
        trail.numbering.add((node, 1))
        return
    outers = {place.outer for place in places.values()}
    fitting = [lane for lane in lanes(call) if _carries(call, lane, places)]
    require(fitting and len(outers) == 1, _MIXES)
    lane = fitting[0]
    outer = outers.pop()
    for number, (output, axis) in enumerate(zip(node.outputs, lane.outputs)):
        result = call.results[number]
        if result is not None:
            view = lane.results[number] if lane.results else result
            trail.places[output] = BatchPlace(_own_axis(result, view, axis), outer)
        else:
            require(size == 1 or not output.uses(), NEEDS_SHAPES)
    for index, axis in lane.inputs.items():
        shape = call.shapes[index]
        if index not in places and shape is not None:
            view = lane.views.get(index, shape)
            if -axis <= len(view) and view[axis] != 1:
                trail.spanning[node, index] = BatchPlace(_own_axis(shape, view, axis), outer)


def _scatters_within_samples(call: OpCall, places: Mapping[int, BatchPlace], size: int) -> bool:
    """Whether a ScatterND's indices count through the batch, as for PyTorch's `x[..., :2] = y`."""
    indices = constant(call.node.inputs[1]) if is_op(call.node, "ScatterND") else None
    if indices is None or indices.ndim < 2 or set(places.values()) != {BatchPlace(0)}:
        return False
    in_order = len(indices) == size and (np.arange(size) == indices[..., 0].T).all()
    return bool(in_order) and call.shape(0)[0] == size


def _carries(call: OpCall, lane: Lane, places: Mapping[int, BatchPlace]) -> bool:
    for index, place in places.items():
        shape = call.shape(index)
        axis = lane.inputs[index]
        view = lane.views.get(index, shape)
        if -axis > len(view) or (view != shape and view[axis] == 1):
            return False
        if _own_axis(shape, view, axis) != place.axis:
            return False
        result = lane.results[0] if lane.results else call.results[0]
        sizes = (view[axis], view[axis] if result is None else result[lane.outputs[0]])
        if all(isinstance(each, int) for each in sizes) and sizes[0] != sizes[1]:
            return False
    return True


def _own_axis(shape: Shape, view: Shape, axis: int) -> int:
    """The axis of `shape` that is `axis` of a view, which differs only by axes of size 1."""
    if len(shape) == len(view):
        return axis % len(shape)
    before = prod(view[:axis])
    same = (a for a, size in enumerate(shape) if size == view[axis] and prod(shape[:a]) == before)
    return next(same, 0)
