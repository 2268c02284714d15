"""ConvTranspose as ordinary convolutions.

Each `Phase` of the output is a convolution with some of the taps. No tap is filled in with zero,
which would cost time and turn an infinity into NaN.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ...graph import Editor, dtype_of, rule, static_shape
from ...graph.ops import Phase, Window
from ...graph.query import operand, optional_operand
from .quantized import FixedTensor
from .values import shape_of


@rule("ConvTranspose")
def interleave_phases(node: ir.Node, edit: Editor) -> None:
    """ConvTranspose  →  Convs with a set of channels for each output phase, then a shuffle"""
    before, after = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    fixed, given = FixedTensor.of(node.inputs[1]), optional_operand(node, 2)
    bias, dtype, window = FixedTensor.of(given), dtype_of(node.inputs[0]), Window.of(node)
    if not (before and after and fixed and (bias or given is None)):
        return
    pads = window.pads
    if pads is None or min(pads) < 0 or dtype not in (np.float32, np.float16):
        return
    rank, groups, strides = window.rank, window.group, window.strides
    features = after[1] // groups
    weights = fixed.real.astype(dtype).reshape(groups, -1, features, *window.kernel).swapaxes(1, 2)
    offsets = bias.real.astype(dtype).reshape(groups, features) if bias else None
    axes = window.phases
    # Long enough for the output, and for no phase to need negative padding.
    sizes = [
        max(-(-(pad + size) // stride), *(old + min(phase.lags, default=0) for phase in phases))
        for pad, size, stride, old, phases in zip(pads, after[2:], strides, before[2:], axes)
    ]
    runs = itertools.groupby(itertools.product(*axes), lambda each: [axis.lags for axis in each])
    parts = [
        _convolve(edit, operand(node, 0), list(run), weights=weights, bias=offsets, sizes=sizes)
        for _, run in runs
    ]
    if len(parts) > 1 and groups > 1:
        parts = [edit.reshape(part, [before[0] * groups, -1, *sizes]) for part in parts]
    y = edit.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    y = edit.reshape(y, [before[0], groups, *strides, features, *sizes])
    pairs = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = edit.transpose(y, [0, 1, 2 + rank, *pairs])
    y = edit.reshape(y, [*after[:2], *np.multiply(sizes, strides)])
    bounds = pads[:rank], np.add(pads[:rank], after[2:]), range(2, 2 + rank)
    edit.replace(node, edit.op("Slice", y, *(np.array(each, np.int64) for each in bounds)))


def _convolve(
    edit: Editor,
    x: ir.Value,
    run: Sequence[Sequence[Phase]],
    *,
    weights: np.ndarray,
    bias: np.ndarray | None,
    sizes: Sequence[int],
) -> ir.Value:
    """Phases with the same lags, as channels [group, phase, feature].

    `weights` are [group, feature, channel, *window], and `bias` is [group, feature].
    """
    groups, features, channels = weights.shape[:3]
    batch, _, *old_sizes = shape_of(x)
    lags, count = [axis.lags for axis in run[0]], groups * len(run) * features
    offsets = None if bias is None else np.repeat(bias[:, None], len(run), 1).ravel()
    window = [len(each) for each in lags]
    if math.prod(window) == 0:
        offsets = np.zeros(count, weights.dtype) if offsets is None else offsets
        column = offsets.reshape(count, *[1] * len(sizes))
        return edit.op("Expand", column, np.array([batch, count, *sizes], np.int64))
    whole = range(groups), range(features), range(channels)
    places = [np.ix_(*whole, *(axis.taps for axis in phase)) for phase in run]
    filters = np.stack([weights[each] for each in places], 1).reshape(count, channels, *window)
    begins = [each[0] for each in lags]
    ends = [new - old - each[-1] for new, old, each in zip(sizes, old_sizes, lags)]
    dilations = [each[0] - each[1] if len(each) > 1 else 1 for each in lags]
    constants = [filters] if offsets is None else [filters, offsets]
    return edit.op(
        "Conv",
        x,
        *constants,
        group=groups,
        pads=begins + ends,
        dilations=dilations,
        kernel_shape=window,
    )
