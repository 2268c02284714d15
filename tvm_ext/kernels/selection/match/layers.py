"""Matches convolutions, pools and matrix products."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import Declined, attribute, require
from ....graph.ops import Gemm, Window
from ....graph.query import is_read, optional_operand
from ....targets import Cpu
from ...layer import Axis
from ...window.slide import WIDEST_WINDOW
from ..internal import BYTE_CONV, BYTE_MATMUL
from ..quantized import FixedTensor, byte_source
from ..values import shape_of, working_type
from .anchors import anchor
from .groups import ConvGroup, DenseGroup, MatMulGroup, PoolGroup


@anchor("Conv", BYTE_CONV)
def _convolution(node: ir.Node, cpu: Cpu) -> ConvGroup:
    window = Window.of(node, shape_of(node.inputs[1])[2:])
    axes = _axes(node, window)
    weights = FixedTensor.of(node.inputs[1])
    channels = shape_of(node.inputs[1])[1] * window.group
    require(channels == shape_of(node.inputs[0])[1], "its weights are for other channels")
    fits = tuple(attribute(node, "kernel_shape", window.kernel)) == window.kernel
    require(fits and shape_of(node.inputs[1])[0] % window.group == 0, "its weights do not fit it")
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
    dtype = working_type(node.inputs[0])
    small = dtype.is_float and cpu.lanes(dtype) % channels == 0 and not byte_source(node.inputs[0])
    fits = window.rank <= 2 and window.kernel[-1] <= WIDEST_WINDOW
    return square and (channels == 1 or small) and fits


@anchor("MaxPool", "AveragePool")
def _pool(node: ir.Node, cpu: Cpu) -> PoolGroup:
    window = Window.of(node)
    axes = _axes(node, window)
    require(is_sliding_pool(node), "it is too large")
    counts = None if node.op_type == "MaxPool" else window.counts(shape_of(node.outputs[0])[2:])
    return PoolGroup(node=node, axes=axes, counts=counts)


def is_sliding_pool(node: ir.Node) -> bool:
    """Whether the window kernel takes this pool."""
    window = Window.of(node)
    is_small = window.rank <= 2 and window.kernel[-1] <= WIDEST_WINDOW
    return is_small and node.op_type != "LpPool" and not any(map(is_read, node.outputs[1:]))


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


@anchor("Gemm", "MatMul", BYTE_MATMUL)
def _product(node: ir.Node, cpu: Cpu) -> DenseGroup | MatMulGroup:
    gemm, is_float = Gemm.of(node), working_type(node.inputs[0]).is_float
    require(is_float or gemm.alpha % 1 == gemm.beta % 1 == 0, "it scales integers by a fraction")
    is_dense = len(shape_of(node.inputs[1])) == 2 and (is_float or node.op_type == BYTE_MATMUL)
    weights = FixedTensor.of(node.inputs[1]) if is_dense else None
    if weights is None:
        return MatMulGroup(node=node, gemm=gemm)
    addend, bias = FixedTensor.of(gemm.bias), None
    if addend and gemm.alpha == 1 and math.prod(addend.data.shape[:-1]) == 1:
        features = shape_of(node.outputs[0])[-1:]
        bias = np.broadcast_to(addend.real.reshape(-1) * np.float32(gemm.beta), features)
    weights = weights if gemm.transposes[1] else weights.transposed()
    return DenseGroup(node=node, gemm=gemm, weights=weights, bias=bias)
