"""Merges and cancels the ops that only move data."""

from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, is_op, is_shared, producer, rank_of, rule, static_shape
from tvm_ext.graph.evaluate import RESHAPING_OPS
from tvm_ext.graph.query import ints_of, is_constant, operand, permutation_of, slices_of

_POINTWISE = frozenset(
    {"Abs", "Add", "Cast", "Ceil", "Clip", "Cos", "Div", "Elu", "Erf", "Exp", "Floor", "Gelu"}
    | {"HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish", "Mul", "Neg", "Pow", "Reciprocal"}
    | {"Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Sqrt", "Sub", "Tanh"}
)
_LONGEST_POINTWISE_RUN = 4
_LARGEST_INDEX = 2**63 - 1


def is_view(node: ir.Node | None) -> bool:
    """Whether the node keeps its input's elements in their order."""
    if node is None or not is_op(node, "Transpose"):
        return is_op(node, *RESHAPING_OPS)
    shape, perm = operand(node, 0).shape, permutation_of(node)
    if shape is None or perm is None:
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def reshape_target(node: ir.Node) -> list[int] | None:
    """A shape for Reshape that gives the view's result from any tensor of the same elements."""
    shape = node.outputs[0].shape
    if shape is not None:
        sizes = [dim if isinstance(dim, int) else -1 for dim in shape]
        if 0 not in sizes and sizes.count(-1) <= 1:
            return sizes
    given = ints_of(node, "shape", 1) if node.op_type == "Reshape" else None
    return given if given and 0 not in given else None


def _through_pointwise(value: ir.Value) -> tuple[ir.Node | None, list[ir.Node]]:
    """The node behind a run of unshared ops that treat every element alike, and that run."""
    run: list[ir.Node] = []
    node = value.producer()
    while node is not None and node.op_type in _POINTWISE and node.domain == "":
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


@rule("Transpose", *RESHAPING_OPS)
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
    axis = attribute(node, "axis", 1) % rank

    def joins(value: ir.Value) -> bool:
        inner = producer(value, "Concat")
        return bool(inner and attribute(inner, "axis", 1) % rank == axis and not is_shared(value))

    readers = node.outputs[0].consumers() if joins(node.outputs[0]) else ()
    if any(is_op(r, "Concat") and attribute(r, "axis", 1) % rank == axis for r in readers):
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
    shape, middle = operand(inner, 0).shape, inner.outputs[0].shape
    if shape is None or middle is None:
        return
    outer_index, inner_index = slices_of(node, middle.dims), slices_of(inner, shape.dims)
    if outer_index is None or inner_index is None:
        return
    rows = []
    for axis, (size, first, second) in enumerate(zip(shape, inner_index, outer_index)):
        part: Any = second if first == slice(None) else first
        if slice(None) not in (first, second):
            part = range(size)[first][second] if isinstance(size, int) else None
            if not part:
                return
            # A stop of -1 would count from the end.
            part = slice(part.start, part.stop if part.stop >= 0 else -_LARGEST_INDEX, part.step)
        if part != slice(None):
            rows.append((part.start, part.stop, axis, part.step))
    if rows:
        columns = (np.array(column, np.int64) for column in zip(*rows))
        edit.replace(node, edit.op("Slice", inner.inputs[0], *columns))


@rule("Gemm")
def transpose_in_gemm(node: ir.Node, edit: Editor) -> None:
    """Gemm(Transpose(a), b)  →  Gemm(a, b, transA)"""
    for index, flag in enumerate(("transA", "transB")):
        inner = producer(node.inputs[index], "Transpose")
        if inner and permutation_of(inner) == [1, 0] and not edit.graph.meta.get("separate_bias"):
            inputs = list(node.inputs)
            inputs[index] = inner.inputs[0]
            flipped = {flag: 1 - attribute(node, flag, 0)}
            return edit.replace(node, edit.like(node, *inputs, **flipped))


RULES = (merge_transposes, merge_reshapes, merge_concats, merge_slices, transpose_in_gemm)
