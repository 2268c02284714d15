"""Replaces the ops that we do not compute ourselves by their definitions in the ONNX standard."""

from collections.abc import Container
from typing import Any

import onnx
import onnx_ir as ir

from ..graph import opset_of
from ..graph.query import ORIGINAL, is_read, original_of
from .onnx_normalize import normalize

_DOMAIN = "tvm_ext.expanded"


def expand_definitions(model: ir.Model, computed: Container[str]) -> bool:
    """Inline the definition of each op that is not among `computed`, in a normalized model.

    Says whether there was any.
    """
    opset, changed = opset_of(model.graph), False
    # A definition may use another op that has one.
    while nodes := [node for node in model.graph if _is_wanted(node, computed)]:
        for index, node in enumerate(nodes):
            proto = _definition(node, opset)
            if proto is not None:
                del proto.output[len(node.outputs) :]
            if proto is None or {*proto.output} - {y for inner in proto.node for y in inner.output}:
                node.meta["undefined"] = True
                continue
            node.domain = proto.domain = f"{_DOMAIN}.{index}"
            proto.name = node.op_type
            del proto.opset_import[:]
            proto.opset_import.add(domain="", version=opset)
            function = ir.serde.deserialize_function(proto)
            for inner in function:
                inner.meta[ORIGINAL] = original_of(node)
            model.functions[function.identifier()] = function
            model.opset_imports[node.domain] = 1
            changed = True
        normalize(model)
    return changed


def _is_wanted(node: ir.Node, computed: Container[str]) -> bool:
    if node.domain != "" or "undefined" in node.meta:
        return False
    if node.op_type == "LayerNormalization":
        return any(map(is_read, node.outputs[1:]))
    if node.op_type in computed or not onnx.defs.has(node.op_type):
        return False
    schema: Any = onnx.defs.get_schema(node.op_type)
    return schema.has_function or schema.has_context_dependent_function


def _definition(node: ir.Node, opset: int) -> onnx.FunctionProto | None:
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    if schema.has_context_dependent_function:
        if any(value is not None and value.type is None for value in node.inputs):
            return None
        types = [onnx.TypeProto() if x is None else ir.to_proto(x).type for x in node.inputs]
        # Some releases of onnx find a definition only by the very opset that it was written for.
        written = [
            each for each in schema.context_dependent_function_opset_versions if each <= opset
        ]
        data = schema.get_context_dependent_function_with_opset_version(
            max(written, default=opset),
            ir.to_proto(node).SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    else:
        data = schema.get_function_with_opset_version(opset) if schema.has_function else b""
    for name, attribute in schema.attributes.items():
        if data and name not in node.attributes and attribute.default_value.name:
            node.attributes[name] = ir.serde.deserialize_attribute(attribute.default_value)
    return onnx.FunctionProto.FromString(data) if data else None
