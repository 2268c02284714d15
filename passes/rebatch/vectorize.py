"""The vectorizing map: rebuild a graph of one sample so that it runs many at once.

Each op offers lanes, and takes the one that copies least. A reshape costs nothing until an op
reads it, as only the order of the elements is tracked, so no baked target survives.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Declined, is_pure, require
from tvm_ext.graph.editor import make_node
from tvm_ext.graph.ops import Trait, has_trait, measured_axes
from tvm_ext.graph.query import is_read, operand, reads, subgraphs

from . import layout_lanes, math_lanes  # noqa: F401 (they register their rules)
from .emit import Batched, Emitter, split_at
from .follow import Unbatchable, axes_of_one, axis_after_reshape
from .lanes import NEEDS_SHAPES, Lane, OpCall, Setting, Times, lanes
from .sizes import (
    Shape,
    Size,
    is_static,
    outer_factor,
    quotient,
    read_shape,
    resized,
    symbols_in,
    weight,
)


@dataclass(frozen=True)
class Position:
    """Where the batch lies in a tensor. With no axis, all samples share the tensor."""

    axis: int | None
    added: bool = False  # whether a single run lacks this axis

    def __str__(self) -> str:
        if self.axis is None:
            return "the same for all samples"
        return f"batch on a new axis {self.axis}" if self.added else f"batch on axis {self.axis}"


class _Cost(NamedTuple):
    """What a plan takes, with what matters most first."""

    copied: int  # elements
    lifted: int  # operands that gain an axis
    reshaped: int  # operands that need a Reshape
    shares_axis: bool  # whether the batch is merged into an axis longer than 1
    strayed: int  # operands whose batch leaves the axis that the model's author gave it


@dataclass(frozen=True)
class _Plan:
    """One way to use a lane."""

    lane: Lane
    outer: Size
    views: dict[int, Shape]
    cost: _Cost


class Vectorizer:
    """Rebuilds each node that reads a sample, in order, so that it reads the whole batch."""

    def __init__(self, graph: ir.Graph, batch: Size) -> None:
        self._graph = graph
        self._batch = batch
        self._emit = Emitter(graph, batch)
        self._batched: dict[ir.Value, Batched] = {}
        self._shapes: dict[ir.Value | None, Shape | None] = {}
        self._solved: dict[Size, Size] = {}

    def run(self, axes: Mapping[ir.Value, int]) -> list[Position]:
        """Batch the graph along these axes of size 1. Says where each output has the batch."""
        for value in self._graph.inputs:
            shape = self._shape(value)
            if shape is not None and value in axes:
                axis = axes[value]
                self._batched[value] = Batched(value, *split_at(shape, axis, 1), shape, axis)
                self._emit.describe(value, value.dtype, resized(shape, axis, self._batch))
            elif shape is not None:
                self._emit.note(value, shape)

        names = [value.name for value in self._graph.outputs]
        replaced = []
        for node in list(self._graph):
            self._emit.anchor = node
            try:
                if not self._batched.keys().isdisjoint(reads(node)):
                    self._visit(node)
                    replaced.append(node)
                else:
                    self._keep(node)
            except Declined as reason:
                raise Unbatchable(node, reason) from None
        self._emit.anchor = None
        try:
            positions = [self._finish(index, name) for index, name in enumerate(names)]
        except Declined as reason:
            raise TvmExtError(f"Cannot batch the outputs: {reason}.") from None
        self._graph.remove(replaced, safe=True)
        return positions

    def _shape(self, value: ir.Value | None) -> Shape | None:
        if value in self._batched:
            return self._batched[value].shape
        if value not in self._shapes:
            shape = read_shape(value)
            self._shapes[value] = shape and tuple(self._solved.get(size, size) for size in shape)
        return self._shapes[value]

    def _keep(self, node: ir.Node) -> None:
        require(node.domain != "" or is_pure(node), "all samples would share its random numbers")
        for output in node.outputs:
            if (shape := self._shape(output)) is not None:
                self._emit.note(output, shape)

    def _visit(self, node: ir.Node) -> None:
        require(not subgraphs(node), "each sample could take its own path through it")
        batched = frozenset(i for i, value in enumerate(node.inputs) if value in self._batched)
        call = OpCall.of(node, self._shape, batched, self._batch)
        if has_trait(node, Trait.MEASURES):
            self._measure(call)
        elif has_trait(node, Trait.VIEW):
            self._reshape(call)
        else:
            plans = [plan for lane in lanes(call) for plan in self._plans(call, lane)]
            require(plans, "it has no axis left along which samples stay apart")
            self._rebuild(call, min(plans, key=lambda plan: plan.cost))

    def _measure(self, call: OpCall) -> None:
        """Replace a Shape or Size, so that the graph goes on seeing the shape of one sample."""
        node = call.node
        shape = call.shape(0)
        if node.op_type == "Shape":
            sizes = self._emit.vector(shape[measured_axes(node)])
        else:
            sizes = self._emit.reshape(self._emit.vector([prod(shape)]), ())
        old = node.outputs[0]
        if old.is_graph_output():
            copy = ir.node("Identity", [sizes], name=node.name)
            sizes = copy.outputs[0]
            sizes.type = old.type
            sizes.shape = old.shape
            sizes.name = old.name
            self._emit.insert(copy)
        old.replace_all_uses_with(sizes, replace_graph_outputs=True)

    def _reshape(self, call: OpCall) -> None:
        require(call.batched == {0}, "its target would differ from sample to sample")
        item = self._batched[operand(call.node, 0)]
        shape = call.result
        unknown = [axis for axis, size in enumerate(shape) if self._emit.unknown_in(size)]
        if unknown:
            size = quotient(prod(item.shape), prod(resized(shape, unknown[0], 1)))
            if size is None or len(unknown) > 1:
                raise Declined(NEEDS_SHAPES)
            self._solved[shape[unknown[0]]] = size
            shape = resized(shape, unknown[0], size)
        if is_static((*shape, *item.shape)):
            require(
                prod(shape) == prod(item.shape), f"{item.shape} does not fit its target {shape}"
            )
        axis = None if item.axis is None else axis_after_reshape(call, item.axis)
        if axis is None and call.node.op_type != "Squeeze":
            fitting = axes_of_one(shape, item.before)
            axis = item.axis if item.axis in fitting else next(iter(fitting), None)
        self._batched[call.node.outputs[0]] = replace(item, shape=shape, axis=axis)

    def _plans(self, call: OpCall, lane: Lane) -> Iterator[_Plan]:
        """The ways to use a lane: one for each factor that an operand has outside its batch."""
        items = {index: self._batched[operand(call.node, index)] for index in call.batched}
        views = {
            index: _reaching(lane.views.get(index, call.shape(index)), axis)
            for index, axis in lane.inputs.items()
        }
        results = [_result_view(call, lane, number) for number in range(len(call.results))]
        sizes = {view[axis] for view, axis in zip(results, lane.outputs) if view is not None}
        tiled = 0
        for index, axis in lane.inputs.items():
            if index in items or not (lane.broadcasts and views[index][axis] == 1):
                sizes.add(views[index][axis])
                tiled += 0 if index in items else weight(views[index])
            else:
                del views[index]
        size = sizes.pop()
        # A symbolic size may turn out to be 1 in one operand only.
        if sizes or size == 0 or (symbols_in(size) and len(views) > 1):
            return
        outers = [outer_factor(views[i], lane.inputs[i], item.before) for i, item in items.items()]
        for outer in dict.fromkeys(each or 1 for each in outers):
            moved = lifted = reshaped = strayed = 0
            for (index, item), own in zip(items.items(), outers):
                view = views[index]
                axis = lane.inputs[index]
                if own != outer:
                    moved += weight(view)
                lifted += len(view) > len(item.shape)
                wanted = resized(view, axis, size * self._batch)
                reshaped += self._emit.shapes[item.tensor] != wanted
                strayed += item.axis is None or item.axis - len(item.shape) != axis
            cost = _Cost(
                copied=moved + tiled,
                lifted=lifted,
                reshaped=reshaped,
                shares_axis=size != 1,
                strayed=strayed,
            )
            yield _Plan(lane, outer, views, cost)

    def _rebuild(self, call: OpCall, plan: _Plan) -> None:
        old = call.node
        lane = plan.lane
        emit = self._emit
        inputs = list(old.inputs)
        for index, value in enumerate(inputs):
            if value is not None and index in plan.views:
                place = plan.views[index], lane.inputs[index], plan.outer
                item = self._batched.get(value)
                if item is None:
                    emit.shapes[value] = call.shape(index)
                inputs[index] = emit.placed(item, *place) if item else emit.repeated(value, *place)
            elif value is not None and lane.views.get(index) not in (None, call.shapes[index]):
                inputs[index] = emit.reshape(value, lane.views[index])
        attributes: dict[str, object] = dict(old.attributes)
        for name, setting in lane.settings.items():
            position = call.input_index(name)
            if position is None:
                attributes[name] = setting.tolist() if isinstance(setting, np.ndarray) else setting
            else:
                inputs += [None] * (position + 1 - len(inputs))
                inputs[position] = self._as_input(setting, old, position)
        new = make_node(old.op_type, inputs, attributes, old.name, outputs=len(old.outputs))
        new.metadata_props.update(old.metadata_props)
        for number, (was, now) in enumerate(zip(old.outputs, new.outputs)):
            # An output's name goes to the tensor that ends up as that output.
            now.name = emit.edit.fresh_name(str(was.name)) if was.is_graph_output() else was.name
            view = _result_view(call, lane, number)
            shape = call.results[number]
            if view is None or shape is None:
                require(not is_read(was), NEEDS_SHAPES)
                continue
            at = lane.outputs[number]
            emit.describe(now, was.dtype, resized(view, at, view[at] * self._batch))
            axis = at % len(view) if view == shape and view[at] == 1 else None
            self._batched[was] = Batched(now, *split_at(view, at, plan.outer), shape, axis)
        emit.insert(new)

    def _as_input(self, setting: Setting, old: ir.Node, position: int) -> ir.Value:
        """The value that takes the place of one of a node's inputs."""
        if isinstance(setting, Times):
            factors = [operand(old, position), self._emit.vector(setting.factors)]
            return self._emit.op("Mul", factors, (len(setting.factors),))
        if isinstance(setting, np.ndarray):
            return self._emit.constant(setting)
        if isinstance(setting, int):
            return self._emit.constant(np.array(setting, np.int64))
        return self._emit.vector(setting)

    def _finish(self, index: int, name: str | None) -> Position:
        """Give an output's batch an axis of its own."""
        old = self._graph.outputs[index]
        item = self._batched.get(old)
        if item is None:
            return Position(None)
        shape = item.shape
        axis = item.axis
        if axis is None:
            ones = (each for each, size in enumerate(shape) if size == 1)
            axis = next(iter(axes_of_one(shape, item.before) or ones), None)
        if added := axis is None:
            axis = next((a for a in range(len(shape) + 1) if prod(shape[:a]) == item.before), 0)
            shape = (*shape[:axis], 1, *shape[axis:])
        assert axis is not None
        new = self._emit.placed(item, shape, axis, 1)
        if new.name != name:
            if new.producer() is None or new.is_graph_output():
                copy = ir.node("Identity", [new], name=self._emit.edit.fresh_name("rebatch_copy"))
                self._emit.describe(copy.outputs[0], new.dtype, self._emit.shapes[new])
                self._emit.insert(copy)
                new = copy.outputs[0]
            new.name = name
        self._graph.outputs[index] = new
        return Position(axis, added)


def _reaching(shape: Shape, axis: int) -> Shape:
    return (1,) * (-axis - len(shape)) + shape


def _result_view(call: OpCall, lane: Lane, number: int) -> Shape | None:
    shape = lane.results[number] if lane.results else call.results[number]
    return None if shape is None else _reaching(shape, lane.outputs[number])
