"""Lays out a recurrent layer: one job for each direction."""

import numpy as np
import onnx_ir as ir

from ....graph.query import is_read, operand
from ...recurrent.cell import Cell
from ...terms import Term
from ..match.groups import Computed, RecurrentGroup
from ..numbers import Numbers
from ..view import View
from .jobs import CellJob, LoopsJob, Nest, Results
from .products import dense_job
from .state import Layout

# An input rides along in each step if it has at most so many features, or this share of the units.
_FEW_FEATURES, _UNITS_PER_FEATURE = 16, 4


def add_directions(layout: Layout, group: RecurrentGroup) -> None:
    computed = Computed(*(value and layout.dense_buffer(value) for value in group.computed))
    sides = [_add_direction(layout, group, side, computed) for side in range(len(group.directions))]
    for index, output in enumerate(group.node.outputs):
        if is_read(output):
            # [time,] batch, direction, hidden
            view = _joined(layout, [views[index] for views in sides])
            if index == 0:
                view = view.transpose([1, 0, 2, 3] if group.batch_first else [0, 2, 1, 3])
            elif not group.batch_first:
                view = view.transpose([1, 0, 2])
            layout.views[output] = view


def _add_direction(
    layout: Layout, group: RecurrentGroup, side: int, computed: Computed
) -> list[View]:
    """Add one direction's job. Returns its sequence, and then each of its last states."""

    def time_first(value: ir.Value) -> View:
        view = layout.wide_view(value)
        return view.transpose([1, 0, 2]) if group.batch_first else view

    direction, source = group.directions[side], time_first(operand(group.node, 0))
    length, batch, features = source.shape
    hidden, dtype = len(direction.gates[group.fed[0]].of_state), source.dtype
    is_wide = features > max(_FEW_FEATURES, hidden // _UNITS_PER_FEATURE)
    # One table cannot hold positions in two buffers.
    if is_wide or computed.of_input or computed.of_state:
        weights = np.vstack([direction.gates[name].of_input.T for name in group.fed])
        product = _multiplied_ahead(layout, source, weights, computed.of_input)
        source, features = product.reshape([length, batch, len(group.fed), hidden]), 0

    initial = {}
    for name, value in group.initial.items():
        if value is None:
            initial[name] = View.constant(np.zeros(1, dtype.numpy)).broadcast([batch, hidden])
        else:
            own = time_first(value).slice(0, range(side, side + 1))
            initial[name] = own.reshape([batch, hidden])
    cell = Cell(
        dtype=dtype,
        length=length,
        batch=batch,
        hidden=hidden,
        features=features,
        reverse=direction.reverse,
        stages=direction.stages,
        fed=group.fed,
        constants=tuple(direction.vectors),
    )
    states = View.new(dtype, [len(cell.states) * batch * hidden])
    sequence = View.new(dtype, [length, batch, hidden])
    job = CellJob(
        op_type=group.node.op_type,
        cell=cell,
        gates=direction.gates,
        vectors=direction.vectors,
        computed=computed,
        source=source,
        initial=initial,
        lengths=None if group.lengths is None else layout.view(group.lengths),
        states=states,
        sequence=sequence if is_read(group.node.outputs[0]) else None,
    )
    layout.add(job)
    finals = (
        View(states.buffer, (batch, hidden), (hidden, 1), cell.final_offset(n)) for n in initial
    )
    return [sequence, *finals]


def _multiplied_ahead(
    layout: Layout, source: View, weights: np.ndarray, computed: ir.Value | None
) -> View:
    """The input's product with its weights, for all steps at once."""
    product = View.new(source.dtype, [*source.shape[:2], len(weights)])
    bias = np.zeros(len(weights), source.dtype.numpy)
    numbers = Numbers(source, weights, bias, computed=computed)
    layout.add(dense_job(numbers, Results(Term.result(source.dtype), (), product)))
    return product


def _joined(layout: Layout, sides: list[View]) -> View:
    """The directions' results, with an axis for them before the units."""
    *outer, hidden = sides[0].shape
    parts = [view.reshape([*outer, 1, hidden]) for view in sides]
    if len(parts) == 1:
        return parts[0]
    output = View.new(parts[0].dtype, [*outer, len(parts), hidden])
    nests = (
        Nest(Term.operand(0, part.dtype), (part,), output.slice(-2, range(side, side + 1)))
        for side, part in enumerate(parts)
    )
    layout.add(LoopsJob(tuple(nests)))
    return output
