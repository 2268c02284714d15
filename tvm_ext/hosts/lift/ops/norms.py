"""Normalization layers."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import require
from ..call import HostCall, ints, lifts, sizes
from ..nests import Nest


def _scale_and_shift(c: HostCall) -> tuple[ir.Value, ir.Value]:
    c.needs("float")
    _, scale, shift = c.tensors(3)
    require(scale.dtype == shift.dtype == c.x.dtype, "mixed dtypes")
    if not c.is_relay and c.name != "nn.batch_norm":
        return scale, shift  # whatever `scale` and `center` say
    return (
        scale if c.attr("scale") else c.constant(np.ones(sizes(scale), c.dtype)),
        shift if c.attr("center") else c.constant(np.zeros(sizes(shift), c.dtype)),
    )


@lifts("nn.batch_norm")
def _batch_norm(c: HostCall) -> Nest:
    require(not c.attr("training"), "it uses the batch's own statistics")
    scale, shift = _scale_and_shift(c)
    mean, variance = c.tensors(5)[3:]
    axis = c.attr("axis") % len(c.dims)
    epsilon = c.attr("epsilon")
    if axis == 1:
        y = c.op("BatchNormalization", c.x, scale, shift, mean, variance, epsilon=epsilon)
    else:
        deviation = c.op("Sqrt", c.op("Add", c.along(variance, axis), c.scalar(epsilon)))
        factor = c.op("Div", c.along(scale, axis), deviation)
        scaled = c.op("Mul", c.op("Sub", c.x, c.along(mean, axis)), factor)
        y = c.op("Add", scaled, c.along(shift, axis))
    return y, mean, variance


def _first_of_trailing_axes(c: HostCall) -> int:
    given = c.attr("axes", "axis")
    count = len(c.dims)
    axes = [axis % count for axis in ([given] if isinstance(given, int) else given)]
    require(axes == list(range(count - len(axes), count)), "the axes are not the last ones")
    return axes[0]


@lifts("nn.layer_norm")
def _layer_norm(c: HostCall) -> ir.Value:
    axis = _first_of_trailing_axes(c) - len(c.dims)
    return c.op(
        "LayerNormalization", c.x, *_scale_and_shift(c), axis=axis, epsilon=c.attr("epsilon")
    )


@lifts("nn.rms_norm")
def _rms_norm(c: HostCall) -> ir.Value:
    c.needs("float32")
    x, weight = c.tensors(2)
    axes = ints(range(_first_of_trailing_axes(c), len(c.dims)))
    mean = c.op("ReduceMean", c.op("Pow", x, c.scalar(2)), axes, keepdims=1)
    root = c.op("Sqrt", c.op("Add", mean, c.scalar(c.attr("epsilon"))))
    return c.op("Mul", c.op("Div", x, root), weight)


@lifts("nn.instance_norm", "nn.group_norm")
def _group_norm(c: HostCall) -> ir.Value:
    count = len(c.dims)
    epsilon = c.attr("epsilon")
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


@lifts("nn.lrn")
def _lrn(c: HostCall) -> ir.Value:
    c.needs("float")
    require(c.attr("size") % 2, "the window is not centred on a channel")
    settings = {name: c.attr(name) for name in ("size", "alpha", "beta", "bias")}
    if c.attr("axis") == 1:
        return c.op("LRN", c.x, **settings)
    require(c.attr("axis") == 3 and len(c.dims) == 4, "it is not across an image's channels")
    return c.relayout(c.op("LRN", c.relayout(c.x, "NHWC", "NCHW"), **settings), "NCHW", "NHWC")
