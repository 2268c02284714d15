"""Convolutions and pools."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, dtype_of, require
from ....graph.query import operand, optional_operand
from ....graph.roundings import ceil_axes, counts_pads
from ...lift.nests import Expr
from ..builder import ExprBuilder, input_rank, sizes, writes


def _window(node: ir.Node) -> dict[str, Any]:
    count = input_rank(node) - 2
    require(count <= 3 and attribute(node, "auto_pad", "NOTSET") == "NOTSET", "it is unusual")
    return {
        "strides": list(attribute(node, "strides", [1] * count)),
        "padding": list(attribute(node, "pads", [0] * 2 * count)),
        "dilation": list(attribute(node, "dilations", [1] * count)),
    }


@writes("Conv", "ConvTranspose")
def _convolution(w: ExprBuilder, node: ir.Node) -> Expr:
    count, options = input_rank(node) - 2, _window(node)
    name, groups = f"nn.conv{count}d", attribute(node, "group", 1)
    weight, bias = operand(node, 1), optional_operand(node, 2)
    shape = sizes(weight)
    if node.op_type == "ConvTranspose":
        require(attribute(node, "output_shape") is None, "the padding is implied")
        name += "_transpose"
        options["output_padding"] = list(attribute(node, "output_padding", [0] * count))
        options["kernel_layout"] = "IO" + "DHW"[3 - count :]
    if w.is_relay:
        options["kernel_size"] = shape[2:]
        options["channels"] = shape[0] if node.op_type == "Conv" else shape[1] * groups
    y = w.op(name, w.x(node), w.weight(weight), groups=groups, **options, **w.apart(node))
    if bias is None:
        return y
    if w.is_relay:
        return w.op("nn.bias_add", y, w.native(bias))
    data, column = constant(bias), [sizes(bias)[0], *[1] * count]
    if data is None:
        return w.op("add", y, w.op("reshape", w.native(bias), column))
    return w.op("add", y, w.constant(data.reshape(column)))


@writes("MaxPool", "AveragePool")
def _pool(w: ExprBuilder, node: ir.Node) -> Expr:
    if len(node.outputs) > 1:
        return _max_pool_with_indices(w, node)
    options, kind = _window(node), "max" if node.op_type == "MaxPool" else "avg"
    kernel = list(attribute(node, "kernel_shape"))
    axes = ceil_axes(node)
    if kind == "avg":
        options["count_include_pad"] = counts_pads(node)
    options["ceil_mode"] = bool(axes)
    if any(axis.size is None for axis in axes) and not counts_pads(node):
        # At some sizes the host's ceil_mode would start a window in the padding.
        options["padding"] = [axis.before for axis in axes] + [axis.floor_pad for axis in axes]
        options["ceil_mode"] = False
    return w.op(f"nn.{kind}_pool{len(kernel)}d", w.x(node), pool_size=kernel, **options)


@writes("LpPool")
def _lp_pool(w: ExprBuilder, node: ir.Node) -> Expr:
    """The importers miscount a window that overhangs, so the sum is over explicit zeros."""
    options, axes, kernel = _window(node), ceil_axes(node), list(attribute(node, "kernel_shape"))
    if axes:
        options["padding"] = [axis.before for axis in axes] + [axis.floor_pad for axis in axes]
    dtype, p = np.dtype(dtype_of(node.inputs[0])), attribute(node, "p", 2)
    wide = np.promote_types(dtype, np.float32)
    power, taps, root = (w.constant(np.array(n, wide)) for n in (p, math.prod(kernel), 1 / p))
    powers = w.op("power", w.op("abs", w.op("cast", w.x(node), wide.name)), power)
    name = f"nn.avg_pool{len(kernel)}d"
    mean = w.op(name, powers, pool_size=kernel, count_include_pad=True, **options)
    return w.op("cast", w.op("power", w.op("multiply", mean, taps), root), dtype.name)


def _max_pool_with_indices(w: ExprBuilder, node: ir.Node) -> list[Expr]:
    """Gather each window into a row. An index counts through the whole input."""
    require(not attribute(node, "storage_order"), "it counts by columns")
    before, after = sizes(node.inputs[0]), sizes(node.outputs[0])
    window, kernel = _window(node), attribute(node, "kernel_shape")
    places = np.zeros((1, 1), np.int64)  # in one channel, by window and tap
    for axis, (size, count) in enumerate(zip(before[2:], after[2:])):
        starts = np.arange(count) * window["strides"][axis] - window["padding"][axis]
        taps = starts[:, None] + np.arange(kernel[axis]) * window["dilation"][axis]
        inside = (taps >= 0) & (taps < size)
        require(inside.any(axis=1).all(), "a window is all padding")
        # In place of padding, read the window's first element again.
        taps = np.where(inside, taps, np.take_along_axis(taps, inside.argmax(1)[:, None], 1))
        places = places[:, None, :, None] * size + taps[:, None]
        places = places.reshape(-1, math.prod(kernel[: axis + 1]))
    channels, plane = math.prod(before[:2]), math.prod(before[2:])
    planes = w.op("reshape", w.x(node), [channels, plane])
    rows = w.op("take", planes, w.constant(places), 1, mode="clip")
    largest = w.op("max", rows, [2], True)
    beyond = w.constant(np.array(plane, np.int64))
    found = w.op("where", w.op("equal", rows, largest), w.constant(places), beyond)
    offsets = w.constant(np.arange(channels, dtype=np.int64)[:, None] * plane)
    indices = w.op("add", w.op("min", found, [2], False), offsets)
    return [w.op("reshape", each, after) for each in (largest, indices)]


@writes("GlobalAveragePool")
def _global_average(w: ExprBuilder, node: ir.Node) -> Expr:
    count = input_rank(node) - 2
    require(1 <= count <= 3, "it is unusual")
    return w.op(f"nn.adaptive_avg_pool{count}d", w.x(node), [1] * count)
