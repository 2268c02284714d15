"""Lays out weighted sums along axes, through tables of positions."""

import operator
from collections.abc import Mapping, Sequence
from functools import reduce

import onnx_ir as ir

from ....dtypes import INT32
from ....graph.query import is_constant, operand
from ...terms import Term
from ..formulas import Formula
from ..match.groups import ResampleGroup, Resampling
from ..values import shape_of, widened
from ..view import View
from .jobs import LoopsJob, Nest
from .movement import Box, boxes_job
from .state import Layout

_MOST_UNROLLED_TAPS = 16


def add_resampling(layout: Layout, group: ResampleGroup) -> None:
    x, tables = layout.view(operand(group.node, 0)), group.tables
    order = layout.wanted_order(group.result) or x.order
    if (shared := _axis_for_vectors(layout, x, tables)) is not None:
        order = sorted(x.order, key=lambda axis: axis == shared)
        x = layout.copy(x, order, x.dtype)
    axes = [axis for axis in order if axis in tables]
    # Interpolate one axis at a time, innermost first: only that pass needs scalar loads.
    while axes and (_is_long(tables[axes[-1]]) or (axes[1:] and _taps(tables[axes[-1]]) > 1)):
        x = _along_one_axis(layout, group, x, axes.pop(), order)
    rest = {axis: tables[axis] for axis in axes}
    box = Box({}, lambda f: _unrolled(f, group, x, rest))
    layout.add(boxes_job(layout, group, order, [box]))


def _axis_for_vectors(layout: Layout, x: View, tables: Mapping[int, Resampling]) -> int | None:
    """An axis that is worth moving innermost, since all of it reads the same positions."""
    (axis, table), *others = tables.items()
    if others or _taps(table) == 1 or x.order[-1] != axis:
        return None
    sizes = shape_of(table.positions)[1:]
    varying = [len(x.shape) - len(sizes) + number for number, size in enumerate(sizes) if size > 1]
    lanes = layout.cpu.lanes(widened(x.dtype))
    shared = [each for each in x.order[:-1] if each not in varying and x.shape[each] >= lanes]
    return shared[-1] if shared else None


def _taps(table: Resampling) -> int:
    return shape_of(table.positions)[0]


def _is_long(table: Resampling) -> bool:
    return _taps(table) > _MOST_UNROLLED_TAPS


def _along_one_axis(
    layout: Layout, group: ResampleGroup, x: View, axis: int, order: Sequence[int]
) -> View:
    formula, table = Formula(layout), {axis: group.tables[axis]}
    shape = [*x.shape[:axis], shape_of(group.result)[axis], *x.shape[axis + 1 :]]
    result = View.new(widened(x.dtype), shape, order)
    if _is_long(table[axis]):
        term = _tap(formula, group, x, table, None).apply("sum")
        nest = Nest(term, tuple(formula.views), result, axes=(0,))
    else:
        nest = Nest(_unrolled(formula, group, x, table), tuple(formula.views), result)
    layout.add(LoopsJob((nest,)))
    return result


def _unrolled(f: Formula, group: ResampleGroup, x: View, tables: Mapping[int, Resampling]) -> Term:
    """The sum of the taps. Either each table has one tap, or there is one table."""
    count = max(map(_taps, tables.values()), default=1)
    return reduce(operator.add, [_tap(f, group, x, tables, tap) for tap in range(count)])


def _tap(
    f: Formula, group: ResampleGroup, x: View, tables: Mapping[int, Resampling], tap: int | None
) -> Term:
    """One tap times its weight, or with None all of them, along a new first axis."""

    def load(table: ir.Value) -> Term:
        view = f.tensors.view(table)
        taps, *sizes = view.shape
        if tap is None:
            return f.load(view.reshape([taps, *[1] * (len(x.shape) - len(sizes)), *sizes]))
        return f.load(view.slice(0, range(tap, tap + 1)).reshape(sizes))

    rest, offset, positions = x, Term.of(0, INT32), []
    for axis, table in tables.items():
        position = load(table.positions)
        positions.append(position)
        if group.has_holes or not is_constant(table.positions):
            position = position.clip(0, x.shape[axis] - 1)
        rest = rest.slice(axis, range(1))
        offset += position * x.strides[axis]
    value = f.load(rest, offset if tables else None)
    for position, table in zip(positions, tables.values()):
        if group.has_holes:
            value = (position < 0).choose(value.like(0), value)
        if table.weights is not None:
            value *= load(table.weights)
    return value
