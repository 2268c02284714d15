"""The outputs of a node whose inputs are constants.

NumPy does the ops of shape arithmetic, where speed matters and rounding is not in question.
ONNX Runtime does the rest, so that a folded value is the one the model would have computed.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .ops import Slice, Trait, axis_of, constant_node_tensor, has_trait, permutation_of
from .query import INSTALLED_OPSET, attribute, constant, dtype_of, static_shape

_OLDEST_RUNNABLE_OPSET = 7
_IR_VERSION = 10
_BFLOAT16 = ir.DataType.BFLOAT16.numpy()
_FATAL_ERRORS_ONLY = 4  # a log level of ONNX Runtime
_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *inputs: reduce(np.maximum, inputs),
    "Min": lambda *inputs: reduce(np.minimum, inputs),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def evaluate(node: ir.Node, opset: int) -> list[np.ndarray] | None:
    """The node's outputs, or None if it cannot be computed, as when an index is out of range."""
    try:
        with np.errstate(all="ignore"):
            result = _with_numpy(node)
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    return _with_runtime(node, opset) if result is None else [np.asarray(result)]


def _with_numpy(node: ir.Node) -> np.ndarray | None:
    if node.op_type == "Constant":
        tensor = constant_node_tensor(node)
        return None if tensor is None else tensor.numpy()
    inputs = [data for data in map(constant, node.inputs) if data is not None]
    if not inputs:
        return None
    moved = _move(node, inputs)
    if moved is not None:
        return moved
    if node.op_type == "Cast" and _BFLOAT16 in (inputs[0].dtype, dtype_of(node.outputs[0])):
        return _cast_bfloat(inputs[0], np.dtype(dtype_of(node.outputs[0])))
    are_numbers = all(each.dtype.kind in "biuf" for each in inputs)
    return _calculate(node, inputs) if are_numbers and len(inputs) == len(node.inputs) else None


def _cast_bfloat(x: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """ONNX Runtime cannot hand bfloat16 to NumPy."""
    are_plain = all(each.kind in "biuf" or each == _BFLOAT16 for each in (x.dtype, dtype))
    return x.astype(np.float32).astype(dtype) if are_plain else None


def _move(node: ir.Node, inputs: list[np.ndarray]) -> np.ndarray | None:
    """The result of an op that only copies elements, which may be of any type."""
    op = node.op_type
    x = inputs[0]
    if op == "Identity":
        return x
    if op == "Transpose":
        return x.transpose(permutation_of(node))
    if op == "Concat":
        return np.concatenate(inputs, axis_of(node))
    if op == "Gather":
        return np.take(x, inputs[1], axis_of(node))
    if op == "Slice":
        return x[Slice.of(node).index(x.shape)]
    shape = static_shape(node.outputs[0])
    if shape is None:
        return None
    if has_trait(node, Trait.RESHAPES):
        return x.reshape(shape)
    if op == "Expand":
        return np.broadcast_to(x, shape).copy()
    if op == "ConstantOfShape":
        fill = attribute(node, "value")
        return np.full(shape, np.float32(0) if fill is None else fill.numpy().reshape(()))
    return None


def _calculate(node: ir.Node, inputs: list[np.ndarray]) -> np.ndarray | None:
    op = node.op_type
    x = inputs[0]
    if "axis" in node.attributes:
        return None  # It broadcasts as opset 6 did.
    if op in _ELEMENTWISE:
        return _ELEMENTWISE[op](*inputs)
    dtype = node.outputs[0].dtype
    if op == "Cast" and dtype is not None and dtype.numpy().kind in "biuf":
        return x.astype(dtype.numpy())
    if op in ("Div", "Mod"):
        return _divide(node, *inputs)
    if op == "Range" and x.dtype.kind == "i":
        return np.arange(*(each.item() for each in inputs), dtype=x.dtype)
    if op == "ScatterND" and attribute(node, "reduction", "none") == "none":
        result = x.copy()
        result[tuple(np.moveaxis(inputs[1], -1, 0))] = inputs[2]
        return result
    return None


def _divide(node: ir.Node, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "f" and not y.all():
        raise ZeroDivisionError
    if node.op_type == "Mod":
        return np.fmod(x, y) if attribute(node, "fmod", 0) else np.mod(x, y)
    if x.dtype.kind == "f":
        return x / y
    return (x - np.fmod(x, y)) // y  # rounds toward zero


def _with_runtime(node: ir.Node, opset: int) -> list[np.ndarray] | None:
    import onnxruntime as ort  # slow to load, and many graphs fold without it

    proto = ir.serde.serialize_node(node)
    tensors = {}
    for index, value in enumerate(node.inputs):
        if value is not None and value.const_value is not None:
            tensors[index] = ir.serde.serialize_tensor(value.const_value)
            proto.input[index] = tensors[index].name = f"input{index}"
    proto.output[:] = [f"output{index}" for index in range(len(node.outputs))]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
    graph = onnx.helper.make_graph([proto], "fold", [], outputs, list(tensors.values()))
    if opset == INSTALLED_OPSET and onnx.defs.has(node.op_type, opset):
        # ONNX Runtime lags behind onnx, but may have the opset in which this op last changed.
        opset = max(onnx.defs.get_schema(node.op_type, opset).since_version, _OLDEST_RUNNABLE_OPSET)
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    try:
        results = ort.InferenceSession(model.SerializeToString(), plain_session()).run(None, {})
    except Exception:  # ONNX Runtime's errors share no base class.
        return None
    for result, output in zip(results, node.outputs):
        # It hands back the types that NumPy lacks as plain bytes.
        if not isinstance(result, np.ndarray) or (
            output.dtype is not None and result.dtype != output.dtype.numpy()
        ):
            return None
    return results


def plain_session() -> Any:
    """Options under which ONNX Runtime runs a graph exactly as it is written, and quietly."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ERRORS_ONLY
    return options
