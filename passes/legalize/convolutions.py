"""Convolutions with the kernels, strides and pads that a target takes."""

from collections.abc import Iterable
from functools import reduce
from itertools import product
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, constant, is_op, require, rule
from tvm_ext.graph.ops import SPATIAL_START, Window
from tvm_ext.graph.query import operand
from tvm_ext.profiles import Limit

from ..drafting import (
    StaticWindow,
    dims,
    float_type,
    known,
    padded,
    require_small,
    reshaped,
    sliced,
    swapped,
    taken,
    typed_like,
)

_LARGEST_KERNEL = 31
_PLANE = [(0, 0), (0, 0)]  # no padding of the batch or the channels


def _weights(node: ir.Node) -> np.ndarray:
    return known(constant(node.inputs[1]), "the weights")


def _conv(
    edit: Editor,
    node: ir.Node,
    x: ir.Value,
    weights: np.ndarray,
    pads: list[int],
    **changes: object,
) -> ir.Value:
    """A copy of the convolution with other weights and explicit pads."""
    explicit = {"auto_pad": None, "output_shape": None, "kernel_shape": weights.shape[2:]}
    inputs = x, np.ascontiguousarray(weights), *node.inputs[2:]
    return edit.like(node, *inputs, pads=[int(pad) for pad in pads], **explicit, **changes)


def _dilated(weights: np.ndarray, dilations: list[int]) -> np.ndarray:
    reach = [(size - 1) * step + 1 for size, step in zip(weights.shape[2:], dilations)]
    require_small(*weights.shape[:2], *reach)
    spread = np.zeros((*weights.shape[:2], *reach), weights.dtype)
    spread[_spatial(slice(None, None, step) for step in dilations)] = weights
    return spread


def _spatial(parts: Iterable[slice]) -> tuple[slice, ...]:
    """An index that takes these parts of each filter."""
    return slice(None), slice(None), *parts


def _cropped(edit: Editor, x: ir.Value, before: list[int], after: list[int]) -> ir.Value:
    """The part of x that is left by negative pads."""
    bounds = zip(before, after, dims(x)[2:])
    parts = [range(max(-start, 0), size + min(end, 0)) for start, end, size in bounds]
    require(all(parts), "a part of the kernel sees only padding")
    return sliced(edit, x, dict(enumerate(parts, 2)))


@rule("Conv", "ConvTranspose")
def dilate_kernel(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A dilated convolution  →  one whose kernel has zeros between its taps"""
    window = StaticWindow(node)
    if window.is_dilated:
        weights = _dilated(_weights(node), window.dilations)
        edit.replace(
            node, _conv(edit, node, operand(node, 0), weights, window.pads, dilations=None)
        )


@rule("Conv")
def grow_kernel(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A kernel of a size that the target lacks  →  the next square size, filled with zeros"""
    window = StaticWindow(node)
    sizes = (n for n in range(max(window.kernel), _LARGEST_KERNEL) if limit.allows("kernel", n))
    size = next(sizes, None)
    if size is None:
        return
    extra = [((size - old + 1) // 2, (size - old) // 2) for old in window.kernel]
    pads = [
        pad + pair[side] * step
        for side, given in enumerate((window.before, window.after))
        for pad, pair, step in zip(given, extra, window.dilations)
    ]
    x = operand(node, 0)
    if any(pad > room for pad, room in zip(pads, window.sizes * 2)):
        # Pads wider than the input would be trimmed away again, and the kernel with them.
        x = padded(edit, x, [*_PLANE, *zip(pads, pads[window.rank :])])
        pads = [0] * len(pads)
    edit.replace(node, _conv(edit, node, x, np.pad(_weights(node), _PLANE + extra), pads))


@rule("Conv")
def tile_kernel(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A kernel that is too large  →  the sum of convolutions by its tiles"""
    window = StaticWindow(node)
    weights = _weights(node)
    size = max((n for n in range(1, _LARGEST_KERNEL) if limit.allows("kernel", n)), default=0)
    if not 0 < size < max(window.kernel):
        return
    x = padded(edit, operand(node, 0), [*_PLANE, *zip(window.before, window.after)])
    terms: list[ir.Value] = []
    for corner in product(*(range(0, each, size) for each in window.kernel)):
        tile = weights[_spatial(slice(at, at + size) for at in corner)].copy()
        before = [-at * step for at, step in zip(corner, window.dilations)]
        left = (k - at - n for k, at, n in zip(window.kernel, corner, tile.shape[2:]))
        part = _cropped(edit, x, before, [-n * step for n, step in zip(left, window.dilations)])
        bias = () if terms else node.inputs[2:]
        plain = {"auto_pad": None, "pads": None, "kernel_shape": tile.shape[2:]}
        terms.append(edit.like(node, part, tile, *bias, **plain))
    edit.replace(node, reduce(lambda a, b: edit.op("Add", a, b), terms))


@rule("Conv")
def trim_kernel(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Drop the taps that only ever see padding, and the padding with them"""
    window = StaticWindow(node)
    kept = []
    before = []
    after = []
    for axis, size in enumerate(window.sizes):
        taps = window.taps(axis)
        used = np.flatnonzero(((taps >= 0) & (taps < size)).any(axis=0))
        require(used.size, "the kernel sees only padding")
        kept.append(slice(used[0], used[-1] + 1))
        before.append(-taps[0, used[0]])
        after.append(taps[-1, used[-1]] + 1 - size)
    weights = _weights(node)[_spatial(kept)]
    if list(weights.shape[2:]) != window.kernel:
        x = _cropped(edit, operand(node, 0), before, after)
        edit.replace(node, _conv(edit, node, x, weights, [max(p, 0) for p in before + after]))


@rule("Conv")
def pad_separately(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Conv(x, pads)  →  Conv(Pad(x))"""
    window = StaticWindow(node)
    if any(window.pads):
        x = padded(edit, operand(node, 0), [*_PLANE, *zip(window.before, window.after)])
        edit.replace(node, edit.like(node, x, *node.inputs[1:], pads=None, auto_pad=None))


@rule("Conv")
def stride_by_space_to_depth(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Conv of stride s  →  SpaceToDepth by s, then a Conv of stride 1"""
    window = StaticWindow(node)
    step = window.strides[0]
    if window.strides != [step, step] or step == 1 or Window.of(node).group != 1:
        return
    weights = _dilated(_weights(node), window.dilations)
    weights = np.pad(weights, _PLANE + [(0, -size % step) for size in weights.shape[2:]])
    filters, _, height, width = weights.shape
    needed = [(count - 1) * step + k for count, k in zip(window.results, (height, width))]
    after = [total - size - pad for total, size, pad in zip(needed, window.sizes, window.before)]
    x = _cropped(edit, operand(node, 0), window.before, after)
    x = padded(edit, x, [*_PLANE, *zip(window.before, (max(pad, 0) for pad in after))])
    phases = weights.reshape(filters, -1, height // step, step, width // step, step)
    weights = phases.transpose(0, 3, 5, 1, 2, 4).reshape(filters, -1, height // step, width // step)
    blocks = edit.op("SpaceToDepth", x, blocksize=step)
    edit.replace(node, _conv(edit, node, blocks, weights, [0] * 4, strides=None, dilations=None))


@rule("AveragePool", "Conv", "MaxPool")
def stride_by_subsampling(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """f of stride s  →  f of stride 1, then every s-th result"""
    window = StaticWindow(node)
    if set(window.strides) == {1}:
        return
    require(len(node.outputs) == 1, "it has several outputs")
    require(not Window.of(node).ceil_mode, "it rounds its size up")
    dense = edit.like(node, *node.inputs, strides=None, auto_pad=None, pads=window.pads)
    picks = [range(0, count * step, step) for count, step in zip(window.results, window.strides)]
    edit.replace(node, sliced(edit, dense, dict(enumerate(picks, 2))))


@rule("Conv")
def convolve_by_planes(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A 3-D Conv  →  the sum of a 2-D Conv for each tap in depth, with the planes as the batch"""
    window = StaticWindow(node)
    if window.rank != 3:
        return
    weights = _weights(node)
    batch, channels, *_ = dims(node.inputs[0])
    widths = [*_PLANE, (window.before[0], window.after[0]), *_PLANE]
    planes = swapped(edit, padded(edit, operand(node, 0), widths), 1, 2)
    flat = {"strides": window.strides[1:], "dilations": window.dilations[1:], "auto_pad": None}
    flat |= {"pads": window.before[1:] + window.after[1:], "kernel_shape": window.kernel[1:]}
    terms: list[ir.Value] = []
    for tap, depths in enumerate(window.taps(0).T + window.before[0]):
        view = reshaped(
            edit, taken(edit, planes, 1, depths), (batch * len(depths), channels, *window.sizes[1:])
        )
        bias = () if terms else node.inputs[2:]
        terms.append(edit.like(node, view, weights[:, :, tap].copy(), *bias, **flat))
    total = reduce(lambda a, b: edit.op("Add", a, b), terms)
    stacked = reshaped(edit, total, (batch, window.results[0], *dims(total)[1:]))
    edit.replace(node, swapped(edit, stacked, 1, 2))


def _phase_filters(weights: np.ndarray, window: Window) -> np.ndarray:
    """A ConvTranspose's weights as a Conv's: [group × output × phase..., input, tap...].

    All phases get one kernel size, with zeros at the lags that they lack.
    """
    require_small(*weights.shape[:2], *window.reach)
    # One more tap on each axis holds the zero.
    split = np.pad(weights, _PLANE + [(0, 1)] * window.rank)
    for axis in reversed(range(window.rank)):
        phases = window.phases[axis]
        length = 1 + max(lag for phase in phases for lag in phase.lags)
        table = np.full((len(phases), length), window.kernel[axis])
        for row, phase in zip(table, phases):
            row[[length - 1 - lag for lag in phase.lags]] = phase.taps
        split = split.take(table, SPATIAL_START + axis)
    # [group, input, output, phase, tap, ...] becomes [group, output, phase..., input, tap...].
    split = split.reshape(window.group, -1, *split.shape[1:])
    filters = split.transpose(0, 2, *range(3, split.ndim, 2), 1, *range(4, split.ndim, 2))
    return filters.reshape(-1, *filters.shape[-1 - window.rank :]).copy()


@rule("ConvTranspose")
def deconvolve_by_phases(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """ConvTranspose of stride s  →  a Conv with a filter for each output phase, interleaved"""
    window = StaticWindow(node)
    rank = window.rank
    strides = window.strides
    filters = _phase_filters(_weights(node), Window.of(node))
    kernel = filters.shape[SPATIAL_START:]
    features = len(filters) // prod(strides)
    ends = [start + count for start, count in zip(window.before, window.results)]
    after = [max(-(-end // s) - size, 0) for end, s, size in zip(ends, strides, window.sizes)]
    bias = [np.repeat(known(constant(v), "the bias"), prod(strides)) for v in node.inputs[2:] if v]
    result = edit.op(
        "Conv",
        operand(node, 0),
        filters,
        *bias,
        group=Window.of(node).group,
        kernel_shape=kernel,
        pads=[size - 1 for size in kernel] + after,
    )
    batch, _, *sizes = dims(result)
    phases = reshaped(edit, result, (batch, features, *strides, *sizes))
    order = [0, 1, *(axis + shift for axis in range(2, 2 + rank) for shift in (rank, 0))]
    grown = (size * step for size, step in zip(sizes, strides))
    result = reshaped(edit, edit.transpose(phases, order), (batch, features, *grown))
    edit.replace(node, sliced(edit, result, dict(enumerate(map(range, window.before, ends), 2))))


@rule("DepthToSpace")
def insert_identity_conv(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """DepthToSpace(x)  →  DepthToSpace(Conv(x, I)), for a tool that fuses the two"""
    x = operand(node, 0)
    if not is_op(x.producer(), "Conv"):
        float_type(x)
        channels = dims(x)[1]
        require_small(channels, channels)
        identity = typed_like(x, np.eye(channels))[:, :, None, None]
        edit.replace(node, edit.like(node, edit.op("Conv", x, identity, kernel_shape=[1, 1])))
