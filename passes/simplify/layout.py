"""Merges and cancels the ops that only move data."""

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, is_op, is_shared, producer, rank_of, rule, static_shape
from tvm_ext.graph.ops import (
    Gemm,
    Slice,
    Trait,
    axis_of,
    ints_of,
    is_view,
    ops_with,
    permutation_of,
)
from tvm_ext.graph.query import Dim, is_constant, operand

# Movements merge across arithmetic only. Masks and quantizers stay where the exporter put them.
_ARITHMETIC = ops_with(Trait.POINTWISE).difference(
    ops_with(Trait.LOGICAL), ops_with(Trait.QUANTIZES), ops_with(Trait.VIEW)
)
_LONGEST_POINTWISE_RUN = 4
_LARGEST_INDEX = 2**63 - 1
_WHOLE = slice(None)


def reshape_target(node: ir.Node) -> list[int] | None:
    """A shape for Reshape that gives the view's result from any tensor of the same elements."""
    shape = node.outputs[0].shape
    if shape is not None:
        sizes = [dim if isinstance(dim, int) else -1 for dim in shape]
        if 0 not in sizes and sizes.count(-1) <= 1:
            return sizes
    given = ints_of(node, "shape", 1) if node.op_type == "Reshape" else None
    return list(given) if given and 0 not in given else None


def _through_pointwise(value: ir.Value) -> tuple[ir.Node | None, list[ir.Node]]:
    """The node behind a run of unshared ops that treat every element alike, and that run."""
    run: list[ir.Node] = []
    node = value.producer()
    while node is not None and node.op_type in _ARITHMETIC and node.domain == "":
        others = [each for each in node.inputs[1:] if each is not None]
        scalars = all(is_constant(each) and static_shape(each) == () for each in others)
        if not scalars or is_shared(node.outputs[0]) or len(run) == _LONGEST_POINTWISE_RUN:
            break
        run.append(node)
        node = operand(node, 0).producer()
    return node, run[::-1]


def _repeat(run: list[ir.Node], x: ir.Value, edit: Editor) -> ir.Value:
    for node in run:
        x = edit.like(node, x, *node.inputs[1:])
    return x


@rule("Transpose")
def merge_transposes(node: ir.Node, edit: Editor) -> None:
    """Transpose(f(Transpose(x)))  →  Transpose(f(x)) or f(x), for pointwise f or none"""
    inner, run = _through_pointwise(operand(node, 0))
    if inner is None or not is_op(inner, "Transpose"):
        return
    first, second = permutation_of(inner), permutation_of(node)
    if first is None or second is None:
        return
    perm = [first[axis] for axis in second]
    result = _repeat(run, operand(inner, 0), edit)
    edit.replace(node, result if perm == sorted(perm) else edit.transpose(result, perm))


@rule("Transpose", *ops_with(Trait.RESHAPES))
def merge_reshapes(node: ir.Node, edit: Editor) -> None:
    """Reshape(f(Reshape(x)))  →  Reshape(f(x)); likewise Flatten, Squeeze, Unsqueeze"""
    inner, run = _through_pointwise(operand(node, 0))
    if inner is None or not is_view(inner) or not is_view(node):
        return
    target = reshape_target(node)
    if target is not None:
        result = _repeat(run, operand(inner, 0), edit)
        unchanged = static_shape(result) == tuple(target)
        edit.replace(node, result if unchanged else edit.reshape(result, target))


@rule("Concat")
def merge_concats(node: ir.Node, edit: Editor) -> None:
    """Concat(Concat(a, b), c, empty)  →  Concat(a, b, c)"""
    rank = rank_of(node.outputs[0])
    if not rank:
        return
    axis = axis_of(node) % rank

    def is_alike(other: ir.Node | None) -> bool:
        return other is not None and is_op(other, "Concat") and axis_of(other) % rank == axis

    def joins(value: ir.Value) -> bool:
        return is_alike(value.producer()) and not is_shared(value)

    if joins(node.outputs[0]) and any(map(is_alike, node.outputs[0].consumers())):
        return  # The last of a nest takes all of it at once.
    parts: list[ir.Value] = []
    pending = [value for value in reversed(node.inputs) if value is not None]
    while pending:
        value = pending.pop()
        inner = value.producer()
        if inner is not None and joins(value) and len(value.uses()) == 1:
            pending += [each for each in reversed(inner.inputs) if each is not None]
        elif value.shape is None or len(value.shape) != rank or value.shape[axis] != 0:
            parts.append(value)
    if parts and tuple(parts) != tuple(node.inputs):
        edit.replace(node, edit.like(node, *parts))


@rule("Slice")
def merge_slices(node: ir.Node, edit: Editor) -> None:
    """Slice(Slice(x))  →  Slice(x)"""
    inner = producer(node.inputs[0], "Slice")
    if inner is None or edit.opset < 10 or is_shared(inner.outputs[0]):
        return
    shape = operand(inner, 0).shape
    middle = inner.outputs[0].shape
    if shape is None or middle is None:
        return
    outer_index = Slice.of(node).index(middle.dims)
    inner_index = Slice.of(inner).index(shape.dims)
    if outer_index is None or inner_index is None:
        return
    rows = []
    for axis, (size, first, second) in enumerate(zip(shape, inner_index, outer_index)):
        part = _composed(first, second, size)
        if part is None:
            return
        if part != _WHOLE:
            rows.append((part.start, part.stop, axis, part.step))
    if rows:
        columns = (np.array(column, np.int64) for column in zip(*rows))
        edit.replace(node, edit.op("Slice", inner.inputs[0], *columns))


def _composed(first: slice, second: slice, size: Dim) -> slice | None:
    """One slice of an axis for two in a row. None if it needs an unknown size, or is empty."""
    if _WHOLE in (first, second):
        return second if first == _WHOLE else first
    kept = range(size)[first][second] if isinstance(size, int) else None
    if not kept:
        return None
    # A stop of -1 would count from the end.
    return slice(kept.start, kept.stop if kept.stop >= 0 else -_LARGEST_INDEX, kept.step)


@rule("Gemm")
def transpose_in_gemm(node: ir.Node, edit: Editor) -> None:
    """Gemm(Transpose(a), b)  →  Gemm(a, b, transA)"""
    for index, flag in enumerate(("transA", "transB")):
        inner = producer(node.inputs[index], "Transpose")
        if inner and permutation_of(inner) == [1, 0] and not edit.graph.meta.get("separate_bias"):
            inputs = list(node.inputs)
            inputs[index] = inner.inputs[0]
            flipped = {flag: int(not Gemm.of(node).transposes[index])}
            return edit.replace(node, edit.like(node, *inputs, **flipped))


RULES = (merge_transposes, merge_reshapes, merge_concats, merge_slices, transpose_in_gemm)
