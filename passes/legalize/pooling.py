"""Pooling with windows that a target lacks."""

from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, require, rule
from tvm_ext.graph.ops import Window
from tvm_ext.graph.query import operand
from tvm_ext.profiles import Limit

from ..drafting import StaticWindow, arithmetic, float_type, mixed, require_small, taken


def _window(node: ir.Node) -> StaticWindow:
    require(len(node.outputs) == 1, "its indices are an output")
    return StaticWindow(node)


@rule("AveragePool", "MaxPool")
def halve_pool(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A pool of even size and stride  →  a 2×2 pool of stride 2, then one of half the size"""
    window = _window(node)
    sizes = window.kernel + window.strides
    if any(size % 2 for size in sizes) or max(sizes) == 2 or window.is_dilated:
        return
    if any(window.before + window.overhang()):
        return
    value = operand(node, 0)
    twos = [2] * window.rank
    halves = [size // 2 for size in window.kernel], [step // 2 for step in window.strides]
    for kernel, strides in ((twos, twos), halves):
        value = edit.op(node.op_type, value, kernel_shape=kernel, strides=strides)
    edit.replace(node, value)


@rule("MaxPool")
def cascade_max_pool(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """MaxPool 5×5  →  MaxPool 3×3 twice, and so on for any size"""
    window = _window(node)
    largest = max((n for n in range(2, max(window.kernel)) if limit.allows("kernel", n)), default=0)
    if not largest or window.is_dilated or limit.allows("kernel", max(window.kernel)):
        return
    left = np.array(window.kernel) - 1  # how far the stages still have to widen the window
    pads = np.array([window.before, window.overhang()])
    require((pads <= left).all(), "a window lies wholly in the padding")
    value = operand(node, 0)
    while left.any():
        reach = np.minimum(left, largest - 1)
        # Each stage takes its share of the pads, rounded up so that no stage runs out of input.
        share = -(-pads * reach // np.maximum(left, 1))
        left = left - reach
        pads = pads - share
        value = edit.op(
            "MaxPool",
            value,
            kernel_shape=(reach + 1).tolist(),
            pads=share.ravel().tolist(),
            strides=None if left.any() else window.strides,
        )
    edit.replace(node, value)


@rule("MaxPool")
def max_pool_by_taps(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """MaxPool  →  the Max of one Slice or Gather for each tap, axis by axis"""
    window = _window(node)
    value = operand(node, 0)
    if edit.opset < 12:
        float_type(value)
    for axis, size in enumerate(window.sizes):
        taps = window.taps(axis)
        inside = (taps >= 0) & (taps < size)
        require(inside.any(axis=1).all(), "a window lies wholly in the padding")
        # In place of padding, read another element of the same window again.
        spare = np.take_along_axis(taps, inside.argmax(axis=1)[:, None], axis=1)
        parts = [taken(edit, value, axis + 2, each) for each in np.where(inside, taps, spare).T]
        value = reduce(lambda a, b: edit.op("Max", a, b), parts)
    edit.replace(node, value)


def _summed(edit: Editor, value: ir.Value, window: StaticWindow, counts: str | None) -> ir.Value:
    """Window sums, divided by the number of "inside" or "padded" taps if `counts` says which."""
    for axis, size in enumerate(window.sizes):
        taps = window.taps(axis)
        require_small(size, len(taps))
        inside = (taps >= 0) & (taps < size)
        matrix = np.zeros((size, len(taps)))
        matrix[taps[inside], np.nonzero(inside)[0]] = 1
        if counts is not None:
            counted = inside if counts == "inside" else taps < size + window.after[axis]
            require(counted.any(axis=1).all(), "a window lies wholly in the padding")
            matrix /= counted.sum(axis=1)
        if not np.array_equal(matrix, np.eye(size)):
            value = mixed(edit, value, axis + 2, matrix)
    return value


@rule("AveragePool")
def average_pool_by_matmul(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """AveragePool  →  a MatMul by a constant band along each spatial axis"""
    counts = "padded" if Window.of(node).count_include_pad else "inside"
    edit.replace(node, _summed(edit, operand(node, 0), _window(node), counts))


@rule("LpPool")
def lp_pool_by_average(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """LpPool(x)  →  (n · AveragePool(|x|ᵖ))^(1/p)"""
    window = _window(node)
    x = operand(node, 0)
    p = attribute(node, "p", 2)
    require(float_type(x).itemsize >= 4, "its powers could overflow in half precision")
    powers = arithmetic(edit, "Pow", edit.op("Abs", x), p)
    if window.is_dilated or Window.of(node).ceil_mode:
        total = _summed(edit, powers, window, None)
    else:
        mean = edit.op(
            "AveragePool",
            powers,
            kernel_shape=window.kernel,
            strides=window.strides,
            pads=window.pads,
            count_include_pad=1,
        )
        total = arithmetic(edit, "Mul", mean, prod(window.kernel))
    edit.replace(node, arithmetic(edit, "Pow", total, 1 / p))
