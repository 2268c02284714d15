"""Operators that read an image at computed places.

`nn.deformable_conv2d` is missing on purpose: its samples jump at the border, and ONNX's fade.
"""

import numpy as np
import onnx_ir as ir

from ....graph import require
from ...operator_names import SAMPLING_MODES
from ..call import HostCall, ints, lifts, rank, sizes

_BOX_COLUMNS = 5  # the image's number, and two corners


@lifts("image.grid_sample")
def _grid_sample(c: HostCall) -> ir.Value:
    c.needs("float32")
    x, grid = c.tensors(2)
    method, padding = c.attr("method"), c.attr("padding_mode")
    require(grid.dtype == x.dtype, "mixed dtypes")
    require((x.shape or ())[:1] == (grid.shape or ())[:1], "the batches differ")
    require(c.attr("layout") in ("NCHW", "NCDHW"), "channels are not second")
    require(method in SAMPLING_MODES, "ONNX has no such mode")
    require(rank(x) == 4 or method != "bicubic", "hosts have no cubic mode for a volume")
    if padding == "reflection":
        require(method != "nearest", "hosts reflect before they round")
        require(min(sizes(x)[2:]) > 1, "hosts divide by zero on an axis of one element")
    return c.op(
        "GridSample",
        x,
        c.transpose(grid, [0, *range(2, rank(grid)), 1]),
        mode=SAMPLING_MODES[method],
        padding_mode=padding,
        align_corners=int(c.attr("align_corners")),
    )


@lifts("image.affine_grid")
def _affine_grid(c: HostCall) -> ir.Value:
    c.needs("float32")
    require(min(c.shape[2:]) > 1, "an axis has one element")
    corners = int(c.attr("align_corners", default=True))
    grid = c.op("AffineGrid", c.x, ints(c.shape), align_corners=corners)
    last = len(c.dims) - 1
    return c.transpose(grid, [0, last, *range(1, last)])


def _image_and_boxes(c: HostCall) -> tuple[ir.Value, ir.Value]:
    """The image as NCHW, and the rows of boxes."""
    c.needs("float32")
    x, boxes = c.tensors(2)
    require(boxes.dtype == x.dtype, "mixed dtypes")
    require(sizes(boxes)[1:] == (_BOX_COLUMNS,) and 0 not in c.shape, "there are no boxes")
    return c.relayout(x, c.attr("layout"), "NCHW"), boxes


@lifts("vision.roi_align")
def _roi_align(c: HostCall) -> ir.Value:
    require(c.attr("mode") == "avg", "ONNX takes the maximum before it interpolates")
    x, boxes = _image_and_boxes(c)
    scale, samples = c.attr("spatial_scale"), max(c.attr("sample_ratio"), 0)
    images = c.op("Gather", boxes, np.array(0, np.int64), axis=1)
    corners = c.op("Slice", boxes, ints([1]), ints([_BOX_COLUMNS]), ints([1]))
    if c.attr("aligned"):
        # This only lets a box be smaller than a pixel. ONNX's mode also moves it by half of one.
        require(samples, "moving a box could round it to another count of samples")
        corners = c.op("Add", c.op("Mul", corners, c.scalar(scale)), c.scalar(0.5))
        scale = 1.0
    height, width = c.attr("pooled_size")
    y = c.op(
        "RoiAlign",
        x,
        corners,
        c.cast(images, "int64"),
        coordinate_transformation_mode="half_pixel" if c.attr("aligned") else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=samples,
        spatial_scale=float(scale),
    )
    return c.relayout(y, "NCHW", c.attr("layout"))


@lifts("vision.roi_pool")
def _roi_pool(c: HostCall) -> ir.Value:
    require(not c.is_relay, "Relay nudges the edges of its bins")
    require(c.attr("layout") == "NCHW", "it is not NCHW")
    x, boxes = _image_and_boxes(c)
    # Relax rounds a corner's half upwards, and ONNX away from zero.
    is_corner = np.arange(_BOX_COLUMNS) > 0
    scales = np.where(is_corner, c.attr("spatial_scale"), 1).astype(c.dtype)
    halves = np.where(is_corner, 0.5, 0).astype(c.dtype)
    rounded = c.op("Floor", c.op("Add", c.op("Mul", boxes, scales), halves))
    return c.op("MaxRoiPool", x, rounded, pooled_shape=c.attr("pooled_size"), spatial_scale=1.0)
