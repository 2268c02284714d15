"""Windows that the sliding kernel does not take, as reductions of a view that repeats elements."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from ....graph import attribute, is_op, require
from ....graph.arrays import Array, spells_out
from ....graph.ops import SPATIAL_START, Window, attribute_or_default
from ....graph.query import is_read
from ...access import dense_strides
from ..internal import ROI_POOL, unfold, windows
from ..match.layers import is_sliding_pool
from ..values import working_type

_MOST_UNROLLED_TAPS = 4
_LRN_SETTINGS = ("size", "alpha", "beta", "bias")


def _windows(x: Array, window: Window, number: int, count: int, fill: float) -> Array:
    """The windows along one spatial axis, with their taps on a new last axis."""
    axis, taps = SPATIAL_START + number, window.taps(number, count)
    padded = x.pad({axis: (-int(taps[0, 0]), max(int(taps[-1, -1]) + 1 - x.shape[axis], 0))}, fill)
    stride, gap = window.strides[number], window.dilations[number]
    return windows(padded, axis, count, window.kernel[number], stride, gap)


def _taps(x: Array, window: Window, number: int, count: int, fill: float) -> Iterator[Array]:
    """Each tap of all windows along one axis. Only those that overhang are padded."""
    axis = SPATIAL_START + number
    for places in window.taps(number, count).T:
        inside = places[(places >= 0) & (places < x.shape[axis])].tolist()
        if not inside:
            yield x.like(fill).expand(*x.shape[:axis], count, *x.shape[axis + 1 :])
            continue
        before = int((places < 0).sum())
        part = x.part(axis, inside[0], inside[-1] + 1, window.strides[number])
        yield part.pad({axis: (before, count - before - len(inside))}, fill)


def _pooled(x: Array, window: Window, counts: tuple[int, ...], op_type: str, fill: float) -> Array:
    """The Sum or Max of each window. Axes go one at a time, so that windows share that work."""
    rank, reduction = x.rank, f"Reduce{op_type}"
    for number, count in enumerate(counts):
        if window.kernel[number] <= _MOST_UNROLLED_TAPS:
            first, *others = _taps(x, window, number, count, fill)
            x = first.op(op_type, *others)
            continue
        x = _windows(x, window, number, count, fill)
        # With nothing to share, one long sum goes in blocks, and so drifts less than two.
        if count != 1 and window.strides[number] < window.reach[number]:
            x = x.reduce(reduction, range(rank, x.rank))
    return x.reduce(reduction, range(rank, x.rank))


@spells_out("MaxPool", "AveragePool", "LpPool")
def reduce_windows(node: ir.Node, x: Array) -> Array | list[Array] | None:
    """a pool of any rank or size  →  reductions of its windows"""
    if is_sliding_pool(node):
        return None
    window, counts = Window.of(node), Array(x.edit, node.outputs[0]).shape[SPATIAL_START:]
    require(window.pads is not None, "its padding is unknown")
    x = x.wide()
    if is_op(node, "AveragePool"):
        return _pooled(x, window, counts, "Sum", 0) / window.counts(counts).astype(x.dtype)
    if is_op(node, "LpPool"):
        power = attribute(node, "p", 2)
        total = _pooled(x.op("Abs").op("Pow", power), window, counts, "Sum", 0)
        return total.op("Pow", 1 / power)
    lowest = working_type(x.value).lowest
    if not any(map(is_read, node.outputs[1:])):
        return _pooled(x, window, counts, "Max", lowest)
    return _largest_and_where(node, x, window, counts, lowest)


def _largest_and_where(
    node: ir.Node, x: Array, window: Window, counts: tuple[int, ...], lowest: float
) -> list[Array]:
    """Each window's largest element, and the index in all of x of the first such."""
    sizes, rank = x.shape[SPATIAL_START:], window.rank
    plane, place = math.prod(sizes), x.like(np.zeros((), np.int64))
    rows = x
    for number, (count, stride) in enumerate(zip(counts, dense_strides(sizes))):
        rows = _windows(rows, window, number, count, lowest)
        taps = window.taps(number, count)
        shape = np.ones(2 * rank, int)
        shape[[number, rank + number]] = taps.shape
        is_inside = (taps >= 0) & (taps < sizes[number])
        place += np.where(is_inside, taps * stride, plane).reshape(shape)
    axes = range(rows.rank - rank, rows.rank)
    largest = rows.reduce("ReduceMax", axes, keep=True)
    candidates = place.op("Min", plane).cast(np.int32)
    first = candidates.like(plane).where(rows < largest, candidates).reduce("ReduceMin", axes)
    if attribute(node, "storage_order"):
        first = _by_columns(first, sizes)
    channels = x.positions(math.prod(x.shape[:SPATIAL_START]), 0, np.int64) * plane
    starts = channels.reshape(*x.shape[:SPATIAL_START], *[1] * rank)
    return [largest.reshape(*first.shape), first.cast(np.int64) + starts]


def _by_columns(index: Array, sizes: tuple[int, ...]) -> Array:
    """A row-major index as a column-major one."""
    total = index.like(0)
    for number, stride in enumerate(dense_strides(sizes)):
        total += (index / stride).op("Mod", sizes[number]) * math.prod(sizes[:number])
    return total


@spells_out("LRN")
def sum_neighbouring_channels(node: ir.Node, x: Array) -> Array:
    """LRN  →  x / (bias + α · mean of the squares in a window of channels)^β"""
    size, alpha, beta, bias = (attribute_or_default(node, name) for name in _LRN_SETTINGS)
    x = x.wide()
    around = windows(x.pad({1: ((size - 1) // 2, size // 2)}), 1, x.shape[1], size)
    base = (around * around).sum(-1, keep=True) * (alpha / size) + bias
    # Where it is sure to be defined, this form of the power has whole vectors.
    gain = (base.op("Log") * -beta).op("Exp") if bias > 0 and alpha >= 0 else base.op("Pow", -beta)
    return (gain * x.reshape(*x.shape, 1)).reshape(*x.shape)


@spells_out("MaxRoiPool")
def split_boxes(node: ir.Node, x: Array, boxes: Array) -> Array:
    """MaxRoiPool  →  the same on boxes and their images, apart"""
    require(boxes.shape[1:] == (5,), "its boxes are not rows of five numbers")
    owners = boxes.take(np.int64(0), 1).wide()
    owners = owners.op("Min", x.shape[0]).where(owners > 0, 0).cast(np.int32)
    scale = attribute(node, "spatial_scale")
    shape = [boxes.shape[0], x.shape[1], *attribute(node, "pooled_shape")]
    return x.internal(ROI_POOL, boxes.part(1, 1, 5), owners, shape=shape, spatial_scale=scale)


@spells_out("Col2Im")
def add_up_blocks(node: ir.Node, x: Array, image: Array, block: Array) -> Array:
    """Col2Im  →  the sum of the blocks that reach each position"""
    sizes, kernel = image.fixed("image shape").tolist(), block.fixed("block shape").tolist()
    rank = len(sizes)
    window = Window.of(node, kernel)
    pads = window.stated_pads
    padded = np.add(sizes, pads[:rank]) + pads[rank:]
    counts = ((padded - window.reach) // window.strides + 1).tolist()
    fits = min(counts) > 0 and math.prod(counts) == x.shape[2]
    require(fits and x.shape[1] % math.prod(kernel) == 0, "its blocks do not fit its image")
    blocks = x.wide().reshape(-1, *kernel, *counts)
    for axis, (gap, stride) in enumerate(zip(window.dilations, window.strides), 1):
        blocks = _with_plain_taps(blocks, axis, gap, stride)
    y = _overlap_added(blocks, window.strides)
    for axis, (pad, size) in enumerate(zip(pads, sizes), 1):
        y = y.pad({axis: (0, max(pad + size - y.shape[axis], 0))}).part(axis, pad, pad + size)
    return y.reshape(x.shape[0], -1, *sizes)


def _with_plain_taps(blocks: Array, axis: int, gap: int, stride: int) -> Array:
    """With zeros between dilated taps, and after them up to a whole number of strides."""
    before, after = blocks.shape[:axis], blocks.shape[axis + 1 :]
    spread = blocks.reshape(*before, -1, 1, *after).pad({axis + 1: (0, gap - 1)})
    blocks = spread.reshape(*before, -1, *after)
    return blocks.pad({axis: (0, -blocks.shape[axis] % stride)})


def _overlap_added(blocks: Array, strides: Sequence[int]) -> Array:
    """[planes, *taps, *blocks]  →  [planes, *positions]

    Position q · stride + r is the sum, over each lap j, of tap j · stride + r of block q − j.
    One view has each j, then each q and r. Where there is no such block, it shows another's tap.
    """
    rank, (planes, *shape) = len(strides), blocks.shape
    pitches = dense_strides(shape)
    laps = [taps // stride for taps, stride in zip(shape, strides)]
    sizes, steps, lap_steps, exists = [], [], [], np.ones((), bool)
    for number, (stride, count) in enumerate(zip(strides, shape[rank:])):
        tap_pitch, block_pitch = pitches[number], pitches[rank + number]
        reached = count + laps[number] - 1
        sizes += [reached, stride]
        steps += [block_pitch, tap_pitch]
        lap_steps.append(stride * tap_pitch - block_pitch)
        block = np.arange(reached) - np.arange(laps[number])[:, None]
        place = np.ones(3 * rank, int)
        place[[number, rank + 2 * number]] = block.shape
        exists = exists & ((block >= 0) & (block < count)).reshape(place)
    addends = unfold(blocks.reshape(planes, -1), 1, [*laps, *sizes], [*lap_steps, *steps])
    if max(laps) > 1:
        addends = addends.where(exists, 0).sum(range(1, 1 + rank))
    return addends.reshape(planes, *np.multiply(sizes[::2], strides))


RULES = (reduce_windows, sum_neighbouring_channels, split_boxes, add_up_blocks)
