"""Matches the ops whose kernels have one form: running sums, TopK, Det and pools over boxes."""

import math

import onnx_ir as ir

from ....graph import Declined, attribute, constant, require
from ....graph.ops import axis_of
from ....targets import Cpu
from ...boxes import RoiAlign, RoiPool
from ...cumulative import Cumulative
from ...determinant import Determinant
from ...top_k import TopK
from ..internal import ROI_POOL
from ..values import shape_of
from .anchors import anchor
from .groups import BoxGroup, DeterminantGroup, LineGroup


def _setting(node: ir.Node, what: str) -> int:
    data = constant(node.inputs[1])
    if data is None or data.size != 1:
        raise Declined(f"its {what} is not one constant")
    return int(data.item())


def _around(node: ir.Node, axis: int) -> tuple[int, int, int]:
    """The input as [outer, length, inner]."""
    shape = shape_of(node.inputs[0])
    require(-len(shape) <= axis < len(shape), f"it has no axis {axis}")
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@anchor("CumSum", "CumProd")
def _cumulative(node: ir.Node, cpu: Cpu) -> LineGroup:
    outer, length, inner = shape = _around(node, _setting(node, "axis"))
    swaps = inner == 1
    kernel = Cumulative(
        cpu,
        shape=(inner, length, outer) if swaps else shape,
        reduction="sum" if node.op_type == "CumSum" else "product",
        exclusive=bool(attribute(node, "exclusive")),
    )
    backwards = bool(attribute(node, "reverse"))
    return LineGroup(node=node, kernel=kernel, shape=shape, backwards=backwards, swaps=swaps)


@anchor("TopK")
def _top_k(node: ir.Node, cpu: Cpu) -> LineGroup:
    shape, count = _around(node, axis_of(node)), _setting(node, "k")
    require(0 < count <= shape[1], f"it takes {count} of {shape[1]} elements")
    kernel = TopK(cpu, shape=shape, count=count, largest=bool(attribute(node, "largest", 1)))
    return LineGroup(node=node, kernel=kernel, shape=shape)


@anchor("Det")
def _determinant(node: ir.Node, cpu: Cpu) -> DeterminantGroup:
    *batch, _, size = shape_of(node.inputs[0])
    return DeterminantGroup(node=node, kernel=Determinant(cpu, batch=math.prod(batch), size=size))


@anchor("RoiAlign", ROI_POOL)
def _boxes(node: ir.Node, cpu: Cpu) -> BoxGroup:
    batch, channels, rows, columns = shape_of(node.inputs[0])
    boxes, _, *bins = shape_of(node.outputs[0])
    require(shape_of(node.inputs[1]) == (boxes, 4), "its boxes are not rows of four numbers")
    common = {
        "image": (batch, rows, columns, channels),
        "boxes": boxes,
        "bins": tuple(bins),
        "scale": attribute(node, "spatial_scale", 1.0),
    }
    if node.op_type == ROI_POOL:
        return BoxGroup(node=node, kernel=RoiPool(cpu, **common, averages=False))
    kernel = RoiAlign(
        cpu,
        **common,
        averages=attribute(node, "mode", "avg") == "avg",
        samples=max(attribute(node, "sampling_ratio", 0), 0),
        half_pixel=attribute(node, "coordinate_transformation_mode") != "output_half_pixel",
    )
    return BoxGroup(node=node, kernel=kernel)
