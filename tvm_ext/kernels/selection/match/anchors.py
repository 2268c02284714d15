"""The table of ops that have a loop nest of their own."""

from collections.abc import Callable

import onnx_ir as ir

from ....graph import require
from ....targets import Cpu
from ..values import working_type
from .groups import AnchorGroup

# A matcher gives a node's group, with no epilogue yet, or declines and says why.
Matcher = Callable[[ir.Node, Cpu], AnchorGroup]
ANCHORS: dict[str, Matcher] = {}


def anchor(*op_types: str) -> Callable[[Matcher], Matcher]:
    def register(matcher: Matcher) -> Matcher:
        ANCHORS.update(dict.fromkeys(op_types, matcher))
        return matcher

    return register


def require_floats(node: ir.Node) -> None:
    require(working_type(node.inputs[0]).is_float, "it takes plain integers")
