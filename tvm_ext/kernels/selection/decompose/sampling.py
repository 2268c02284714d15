"""Ops that read an image at places which are computed as the model runs."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....graph import attribute, require
from ....graph.arrays import Array, spells_out
from ....graph.ops import SPATIAL_START, Window
from ..internal import Taps, resample
from .filters import RADII, neighbours, weights_at


def _sample(
    x: Array, places: Sequence[Array], mode: str, padding: str = "zeros", corners: bool = True
) -> Array:
    """[batch, channels, *image] at [batch, points] places for each axis: [batch, channels, points].

    Each axis has its taps on an axis of their own, so that their combinations broadcast.
    """
    batch, channels, *sizes = x.shape
    position, is_inside = x.like(np.zeros((), np.int32)), x.like(np.ones((), bool))
    weights = None
    for number, (place, size) in enumerate(zip(places, sizes)):
        place = place.reshape(*[1] * (len(sizes) - 1 - number), batch, 1, -1)
        if mode == "nearest":
            pixels = place.op("Round")
        else:
            pixels = neighbours(place, RADII[mode])
            own = weights_at(pixels - place, mode)
            weights = own if weights is None else weights * own
        if padding == "zeros":
            is_inside &= (pixels >= 0) & (pixels < size)
        elif padding == "reflection":
            pixels = _reflected(pixels, size, corners)
        # A NaN is not above zero, so the cast is always defined.
        position = position * size + pixels.op("Min", size - 1).where(pixels > 0, 0).cast(np.int32)
    if padding == "zeros":
        position = position.where(is_inside, -1)
    shape = -1, batch, 1, places[0].size // batch
    taps = Taps(position.reshape(*shape), weights and weights.reshape(*shape))
    return resample(x.reshape(batch, channels, -1), {2: taps}, holes=padding == "zeros")


def _reflected(pixels: Array, size: int, corners: bool) -> Array:
    """Mirrored about the centres of the outermost pixels, or else about their edges."""
    margin = 0 if corners else 0.5
    span = max(size - 1 + 2 * margin, 1)
    distance = (pixels + margin).op("Abs")
    within = distance - (distance / (2 * span)).op("Floor") * (2 * span)
    return (span - margin) - (within - span).op("Abs")


@spells_out("GridSample")
def sample_grid(node: ir.Node, x: Array, grid: Array) -> Array:
    """GridSample  →  a weighted sum of each point's neighbours"""
    mode = attribute(node, "mode", "linear").removeprefix("bi")
    padding, corners = attribute(node, "padding_mode", "zeros"), attribute(node, "align_corners", 0)
    require(mode in ("nearest", *RADII), f"its mode {mode!r} is unknown")
    require(padding in ("zeros", "border", "reflection"), f"its padding {padding!r} is unknown")
    sizes, x = x.shape[SPATIAL_START:], x.wide()
    require((grid.shape[0], grid.shape[-1]) == (x.shape[0], len(sizes)), "its grid does not fit")
    # The grid lists the last axis first.
    coordinates = grid.reshape(x.shape[0], -1, len(sizes)).cast(x.dtype).unstack(-1)[::-1]
    places = [
        (each + 1) / 2 * (size - 1) if corners else ((each + 1) * size - 1) / 2
        for each, size in zip(coordinates, sizes)
    ]
    return _sample(x, places, mode, padding, corners).reshape(*x.shape[:2], *grid.shape[1:-1])


@spells_out("AffineGrid")
def transform_grid(node: ir.Node, theta: Array, size: Array) -> Array:
    """AffineGrid  →  each axis's even coordinates times its column of θ, summed"""
    batch, _, *sizes = size.fixed("size").tolist()
    rank, theta = len(sizes), theta.wide()
    require(theta.shape == (batch, rank, rank + 1), "its θ does not fit its size")
    *columns, grid = theta.reshape(batch, *[1] * rank, rank, rank + 1).unstack(-1)
    for number, count in enumerate(sizes):
        reach = 1 if attribute(node, "align_corners", 0) else 1 - 1 / count
        steps = np.linspace(-reach, reach, count).reshape(-1, *[1] * (rank - number))
        grid += columns[rank - 1 - number] * steps.astype(theta.dtype)
    return grid


@spells_out("DeformConv")
def sample_taps(
    node: ir.Node,
    x: Array,
    weights: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
) -> Array:
    """DeformConv  →  samples at each tap's shifted place, then a 1×1 Conv"""
    window, counts = Window.of(node, weights.shape[SPATIAL_START:]), offsets.shape[SPATIAL_START:]
    rank, taps, x = window.rank, math.prod(window.kernel), x.wide()
    images = x.shape[0] * attribute(node, "offset_group", 1)
    require(offsets.size == images * taps * rank * math.prod(counts), "its offsets do not fit it")
    shifts = offsets.cast(x.dtype).reshape(images, *window.kernel, rank, *counts).unstack(1 + rank)
    places = []
    for number, shift in enumerate(shifts):
        shape = np.ones(2 * rank, int)
        shape[[number, rank + number]] = window.kernel[number], counts[number]
        regular = window.taps(number, counts[number]).T.reshape(shape)
        places.append((shift + regular.astype(x.dtype)).reshape(images, -1))
    samples = _sample(x.reshape(images, -1, *x.shape[SPATIAL_START:]), places, "linear")
    if mask is not None:
        samples *= mask.cast(x.dtype).reshape(images, 1, -1)
    # As an image of taps by points, which a window as high as the taps turns into one row.
    columns = samples.reshape(*x.shape[:SPATIAL_START], taps, -1)
    filters = weights.cast(x.dtype).reshape(*weights.shape[:SPATIAL_START], taps, 1)
    rows = columns.op("Conv", filters, bias and bias.cast(x.dtype), group=window.group)
    return rows.reshape(*rows.shape[:SPATIAL_START], *counts)


RULES = (sample_grid, transform_grid, sample_taps)
