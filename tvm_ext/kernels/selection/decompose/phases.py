"""ConvTranspose as ordinary convolutions.

Each `Phase` of the output is a convolution with some of the taps. No tap is filled in with zero,
which would cost time and turn an infinity into NaN.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....graph import Declined
from ....graph.arrays import Array, concat, spells_out
from ....graph.ops import Phase, Window
from ..quantized import FixedTensor


@spells_out("ConvTranspose")
def interleave_phases(node: ir.Node, x: Array, w: Array, bias: Array | None = None) -> Array:
    """ConvTranspose  →  Convs with a set of channels for each output phase, then a shuffle"""
    after, window = Array(x.edit, node.outputs[0]).shape, Window.of(node)
    pads = window.least_pads
    if pads is None or min(pads) < 0:
        raise Declined("its padding is unknown or negative")
    rank, groups, strides = window.rank, window.group, window.strides
    features, axes = after[1] // groups, window.phases
    weights = _real(w).reshape(groups, -1, features, *window.kernel).move(1, 2)
    offsets = bias and _real(bias).reshape(groups, 1, features)
    # Long enough for the output, and for no phase to need negative padding.
    sizes = [
        max(-(-(pad + size) // stride), *(old + min(phase.lags, default=0) for phase in phases))
        for pad, size, stride, old, phases in zip(pads, after[2:], strides, x.shape[2:], axes)
    ]
    runs = itertools.groupby(itertools.product(*axes), lambda each: [axis.lags for axis in each])
    parts = [_convolve(x, list(run), weights=weights, bias=offsets, sizes=sizes) for _, run in runs]
    if len(parts) > 1 and groups > 1:
        parts = [part.reshape(after[0] * groups, -1, *sizes) for part in parts]
    y = concat(parts, 1).reshape(after[0], groups, *strides, features, *sizes)
    pairs = [axis for i in range(rank) for axis in (3 + rank + i, 2 + i)]
    y = y.transpose(0, 1, 2 + rank, *pairs).reshape(*after[:2], *np.multiply(sizes, strides))
    for axis, (pad, size) in enumerate(zip(pads, after[2:]), 2):
        y = y.part(axis, pad, pad + size)
    return y


def _real(x: Array) -> Array:
    """x, as a plain constant if it is dequantized from one."""
    fixed = FixedTensor.of(x.value)
    return x if fixed is None or fixed.scale is None else x.like(fixed.real.astype(x.dtype))


def _convolve(
    x: Array,
    run: Sequence[Sequence[Phase]],
    *,
    weights: Array,
    bias: Array | None,
    sizes: Sequence[int],
) -> Array:
    """Phases with the same lags, as channels [group, phase, feature].

    `weights` are [group, feature, channel, *window], and `bias` is [group, 1, feature].
    """
    groups, features, channels, *kernel = weights.shape
    batch, _, *old_sizes = x.shape
    lags, count = [axis.lags for axis in run[0]], groups * len(run) * features
    offsets = bias and bias.expand(groups, len(run), features).reshape(count)
    window = [len(each) for each in lags]
    if math.prod(window) == 0:
        column = offsets.reshape(count, *[1] * len(sizes)) if offsets else x.like(0)
        return column.expand(batch, count, *sizes)
    numbers = np.arange(math.prod(kernel)).reshape(kernel)
    taps = np.stack([numbers[np.ix_(*(axis.taps for axis in phase))] for phase in run])
    filters = weights.reshape(groups, features, channels, -1).take(taps, 3).move(3, 1)
    begins = [each[0] for each in lags]
    ends = [new - old - each[-1] for new, old, each in zip(sizes, old_sizes, lags)]
    return x.op(
        "Conv",
        filters.reshape(count, channels, *window),
        offsets,
        group=groups,
        pads=begins + ends,
        dilations=[each[0] - each[1] if len(each) > 1 else 1 for each in lags],
        kernel_shape=window,
    )


RULES = (interleave_phases,)
