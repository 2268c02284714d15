"""Matches convolutions, pools and matrix products."""

import math

import numpy as np
import onnx_ir as ir

from ....dtypes import FLOAT32
from ....graph import Declined, require
from ....graph.ops import Gemm, Window
from ....graph.query import is_read, optional_operand
from ....targets import Cpu
from ...layer import Axis
from ...window.slide import WIDEST_WINDOW
from ..quantized import FixedTensor, byte_source
from ..values import shape_of
from .anchors import anchor, require_floats
from .groups import ConvGroup, DenseGroup, MatMulGroup, PoolGroup


@anchor("Conv")
def _convolution(node: ir.Node, cpu: Cpu) -> ConvGroup:
    require_floats(node)
    window = Window.of(node)
    axes = _axes(node, window)
    weights = FixedTensor.of(node.inputs[1])
    if weights is None:
        raise Declined("its weights are not constant")
    given = optional_operand(node, 2)
    bias = FixedTensor.of(given)
    return ConvGroup(
        node=node,
        axes=axes,
        groups=window.group,
        weights=weights,
        bias=None if bias is None else bias.real,
        computed_bias=given if bias is None else None,
        slides=_slides(node, window, cpu),
    )


def _slides(node: ir.Node, window: Window, cpu: Cpu) -> bool:
    """Whether the convolution is depthwise, or in float groups that divide a vector."""
    features, channels = shape_of(node.inputs[1])[:2]
    square = channels < features == channels * window.group
    small = cpu.lanes(FLOAT32) % channels == 0 and not byte_source(node.inputs[0])
    fits = window.rank <= 2 and window.kernel[-1] <= WIDEST_WINDOW
    return square and (channels == 1 or small) and fits


@anchor("MaxPool", "AveragePool")
def _pool(node: ir.Node, cpu: Cpu) -> PoolGroup:
    window = Window.of(node)
    axes = _axes(node, window)
    require(window.rank <= 2, "it pools over more than two axes")
    require(window.kernel[-1] <= WIDEST_WINDOW, f"its window is wider than {WIDEST_WINDOW}")
    require(not any(map(is_read, node.outputs[1:])), "its indices are read")
    counts = None if node.op_type == "MaxPool" else _counts(window, axes)
    return PoolGroup(node=node, axes=axes, counts=counts)


def _counts(window: Window, axes: tuple[Axis, ...]) -> np.ndarray:
    """How many elements each average is over: one number, if that is the same for all."""
    counts = np.ones(())
    for axis, after in zip(axes, _pads(window)[window.rank :]):
        starts = np.arange(axis.output)[:, None] * axis.stride - axis.before
        taps = starts + np.arange(axis.kernel) * axis.dilation
        if window.count_include_pad:
            inside = taps < axis.size + after
        else:
            inside = (taps >= 0) & (taps < axis.size)
        counts = np.multiply.outer(counts, inside.sum(1))
    return np.array(counts.flat[0]) if (counts == counts.flat[0]).all() else counts


def _pads(window: Window) -> tuple[int, ...]:
    pads = window.pads
    if pads is None or min(pads) < 0:
        raise Declined("its padding is unknown or negative")
    return pads


def _axes(node: ir.Node, window: Window) -> tuple[Axis, ...]:
    sizes, outputs, pads = (
        shape_of(node.inputs[0])[2:],
        shape_of(node.outputs[0])[2:],
        _pads(window),
    )
    return tuple(
        Axis(
            size=sizes[i],
            output=outputs[i],
            kernel=window.kernel[i],
            stride=window.strides[i],
            dilation=window.dilations[i],
            before=pads[i],
        )
        for i in range(window.rank)
    )


@anchor("Gemm", "MatMul")
def _product(node: ir.Node, cpu: Cpu) -> DenseGroup | MatMulGroup:
    require_floats(node)
    gemm = Gemm.of(node)
    weights = FixedTensor.of(node.inputs[1]) if len(shape_of(node.inputs[1])) == 2 else None
    if weights is None:
        return MatMulGroup(node=node, gemm=gemm)
    addend, bias = FixedTensor.of(gemm.bias), None
    if addend and gemm.alpha == 1 and math.prod(addend.data.shape[:-1]) == 1:
        features = shape_of(node.outputs[0])[-1:]
        bias = np.broadcast_to(addend.real.reshape(-1) * np.float32(gemm.beta), features)
    weights = weights if gemm.transposes[1] else weights.transposed()
    return DenseGroup(node=node, gemm=gemm, weights=weights, bias=bias)
