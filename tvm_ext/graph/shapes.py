"""Types and shapes of one node's outputs, from ONNX's own inference and `ops/roundings.py`."""

from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from .ops import may_be_misjudged, runtime_sizes
from .query import (
    INSTALLED_OPSET,
    Dim,
    attribute,
    constant,
    is_constant,
    is_read,
    opset_of,
    optional_operand,
    static_shape,
    subgraphs,
)

# Rules draft these so often that they skip ONNX's inference.
_ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div"})
# ONNX defines these as functions, and infers nothing for one of them alone.
_COMPARISONS = frozenset({"GreaterOrEqual", "LessOrEqual"})
_SHAPE_KEEPING = frozenset(
    {"GroupNormalization", "MeanVarianceNormalization"}
    # Older releases of onnx lack these.
    | {"BitCast", "CumProd", "Expm1", "Log1p", "Swish"}
)
# Inference reads the data of shape-like inputs only, and those are short.
_LARGEST_SHAPE_INPUT = 1024
INFERENCE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    ValueError,
)
_broadcast = lru_cache(maxsize=1024)(np.broadcast_shapes)


def infer_outputs(node: ir.Node, opset: int) -> None:
    """Set what can be known about the outputs of a standard op."""
    inputs = [value for value in node.inputs if value is not None]
    if node.domain != "" or any(value.type is None for value in inputs):
        return
    if _infer_directly(node, inputs):
        return
    _infer_by_schema(node, [*inputs, *_captured(node)], opset)
    for axis, size in runtime_sizes(node).items():
        for output in node.outputs:
            if output.shape is not None:
                output.shape = output.shape.copy()
                output.shape[axis] = size
    if subgraphs(node) and may_be_misjudged(node):
        for output in node.outputs:
            forget_sizes(output)


def _infer_directly(node: ir.Node, inputs: list[ir.Value]) -> bool:
    """Set the output of an op for which ONNX's inference is slow or useless. Say if it is one."""
    shapes = [shape for shape in map(static_shape, inputs) if shape is not None]
    shape: ir.Shape | None
    if node.op_type in _ARITHMETIC and len(shapes) == len(inputs) == 2:
        shape = ir.Shape(_broadcast(*shapes))
    elif node.op_type in _SHAPE_KEEPING:
        shape = inputs[0].shape
    elif node.op_type == "MaxUnpool" and (sizes := constant(optional_operand(node, 2))) is not None:
        shape = ir.Shape(sizes.tolist())
    elif node.op_type == "Range" and any(shapes):
        # Runtimes take vectors of one element for its bounds, which inference does not.
        shape = ir.Shape([None])
    else:
        return False
    is_cast = node.op_type == "BitCast"
    dtype = ir.DataType(attribute(node, "to")) if is_cast else inputs[0].dtype
    node.outputs[0].type = None if dtype is None else ir.TensorType(dtype)
    node.outputs[0].shape = shape
    return True


def _infer_by_schema(node: ir.Node, inputs: list[ir.Value], opset: int) -> None:
    schema = _schema("Less" if node.op_type in _COMPARISONS else node.op_type, opset)
    proto = ir.serde.serialize_node(node)
    if opset > INSTALLED_OPSET:
        # No attribute that a later opset added bears on a shape.
        for added in [each for each in proto.attribute if each.name not in schema.attributes]:
            proto.attribute.remove(added)
    inferred = onnx.shape_inference.infer_node_outputs(
        schema,
        proto,
        {str(value.name): _type_proto(value) for value in inputs},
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


def forget_sizes(value: ir.Value) -> None:
    """Keep only the rank."""
    if value.shape is not None:
        value.shape = ir.Shape([None] * len(value.shape))


def refine_outputs(node: ir.Node, opset: int) -> bool:
    """Add what inference can now tell of outputs that are not static. Say if a size was learnt."""
    if all(not v.name or (v.type and static_shape(v) is not None) for v in node.outputs):
        return False
    before = [(value.type, value.shape) for value in node.outputs]
    # A node that inference rejects stays unknown, for whoever runs it to report.
    with suppress(*INFERENCE_ERRORS):
        infer_outputs(node, opset)
    learnt = False
    for value, (old_type, old) in zip(node.outputs, before):
        value.type = value.type or old_type
        new = value.shape
        if new is None or old is None or len(new) != len(old):
            value.shape = old if new is None else new
            learnt |= old is None and new is not None
        elif new is not old:
            dims = [b if isinstance(b, int) or _is_unknown(a) else a for a, b in zip(old, new)]
            learnt |= any(isinstance(b, int) and not isinstance(a, int) for a, b in zip(old, new))
            value.shape = ir.Shape(dims)
    return learnt


def is_sized_at_run_time(node: ir.Node) -> bool:
    """Whether the node has control flow, or a size that its operands' shapes do not give."""
    if subgraphs(node) or any(x is not None and static_shape(x) is None for x in node.inputs):
        return True
    # A size that the file declares for an output is no proof.
    declared = [value.shape for value in node.outputs]
    for value in node.outputs:
        value.shape = None
    refine_outputs(node, opset_of(node.graph) if node.graph else INSTALLED_OPSET)
    is_unknown = any(is_read(value) and static_shape(value) is None for value in node.outputs)
    for value, shape in zip(node.outputs, declared):
        value.shape = shape
    return is_unknown


def refuse_invalid_nodes(graph: ir.Graph) -> None:
    """Raise for the first standard op that breaks its schema."""
    for node in graph:
        try:
            if onnx.defs.has(node.op_type):
                infer_outputs(node, opset_of(graph))
        except INFERENCE_ERRORS as error:
            raise TvmExtError(
                f"The {node.op_type} that computes {node.outputs[0].name!r} is not valid ONNX: "
                f"{' '.join(str(error).split()).rstrip('.')}. Export the model again."
            ) from error


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    shape = static_shape(value)
    if shape is None or not isinstance(value.type, ir.TensorType):
        return ir.serde.serialize_value(value).type
    return _static_type_proto(value.type.dtype, shape)


@lru_cache(maxsize=1024)
def _static_type_proto(dtype: ir.DataType, shape: tuple[int, ...]) -> onnx.TypeProto:
    return onnx.helper.make_tensor_type_proto(dtype, shape)


def _is_unknown(dim: Dim) -> bool:
    return not isinstance(dim, int) and dim.value is None


def _captured(node: ir.Node) -> list[ir.Value]:
    """The typed values that the node's subgraphs read from outside themselves."""
    inside = [inner for graph in subgraphs(node) for inner in graph.all_nodes()]
    scopes = {inner.graph for inner in inside}
    read = (value for inner in inside for value in inner.inputs if value is not None)
    return [value for value in read if value.graph not in scopes and value.type is not None]


@cache
def _schema(op_type: str, opset: int) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(op_type, opset)
