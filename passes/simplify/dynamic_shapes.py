"""Folds shape arithmetic on tensors of which only some sizes are known.

A size is identified by the tensor and axis that it was read from. Symbolic names are not trusted:
exporters give one name to dimensions that differ.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, constant, dtype_of, is_op, rule, static_shape
from tvm_ext.graph.ops import Slice, Trait, has_trait, measured_axes
from tvm_ext.graph.query import is_constant, operand

# A number, the tensor and axis that hold it, or None if it is unknown.
Size = int | tuple[ir.Value, int] | None

_LONGEST_SHAPE = 16
_DEEPEST = 8


def sizes_in(value: ir.Value | None, depth: int = _DEEPEST) -> list[Size] | None:
    """What is known of each element of a short integer vector or scalar."""
    if value is None or value.dtype not in (ir.DataType.INT64, ir.DataType.INT32):
        return None
    shape = static_shape(value)
    if shape is None or len(shape) > 1 or sum(shape) > _LONGEST_SHAPE:
        return None
    data = constant(value)
    if data is not None:
        return data.reshape(-1).tolist()
    node = value.producer()
    found = _sizes_from(node, depth - 1) if node and depth and node.domain == "" else None
    return found if found is not None else [None] * (shape[0] if shape else 1)


def _sizes_from(node: ir.Node, depth: int) -> list[Size] | None:
    if node.op_type == "Shape":
        x = operand(node, 0)
        if x.shape is None:
            return None
        every = [dim if isinstance(dim, int) else (x, axis) for axis, dim in enumerate(x.shape)]
        return list(every[measured_axes(node)])
    if node.op_type == "Concat" and len(node.inputs) <= _LONGEST_SHAPE:
        joined: list[Size] = []
        for value in node.inputs:
            part = sizes_in(value, depth)
            if part is None:
                return None
            joined += part
        return joined
    if not is_op(node, "Gather", "Slice", "Cast") and not has_trait(node, Trait.RESHAPES):
        return None
    sizes = sizes_in(node.inputs[0], depth)
    if sizes is None:
        return None
    if node.op_type == "Gather":
        indices = constant(node.inputs[1])
        if indices is None or not all(-len(sizes) <= i < len(sizes) for i in indices.flat):
            return None
        return [sizes[index] for index in indices.flat]
    if node.op_type == "Slice":
        index = Slice.of(node).index([len(sizes)])
        return None if index is None else sizes[index[0]]
    if node.op_type == "Cast" and any(isinstance(n, int) and abs(n) >= 2**31 for n in sizes):
        return None
    return sizes


def _some_sizes_in(value: ir.Value) -> list[Size] | None:
    return sizes_in(value) or None


@rule("Gather", "Slice")
def fold_known_sizes(
    node: ir.Node,
    edit: Editor,
    sizes_of: Callable[[ir.Value], Sequence[object] | None] = _some_sizes_in,
) -> None:
    """Shape(x)[i]  →  constant, where that size is known though others are not

    `sizes_of` gives what is known of each element of a value: a number, or anything else.
    """
    result = node.outputs[0]
    sizes = sizes_of(result)
    if sizes is not None and all(isinstance(size, int) for size in sizes):
        data = np.array(sizes, dtype_of(result)).reshape(static_shape(result) or ())
        edit.replace(node, edit.constant(data))


@rule("Reshape")
def fix_reshape_target(node: ir.Node, edit: Editor) -> None:
    """Reshape(x, [Shape(x)[0], 12, 32])  →  Reshape(x, [0, 12, 32]); one unknown size  →  −1"""
    if len(node.inputs) < 2 or is_constant(node.inputs[1]):
        return
    x = operand(node, 0)
    sizes = sizes_in(node.inputs[1])
    if sizes is None or (attribute(node, "allowzero", 0) and 0 in sizes):
        return
    target = [0 if size == (x, axis) else size for axis, size in enumerate(sizes)]
    known = [size for size in target if isinstance(size, int)]
    # Beside a copied size, -1 would have no answer for an empty batch.
    inferable = len(known) == len(target) - 1 and all(size > 0 for size in known)
    if len(known) == len(target) or inferable:
        edit.replace(node, edit.reshape(x, [n if isinstance(n, int) else -1 for n in target]))


RULES = (fold_known_sizes, fix_reshape_target)
