"""Matches the ops that read or write through positions, and padding."""

import onnx_ir as ir

from ....graph import Declined, attribute, constant, require
from ....graph.ops import Pad, axis_of
from ....graph.query import operand
from ....targets import Cpu
from ..internal import CHECK, RESAMPLE
from ..values import shape_of
from .anchors import anchor
from .groups import (
    CheckGroup,
    GatherElementsGroup,
    GatherGroup,
    PadGroup,
    ResampleGroup,
    Resampling,
    ScatterGroup,
)

SCATTER_REDUCTIONS = ("none", "add", "mul", "max", "min")


def _axis(node: ir.Node) -> int:
    return axis_of(node) % len(shape_of(node.inputs[0]))


def _require_indices_fit(node: ir.Node) -> None:
    """Along the other axes each index is its own position, which the data must have."""
    data, indices = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    others = [axis for axis in range(len(data)) if axis != _axis(node)]
    fits = len(indices) == len(data) and all(indices[axis] <= data[axis] for axis in others)
    require(fits, f"its indices have the shape {indices}, which data of {data} do not allow")


@anchor("Gather")
def _gather(node: ir.Node, cpu: Cpu) -> GatherGroup:
    fixed, size = constant(node.inputs[1]), shape_of(node.inputs[0])[_axis(node)]
    index = int(fixed.item()) % size if fixed is not None and fixed.size == 1 else None
    return GatherGroup(node=node, axis=_axis(node), index=index)


@anchor("GatherElements")
def _gather_elements(node: ir.Node, cpu: Cpu) -> GatherElementsGroup:
    _require_indices_fit(node)
    return GatherElementsGroup(node=node, axis=_axis(node))


@anchor("ScatterElements")
def _scatter(node: ir.Node, cpu: Cpu) -> ScatterGroup:
    _require_indices_fit(node)
    same = shape_of(node.inputs[1]) == shape_of(node.inputs[2])
    require(same, "its indices and its updates differ in shape")
    reduction = attribute(node, "reduction", "none")
    require(reduction in SCATTER_REDUCTIONS, f"its reduction {reduction!r} is unknown")
    return ScatterGroup(node=node, axis=_axis(node), reduction=reduction)


@anchor("Pad")
def _pad(node: ir.Node, cpu: Cpu) -> PadGroup:
    shape, pad = shape_of(node.inputs[0]), Pad.of(node)
    if pad.widths is None:
        raise Declined("its pads are not constant")
    require(pad.mode == "constant", f"it has nothing left to repeat in mode {pad.mode!r}")
    kept = (size + min(0, left) + min(0, right) for size, (left, right) in zip(shape, pad.widths))
    require(min(kept, default=1) > 0, "it crops everything")
    margins = {axis: pair for axis, pair in enumerate(pad.widths) if any(pair)}
    return PadGroup(node=node, margins=margins)


@anchor(RESAMPLE)
def _resample(node: ir.Node, cpu: Cpu) -> ResampleGroup:
    tables = {
        axis: Resampling(operand(node, 1 + 2 * number), node.inputs[2 + 2 * number])
        for number, axis in enumerate(attribute(node, "axes"))
    }
    return ResampleGroup(node=node, tables=tables, has_holes=bool(attribute(node, "holes")))


@anchor(CHECK)
def _check(node: ir.Node, cpu: Cpu) -> CheckGroup:
    return CheckGroup(node=node, message=attribute(node, "message"))
