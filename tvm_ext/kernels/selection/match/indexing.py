"""Matches the ops that read through a table of positions: Gather, Pad and Resize."""

import numpy as np
import onnx_ir as ir

from ....errors import TvmExtError
from ....graph import Declined, attribute, constant, require
from ....graph.ops import Pad, Resize, axis_of
from ....graph.query import is_constant
from ....targets import Cpu
from ..values import result_name, shape_of, working_type
from .anchors import anchor
from .groups import GatherElementsGroup, GatherGroup, PadGroup, ResampleGroup, Resampling


@anchor("Gather")
def _gather(node: ir.Node, cpu: Cpu) -> GatherGroup:
    shape, fixed = shape_of(node.inputs[0]), constant(node.inputs[1])
    axis = axis_of(node) % len(shape)
    if fixed is not None and not -shape[axis] <= fixed.min() <= fixed.max() < shape[axis]:
        raise TvmExtError(
            f"The Gather that gives {result_name(node)!r} has an index outside its axis of "
            f"{shape[axis]}. Check the input shapes against those that the model was exported for."
        )
    index = int(fixed.item()) % shape[axis] if fixed is not None and fixed.size == 1 else None
    return GatherGroup(node=node, axis=axis, index=index)


@anchor("GatherElements")
def _gather_elements(node: ir.Node, cpu: Cpu) -> GatherElementsGroup:
    return GatherElementsGroup(node=node, axis=axis_of(node) % len(shape_of(node.inputs[0])))


@anchor("Pad")
def _pad(node: ir.Node, cpu: Cpu) -> PadGroup | ResampleGroup:
    shape, pad = shape_of(node.inputs[0]), Pad.of(node)
    if pad.widths is None:
        raise Declined("its pads are not constant")
    margins = {axis: pair for axis, pair in enumerate(pad.widths) if any(pair)}
    kept = {
        axis: np.arange(max(0, -before), shape[axis] - max(0, -after))
        for axis, (before, after) in margins.items()
    }
    require(all(each.size for each in kept.values()), "it crops everything")
    if pad.mode == "constant":
        return PadGroup(node=node, margins=margins)
    tables = {
        axis: Resampling(np.pad(kept[axis], np.maximum(pair, 0), pad.mode)[:, None])  # type: ignore[call-overload]
        for axis, pair in margins.items()
    }
    return ResampleGroup(node=node, tables=tables)


@anchor("Resize")
def _resize(node: ir.Node, cpu: Cpu) -> ResampleGroup:
    before, after, resize = shape_of(node.inputs[0]), shape_of(node.outputs[0]), Resize.of(node)
    settings = [value for value in node.inputs[2:] if value is not None]
    require(all(map(is_constant, settings)), "its size is not constant")
    require(not resize.antialias, "it is antialiased")
    require(not resize.keeps_aspect_ratio, "it keeps a ratio")
    is_float = working_type(node.inputs[0]).is_float
    require(resize.mode == "nearest" or is_float, "it interpolates integers")
    scales = [np.float32(new) / np.float32(old) for old, new in zip(before, after)]
    for axis, scale in resize.scales.items():
        scales[axis] = scale
    tables = {}
    for axis, scale in enumerate(scales):
        if scale != 1:
            x = _source_coordinates(resize.coordinates, before[axis], after[axis], scale)
            if resize.mode == "nearest":
                tables[axis] = _nearest(resize.rounding, x, before[axis])
            else:
                tables[axis] = _interpolated(node, resize.mode, x, before[axis])
    return ResampleGroup(node=node, tables=tables)


def _source_coordinates(mode: str, old: int, new: int, scale: np.float32) -> np.ndarray:
    """Where each output lies in the input.

    This is in float32, as ONNX Runtime does it: a last bit can change which pixel is nearest.
    """
    x, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    centered = (x + half) / scale - half
    coordinates = {
        "half_pixel": centered,
        "half_pixel_symmetric": centered + np.float32(old / 2 * (1 - new / (float(scale) * old))),
        "pytorch_half_pixel": centered if new > 1 else np.zeros_like(x),
        "tf_half_pixel_for_nn": (x + half) / scale,
        "align_corners": x * np.float32(old - 1) / np.float32(max(new - 1, 1)),
        "asymmetric": x / scale,
    }
    require(mode in coordinates, f"its coordinates are {mode}")
    return coordinates[mode]


def _nearest(rounding: str, x: np.ndarray, size: int) -> Resampling:
    rounded = {
        "round_prefer_floor": np.ceil(x - 0.5),
        "round_prefer_ceil": np.floor(x + 0.5),
        "floor": np.floor(x),
        "ceil": np.ceil(x),
    }[rounding]
    return Resampling(rounded.astype(int).clip(0, size - 1)[:, None])


def _interpolated(node: ir.Node, mode: str, x: np.ndarray, size: int) -> Resampling:
    positions = np.floor(x).astype(int)[:, None] + ([0, 1] if mode == "linear" else [-1, 0, 1, 2])
    d = np.abs(positions - x[:, None])
    if mode == "linear":
        weights = 1 - d
    else:
        a = attribute(node, "cubic_coeff_a", -0.75)
        near = ((a + 2) * d - a - 3) * d * d + 1
        far = (((d - 5) * d + 8) * d - 4) * a
        weights = np.where(d <= 1, near, far)
    if attribute(node, "exclude_outside", 0):
        weights = np.where((positions >= 0) & (positions < size), weights, 0)
        weights /= weights.sum(1, keepdims=True)
    return Resampling(positions.clip(0, size - 1), weights)
