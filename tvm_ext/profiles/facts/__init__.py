"""What a profile can ask about a node.

A fact is a number, a string, a boolean or a tuple of those. None means that it is unknown or does
not apply, and breaks no limit. Each docstring is the fact's line in docs/profile-format.md.
"""

import onnx_ir as ir

from ...graph.ops import attribute_or_default
from . import axes, layers, patterns, tensors
from .registry import FACTS, FactValue, Scalar
from .tensors import is_fixed, op_name

__all__ = [
    "FACTS",
    "FactValue",
    "Scalar",
    "axes",
    "fact_of",
    "is_fixed",
    "layers",
    "op_name",
    "patterns",
    "tensors",
]


def fact_of(node: ir.Node, name: str) -> FactValue:
    """A fact, or else the attribute of that name with ONNX's default."""
    if name in FACTS:
        return FACTS[name](node) if node.inputs else None
    found = attribute_or_default(node, name)
    return tuple(found) if isinstance(found, list | tuple) else found
