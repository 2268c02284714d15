"""Emits the elementwise kernel: for formulas, and for ops that only rearrange data."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...graph import dtype_of, is_op
from ..elementwise import Elementwise
from ..terms import Term
from .anchors import Group
from .formula import Formula
from .lowering import Call, Lowering, new_view, shape_of, working_type
from .view import View

# A box of the result, as a range for some of its axes, and the anchor's term inside it.
Part = tuple[dict[int, range], Callable[[Formula], Term]]


def _new_result(lowering: Lowering, group: Group, natural: Sequence[int]) -> View:
    result = group.result
    last_use = result in lowering.exposed and not result.uses()
    dtype = str(dtype_of(result)) if last_use else working_type(result)
    lowering.views[result] = new_view(dtype, shape_of(result), group.layout(lowering, natural))
    return lowering.views[result]


def lower_formula(lowering: Lowering, group: Group) -> None:
    formula, call = Formula(lowering), Call()
    result, axes = shape_of(group.result), group.axes or ()
    addends = math.prod(group.shape[axis] for axis in axes)
    term = formula.finished(formula.translate(group.nodes), addends=addends)
    squeezed = len(result) < len(group.shape)
    shape = (
        [1 if axis in axes else size for axis, size in enumerate(group.shape)]
        if squeezed
        else result
    )
    everything = np.broadcast_shapes(tuple(shape), *(view.shape for view in formula.views))
    largest = max(formula.views, key=_distinct_elements, default=None)
    order = largest.broadcast(everything).order if largest else list(range(len(shape)))
    if squeezed:
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        order = [kept.index(axis) for axis in order if axis in kept]
    output = _new_result(lowering, group, order)
    piece = lowering.piece(call, term, formula.views, output.reshape(shape), axes)
    lowering.emit(Elementwise(lowering.cpu, (piece,)), call, [output.buffer])


def _distinct_elements(view: View) -> int:
    return int(np.prod([size for size, stride in zip(view.shape, view.strides) if stride]))


def lower_parts(
    lowering: Lowering, group: Group, order: Sequence[int], parts: Sequence[Part]
) -> None:
    """One kernel that fills the result box by box, and applies the group's nodes to each."""
    slotted = is_op(group.last, "Concat") and group.last.inputs[0] in lowering.slots
    output, call, pieces = _new_result(lowering, group, order), Call(), []
    for box, raw in parts:

        def inside(view: View, box: dict[int, range] = box) -> View:
            view = view.broadcast(output.shape)
            for axis, positions in box.items():
                view = view.slice(axis, positions)
            return view

        own = Formula(lowering)
        term = raw(own)
        fused = Formula(lowering, first=len(own.views))
        term = group.finish(fused, term)
        views = [*own.views, *map(inside, fused.views)]
        pieces.append(lowering.piece(call, term, views, inside(output)))
    lowering.emit(Elementwise(lowering.cpu, tuple(pieces), slotted), call, [output.buffer])
