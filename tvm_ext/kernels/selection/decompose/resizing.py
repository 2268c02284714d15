"""Resize, as a table of positions and weights for each axis."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import Declined, attribute, require
from ....graph.arrays import Array, spells_out
from ....graph.ops import Resize
from ..internal import Taps, resample
from ..values import working_type
from .filters import CUBIC_COEFFICIENT, RADII, neighbours, weights_at

# Blends of integers are cut towards zero. With this, equal pixels still give their own value.
_SLACK = 1 + 2.0**-21


@spells_out("Resize")
def resample_axes(
    node: ir.Node, x: Array, region: Array | None = None, *sizes: Array | None
) -> Array:
    """Resize  →  a weighted sum along each axis"""
    for each in filter(None, sizes):
        each.fixed("size")
    resize, after = Resize.of(node), Array(x.edit, node.outputs[0]).shape
    require(resize.mode in ("nearest", *RADII), f"its mode {resize.mode!r} is unknown")
    axes = [axis % x.rank for axis in resize.stated_axes or range(x.rank)]
    y = x if resize.mode == "nearest" else _as_floats(x)
    tables, is_outside = {}, None
    for number, (axis, scale) in enumerate(zip(axes, _scales(resize, x, axes, after))):
        old, pixel = x.shape[axis], x.positions(after[axis], x.rank - 1 - axis, np.float32)
        if resize.crops:
            ends = _ends(region, number, len(axes))
            if scale == 1 and [each.data for each in ends] == [0, 1]:
                continue
            place = _cropped(pixel, old, *ends)
            beyond = ~((place >= 0) & (place <= old - 1))
            is_outside = beyond if is_outside is None else is_outside | beyond
            place = place.like(0).where(beyond, place)
        elif scale == 1:
            continue
        else:
            place = _place(resize.coordinates, pixel, old, scale)
        if resize.mode == "nearest":
            tables[axis] = _nearest(resize.rounding, place, old)
        else:
            shrinking = min(float(scale), 1) if resize.antialias else 1
            tables[axis] = _blended(node, place.cast(y.dtype), old, shrinking)
    y = resample(y, tables) if tables else y
    if y.is_float and not x.is_float:
        limits = working_type(x.value)
        whole = (y + 0.5).op("Floor") if resize.antialias else y * _SLACK
        y = whole.clip(limits.lowest, limits.highest)
    if is_outside is None:
        return y
    return y.like(attribute(node, "extrapolation_value", 0.0)).where(is_outside, y)


def _as_floats(x: Array) -> Array:
    if x.is_float:
        return x.wide()
    return x.cast(np.float32 if x.dtype.itemsize < np.dtype(np.float32).itemsize else np.float64)


def _scales(resize: Resize, x: Array, axes: list[int], after: tuple[int, ...]) -> list[np.float32]:
    if resize.scales:
        return list(resize.scales.values())
    keeps_ratio = resize.keeps_aspect_ratio and resize.sizes is not None
    sizes = [after[axis] for axis in axes]
    if resize.sizes is not None:
        sizes = Array(x.edit, resize.sizes).fixed("size").tolist()
    scales = [np.float32(size) / np.float32(x.shape[axis]) for size, axis in zip(sizes, axes)]
    if not keeps_ratio:
        return scales
    return [min(scales) if resize.aspect_policy == "not_larger" else max(scales)] * len(axes)


def _ends(region: Array | None, number: int, count: int) -> list[Array]:
    if region is None or region.shape != (2 * count,):
        raise Declined("it crops, but has no region for each axis")
    return [region.take(np.int64(at), 0).cast(np.float32) for at in (number, count + number)]


def _cropped(pixel: Array, old: int, start: Array, end: Array) -> Array:
    if pixel.size == 1:
        return pixel + 0.5 * (start + end) * (old - 1)
    return start * (old - 1) + pixel * (end - start) * (old - 1) / (pixel.size - 1)


def _place(mode: str, pixel: Array, old: int, scale: np.float32) -> Array:
    """Where each output lies in the input.

    This is in float32, as ONNX Runtime does it: a last bit can change which pixel is nearest.
    """
    new = pixel.size
    match mode:
        case "asymmetric":
            return pixel / scale
        case "align_corners":
            return pixel * (old - 1) / max(new - 1, 1)
        case "tf_half_pixel_for_nn":
            return (pixel + 0.5) / scale
        case "pytorch_half_pixel" if new == 1:
            return pixel
        case "half_pixel" | "pytorch_half_pixel":
            return (pixel + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (pixel + 0.5) / scale - 0.5 + old / 2 * (1 - new / (float(scale) * old))
    raise Declined(f"its coordinates {mode!r} are unknown")


def _nearest(rounding: str, place: Array, size: int) -> Taps:
    match rounding:
        case "round_prefer_floor":
            rounded = (place - 0.5).op("Ceil")
        case "round_prefer_ceil":
            rounded = (place + 0.5).op("Floor")
        case "floor" | "ceil":
            rounded = place.op(rounding.capitalize())
        case _:
            raise Declined(f"its nearest_mode {rounding!r} is unknown")
    return Taps(rounded.cast(np.int32).clip(0, size - 1).reshape(1, *place.shape))


def _blended(node: ir.Node, place: Array, size: int, shrinking: float) -> Taps:
    """`shrinking` stretches the filter, so that it smooths what is too fine for the result."""
    mode = attribute(node, "mode")
    pixels = neighbours(place, math.ceil(RADII[mode] / shrinking))
    coefficient = attribute(node, "cubic_coeff_a", CUBIC_COEFFICIENT)
    weights = weights_at((pixels - place) * shrinking, mode, coefficient)
    positions = pixels.cast(np.int32)
    excludes = attribute(node, "exclude_outside", 0)
    if excludes:
        weights = weights.where((positions >= 0) & (positions < size), 0)
    if excludes or shrinking < 1:
        weights /= weights.sum(0, keep=True)
    return Taps(positions.clip(0, size - 1), weights)


RULES = (resample_axes,)
