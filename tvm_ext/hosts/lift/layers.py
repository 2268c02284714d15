"""What Relay's and Relax's neural network layers mean in ONNX.

A call means what a stock build computes, which is not always what its attributes say. They decide
only where the host cannot build the call at all.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import constant, dtype_of, require
from .call import HostCall, ints, lifts, rank, sizes

_RANKS = (1, 2, 3)


def _channels_first(c: HostCall) -> tuple[Any, str, str]:
    """The input in ONNX's layout, that layout, and the layout that the host's result has."""
    c.needs("float")
    source = c.attr("data_layout", "layout")
    layout = "NC" + "DHW"[5 - len(c.dims) :]
    result = c.attr("out_layout", default=source)
    require(sorted(result) == sorted(layout), "the layout splits an axis")
    x = c.relayout(c.x, source, layout)
    return x, layout, source if _ignores_out_layout(c, source, result) else result


def _ignores_out_layout(c: HostCall, source: str, result: str) -> bool:
    if not c.is_relay or "pool" in c.name:
        return c.is_relay
    # The type of a convolution follows the label, so it builds only if both give one shape.
    return "conv" in c.name and c.dims == tuple(c.dims[result.index(axis)] for axis in source)


def _spatial(shape: Any, layout: str) -> list[int]:
    return [shape[layout.index(axis)] for axis in "DHW" if axis in layout]


def _per_axis(c: HostCall, name: str, default: int = 1) -> list[int]:
    given = c.attr(name) or [default]
    return given * (len(c.dims) - 2) if len(given) == 1 else given


def _window(c: HostCall) -> dict[str, Any]:
    pads = _per_axis(c, "padding", 0)
    pads = pads * 2 if len(pads) == len(c.dims) - 2 else pads
    require(min(pads) >= 0, "it crops")
    return {"strides": _per_axis(c, "strides"), "dilations": _per_axis(c, "dilation"), "pads": pads}


def _kernel_layout(c: HostCall, weight: ir.Value, channels: int | None) -> str:
    """The order in which the host reads a convolution's weights."""
    label, data = c.attr("kernel_layout"), c.attr("data_layout")
    spatial, transposed = "DHW"[5 - len(c.dims) :], c.name.endswith("transpose")
    if not c.is_relay:
        # It pairs the spatial axes of the data, the kernel and the strides by position.
        orders = {"".join(axis for axis in each if axis in spatial) for each in (label, data)}
        require(orders == {spatial}, "the spatial axes are out of order")
        return label
    # Relay heeds the label in two dimensions, and where it first transposes channels-last data.
    if len(spatial) == 2 or (transposed and data != "NC" + spatial):
        return label
    fixed = {
        "NC" + spatial: ("IO" if transposed else "OI") + spatial,
        "N" + spatial + "C": spatial + "IO",
    }.get(data, label)
    labelled, read = (dict(zip(layout, sizes(weight))) for layout in (label, fixed))
    same_window = all(labelled.get(axis) == read.get(axis) for axis in spatial)
    features = read.get("O", 0) * (c.attr("groups") if transposed else 1)
    return fixed if same_window and features == channels else label


@lifts(*(f"nn.conv{n}d{suffix}" for n in _RANKS for suffix in ("", "_transpose")))
def _convolution(c: HostCall) -> Any:
    x, layout, result = _channels_first(c)
    weight, groups = c.tensors(2)[1], c.attr("groups")
    channels = c.dims[result.index("C")]
    stored = _kernel_layout(c, weight, channels)
    require(weight.dtype == c.x.dtype, "mixed dtypes")
    transposed = c.name.endswith("transpose")
    wanted = ("IO" if transposed else "OI") + layout[2:]
    require(sorted(stored) == sorted(wanted), "the layout splits an axis")
    shape = [sizes(weight)[stored.index(axis)] for axis in wanted]
    weight = c.relayout(weight, stored, wanted)
    attributes = {**_window(c), "group": groups, "kernel_shape": shape[2:]}
    if transposed:
        require(shape[1] * groups == channels, "the kernel's layout is ambiguous")
        extra = _per_axis(c, "output_padding", 0)
        y = c.op("ConvTranspose", x, weight, **attributes, output_padding=extra)
    else:
        if shape[0] != channels:
            # Relay also takes a depthwise kernel as [channels, multiplier, ...].
            require(shape[0] == groups and groups * shape[1] == channels, "unknown kernel layout")
            weight = c.reshape(weight, [groups * shape[1], 1, *shape[2:]])
        else:
            given = (c.x.shape or ())[c.attr("data_layout").index("C")]
            spare = isinstance(given, int) and shape[1] * groups != given
            require(not spare, "the kernel has channels to spare")
        y = c.op("Conv", x, weight, **attributes)
    return c.relayout(y, layout, result)


@lifts(*(f"nn.{kind}_pool{n}d" for n in _RANKS for kind in ("max", "avg")))
def _pool(c: HostCall) -> Any:
    x, layout, result = _channels_first(c)
    window, kernel = _window(c), _per_axis(c, "pool_size")
    pads, count = window["pads"], len(kernel)
    require(all(pad < size for pad, size in zip(pads, kernel * 2)), "a window is all padding")
    overhangs = False
    if c.attr("ceil_mode"):
        before, after = _spatial(sizes(c.x), c.attr("layout")), _spatial(c.shape, result)
        for i in range(count):
            start = (after[i] - 1) * window["strides"][i] - pads[i]
            require(start < before[i], "ONNX drops a window that starts in the padding")
            end = start + (kernel[i] - 1) * window["dilations"][i] + 1
            overhangs |= end > before[i] + pads[count + i]
    window |= {"kernel_shape": kernel, "ceil_mode": int(overhangs)}
    if "max" in c.name:
        return c.relayout(c.op("MaxPool", x, **window), layout, result)
    with_pads = int(bool(c.attr("count_include_pad")) and any(pads))
    require(not (overhangs and c.attr("count_include_pad")), "hosts count the overhang differently")
    require(set(window.pop("dilations")) == {1}, "hosts count dilated windows differently")
    return c.relayout(c.op("AveragePool", x, **window, count_include_pad=with_pads), layout, result)


@lifts(
    *(f"nn.adaptive_{kind}_pool{n}d" for n in _RANKS for kind in ("max", "avg")),
    *(f"nn.global_{kind}_pool2d" for kind in ("max", "avg")),
)
def _adaptive_pool(c: HostCall) -> Any:
    x, layout, result = _channels_first(c)
    op_type, after = "MaxPool" if "max" in c.name else "AveragePool", _spatial(c.dims, result)
    if set(after) == {1}:
        return c.relayout(c.op(f"Global{op_type}", x), layout, result)
    before, after = _spatial(sizes(c.x), c.attr("layout")), _spatial(c.shape, result)
    require(all(old % new == 0 for old, new in zip(before, after)), "the windows are uneven")
    kernel = [old // new for old, new in zip(before, after)]
    return c.relayout(c.op(op_type, x, kernel_shape=kernel, strides=kernel), layout, result)


def _swap_last(c: HostCall, value: ir.Value, swap: bool) -> Any:
    count = rank(value)
    return c.transpose(value, [*range(count - 2), count - 1, count - 2]) if swap else value


@lifts("nn.dense", "nn.matmul", "nn.batch_matmul", "matmul")
def _matmul(c: HostCall) -> Any:
    c.needs("float")
    a, b = c.tensors(2)
    require(a.dtype == b.dtype, "mixed dtypes")
    swap_a, swap_b = bool(c.attr("transpose_a")), bool(c.attr("transpose_b"))
    swap_b |= c.name == "nn.dense"
    if c.name != "matmul" and rank(a) == rank(b) == 2:
        return c.op("Gemm", a, b, transA=int(swap_a), transB=int(swap_b))
    require(c.name == "matmul" or min(rank(a), rank(b)) >= 2, "an operand is a vector")
    return c.op("MatMul", _swap_last(c, a, swap_a), _swap_last(c, b, swap_b))


@lifts("nn.softmax", "nn.log_softmax")
def _softmax(c: HostCall) -> Any:
    c.needs("float")
    return c.op("LogSoftmax" if "log" in c.name else "Softmax", c.x, axis=c.attr("axis"))


@lifts("nn.attention", "nn.attention_bias")
def _attention(c: HostCall) -> Any:
    """Operands and result are [batch, sequence, heads, features]."""
    c.needs("float")
    query, key, value, *bias = c.tensors(len(c.args))
    require(not c.attr("causal_mask") and not c.attr("window_size"), "it is masked")
    require(sizes(query)[2] == sizes(key)[2], "heads share keys")
    scale = c.scalar(c.attr("scale", default=1 / math.sqrt(sizes(query)[3])))
    scores = c.op("MatMul", c.transpose(query, [0, 2, 1, 3]), c.transpose(key, [0, 2, 3, 1]))
    scores = c.op("Mul", scores, scale)
    weights = c.op("Softmax", c.op("Add", scores, *bias) if bias else scores, axis=-1)
    return c.transpose(c.op("MatMul", weights, c.transpose(value, [0, 2, 1, 3])), [0, 2, 1, 3])


def _scale_and_shift(c: HostCall) -> tuple[Any, Any]:
    c.needs("float")
    _, scale, shift = c.tensors(3)
    require(scale.dtype == shift.dtype == c.x.dtype, "mixed dtypes")
    if not c.is_relay and c.name != "nn.batch_norm":
        return scale, shift  # whatever `scale` and `center` say
    return (
        scale if c.attr("scale") else c.builder.constant(np.ones(sizes(scale), c.dtype)),
        shift if c.attr("center") else c.builder.constant(np.zeros(sizes(shift), c.dtype)),
    )


@lifts("nn.batch_norm")
def _batch_norm(c: HostCall) -> Any:
    require(not c.attr("training"), "it uses the batch's own statistics")
    scale, shift = _scale_and_shift(c)
    mean, variance = c.tensors(5)[3:]
    axis, epsilon = c.attr("axis") % len(c.dims), c.attr("epsilon")
    if axis == 1:
        y = c.op("BatchNormalization", c.x, scale, shift, mean, variance, epsilon=epsilon)
    else:
        deviation = c.op("Sqrt", c.op("Add", c.along(variance, axis), c.scalar(epsilon)))
        factor = c.op("Div", c.along(scale, axis), deviation)
        scaled = c.op("Mul", c.op("Sub", c.x, c.along(mean, axis)), factor)
        y = c.op("Add", scaled, c.along(shift, axis))
    return y, mean, variance


def _first_of_trailing_axes(c: HostCall) -> int:
    given, count = c.attr("axes", "axis"), len(c.dims)
    axes = [axis % count for axis in ([given] if isinstance(given, int) else given)]
    require(axes == list(range(count - len(axes), count)), "the axes are not the last ones")
    return axes[0]


@lifts("nn.layer_norm")
def _layer_norm(c: HostCall) -> Any:
    axis, epsilon = _first_of_trailing_axes(c) - len(c.dims), c.attr("epsilon")
    return c.op("LayerNormalization", c.x, *_scale_and_shift(c), axis=axis, epsilon=epsilon)


@lifts("nn.rms_norm")
def _rms_norm(c: HostCall) -> Any:
    c.needs("float32")
    x, weight = c.tensors(2)
    axes = ints(range(_first_of_trailing_axes(c), len(c.dims)))
    mean = c.op("ReduceMean", c.op("Pow", x, c.scalar(2)), axes, keepdims=1)
    root = c.op("Sqrt", c.op("Add", mean, c.scalar(c.attr("epsilon"))))
    return c.op("Mul", c.op("Div", x, root), weight)


@lifts("nn.instance_norm", "nn.group_norm")
def _group_norm(c: HostCall) -> Any:
    count, epsilon = len(c.dims), c.attr("epsilon")
    spatial = list(range(2, count))
    require(spatial and c.attr("channel_axis", "axis") % count == 1, "channels are not second")
    require([a % count for a in c.attr("axes", default=spatial)] == spatial, "it skips an axis")
    scale, shift = _scale_and_shift(c)
    if c.name == "nn.instance_norm":
        return c.op("InstanceNormalization", c.x, scale, shift, epsilon=epsilon)
    groups = c.attr("num_groups")
    grouped = c.op("Reshape", c.x, ints([c.shape[0], groups, math.prod(c.shape[1:]) // groups]))
    unit = np.ones(groups, c.dtype), np.zeros(groups, c.dtype)
    normal = c.op("InstanceNormalization", grouped, *unit, epsilon=epsilon)
    scaled = c.op("Mul", c.op("Reshape", normal, ints(c.shape)), c.along(scale, 1))
    return c.op("Add", scaled, c.along(shift, 1))


@lifts("qnn.quantize", "qnn.dequantize", "quantize", "dequantize")
def _quantization(c: HostCall) -> Any:
    x, scale, zero = c.tensors(3)
    to_float = c.name.endswith("dequantize")
    stored = str(dtype_of(x)) if to_float else c.dtype
    real = c.dtype if to_float else str(dtype_of(x))
    require(real == dtype_of(scale) == "float32", "it is not of floats")
    require(stored in ("int8", "uint8") or (to_float and stored == "int32"), "ONNX has no such op")
    # Relay keeps zero points as int32, and ONNX in the quantized type.
    points: Any = constant(zero)
    require(points is not None and (points.astype(stored) == points).all(), "it is out of range")
    require(points.size == 1 or points.shape == sizes(scale), "the two have different axes")
    points = np.broadcast_to(points.reshape(-1), max(sizes(scale), (1,))).astype(stored)
    op_type = "DequantizeLinear" if to_float else "QuantizeLinear"
    return c.op(op_type, x, scale, points.reshape(sizes(scale)), axis=c.attr("axis"))


@lifts("nn.lrn")
def _lrn(c: HostCall) -> Any:
    c.needs("float")
    require(c.attr("axis") == 1 and c.attr("size") % 2, "the window is not centred on a channel")
    return c.op("LRN", c.x, **{name: c.attr(name) for name in ("size", "alpha", "beta", "bias")})


@lifts("nn.depth_to_space", "nn.pixel_shuffle")
def _depth_to_space(c: HostCall) -> Any:
    require(len(c.dims) == 4 and c.attr("layout", default="NCHW") == "NCHW", "it is not NCHW")
    size, mode = c.attr("block_size", "upscale_factor"), c.attr("mode", default="CRD")
    return c.op("DepthToSpace", c.x, blocksize=size, mode=mode)


@lifts("nn.space_to_depth")
def _space_to_depth(c: HostCall) -> Any:
    require(c.attr("layout") == "NCHW", "it is not NCHW")
    return c.op("SpaceToDepth", c.x, blocksize=c.attr("block_size"))


@lifts(*(f"image.resize{n}d" for n in _RANKS), "nn.upsampling")
def _resize(c: HostCall) -> Any:
    x, layout, result = _channels_first(c)
    method = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear"}
    corners = "align_corners" if c.attr("align_corners") else "asymmetric"
    coordinates = c.attr("coordinate_transformation_mode", default=corners)
    require(c.attr("method") in method, "hosts differ on cubic weights")
    require(coordinates not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"), "it crops")
    shape = [c.shape[result.index(axis)] for axis in layout]
    attributes = {"mode": method[c.attr("method")], "coordinate_transformation_mode": coordinates}
    if attributes["mode"] == "nearest":
        rounding = c.attr("rounding_method", default="floor")
        before = _spatial(sizes(c.x), c.attr("layout"))
        whole = all(new % old == 0 for old, new in zip(before, shape[2:]))
        # Elsewhere a coordinate can fall on a tie, which each library breaks in its own way.
        repeats = (coordinates, rounding) == ("asymmetric", "floor") or (
            coordinates.endswith("half_pixel") and rounding.startswith("round")
        )
        require(whole and repeats, "the scale is not a whole number")
        attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        require(min(shape[2:]) > 1, "hosts differ on an axis of one element")
    return c.relayout(c.op("Resize", x, None, None, ints(shape), **attributes), layout, result)
