"""The table of ops that have a loop nest of their own."""

from collections.abc import Callable

import onnx_ir as ir

from ....targets import Cpu
from .groups import AnchorGroup

# A matcher gives a node's group, with no epilogue yet, or declines and says why.
Matcher = Callable[[ir.Node, Cpu], AnchorGroup]
ANCHORS: dict[str, Matcher] = {}


def anchor(*op_types: str) -> Callable[[Matcher], Matcher]:
    def register(matcher: Matcher) -> Matcher:
        ANCHORS.update(dict.fromkeys(op_types, matcher))
        return matcher

    return register
