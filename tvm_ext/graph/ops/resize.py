"""Resize, and the Upsample that it replaced."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..query import attribute, constant, optional_operand, producer
from .settings import constant_node_tensor

_SIZES_INPUT = 3
_INPUTS_OPTIONAL_SINCE = 13


@dataclass(frozen=True, slots=True)
class Resize:
    """A Resize or an Upsample. Before opset 11 its coordinates are asymmetric and round down."""

    mode: str
    coordinates: str
    rounding: str  # of the nearest mode
    aspect_policy: str
    antialias: bool
    stated_axes: tuple[int, ...] | None  # that the scales or sizes are for; None for all
    # By axis as it is written, in the node's order. Empty if absent, computed or not finite.
    scales: dict[int, np.float32]
    scales_index: int | None  # the position of that input; None before opset 9, which has none
    sizes: ir.Value | None

    @staticmethod
    def of(node: ir.Node) -> "Resize":
        # Opset 11 put a region of interest before the scales.
        is_old = len(node.inputs) <= 2
        scales_index = None if len(node.inputs) < 2 else 1 if is_old else 2
        axes = attribute(node, "axes")
        scales = _scales(node, scales_index)
        return Resize(
            mode=attribute(node, "mode", "nearest"),
            coordinates=attribute(
                node, "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
            ),
            rounding=attribute(node, "nearest_mode", "floor" if is_old else "round_prefer_floor"),
            aspect_policy=attribute(node, "keep_aspect_ratio_policy", "stretch"),
            antialias=bool(attribute(node, "antialias")),
            stated_axes=None if axes is None else tuple(axes),
            scales=dict(zip(range(len(scales)) if axes is None else axes, scales)),
            scales_index=scales_index,
            sizes=optional_operand(node, _SIZES_INPUT),
        )

    @property
    def crops(self) -> bool:
        """Whether it reads only a region of interest."""
        return self.coordinates == "tf_crop_and_resize"

    @property
    def moves_unscaled_axes(self) -> bool:
        """Whether even an axis with a scale of 1 may change, as in TensorFlow's two modes."""
        return self.coordinates.startswith("tf_")

    @property
    def keeps_aspect_ratio(self) -> bool:
        return self.aspect_policy != "stretch"

    @staticmethod
    def absent_input(opset: int) -> np.ndarray | None:
        """What to give for a region or scales that are not used, which opsets 11 and 12 need."""
        return np.zeros(0, np.float32) if opset < _INPUTS_OPTIONAL_SINCE else None

    @staticmethod
    def scaled_size(size: int, scale: np.float32) -> int:
        """The size that runtimes give an axis. They multiply in float32."""
        return int(np.float32(size) * scale)


def _scales(node: ir.Node, index: int | None) -> list[np.float32]:
    if index is None:
        scales = attribute(node, "scales")
    elif source := producer(node.inputs[index], "Constant"):
        tensor = constant_node_tensor(source)
        scales = None if tensor is None else tensor.numpy()
    else:
        scales = constant(node.inputs[index])
    if scales is None or not np.isfinite(scales).all():
        return []
    return list(np.ravel(scales).astype(np.float32))
