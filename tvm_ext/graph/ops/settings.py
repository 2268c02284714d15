"""Settings that several ops have, with their defaults."""

from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..query import INSTALLED_OPSET, attribute, constant, optional_operand
from .traits import Trait, has_trait

_SOFTMAX_TAKES_ONE_AXIS = 13
_DEFAULT_AXES = {
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax", "OneHot", "TopK"), -1),
    **dict.fromkeys(("LayerNormalization", "LpNormalization", "RMSNormalization"), -1),
    **dict.fromkeys(("Concat", "DequantizeLinear", "Flatten", "QuantizeLinear"), 1),
}
_CONSTANT_DTYPES = {"float": np.float32, "floats": np.float32, "int": np.int64, "ints": np.int64}


def attribute_or_default(node: ir.Node, name: str) -> Any:
    """An attribute, or else its default in the schema of the node's opset, or else None."""
    found = attribute(node, name)
    if found is None and node.domain == "":
        return _schema_default(node.op_type, _opset(node), name)
    return found


def ints_of(node: ir.Node, name: str, index: int) -> tuple[int, ...] | None:
    """A list that is an attribute in old opsets and an input in new ones.

    It is empty if absent, and None if it is only known at run time.
    """
    if name in node.attributes:
        return tuple(attribute(node, name))
    value = optional_operand(node, index)
    if value is None:
        return ()
    data = constant(value)
    return None if data is None else tuple(data.reshape(-1).tolist())


def axis_of(node: ir.Node) -> int:
    """The `axis` attribute as it is written, which may be negative, or else the op's default."""
    given = attribute(node, "axis")
    if given is not None:
        return given
    return 1 if is_flattening_softmax(node) else _DEFAULT_AXES.get(node.op_type, 0)


def is_flattening_softmax(node: ir.Node) -> bool:
    """Whether this is a Softmax or its like of an opset that takes all axes from `axis` on."""
    return has_trait(node, Trait.SOFTMAX) and _opset(node) < _SOFTMAX_TAKES_ONE_AXIS


def epsilon_of(node: ir.Node) -> float:
    """What a normalization adds to keep its divisor from zero."""
    default = 1e-9 if node.op_type == "MeanVarianceNormalization" else 1e-5
    return attribute(node, "epsilon", default)


def constant_node_tensor(node: ir.Node) -> ir.TensorProtocol | None:
    """The tensor of a Constant node, or None for the sparse and string forms."""
    if "value" in node.attributes:
        return attribute(node, "value")
    for kind, dtype in _CONSTANT_DTYPES.items():
        if f"value_{kind}" in node.attributes:
            return ir.tensor(np.array(attribute(node, f"value_{kind}"), dtype))
    return None


def _opset(node: ir.Node) -> int:
    """The opset of the node's graph. A node that has no such graph is taken to be of the newest."""
    imports = {} if node.graph is None else node.graph.opset_imports
    return imports.get("", INSTALLED_OPSET)


@cache
def _schema_default(op_type: str, opset: int, name: str) -> object:
    if not onnx.defs.has(op_type, opset):
        return None
    declared = onnx.defs.get_schema(op_type, opset).attributes.get(name)
    if declared is None or not declared.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(declared.default_value)
    return value.decode() if isinstance(value, bytes) else value
