"""Move the axis that an op works along to where the target wants it."""

from collections.abc import Callable, Sequence
from math import prod

import onnx_ir as ir

from tvm_ext.graph import Editor, constant, is_op, is_pure, require, rule
from tvm_ext.graph.ops import Slice, Trait, Window, has_trait, ops_with
from tvm_ext.graph.query import operand
from tvm_ext.profiles import Limit
from tvm_ext.profiles.facts import axes as axes_fact

from ..drafting import (
    Shape,
    around,
    copy_of,
    dims,
    finish,
    ints,
    joined,
    known,
    reduced,
    reshaped,
    sliced,
    swapped,
    transposed,
)

_EXTREMA = ("ReduceMax", "ReduceMin")
_MOST_BRANCHES = 64
_LAST_FOUR_AXES = (-1, -2, -3, -4)


def working_axes(node: ir.Node) -> tuple[int, int]:
    """The first and last axis, counted from the end, of the run that an op works along."""
    found = known(axes_fact.axes(node), "the axis")
    require(found, "it works along no axis")
    return found[0], found[-1]


def sizes_around(value: ir.Value, node: ir.Node) -> Shape:
    """The sizes before, of and after the node's working axes, with no last size of 1."""
    first, last = working_axes(node)
    sizes = around(dims(value), first, last)
    is_last = around(dims(node.inputs[0]), first, last)[2] == 1
    return sizes[:2] if is_last else sizes


def along_axes(
    node: ir.Node, edit: Editor, view: Callable[[ir.Value], ir.Value], axis: int
) -> Sequence[ir.Value]:
    """A copy of a one-axis op on views of its data, whose `axis` is the one to work along.

    The copy keeps that axis even if the original drops it.
    """
    count = len(node.inputs) if is_op(node, "Concat") else 1
    data = [view(operand(node, index)) for index in range(count)]
    rest = list(node.inputs[count:])
    if has_trait(node, Trait.REDUCES):
        return [reduced(edit, node.op_type, data[0], [axis])]
    if is_op(node, "CumSum"):
        return copy_of(edit, node, *data, ints(axis))
    if has_trait(node, Trait.SOFTMAX) and edit.opset < 13:
        require(around(dims(data[0]), axis)[2] == 1, "this opset's Softmax needs the last axis")
    if is_op(node, "LayerNormalization"):
        size = dims(data[0])[axis]
        tail = dims(node.inputs[0])[working_axes(node)[0] :]
        fits = all(v is None or dims(v)[-len(tail) :] == tail for v in rest)
        require(fits and all(v is None or prod(dims(v)) == size for v in rest), "it broadcasts")
        rest = [value and reshaped(edit, value, [size]) for value in rest]
    keep = {"keepdims": 1} if has_trait(node, Trait.SEARCHES) else {}
    ordered = {"sorted": 1} if is_op(node, "TopK") and "sorted" in node.attributes else {}
    return copy_of(edit, node, *data, *rest, axis=axis, **keep, **ordered)


@rule(*ops_with(Trait.ALONG_AXIS) - {"LpNormalization"}, *_EXTREMA)
def move_axis(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """f(x, axis)  →  f along an axis that the target takes, between Reshapes or Transposes"""
    allowed = limit.require.get("axes")
    choices = allowed if isinstance(allowed, list | tuple) else _LAST_FOUR_AXES
    from_end = (axis for axis in choices if isinstance(axis, int) and axis < 0)
    target = known(next((axis for axis in from_end if limit.allows("axes", axis)), None), "an axis")
    shape = dims(node.inputs[0])
    found = known(axes_fact.axes(node), "the axis")
    first, last = working_axes(node)
    if len(found) != last - first + 1:
        kept = [axis for axis in range(len(shape)) if axis - len(shape) not in found]
        gathered = transposed(edit, operand(node, 0), kept + [a % len(shape) for a in found])
        along = list(range(len(kept), len(shape)))
        finish(edit, node, reduced(edit, node.op_type, gathered, along))
        return
    outer, _, inner = around(shape, first, last)
    # A Reshape will do if it leaves the batch at 1, and there is room for the axes that follow.
    reshapes = (target < -1 or inner == 1) and (target > -3 or outer == 1)
    rank = max(4 if reshapes or first != last else len(shape), -target)
    source = first if first == last else -2

    def view(value: ir.Value) -> ir.Value:
        sizes = [1] * rank
        size = around(dims(value), first, last)[1]
        if reshapes:
            sizes[target] = size
            if outer > 1:
                sizes[target - 1] = outer
            if inner > 1:
                sizes[-1] = inner
            return reshaped(edit, value, sizes)
        tail = dims(value) if first == last else (outer, size, inner)
        return swapped(edit, reshaped(edit, value, (*sizes, *tail)[-rank:]), source, target)

    results = along_axes(node, edit, view, target + rank)
    finish(edit, node, *(v if reshapes else swapped(edit, v, source, target) for v in results))


@rule("Slice", "Split", "Softmax", "MatMul")
def merge_outer_axes(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """f(x)  →  Reshape(f(Reshape(x))), with a batch of 1 and the outer axes merged"""
    x = operand(node, 0)
    if is_op(node, "MatMul"):
        require(len(dims(node.inputs[1])) == 2, "the second operand has outer axes too")
        rows = reshaped(edit, x, (1, 1, *around(dims(x), -1)[:2]))
        finish(edit, node, edit.op("MatMul", rows, node.inputs[1]))
        return
    # The view has four axes, and the working axis is the last of them if nothing follows it.
    axis = 3 if len(sizes_around(x, node)) == 2 else 2

    def view(value: ir.Value) -> ir.Value:
        return reshaped(edit, value, (1, 1, *sizes_around(value, node))[-4:])

    if is_op(node, "Slice"):
        dims(node.outputs[0])
        parts = list(known(Slice.of(node).ranges, "the bounds").values())
        require(len(parts) == 1, "it slices several axes")
        finish(edit, node, sliced(edit, view(x), {axis: parts[0]}))
    else:
        finish(edit, node, *along_axes(node, edit, view, axis))


@rule("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "MaxPool")
def split_batch(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """f(x)  →  Concat(f(x[0:1]), f(x[1:2]), …)"""
    x = operand(node, 0)
    count = dims(x)[0]
    require(is_pure(node) and len(node.outputs) == 1, "it has several outputs")
    if count == 1:
        return
    require(count <= _MOST_BRANCHES, f"it would take more than {_MOST_BRANCHES} branches")
    samples = [sliced(edit, x, {0: range(i, i + 1)}) for i in range(count)]
    edit.replace(node, joined(edit, [edit.like(node, s, *node.inputs[1:]) for s in samples], 0))


@rule("BatchNormalization", "Conv")
def add_height_axis(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A BatchNormalization of any rank, or a 1-D Conv  →  the same on four axes"""
    x = operand(node, 0)
    shape = dims(x)
    if len(shape) == 4 or len(node.outputs) > 1 or (is_op(node, "Conv") and len(shape) != 3):
        return
    view = reshaped(edit, x, (*shape[:2], 1, prod(shape[2:])))
    if is_op(node, "BatchNormalization"):
        finish(edit, node, edit.like(node, view, *node.inputs[1:]))
        return
    weights = known(constant(node.inputs[1]), "the weights")[:, :, None]
    window = Window.of(node)
    before, after = window.stated_pads
    lifted = {
        "kernel_shape": [1, *window.kernel],
        "strides": [1, *window.strides],
        "dilations": [1, *window.dilations],
        "pads": [0, before, 0, after],
    }
    lifted = {name: values for name, values in lifted.items() if name in node.attributes}
    finish(edit, node, edit.like(node, view, weights, *node.inputs[2:], **lifted))
