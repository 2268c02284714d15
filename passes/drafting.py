"""Drafting nodes in whatever opset the graph has, and the facts that repairs insist on."""

from collections.abc import Sequence
from math import prod
from typing import TypeVar

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, constant, dtype_of, producer, require, static_shape
from tvm_ext.graph.editor import Operand
from tvm_ext.graph.ops import SPATIAL_START, Window

T = TypeVar("T")
Shape = tuple[int, ...]
# No repair makes a table with more elements than this.
LARGEST_TABLE = 1 << 24


def known(found: T | None, what: str) -> T:
    """What was found. Declines if it is None."""
    if found is None:
        raise Declined(f"{what} must be known before the model runs")
    return found


def dims(value: ir.Value | None) -> Shape:
    """The value's shape. Declines unless it is static and holds some elements."""
    shape = static_shape(value)
    if shape is None:
        raise Declined("a shape is not fixed; give the input shapes with --shape")
    require(0 not in shape, "a tensor is empty")
    return shape


def float_type(value: ir.Value | None) -> np.dtype:
    """The value's type. Declines unless it is a float."""
    dtype = known(dtype_of(value), "the type")
    require(dtype.kind == "f", "the rewrite is exact for floats only")
    return dtype


def typed_like(value: ir.Value, data: npt.ArrayLike) -> np.ndarray:
    return np.asarray(data, known(dtype_of(value), "the type"))


def require_small(*sizes: int) -> None:
    require(prod(sizes) <= LARGEST_TABLE, "it would take too large a constant")


def ints(values: npt.ArrayLike) -> np.ndarray:
    return np.array(values, np.int64)


def reshaped(edit: Editor, value: ir.Value, shape: Sequence[int]) -> ir.Value:
    """The value in another shape, read from before any Reshape that it came through."""
    if static_shape(value) == tuple(shape):
        return value
    data = constant(value)
    if data is not None:
        return edit.constant(data.reshape(shape))
    earlier = producer(value, "Reshape")
    if earlier is not None and earlier.inputs[0] is not None:
        value = earlier.inputs[0]
    return value if static_shape(value) == tuple(shape) else edit.reshape(value, shape)


def transposed(edit: Editor, value: ir.Value, perm: Sequence[int]) -> ir.Value:
    if list(perm) == sorted(perm):
        return value
    data = constant(value)
    if data is not None:
        return edit.constant(data.transpose(perm).copy())
    return edit.transpose(value, perm)


def swapped(edit: Editor, value: ir.Value, first: int, second: int) -> ir.Value:
    perm = list(range(len(known(value.shape, "the rank"))))
    perm[first], perm[second] = perm[second], perm[first]
    return transposed(edit, value, perm)


def finish(edit: Editor, node: ir.Node, *results: ir.Value) -> None:
    """Replace a node by values that hold its outputs' elements in order, in any shape."""
    edit.replace(node, *(reshaped(edit, v, dims(old)) for old, v in zip(node.outputs, results)))


def around(shape: Shape, first: int, last: int | None = None) -> tuple[int, int, int]:
    """The sizes before, of and after an axis, or a run of axes."""
    first %= len(shape)
    last = first if last is None else last % len(shape)
    return prod(shape[:first]), prod(shape[first : last + 1]), prod(shape[last + 1 :])


def copy_of(
    edit: Editor, node: ir.Node, *inputs: Operand, **attributes: object
) -> Sequence[ir.Value]:
    """The outputs of a copy of the node with other inputs. An attribute of None is dropped."""
    merged = {**node.attributes, **attributes}
    return edit.node(node.op_type, inputs, merged, len(node.outputs)).outputs


def sliced(edit: Editor, value: ir.Value, parts: dict[int, range]) -> ir.Value:
    shape = dims(value)
    parts = {axis: part for axis, part in parts.items() if part != range(shape[axis])}
    if not parts:
        return value
    starts = [part[0] for part in parts.values()]
    steps = [part.step if len(part) > 1 else 1 for part in parts.values()]
    ends = [part[-1] + (1 if step > 0 else -1) for part, step in zip(parts.values(), steps)]
    ends = [end if end >= 0 else -shape[axis] - 1 for axis, end in zip(parts, ends)]
    strided = any(step != 1 for step in steps)
    if edit.opset >= 10:
        lists = [starts, ends, list(parts)]
        if strided:
            lists.append(steps)
        return edit.op("Slice", value, *map(ints, lists))
    if not strided:
        return edit.op("Slice", value, starts=starts, ends=ends, axes=list(parts))
    for axis, part in parts.items():
        value = edit.op("Gather", value, ints(part), axis=axis)
    return value


def taken(edit: Editor, value: ir.Value, axis: int, indices: Sequence[int]) -> ir.Value:
    """`np.take`, as a Slice where the indices are evenly spaced."""
    listed = [int(index) for index in indices]
    step = listed[1] - listed[0] if len(listed) > 1 else 1
    if step and listed == list(part := range(listed[0], listed[-1] + step, step)):
        return sliced(edit, value, {axis: part})
    return edit.op("Gather", value, ints(listed), axis=axis)


def joined(edit: Editor, values: Sequence[ir.Value | np.ndarray], axis: int) -> ir.Value:
    if len(values) == 1 and isinstance(values[0], ir.Value):
        return values[0]
    return edit.op("Concat", *values, axis=axis)


def padded(
    edit: Editor,
    value: ir.Value,
    widths: Sequence[tuple[int, int]],
    mode: str | None = None,
    fill: np.ndarray | None = None,
) -> ir.Value:
    pads = [int(pair[side]) for side in (0, 1) for pair in widths]
    if not any(pads):
        return value
    if edit.opset >= 11:
        return edit.op("Pad", value, ints(pads), *([] if fill is None else [fill]), mode=mode)
    return edit.op("Pad", value, pads=pads, mode=mode, value=None if fill is None else float(fill))


def clipped(edit: Editor, value: ir.Value, low: float, high: float) -> ir.Value:
    if edit.opset >= 11:
        return edit.op("Clip", value, typed_like(value, low), typed_like(value, high))
    return edit.op("Clip", value, min=float(low), max=float(high))


def reduced(edit: Editor, op: str, value: ir.Value, axes: Sequence[int], keep: int = 1) -> ir.Value:
    if edit.opset >= (13 if op == "ReduceSum" else 18):
        return edit.op(op, value, ints(axes), keepdims=keep)
    return edit.op(op, value, axes=list(axes), keepdims=keep)


def arithmetic(edit: Editor, op: str, value: ir.Value, number: npt.ArrayLike) -> ir.Value:
    return edit.op(op, value, typed_like(value, number))


def mixed(edit: Editor, value: ir.Value, axis: int, matrix: np.ndarray) -> ir.Value:
    """Multiply one axis by a constant [old size, new size] matrix."""
    product = edit.op("MatMul", swapped(edit, value, axis, -1), matrix.astype(float_type(value)))
    return swapped(edit, product, axis, -1)


class StaticWindow:
    """The `Window` of a node whose sizes are all known, in lists. Making one declines otherwise."""

    def __init__(self, node: ir.Node) -> None:
        window = Window.of(node)
        self.kernel = list(known(window.kernel or None, "the kernel's shape"))
        self.rank = window.rank
        self.strides = list(window.strides)
        self.dilations = list(window.dilations)
        self.is_dilated = window.is_dilated
        self.sizes = dims(node.inputs[0])[SPATIAL_START:]
        self.results = dims(node.outputs[0])[SPATIAL_START:]
        self.pads = list(known(window.pads, "the padding"))
        self.before = self.pads[: self.rank]
        self.after = self.pads[self.rank :]
        disputed = window.is_padded_to_same and window.is_dilated
        require(not disputed, "runtimes disagree on SAME pads with a dilation")

    def taps(self, axis: int) -> np.ndarray:
        """The input position that each [output, kernel] position reads, pads being outside."""
        require_small(self.results[axis], self.kernel[axis])
        starts = np.arange(self.results[axis]) * self.strides[axis] - self.before[axis]
        return starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]

    def overhang(self) -> list[int]:
        """How far the last window reaches past each axis, which `ceil_mode` may make larger."""
        return [max(int(self.taps(i)[-1, -1]) + 1 - self.sizes[i], 0) for i in range(self.rank)]
