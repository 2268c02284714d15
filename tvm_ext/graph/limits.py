"""The largest tensor that is run or compiled."""

import math

import onnx_ir as ir

from ..errors import TvmExtError
from .query import static_shape

MOST_ELEMENTS = 2**31 - 1
ADVICE = "Use a smaller shape or batch."


def require_tensors_fit(graph: ir.Graph) -> None:
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        shape = static_shape(value)
        if shape is not None and math.prod(shape) > MOST_ELEMENTS:
            raise TvmExtError(
                f"{value.name!r} would have shape {shape}, and the limit for one tensor is "
                f"{MOST_ELEMENTS:,} elements. {ADVICE}"
            )
