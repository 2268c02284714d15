"""Convolutions, pools and resizes, in any layout that only permutes axes."""

from collections.abc import Sequence

import onnx_ir as ir

from ....graph import require
from ..call import HostCall, ints, lifts, sizes

_RANKS = (1, 2, 3)
_RESIZE_MODES = {"nearest_neighbor": "nearest", "linear": "linear", "bilinear": "linear"}


def _spatial_axes(c: HostCall) -> str:
    """The letters of the axes that follow N and C: "W", "HW" or "DHW"."""
    return "DHW"[len("NCDHW") - len(c.dims) :]


def _channels_first(c: HostCall) -> tuple[ir.Value, str, str]:
    """The input in ONNX's layout, that layout, and the layout that the host's result has."""
    c.needs("float")
    source = c.attr("data_layout", "layout")
    layout = "NC" + _spatial_axes(c)
    result = c.attr("out_layout", default=source)
    require(sorted(result) == sorted(layout), "the layout splits an axis")
    x = c.relayout(c.x, source, layout)
    return x, layout, source if _ignores_out_layout(c, source, result) else result


def _ignores_out_layout(c: HostCall, source: str, result: str) -> bool:
    if not c.is_relay:
        return False
    if "pool" in c.name:
        return True
    # The type of a convolution follows the label, so it builds only if both give one shape.
    return "conv" in c.name and c.dims == tuple(c.dims[result.index(axis)] for axis in source)


def _spatial(shape: Sequence[int], layout: str) -> list[int]:
    """The spatial sizes of a shape that has this layout, in ONNX's order."""
    return [shape[layout.index(axis)] for axis in "DHW" if axis in layout]


def _per_axis(c: HostCall, name: str, default: int = 1) -> list[int]:
    """An attribute with a number for each spatial axis, where the host may give one for all."""
    given = c.attr(name) or [default]
    return given * (len(c.dims) - 2) if len(given) == 1 else given


def _window(c: HostCall) -> dict[str, list[int]]:
    """The attributes that ONNX's convolutions and pools share."""
    pads = _per_axis(c, "padding", 0)
    pads = pads * 2 if len(pads) == len(c.dims) - 2 else pads
    require(min(pads) >= 0, "it crops")
    return {"strides": _per_axis(c, "strides"), "dilations": _per_axis(c, "dilation"), "pads": pads}


def _kernel_layout(c: HostCall, weight: ir.Value, channels: int | None) -> str:
    """The order in which the host reads a convolution's weights."""
    label, data = c.attr("kernel_layout"), c.attr("data_layout")
    spatial = _spatial_axes(c)
    transposed = c.name.endswith("transpose")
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
    labelled = dict(zip(label, sizes(weight)))
    read = dict(zip(fixed, sizes(weight)))
    same_window = all(labelled.get(axis) == read.get(axis) for axis in spatial)
    features = read.get("O", 0) * (c.attr("groups") if transposed else 1)
    return fixed if same_window and features == channels else label


@lifts(*(f"nn.conv{n}d{suffix}" for n in _RANKS for suffix in ("", "_transpose")))
def _convolution(c: HostCall) -> ir.Value:
    x, layout, result = _channels_first(c)
    _, weight = c.tensors(2)
    groups = c.attr("groups")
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
def _pool(c: HostCall) -> ir.Value:
    x, layout, result = _channels_first(c)
    window = _window(c) | {"kernel_shape": _per_axis(c, "pool_size")}
    pads, kernel = window["pads"], window["kernel_shape"]
    require(all(pad < size for pad, size in zip(pads, kernel * 2)), "a window is all padding")
    overhangs = bool(c.attr("ceil_mode")) and _overhangs(c, window, result)
    if "max" in c.name:
        y = c.op("MaxPool", x, **window, ceil_mode=int(overhangs))
        return c.relayout(y, layout, result)
    counts_pads = bool(c.attr("count_include_pad"))
    require(not (overhangs and counts_pads), "hosts count the overhang differently")
    if set(window["dilations"]) == {1}:
        del window["dilations"]
    with_pads = int(counts_pads and any(pads))
    y = c.op("AveragePool", x, **window, ceil_mode=int(overhangs), count_include_pad=with_pads)
    return c.relayout(y, layout, result)


def _overhangs(c: HostCall, window: dict[str, list[int]], result_layout: str) -> bool:
    """Whether a pool's last window on some axis reaches beyond the padding."""
    before = _spatial(sizes(c.x), c.attr("layout"))
    after = _spatial(c.shape, result_layout)
    pads, kernel = window["pads"], window["kernel_shape"]
    overhangs = False
    for axis, taps in enumerate(kernel):
        start = (after[axis] - 1) * window["strides"][axis] - pads[axis]
        require(start < before[axis], "ONNX drops a window that starts in the padding")
        end = start + (taps - 1) * window["dilations"][axis] + 1
        overhangs |= end > before[axis] + pads[len(kernel) + axis]
    return overhangs


@lifts(
    *(f"nn.adaptive_{kind}_pool{n}d" for n in _RANKS for kind in ("max", "avg")),
    *(f"nn.global_{kind}_pool2d" for kind in ("max", "avg")),
)
def _adaptive_pool(c: HostCall) -> ir.Value:
    x, layout, result = _channels_first(c)
    op_type = "MaxPool" if "max" in c.name else "AveragePool"
    if {size for size, axis in zip(c.dims, result) if axis not in "NC"} == {1}:
        return c.relayout(c.op(f"Global{op_type}", x), layout, result)
    before, after = _spatial(sizes(c.x), c.attr("layout")), _spatial(c.shape, result)
    require(all(old % new == 0 for old, new in zip(before, after)), "the windows are uneven")
    kernel = [old // new for old, new in zip(before, after)]
    return c.relayout(c.op(op_type, x, kernel_shape=kernel, strides=kernel), layout, result)


@lifts(*(f"image.resize{n}d" for n in _RANKS), "nn.upsampling")
def _resize(c: HostCall) -> ir.Value:
    x, layout, result = _channels_first(c)
    corners = "align_corners" if c.attr("align_corners") else "asymmetric"
    coordinates = c.attr("coordinate_transformation_mode", default=corners)
    require(c.attr("method") in _RESIZE_MODES, "hosts differ on cubic weights")
    require(coordinates not in ("tf_crop_and_resize", "tf_half_pixel_for_nn"), "it crops")
    shape = [c.shape[result.index(axis)] for axis in layout]
    attributes = {
        "mode": _RESIZE_MODES[c.attr("method")],
        "coordinate_transformation_mode": coordinates,
    }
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
