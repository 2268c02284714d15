"""Ops that read an image at computed places, in the forms that the hosts have."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, dtype_of, require
from ....graph.ops import attribute_or_default
from ...lift.nests import Expr
from ...operator_names import SAMPLING_MODES
from ..builder import ExprBuilder, input_rank, size_along, writes

# Before opset 20 the modes had the hosts' names.
_METHODS = {mode: method for method, mode in SAMPLING_MODES.items()}


@writes("GridSample")
def _grid_sample(w: ExprBuilder, node: ir.Node) -> Expr:
    last = input_rank(node) - 1
    mode = attribute(node, "mode", "linear")
    return w.op(
        "image.grid_sample",
        w.x(node),
        w.op("transpose", w.native(node.inputs[1]), [0, last, *range(1, last)]),
        method=_METHODS.get(mode, mode),
        layout="NCHW" if input_rank(node) == len("NCHW") else "NCDHW",
        padding_mode=attribute(node, "padding_mode", "zeros"),
        align_corners=bool(attribute(node, "align_corners")),
    )


@writes("AffineGrid")
def _affine_grid(w: ExprBuilder, node: ir.Node) -> Expr:
    count = size_along(node.inputs[0], 1)
    image = [size_along(node.outputs[0], 1 + axis) for axis in range(count)]
    corners = bool(attribute(node, "align_corners"))
    require(not w.is_relay or (corners and count == 2), "Relay has no such grid")
    options = {} if w.is_relay else {"align_corners": corners}
    grid = w.op("image.affine_grid", w.x(node), tuple(image), **options)
    return w.op("transpose", grid, [0, *range(2, 2 + count), 1])


@writes("RoiAlign")
def _roi_align(w: ExprBuilder, node: ir.Node) -> Expr:
    require(attribute(node, "mode", "avg") == "avg", "the hosts have another maximum")
    x, corners, images = map(w.native, node.inputs)
    scale = attribute(node, "spatial_scale", 1.0)
    options = {}
    if attribute_or_default(node, "coordinate_transformation_mode") == "half_pixel":
        require(not w.is_relay, "Relay widens a box to one pixel")
        corners = w.op("multiply", corners, w.scalar(node, scale))
        corners = w.op("subtract", corners, w.scalar(node, 0.5))
        scale, options = 1.0, {"aligned": True}
    column = w.op("expand_dims", w.op("cast", images, np.dtype(dtype_of(node.inputs[1])).name), 1)
    return w.op(
        "vision.roi_align",
        x,
        w.op("concatenate", w.Tuple([column, corners], w.span), 1),
        pooled_size=tuple(attribute(node, f"output_{side}", 1) for side in ("height", "width")),
        spatial_scale=scale,
        sample_ratio=attribute(node, "sampling_ratio", 0),
        **options,
    )
