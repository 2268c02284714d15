"""Lays out the kernels that have one form. Each sees its tensors in a few axes of its own."""

from ....dtypes import BOOL
from ....graph.query import operand
from ...scatter import INDEX, OLD, UPDATE, Scatter
from ...terms import Term
from ..match import groups
from ..values import shape_of, working_type
from ..view import View
from .jobs import FixedJob
from .movement import position_in
from .state import Layout

_CHANNELS_LAST = [0, 2, 3, 1]


def add_lines(layout: Layout, group: groups.LineGroup) -> None:
    def as_the_kernel_sees(view: View) -> View:
        if group.backwards:
            view = view.slice(1, range(view.shape[1])[::-1])
        return view.transpose([2, 1, 0]) if group.swaps else view

    outer, _, inner = group.shape
    source = layout.reshape(layout.view(operand(group.node, 0)), group.shape)
    results = []
    for value in group.node.outputs:
        result = layout.views[value] = View.new(working_type(value), shape_of(value))
        results.append(result.reshape([outer, result.size // (outer * inner), inner]))
    seen = tuple(map(as_the_kernel_sees, results))
    layout.add(FixedJob(group.kernel, (as_the_kernel_sees(source),), seen))


def add_determinant(layout: Layout, group: groups.DeterminantGroup) -> None:
    batch, size = group.kernel.batch, group.kernel.size
    source = layout.reshape(layout.view(operand(group.node, 0)), [batch, size, size])
    result = layout.views[group.result] = View.new(
        working_type(group.result), shape_of(group.result)
    )
    layout.add(FixedJob(group.kernel, (source,), (result.reshape([batch]),)))


def add_boxes(layout: Layout, group: groups.BoxGroup) -> None:
    images, boxes, owners = (layout.view(operand(group.node, index)) for index in range(3))
    dtype = working_type(group.result)
    if images.shape[1] > 1 and images.strides[1] != 1:
        images = layout.copy(images, _CHANNELS_LAST, dtype)
    result = layout.views[group.result] = View.new(dtype, shape_of(group.result), _CHANNELS_LAST)
    operands = images.move_last(1), boxes, owners
    layout.add(FixedJob(group.kernel, operands, (result.move_last(1),)))


def add_scatter(layout: Layout, group: groups.ScatterGroup) -> None:
    data, indices, updates = (layout.view(operand(group.node, index)) for index in range(3))
    dtype = working_type(group.result)
    old, update = Term.result(dtype, OLD), Term.result(dtype, UPDATE)
    operation = group.reduction
    if dtype is BOOL and operation != "none":
        operation = "or" if operation in ("add", "max") else "and"
    kernel = Scatter(
        layout.cpu,
        shape=data.shape,
        updates=updates.shape,
        axis=group.axis,
        position=position_in(data.shape[group.axis], Term.result(indices.dtype, INDEX)),
        merge=update if operation == "none" else old.apply(operation, update),
    )
    result = layout.views[group.result] = View.new(dtype, data.shape)
    layout.add(FixedJob(kernel, (data, indices, updates), (result,)))
