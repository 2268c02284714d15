"""Reductions and scans in terms of the few that a target has."""

from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    is_op,
    producer,
    require,
    rule,
    sole_consumer,
    static_shape,
)
from tvm_ext.graph.ops import Reduce, Trait, ops_with
from tvm_ext.graph.query import operand, optional_operand
from tvm_ext.profiles import Limit

from ..drafting import (
    arithmetic,
    around,
    dims,
    finish,
    float_type,
    ints,
    known,
    mixed,
    reduced,
    require_small,
    reshaped,
    sliced,
    transposed,
    typed_like,
)
from .axes import working_axes

_LARGEST_HALF = 65504
_ARITHMETIC = ("Add", "Clip", "Div", "Log", "Max", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub")


def _axes(node: ir.Node) -> list[int]:
    axes = known(Reduce.of(node).axes, "the axes")
    require(axes, "it reduces no axis")
    return list(axes)


@rule("GlobalAveragePool", "ReduceMean", "ReduceSum")
def reduce_by_matmul(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """ReduceMean(x)  →  MatMul(x, a column of 1 / n), and likewise a sum"""
    x = operand(node, 0)
    axes = _axes(node)
    dtype = float_type(x)
    shape = dims(x)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows, count, _ = around(tuple(shape[a] for a in kept + axes), len(kept), -1)
    require_small(count)
    weight = 1 if is_op(node, "ReduceSum") else 1 / count
    require(weight >= np.finfo(dtype).tiny, "1 / n underflows")
    column = np.full((count, 1), weight, dtype)

    def as_rows(value: ir.Value) -> ir.Value:
        return reshaped(edit, transposed(edit, value, kept + axes), (1, rows, count))

    if dtype.itemsize >= 4:
        finish(edit, node, edit.op("MatMul", as_rows(x), column))
        return
    # Runtimes keep a run of arithmetic in float32, but a Reshape rounds to half precision. So
    # the moves go around the whole of Sqrt(mean(x²) + ε), whose middle may not fit in that.
    product = producer(x, "Exp", "Mul", "Pow")
    if product and all(_is_scalar(v) or static_shape(v) == shape for v in product.inputs):
        moved = {v: as_rows(v) for v in product.inputs if v and not _is_scalar(v)}
        terms = _applied(edit, product, moved)
    else:
        terms = as_rows(x)
    result = edit.op("MatMul", terms, column)
    while reader := _scalar_step_after(node):
        result = _applied(edit, reader, {node.outputs[0]: result})
        node = reader
    finish(edit, node, result)


def _is_scalar(value: ir.Value | None) -> bool:
    data = constant(value)
    return data is not None and data.size == 1


def _scalar_step_after(node: ir.Node) -> ir.Node | None:
    """The only reader of the node's result, if it does the same arithmetic on each element."""
    result = node.outputs[0]
    reader = sole_consumer(result)
    if reader is None or reader.graph is not node.graph or not is_op(reader, *_ARITHMETIC):
        return None
    return reader if all(v in (None, result) or _is_scalar(v) for v in reader.inputs) else None


def _applied(edit: Editor, node: ir.Node, moved: dict[ir.Value, ir.Value]) -> ir.Value:
    """A pointwise node on operands in another shape. Its other operands are scalars."""
    return edit.like(node, *(v and (moved.get(v) or reshaped(edit, v, ())) for v in node.inputs))


@rule(
    *("GlobalLpPool", "GlobalMaxPool", "LogSoftmax", "ReduceL1", "ReduceL2", "ReduceLogSum"),
    *("ReduceLogSumExp", "ReduceSumSquare"),
)
def spell_out_reduction(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """ReduceL1(x)  →  ReduceSum(Abs(x)), and likewise the other compound reductions"""
    x = operand(node, 0)
    op = node.op_type
    keep = int(Reduce.of(node).keepdims)
    if op == "LogSoftmax":
        first, last = working_axes(node)
        axes = [axis + len(known(x.shape, "the rank")) for axis in range(first, last + 1)]
    else:
        axes = _axes(node)
    if op not in ("ReduceL1", "ReduceSumSquare"):
        float_type(x)

    def total(value: ir.Value, keep: int = keep) -> ir.Value:
        return reduced(edit, "ReduceSum", value, axes, keep)

    is_half = dtype_of(x) == np.float16
    if is_half and op not in ("GlobalMaxPool", "ReduceL1", "ReduceSumSquare"):
        count = prod(dims(x)[axis] for axis in axes)
        require(count <= _LARGEST_HALF, "its sum could overflow in half precision")
    if op == "GlobalMaxPool":
        result = reduced(edit, "ReduceMax", x, axes)
    elif is_half and op in ("GlobalLpPool", "ReduceL2", "ReduceLogSum"):
        finish(edit, node, _relative_to_peak(edit, node, axes))
        return
    elif op == "GlobalLpPool":
        p = attribute(node, "p", 2)
        result = arithmetic(
            edit, "Pow", total(arithmetic(edit, "Pow", edit.op("Abs", x), p)), 1 / p
        )
    elif op == "ReduceL1":
        result = total(edit.op("Abs", x))
    elif op == "ReduceLogSum":
        result = edit.op("Log", total(x))
    elif op in ("ReduceL2", "ReduceSumSquare"):
        result = total(edit.op("Mul", x, x))
        result = edit.op("Sqrt", result) if op == "ReduceL2" else result
    else:
        # Taking out the maximum keeps Exp from overflowing.
        peak = reduced(edit, "ReduceMax", x, axes)
        shifted = edit.op("Sub", x, peak)
        log = edit.op("Log", total(edit.op("Exp", shifted), keep=1))
        if op == "ReduceLogSumExp":
            finish(edit, node, edit.op("Add", log, peak))
            return
        result = edit.op("Sub", shifted, log)
    edit.replace(node, result)


def _relative_to_peak(edit: Editor, node: ir.Node, axes: list[int]) -> ir.Value:
    """A norm or a log of a sum, from terms of at most 1, whose sum cannot leave half precision."""
    x = operand(node, 0)
    size = edit.op("Abs", x)
    peak = reduced(edit, "ReduceMax", size, axes)
    peak = arithmetic(edit, "Max", peak, np.finfo(np.float16).tiny)
    if is_op(node, "ReduceLogSum"):
        total = reduced(edit, "ReduceSum", edit.op("Div", x, peak), axes)
        return edit.op("Add", edit.op("Log", total), edit.op("Log", peak))
    p = attribute(node, "p", 2)
    powers = arithmetic(edit, "Pow", edit.op("Div", size, peak), p)
    root = arithmetic(edit, "Pow", reduced(edit, "ReduceSum", powers, axes), 1 / p)
    return edit.op("Mul", root, peak)


@rule("ReduceProd")
def product_by_halving(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """ReduceProd(x)  →  the first half times the second, until one element is left"""
    value = operand(node, 0)
    for axis in _axes(node):
        odd = []
        while (size := dims(value)[axis]) > 1:
            half = size // 2
            if size % 2:
                odd.append(sliced(edit, value, {axis: range(size - 1, size)}))
            halves = (sliced(edit, value, {axis: range(at, at + half)}) for at in (0, half))
            value = edit.op("Mul", *halves)
        value = reduce(lambda a, b: edit.op("Mul", a, b), odd, value)
    finish(edit, node, value)


@rule("CumSum")
def cumsum_by_matmul(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """CumSum(x)  →  MatMul(x, a triangle of ones)"""
    x = operand(node, 0)
    axis, _ = working_axes(node)
    size = dims(x)[axis]
    require_small(size, size)
    triangle = np.triu(np.ones((size, size), bool), attribute(node, "exclusive", 0))
    edit.replace(node, mixed(edit, x, axis, triangle.T if attribute(node, "reverse") else triangle))


@rule(*ops_with(Trait.SEARCHES))
def first_index_of_reversed(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """The last index of the maximum  →  n − 1 − the first index in the reversed tensor"""
    if attribute(node, "select_last_index"):
        x = operand(node, 0)
        axis = working_axes(node)[0] + len(dims(x))
        last = dims(x)[axis] - 1
        backwards = sliced(edit, x, {axis: range(last, -1, -1)})
        found = edit.like(node, backwards, select_last_index=None)
        edit.replace(node, edit.op("Sub", ints(last), found))


@rule("Hardmax")
def hardmax_by_argmax(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Hardmax(x)  →  Cast(ArgMax(x) = [0, 1, …])"""
    x = operand(node, 0)
    shape = around(dims(x), *working_axes(node))
    found = edit.op("ArgMax", reshaped(edit, x, shape), axis=1)
    matches = edit.op("Equal", found, ints(range(shape[1])).reshape(1, -1, 1))
    finish(edit, node, edit.op("Cast", matches, to=x.dtype))


@rule("Trilu")
def triangle_by_mask(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Trilu(x)  →  Where(a constant triangle, x, 0)"""
    x = operand(node, 0)
    given = optional_operand(node, 1)
    offset = 0 if given is None else known(constant(given), "the diagonal").item()
    require_small(*dims(x)[-2:])
    triangle = np.triu if attribute(node, "upper", 1) else np.tril
    mask = triangle(np.ones(dims(x)[-2:], bool), offset)
    zero = typed_like(x, 0)
    is_mask = zero.dtype == bool
    edit.replace(node, edit.op("And", x, mask) if is_mask else edit.op("Where", mask, x, zero))
