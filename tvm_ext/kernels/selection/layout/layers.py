"""Lays out convolutions and pools. Their results have the channels last."""

import math
from dataclasses import replace

import numpy as np

from ....dtypes import FLOAT32, INT32
from ....graph.query import operand
from ...access import merge_axes
from ...layer import Axis
from ...positions import positions
from ...terms import Term
from ..formulas import Formula, Unplaced
from ..match.groups import (
    AnchorGroup,
    ConvGroup,
    ExpandedWindow,
    GatedConv,
    PoolGroup,
    SummedWindow,
)
from ..numbers import BYTES, Numbers
from ..quantized import FixedTensor, byte_source
from ..values import shape_of, working_type
from ..view import View
from .jobs import LayerJob, PartialSums, Results, WindowJob
from .state import Layout

_CHANNELS = 1  # the axis, in ONNX's order


def layer_results(
    layout: Layout,
    group: AnchorGroup,
    formula: Formula,
    raw: Term,
    *,
    channel_axis: int,
    largest_total: float,
) -> Results:
    """The group's epilogue after the layer's `raw` result, with room for what it gives."""
    term = formula.after(group.node, raw, group.epilogue)
    term = formula.for_vectors(layout.cpu, term, largest_total=largest_total)
    results = Results.of(term, formula.views, layout.layer_result(group.result, channel_axis))
    return results.arranged(lambda view: view.move_last(channel_axis))


def with_merged_pixels(job: LayerJob) -> LayerJob:
    """The job with all pixels that lie evenly in memory as one axis, if it has no window."""
    if not all(axis.is_plain for axis in job.axes):
        return job
    source = job.numbers.source
    # A gate differs from image to image, so those stay apart.
    first, batch = (1, source.shape[0]) if job.gate else (0, 1)
    sizes, _ = merge_axes(source.shape[first:-1], [source.strides[first:-1]])
    sizes = sizes or [1]
    numbers = replace(job.numbers, source=source.reshape([batch, *sizes, source.shape[-1]]))
    return replace(job, numbers=numbers, axes=tuple(Axis(size, size) for size in sizes))


def convolution(layout: Layout, group: ConvGroup) -> LayerJob:
    return with_merged_pixels(_layer(layout, group, _numbers(layout, group)))


def _numbers(layout: Layout, group: ConvGroup) -> Numbers:
    data, weights = operand(group.node, 0), operand(group.node, 1)
    if group.weights is not None:
        return Numbers.of(layout, data, group.weights, group.bias)
    shape = shape_of(weights)
    bias = np.zeros(shape[0], working_type(data).numpy) if group.bias is None else group.bias
    return Numbers(layout.view(data), positions(shape), bias, computed=layout.dense_buffer(weights))


def gated_convolution(layout: Layout, group: GatedConv) -> LayerJob:
    conv = group.main
    assert conv.weights is not None
    # A gate is a float, so the product with it cannot stay an integer.
    numbers = Numbers.of(layout, group.data, FixedTensor(conv.weights.real), conv.bias)
    gate = layout.wide_view(group.gate)
    job = replace(_layer(layout, conv, numbers), gate=gate.reshape(gate.shape[:2]))
    return with_merged_pixels(job)


def _layer(layout: Layout, group: ConvGroup, numbers: Numbers) -> LayerJob:
    formula = Formula(layout, rounded=True)
    raw = numbers.real_result(formula, inner_axes=len(group.axes))
    if group.computed_bias is not None:
        raw += formula.along(group.computed_bias, _CHANNELS, len(group.axes) + 2)
    results = layer_results(
        layout, group, formula, raw, channel_axis=_CHANNELS, largest_total=numbers.largest_total
    )
    numbers = replace(numbers, source=numbers.source.move_last(_CHANNELS))
    return LayerJob(numbers=numbers, axes=group.axes, groups=group.groups, results=results)


def window(layout: Layout, group: ConvGroup | PoolGroup | ExpandedWindow) -> WindowJob:
    if isinstance(group, ExpandedWindow):
        return _expanded_window(layout, group)
    return _pool(layout, group) if isinstance(group, PoolGroup) else _depthwise(layout, group)


def summed_window(layout: Layout, group: SummedWindow) -> WindowJob:
    job = window(layout, group.main)
    batch, channels, *image = shape_of(group.result)
    order = [0, *range(2, 2 + len(image)), _CHANNELS]
    sums = layout.views[group.sums] = View.new(FLOAT32, [batch, channels, *[1] * len(image)], order)
    term = Formula(Unplaced()).of_variable(group.mean.inputs[0], group.result)
    return replace(job, sums=PartialSums(term, sums))


def _expanded_window(layout: Layout, group: ExpandedWindow) -> WindowJob:
    """The expansion gets a kernel of its own if its pixels are not rows of adjacent channels."""
    with layout.working_on(group.expansion):
        expansion = convolution(layout, group.expansion)
        fits = len(expansion.axes) == 1 and expansion.numbers.source.strides[-1] == 1
        if not fits:
            layout.add(expansion)
    job = _depthwise(layout, group.main)
    return replace(job, source=expansion) if fits else job


def _depthwise(layout: Layout, group: ConvGroup) -> WindowJob:
    numbers = _numbers(layout, group)
    layer = _layer(layout, group, numbers)
    rows, columns = _two_axes(group.axes)
    return WindowJob(
        operation="weighted",
        source=_two_dimensional(layer.numbers.source),
        rows=rows,
        columns=columns,
        read=numbers.read(numbers.total),
        results=layer.results.arranged(_two_dimensional),
        numbers=numbers,
    )


def _pool(layout: Layout, group: PoolGroup) -> WindowJob:
    """Bytes are pooled as integers, and scaled afterwards."""
    data, scale, zero = operand(group.node, 0), np.float32(1), 0
    # With a negative scale, the largest byte would be the smallest number.
    if (stored := byte_source(data)) and stored.scale > 0:
        data, scale, zero = stored.value, np.float32(stored.scale), int(stored.zero)
    source = layout.view(data)
    total = working_type(data) if source.dtype.is_float else INT32

    formula = Formula(layout, rounded=True)
    raw = Term.result(total).cast(working_type(group.node.outputs[0]))
    if raw.dtype.is_float:
        gain = scale if group.counts is None else float(scale) / group.counts
        raw *= formula.array(np.asarray(gain, raw.dtype.numpy))
    addends = 1 if group.counts is None else math.prod(axis.kernel for axis in group.axes)
    largest_total = 255.0 * addends if source.dtype in BYTES else math.inf
    results = layer_results(
        layout, group, formula, raw, channel_axis=_CHANNELS, largest_total=largest_total
    )
    rows, columns = _two_axes(group.axes)
    return WindowJob(
        operation="largest" if group.counts is None else "sum",
        source=_two_dimensional(source.move_last(_CHANNELS)),
        rows=rows,
        columns=columns,
        read=Term.result(source.dtype).cast(total) - zero,
        results=results.arranged(_two_dimensional),
    )


def _two_axes(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """A window along one axis slides over an image of one row."""
    return (Axis(1, 1), *axes) if len(axes) == 1 else axes


def _two_dimensional(view: View) -> View:
    return view.reshape([view.shape[0], 1, *view.shape[1:]]) if len(view.shape) == 3 else view
