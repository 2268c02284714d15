"""Convolutions and pools."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, dtype_of, require
from ....graph.ops import Window
from ....graph.query import operand, optional_operand
from ...lift.nests import Expr
from ..builder import ExprBuilder, input_rank, sizes, writes

_SPATIAL_AXES = "DHW"  # the most that the hosts have


def _spatial_rank(node: ir.Node) -> int:
    count = input_rank(node) - len("NC")
    require(1 <= count <= len(_SPATIAL_AXES), "the hosts have no operator of this rank")
    return count


def _window(node: ir.Node) -> Window:
    """The node's window. Declines unless the hosts can take it as it is stated."""
    window = Window.of(node)
    require(window.rank == _spatial_rank(node), "the kernel's shape is unknown")
    require(not window.has_implicit_pads, "the padding is implied")
    return window


def _geometry(window: Window) -> dict[str, object]:
    """The attributes that the hosts' convolutions and pools share."""
    return {
        "strides": list(window.strides),
        "padding": list(window.stated_pads),
        "dilation": list(window.dilations),
    }


def _floor_padding(window: Window) -> list[int]:
    """The pads that give a pool's windows without `ceil_mode`."""
    axes = window.ceil_axes
    return [axis.before for axis in axes] + [axis.floor_pad for axis in axes]


@writes("Conv", "ConvTranspose")
def _convolution(w: ExprBuilder, node: ir.Node) -> Expr:
    window = _window(node)
    weight, bias = operand(node, 1), optional_operand(node, 2)
    shape = sizes(weight)
    name = f"nn.conv{window.rank}d"
    options = _geometry(window) | {"groups": window.group}
    if window.is_transposed:
        name += "_transpose"
        options["output_padding"] = list(window.output_padding)
        options["kernel_layout"] = "IO" + _SPATIAL_AXES[-window.rank :]
    if w.is_relay:
        options["kernel_size"] = shape[2:]
        options["channels"] = shape[1] * window.group if window.is_transposed else shape[0]
    y = w.op(name, w.x(node), w.weight(weight), **options, **w.apart(node))
    if bias is None:
        return y
    if w.is_relay:
        return w.op("nn.bias_add", y, w.native(bias))
    column = [sizes(bias)[0], *[1] * window.rank]
    data = constant(bias)
    if data is None:
        return w.op("add", y, w.op("reshape", w.native(bias), column))
    return w.op("add", y, w.constant(data.reshape(column)))


@writes("MaxPool", "AveragePool")
def _pool(w: ExprBuilder, node: ir.Node) -> Expr | list[Expr]:
    if len(node.outputs) > 1:
        return _max_pool_with_indices(w, node)
    window = _window(node)
    kind = "max" if node.op_type == "MaxPool" else "avg"
    options = _geometry(window) | {"ceil_mode": bool(window.ceil_axes)}
    if kind == "avg":
        options["count_include_pad"] = window.counts_pads
    if any(axis.size is None for axis in window.ceil_axes) and not window.counts_pads:
        # At some sizes the host's ceil_mode would start a window in the padding.
        options["padding"] = _floor_padding(window)
        options["ceil_mode"] = False
    name = f"nn.{kind}_pool{window.rank}d"
    return w.op(name, w.x(node), pool_size=list(window.kernel), **options)


@writes("LpPool")
def _lp_pool(w: ExprBuilder, node: ir.Node) -> Expr:
    """A mean of powers over explicit zeros. The importers miscount a window that overhangs."""
    window = _window(node)
    options = _geometry(window)
    if window.ceil_axes:
        options["padding"] = _floor_padding(window)
    p = attribute(node, "p", 2)
    dtype = np.dtype(dtype_of(node.inputs[0]))
    wide = np.promote_types(dtype, np.float32)

    def number(value: float) -> Expr:
        return w.constant(np.array(value, wide))

    powers = w.op("power", w.op("abs", w.op("cast", w.x(node), wide.name)), number(p))
    name = f"nn.avg_pool{window.rank}d"
    mean = w.op(name, powers, pool_size=list(window.kernel), count_include_pad=True, **options)
    total = w.op("multiply", mean, number(math.prod(window.kernel)))
    return w.op("cast", w.op("power", total, number(1 / p)), dtype.name)


def _window_places(window: Window, before: list[int], after: list[int]) -> np.ndarray:
    """Where each tap of each window lies in one channel, given the spatial sizes on both sides."""
    places = np.zeros((1, 1), np.int64)
    for axis, (size, count) in enumerate(zip(before, after)):
        starts = np.arange(count) * window.strides[axis] - window.stated_pads[axis]
        taps = starts[:, None] + np.arange(window.kernel[axis]) * window.dilations[axis]
        inside = (taps >= 0) & (taps < size)
        require(inside.any(axis=1).all(), "a window is all padding")
        # In place of padding, read the window's first element again.
        taps = np.where(inside, taps, np.take_along_axis(taps, inside.argmax(1)[:, None], 1))
        places = places[:, None, :, None] * size + taps[:, None]
        places = places.reshape(-1, math.prod(window.kernel[: axis + 1]))
    return places


def _max_pool_with_indices(w: ExprBuilder, node: ir.Node) -> list[Expr]:
    """Gather each window into a row. An index counts through the whole input."""
    require(not attribute(node, "storage_order"), "it counts by columns")
    before, after = sizes(node.inputs[0]), sizes(node.outputs[0])
    places = _window_places(_window(node), before[2:], after[2:])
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
    count = _spatial_rank(node)
    return w.op(f"nn.adaptive_avg_pool{count}d", w.x(node), [1] * count)
