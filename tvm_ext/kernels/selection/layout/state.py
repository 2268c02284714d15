"""Where each tensor lies, and the jobs that put it there."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ....dtypes import DType
from ....graph import constant, is_op, sole_consumer
from ....graph.ops import permutation_of
from ....graph.query import is_constant, operand
from ....targets import Cpu
from ...terms import Term
from ..formulas import Formula
from ..match.dataflow import Dataflow
from ..match.groups import FormulaGroup, Group
from ..values import declared_type, shape_of, working_type
from ..view import View
from .jobs import Export, Job, JobOrigin, LoopsJob, Nest, PlacedJob


class Slot(NamedTuple):
    """A layer's place in the Concat of its channels."""

    whole: tuple[int, ...]
    channels: range


class Layout:
    """The views of the tensors so far. It copies one only where no view will do."""

    def __init__(self, cpu: Cpu, dataflow: Dataflow, slots: Mapping[ir.Value, Slot]) -> None:
        self.cpu, self.dataflow, self.slots = cpu, dataflow, slots
        self.views: dict[ir.Value, View] = {}
        self.jobs: list[PlacedJob] = []
        self._origins: list[JobOrigin] = []

    @contextmanager
    def working_on(self, group: Group) -> Iterator[None]:
        """Jobs in this block are for `group`. Those of a part of it run in the whole's place."""
        place = self._origins[0].place if self._origins else group.last
        self._origins.append(JobOrigin(group.first, group.last, place))
        yield
        self._origins.pop()

    def add(self, job: Job) -> None:
        self.jobs.append(PlacedJob(job, self._origins[-1]))

    # Operands

    def is_inlined(self, node: ir.Node) -> bool:
        return node in self.dataflow.inlined

    def view(self, value: ir.Value) -> View:
        if value in self.views:
            return self.views[value]
        source, data = value.producer(), constant(value)
        if source and self.is_inlined(source):
            # A reader that is no formula needs it in memory after all.
            self.compute(FormulaGroup(nodes=(source,)), Formula(self))
        elif data is not None:
            self.views[value] = View.constant(data.astype(working_type(value).numpy, copy=False))
        else:
            self.views[value] = View.dense(value, shape_of(value))
        return self.views[value]

    def wide_view(self, value: ir.Value) -> View:
        """A view in the working type, for a kernel that converts nothing as it loads."""
        view, dtype = self.view(value), working_type(value)
        return view if view.dtype is dtype else self.copy(view, view.order, dtype)

    def dense_buffer(self, value: ir.Value) -> ir.Value:
        """A buffer that starts with the value's elements, in row-major order."""
        view = self.view(value)
        return (view if view.is_row_major else self.copy(view, None, view.dtype)).buffer

    def order(self, value: ir.Value) -> list[int]:
        """The order of a value's axes in memory, without storing it if it is inlined."""
        source = value.producer()
        return self.view(operand(source, 0) if source and self.is_inlined(source) else value).order

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        if reshaped := view.try_reshape(shape):
            return reshaped
        return self.copy(view, view.order_for_reshape(shape), view.dtype).reshape(shape)

    def copy(self, view: View, order: Sequence[int] | None, dtype: DType) -> View:
        output = View.new(dtype, view.shape, order)
        self.add(LoopsJob((Nest(Term.operand(0, dtype), (view,), output),)))
        return output

    # Results

    def wanted_order(self, result: ir.Value) -> list[int] | None:
        """The order of axes that spares a result's reader a copy, if any order would cost one."""
        value, order = result, list(range(len(shape_of(result))))
        reader = sole_consumer(result)
        if reader and is_op(reader, "Transpose"):
            value, order = reader.outputs[0], permutation_of(reader) or order
            if is_op(sole_consumer(value), "Reshape"):
                return order
        return order if value in self.dataflow.exposed else None

    def loop_result(self, result: ir.Value, natural: Sequence[int]) -> View:
        """Room for the result of an elementwise kernel, which can write any order and type."""
        is_final = result in self.dataflow.exposed and not result.uses()
        dtype = declared_type(result) if is_final else working_type(result)
        order = self.wanted_order(result) or natural
        self.views[result] = View.new(dtype, shape_of(result), order)
        return self.views[result]

    def layer_result(self, result: ir.Value, channel_axis: int) -> View:
        """Room for the result of a kernel whose vectors run along the channels."""
        shape, dtype = shape_of(result), working_type(result)
        order = _channels_last(len(shape), channel_axis)
        wanted = self.wanted_order(result)
        if wanted and [axis for axis in wanted if shape[axis] > 1][-1:] == order[-1:]:
            order = wanted
        slot = self.slots.get(result)
        if slot and order == _channels_last(len(shape), 1):
            self.views[result] = View.new(dtype, slot.whole, order).slice(1, slot.channels)
        else:
            self.views[result] = View.new(dtype, shape, order)
        return self.views[result]

    def compute(self, group: FormulaGroup, formula: Formula) -> None:
        """Add a formula's job. Its result follows the order of its largest operand."""
        addends = math.prod(group.shape[axis] for axis in group.axes)
        term = formula.for_vectors(self.cpu, formula.translate(group.nodes), addends=addends)
        shape = shape_of(group.result)
        drops_axes = len(shape) < len(group.shape)
        if drops_axes:
            shape = tuple(1 if i in group.axes else size for i, size in enumerate(group.shape))
        order = list(range(len(shape)))
        if formula.views:
            everything = np.broadcast_shapes(shape, *(view.shape for view in formula.views))
            largest = max(formula.views, key=lambda view: view.distinct_elements)
            order = largest.broadcast(everything).order
        if drops_axes:
            kept = [axis for axis in range(len(shape)) if axis not in group.axes]
            order = [kept.index(axis) for axis in order if axis in kept]
        output = self.loop_result(group.result, order).reshape(shape)
        self.add(LoopsJob((Nest(term, tuple(formula.views), output, group.axes),)))

    def export(self, value: ir.Value) -> None:
        """Give the value as the graph declares it, to the caller or to an op with no kernel."""
        view, dtype = self.view(value), declared_type(value)
        is_whole = view.is_row_major and view.size == math.prod(shape_of(view.buffer))
        if not is_whole or view.dtype is not dtype or is_constant(view.buffer):
            view = self.copy(view, None, dtype)
        self.add(Export(value, view))


def _channels_last(rank: int, channel_axis: int) -> list[int]:
    return sorted(range(rank), key=lambda axis: axis == channel_axis)
