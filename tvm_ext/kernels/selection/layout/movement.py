"""Lays out the ops that move data: as views where strides can say it, and else as loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import onnx_ir as ir

from ....dtypes import INT32
from ....graph import is_op
from ....graph.query import operand, optional_operand
from ...terms import Term
from ..formulas import Formula
from ..match import groups
from ..match.dataflow import Dataflow
from ..values import shape_of, working_type
from ..view import View
from .jobs import LoopsJob, Nest
from .state import Layout, Slot

_MOST_SLOTS = 8  # where the Concat has to be copied after all, each takes the whole's memory


class Box(NamedTuple):
    """A part of an op's result: a range for some of its axes, and the op's term inside it."""

    ranges: Mapping[int, range]
    term: Callable[[Formula], Term]

    def of(self, view: View) -> View:
        for axis, positions in self.ranges.items():
            view = view.slice(axis, positions)
        return view


def boxes_job(
    layout: Layout, group: groups.AnchorGroup, order: Sequence[int], boxes: Sequence[Box]
) -> LoopsJob:
    """One kernel that fills the result box by box, and applies the group's epilogue to each."""
    output, nests = layout.loop_result(group.result, order), []
    for box in boxes:
        own = Formula(layout)
        raw = box.term(own)
        fused = Formula(layout, first=len(own.views))
        term = fused.after(group.node, raw, group.epilogue)
        operands = [box.of(view.broadcast(output.shape)) for view in fused.views]
        nests.append(Nest(term, (*own.views, *operands), box.of(output.broadcast(output.shape))))
    return LoopsJob(tuple(nests))


def add_views(layout: Layout, group: groups.ViewGroup) -> None:
    for output, moves in zip(group.node.outputs, group.moves):
        view = layout.view(operand(group.node, 0))
        for move in moves:
            match move:
                case groups.Reshaped(shape):
                    view = layout.reshape(view, shape)
                case groups.Transposed(perm):
                    view = view.transpose(perm)
                case groups.Broadcast(shape):
                    view = view.broadcast(shape)
                case groups.Sliced(axis, positions):
                    view = view.slice(axis, positions)
                case groups.Unfolded():
                    view = view.unfold(*move)
        layout.views[output] = view


def _parts(concat: groups.ConcatGroup) -> list[tuple[ir.Value, range]]:
    """A Concat's inputs, each with its positions along the axis."""
    parts, start = [], 0
    for value in filter(None, concat.node.inputs):
        end = start + shape_of(value)[concat.axis]
        parts.append((value, range(start, end)))
        start = end
    return parts


def add_concat(layout: Layout, group: groups.ConcatGroup) -> None:
    parts = _parts(group)
    boxes = [
        Box({group.axis: positions}, partial(Formula.term, value=value))
        for value, positions in parts
        if positions
    ]
    largest, _ = max(parts, key=lambda part: len(part[1]))
    job = boxes_job(layout, group, layout.order(largest), boxes)
    has_slots = not group.epilogue and group.node.inputs[0] in layout.slots
    layout.add(replace(job, inputs_are_parts=has_slots))


def concat_slots(every: Sequence[groups.Group], dataflow: Dataflow) -> dict[ir.Value, Slot]:
    """The layers that lay their results out as they will be in the Concat of their channels.

    Each still has a buffer of its own, so the graph stays pure. A memory plan can then give them
    all one place, and drop the copy.
    """
    layers = {
        group.result
        for group in every
        if is_op(group.first, "Conv", "MaxPool", "AveragePool")
        and group.result not in dataflow.exposed
        and sum(is_op(use.node, "Concat") for use in group.result.uses()) == 1
    }
    slots = {}
    for group in every:
        if not isinstance(group, groups.ConcatGroup) or group.epilogue or group.axis != 1:
            continue
        inputs, is_private = group.node.inputs, group.result not in dataflow.exposed
        if is_private and len(inputs) <= _MOST_SLOTS and layers.issuperset(inputs):
            for value, channels in _parts(group):
                slots[value] = Slot(shape_of(group.result), channels)
    return slots


def add_padding(layout: Layout, group: groups.PadGroup) -> None:
    node, filler = group.node, optional_operand(group.node, 2)
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])

    def fill(f: Formula) -> Term:
        return f.term(filler, ()) if filler else Term.of(0, working_type(node.outputs[0]))

    x = layout.view(operand(node, 0))
    boxes = []
    inside: dict[int, range] = {}
    for axis, (left, right) in group.margins.items():
        x = x.slice(axis, range(max(0, -left), before[axis] - max(0, -right)))
        middle = range(max(0, left), after[axis] - max(0, right))
        edges = range(middle.start), range(middle.stop, after[axis])
        boxes += [Box({**inside, axis: edge}, fill) for edge in edges if edge]
        inside[axis] = middle
    layout.add(boxes_job(layout, group, x.order, [*boxes, Box(inside, lambda f: f.load(x))]))


def add_gather(layout: Layout, group: groups.GatherGroup) -> None:
    x, axis, indices = layout.view(operand(group.node, 0)), group.axis, operand(group.node, 1)
    picked, inner = shape_of(indices), x.shape[axis + 1 :]
    start = group.index or 0
    rest = x.slice(axis, range(start, start + 1)).reshape(
        [*x.shape[:axis], *[1] * len(picked), *inner]
    )
    if group.index is not None and not group.epilogue:
        layout.views[group.result] = rest
        return

    def load(f: Formula) -> Term:
        if group.index is not None:
            return f.load(rest)
        return _pick(f, rest, f.term(indices, [*picked, *[1] * len(inner)]), x, axis)

    # The indices' axes take the place of the one that they index.
    order: list[int] = []
    for each in x.order:
        if each == axis:
            order += range(axis, axis + len(picked))
        else:
            order.append(each if each < axis else each + len(picked) - 1)
    layout.add(boxes_job(layout, group, order, [Box({}, load)]))


def add_gather_elements(layout: Layout, group: groups.GatherElementsGroup) -> None:
    x, axis, indices = layout.view(operand(group.node, 0)), group.axis, operand(group.node, 1)
    picked = shape_of(indices)
    rest = replace(x, shape=(*picked[:axis], 1, *picked[axis + 1 :]))
    box = Box({}, lambda f: _pick(f, rest, f.term(indices), x, axis))
    layout.add(boxes_job(layout, group, range(len(picked)), [box]))


def position_in(size: int, index: Term) -> Term:
    """An index as a position in an axis. A wrong one gives any, as a check reports it."""
    return (index < 0).choose(index + size, index).clip(0, size - 1).cast(INT32)


def _pick(f: Formula, rest: View, indices: Term, x: View, axis: int) -> Term:
    """`rest`, moved along an axis of x."""
    return f.load(rest, position_in(x.shape[axis], indices) * x.strides[axis])
