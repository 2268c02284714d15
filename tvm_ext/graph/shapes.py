"""Types and shapes of one node's outputs, from ONNX's own inference."""

import numpy as np
import onnx
import onnx_ir as ir

from .query import is_constant, static_shape

_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div"})
# Inference reads the data of shape-like inputs only, and those are short.
_LARGEST_SHAPE_INPUT = 1024


def infer_outputs(node: ir.Node, opset: int) -> None:
    """Set what can be known about the outputs of a standard op with no subgraph."""
    inputs = [value for value in node.inputs if value is not None]
    if node.domain != "" or any(value.type is None for value in inputs):
        return
    shapes = [static_shape(value) for value in inputs]
    if node.op_type in _BROADCASTING and None not in shapes:
        node.outputs[0].type = inputs[0].type
        node.outputs[0].shape = ir.Shape(np.broadcast_shapes(*shapes))  # type: ignore[arg-type]
        return
    inferred = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, opset),
        ir.serde.serialize_node(node),
        {str(value.name): ir.serde.serialize_value(value).type for value in inputs},
        {
            str(value.name): ir.serde.serialize_tensor(value.const_value)
            for value in inputs
            if is_constant(value)
            and value.const_value is not None
            and value.const_value.size <= _LARGEST_SHAPE_INPUT
        },
        opset_imports=[onnx.helper.make_opsetid("", opset)],
    )
    for output in node.outputs:
        if output.name in inferred:
            output.type = ir.serde.deserialize_type_proto_for_type(inferred[output.name])
            output.shape = ir.serde.deserialize_type_proto_for_shape(inferred[output.name])
