"""Removes nodes that hand on their input unchanged, and merges repeated casts and clamps."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    is_pure,
    is_shared,
    producer,
    rule,
    static_shape,
)
from tvm_ext.graph.ops import Clip, Gemm, Pad, Resize, Slice, Window
from tvm_ext.graph.query import is_read, operand, optional_operand

_TO_THE_END = 2**31 - 1


def _same_shape(node: ir.Node) -> bool:
    shape = static_shape(node.inputs[0])
    return shape is not None and shape == static_shape(node.outputs[0])


def _all_equal(node: ir.Node, index: int, number: int) -> bool:
    data = constant(optional_operand(node, index))
    return data is not None and bool((data == number).all())


def _adds_no_axes(node: ir.Node, index: int) -> bool:
    """Whether a constant input leaves the first one's shape alone when they broadcast."""
    return static_shape(node.inputs[index]) == () or _same_shape(node)


def _whole_slice(node: ir.Node) -> bool:
    shape = operand(node, 0).shape
    index = None if shape is None else Slice.of(node).index(shape.dims)
    if shape is None or index is None:
        return False
    for part, size in zip(index, shape):
        known = size if isinstance(size, int) else _TO_THE_END
        if range(known)[part] != range(known):
            return False
    return True


def _unit_window(node: ir.Node) -> bool:
    window = Window.of(node)
    return {*window.kernel, *window.strides} == {1} and not any(window.stated_pads)


def _unit_resize(node: ir.Node) -> bool:
    resize = Resize.of(node)
    index = resize.scales_index
    if index is None or resize.moves_unscaled_axes:
        return False
    scales = node.inputs[index]
    by_size = scales is None or static_shape(scales) == (0,)
    return _same_shape(node) if by_size else _all_equal(node, index, 1)


def _zero_pads(node: ir.Node) -> bool:
    return set(Pad.of(node).stated_pads or ()) == {0}


def _keeps_order(node: ir.Node) -> bool:
    perm = attribute(node, "perm")
    return bool(perm) and list(perm) == sorted(perm)


def _single_input(node: ir.Node) -> bool:
    return len(node.inputs) == 1


_PASSES_THROUGH: dict[str, Callable[[ir.Node], bool]] = {
    "AveragePool": _unit_window,
    "And": lambda node: _all_equal(node, 1, True) and _adds_no_axes(node, 1),
    "Cast": lambda node: operand(node, 0).dtype == attribute(node, "to"),
    "Concat": _single_input,
    "Dropout": is_pure,
    "Expand": _same_shape,
    "Flatten": _same_shape,
    "Identity": _single_input,
    "Max": _single_input,
    "MaxPool": _unit_window,
    "Mean": _single_input,
    "Min": _single_input,
    "Or": lambda node: _all_equal(node, 1, False) and _adds_no_axes(node, 1),
    "Pad": _zero_pads,
    "Pow": lambda node: _all_equal(node, 1, 1) and _adds_no_axes(node, 1),
    "ReduceMax": _same_shape,
    "ReduceMean": _same_shape,
    "ReduceMin": _same_shape,
    "ReduceSum": _same_shape,
    "Reshape": _same_shape,
    "Resize": _unit_resize,
    "Slice": _whole_slice,
    "Split": lambda node: len(node.outputs) == 1,
    "Sum": _single_input,
    "Tile": lambda node: _all_equal(node, 1, 1),
    "Transpose": _keeps_order,
}


def bypass(node: ir.Node, value: ir.Value, edit: Editor) -> None:
    """Replace a node by a value that exists already."""
    taken = value.producer() is None or value.is_graph_output()
    # Two names for one tensor take an Identity.
    if not (node.op_type == "Identity" and node.outputs[0].is_graph_output() and taken):
        edit.replace(node, value)


@rule(*_PASSES_THROUGH)
def remove_no_op(node: ir.Node, edit: Editor) -> None:
    """Identity, Dropout, a Reshape to the same shape, a Pad of nothing, …  →  their input"""
    others_read = any(map(is_read, node.outputs[1:]))
    if not others_read and _PASSES_THROUGH[node.op_type](node):
        bypass(node, operand(node, 0), edit)


@rule("Where")
def select_constant(node: ir.Node, edit: Editor) -> None:
    """Where(all true, x, z)  →  x"""
    shape = static_shape(node.outputs[0])
    for index, truth in ((1, True), (2, False)):
        fills = shape is not None and static_shape(node.inputs[index]) == shape
        if fills and _all_equal(node, 0, truth):
            return bypass(node, operand(node, index), edit)


@rule("Gemm")
def drop_unused_bias(node: ir.Node, edit: Editor) -> None:
    """Gemm(a, b, c, beta=0)  →  Gemm(a, b), since not even a NaN in c has any effect"""
    if Gemm.of(node).beta == 0 and optional_operand(node, 2) and edit.opset >= 11:
        edit.replace(node, edit.like(node, *node.inputs[:2], beta=None))


@rule("Cast")
def merge_casts(node: ir.Node, edit: Editor) -> None:
    """Cast(Cast(x))  →  Cast(x), where the first loses nothing"""
    inner = producer(node.inputs[0], "Cast")
    if inner is None:
        return
    first, middle, last = map(dtype_of, (inner.inputs[0], inner.outputs[0], node.outputs[0]))
    if first is None or middle is None or last is None:
        return
    if any(dtype.kind not in "biuf" for dtype in (first, middle, last)):
        return
    widens = first.kind == middle.kind and middle.itemsize >= first.itemsize
    if widens or first.kind == "b":
        edit.replace(node, edit.like(node, inner.inputs[0]))


def _bounds(node: ir.Node) -> tuple[float, float] | None:
    clip = Clip.of(node)
    if clip.low is None or clip.high is None:
        return None
    return (clip.low, clip.high) if clip.low <= clip.high else None


@rule("Relu", "Clip")
def merge_clamps(node: ir.Node, edit: Editor) -> None:
    """Clip(Relu(x)), Relu(Clip(x)), Clip(Clip(x)), Relu(Relu(x))  →  one of them"""
    inner = producer(node.inputs[0], "Relu", "Clip")
    if inner is None:
        return
    first, second = _bounds(inner), _bounds(node)
    dtype = dtype_of(node.outputs[0])
    if first is None or second is None or dtype is None:
        return
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    if (low, high) == first:
        return bypass(node, inner.outputs[0], edit)
    if is_shared(inner.outputs[0]):
        return
    x = inner.inputs[0]
    if edit.opset < 11:
        named = {"min": low, "max": high}
        clip = edit.op("Clip", x, **{k: float(v) for k, v in named.items() if np.isfinite(v)})
    else:
        clip = edit.op(
            "Clip", x, *(np.array(b, dtype) if np.isfinite(b) else None for b in (low, high))
        )
    edit.replace(node, clip)


RULES = (remove_no_op, select_constant, drop_unused_bias, merge_casts, merge_clamps)
