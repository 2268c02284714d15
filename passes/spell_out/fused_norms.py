"""The normalizations that ONNX Runtime's optimizers fuse with what comes before them."""

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array, Spelling

from .common import MICROSOFT, defines, plus, rows_at
from .fused_layers import swish

_BERT_EPSILON = 1e-12
_STANDARD_EPSILON = 1e-5


def _layer_norm(node: ir.Node, x: Array, scale: Array, shift: Array | None) -> Array:
    parameters = [each.cast(x.dtype) for each in (scale, shift) if each]
    epsilon = attribute(node, "epsilon", _BERT_EPSILON)
    return x.op("LayerNormalization", *parameters, axis=-1, epsilon=epsilon)


def _root_mean_square(x: Array, epsilon: float, first_axis: int = -1) -> Array:
    require(-x.rank <= first_axis < x.rank, f"it has axis={first_axis}")
    axes = range(first_axis % x.rank, x.rank)
    return ((x * x).reduce("ReduceMean", axes, keep=True) + epsilon).op("Sqrt")


@defines("SimplifiedLayerNormalization")
def simplified_layer_norm(node: ir.Node, x: Array, scale: Array) -> Spelling:
    """SimplifiedLayerNormalization  →  x / √(mean(x²) + ε) · scale"""
    wide = x.wide()
    epsilon = attribute(node, "epsilon", _STANDARD_EPSILON)
    root = _root_mean_square(wide, epsilon, attribute(node, "axis", -1))
    return [(wide / root * scale.cast(wide.dtype)).cast(scale.dtype), (1 / root).cast(np.float32)]


@defines(MICROSOFT + "SkipLayerNormalization")
def skip_layer_norm(
    node: ir.Node,
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
) -> Spelling:
    """com.microsoft.SkipLayerNormalization  →  LayerNormalization(x + bias + skip)"""
    total = plus(plus(x.wide(), bias), skip)
    mean = total.reduce("ReduceMean", -1, keep=True)
    root = _root_mean_square(total - mean, attribute(node, "epsilon", _BERT_EPSILON))
    y = _layer_norm(node, total, scale, shift)
    return [
        y.cast(x.dtype),
        mean.cast(np.float32),
        (1 / root).cast(np.float32),
        total.cast(x.dtype),
    ]


@defines(MICROSOFT + "SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    node: ir.Node, x: Array, skip: Array, scale: Array, bias: Array | None = None
) -> Spelling:
    """com.microsoft.SkipSimplifiedLayerNormalization  →  the simplified one of x + bias + skip"""
    total = plus(plus(x.wide(), bias), skip)
    root = _root_mean_square(total, attribute(node, "epsilon", _BERT_EPSILON))
    y = total / root * scale.cast(total.dtype)
    mean = x.like(np.zeros(root.shape, np.float32))
    return [y.cast(x.dtype), mean, (1 / root).cast(np.float32), total.cast(x.dtype)]


@defines(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_norm(
    node: ir.Node,
    words: Array,
    segments: Array | None,
    word_table: Array,
    position_table: Array,
    segment_table: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    positions: Array | None = None,
) -> Spelling:
    """com.microsoft.EmbedLayerNormalization  →  LayerNormalization of a sum of Gathers"""
    require(words.rank == 2, f"its ids have rank {words.rank}")
    batch, length = words.shape
    total = rows_at(word_table, words).wide()
    total = plus(total, rows_at(position_table, positions or words.positions(length)))
    if segments is not None and segment_table is not None:
        total = plus(total, rows_at(segment_table, segments))
    if mask is None:
        lengths = words.like(np.zeros(batch, np.int32))
    else:
        lengths = mask.equals(1).cast(np.int32).sum(1)
    y = _layer_norm(node, total, scale, shift)
    return [y.cast(word_table.dtype), lengths, total.cast(word_table.dtype)]


@defines(MICROSOFT + "GroupNorm", MICROSOFT + "SkipGroupNorm")
def group_norm(
    node: ir.Node,
    x: Array,
    scale: Array,
    shift: Array,
    skip: Array | None = None,
    bias: Array | None = None,
) -> Spelling:
    """com.microsoft.GroupNorm, SkipGroupNorm  →  InstanceNormalization of groups, perhaps Swish"""
    require(x.rank == 4 and x.size, f"its input has the shape {list(x.shape)}")
    channel_axis = -1 if attribute(node, "channels_last", 1) else 1

    def as_image(each: Array) -> Array:
        """An image, or a number for each channel of one or of all samples, as NCHW."""
        wide = each.wide()
        return wide.move(channel_axis, 1) if each.rank == 4 else wide.reshape(*each.shape, 1, 1)

    total = plus(plus(as_image(x), bias and as_image(bias)), skip and as_image(skip))
    batch, channels, *_ = total.shape
    groups = attribute(node, "groups", 0)
    require(
        groups > 0 and channels % groups == 0, f"{channels} channels do not make {groups} groups"
    )
    ones = np.ones(groups, total.dtype)
    epsilon = attribute(node, "epsilon", _STANDARD_EPSILON)
    rows = total.reshape(batch, groups, -1)
    normal = rows.op("InstanceNormalization", ones, np.zeros_like(ones), epsilon=epsilon)
    y = normal.reshape(*total.shape) * as_image(scale) + as_image(shift)
    if attribute(node, "activation"):
        y = swish(y)
    return [each.cast(x.dtype).move(1, channel_axis) for each in (y, total)]


RULES = (
    simplified_layer_norm,
    skip_layer_norm,
    skip_simplified_layer_norm,
    embed_layer_norm,
    group_norm,
)
