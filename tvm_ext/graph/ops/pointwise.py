"""The settings of pointwise ops."""

from dataclasses import dataclass
from math import inf

import onnx_ir as ir

from ..query import attribute, constant, optional_operand


@dataclass(frozen=True, slots=True)
class Clip:
    """A Clip or a Relu. A bound is infinite if it is absent, and None if it is computed."""

    low: float | None
    high: float | None

    @staticmethod
    def of(node: ir.Node) -> "Clip":
        if node.op_type == "Relu":
            return Clip(0, inf)
        return Clip(_bound(node, "min", 1, -inf), _bound(node, "max", 2, inf))


def _bound(node: ir.Node, name: str, index: int, default: float) -> float | None:
    value = optional_operand(node, index)
    if value is None:
        return attribute(node, name, default)
    data = constant(value)
    return None if data is None or data.size != 1 else data.item()
