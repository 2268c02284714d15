"""Questions about nodes and values. Nothing here changes a graph."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

# A host's op that has no ONNX meaning. Rules see its edges and leave it alone.
OPAQUE_DOMAIN = "tvm_ext.opaque"
# The few ops that kernel selection makes for itself, and that never outlive it.
INTERNAL_DOMAIN = "tvm_ext.internal"
ORIGINAL = "original"  # a key in a node's meta
# The newest opset whose schemas the installed onnx has. A model may have a later one.
INSTALLED_OPSET = onnx.defs.onnx_opset_version()

# One size of a shape. A symbolic one has a name, or is not known at all.
Dim = int | ir.SymbolicDim

_GRAPH = ir.AttributeType.GRAPH


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether `node` is one of these standard ONNX ops."""
    return node is not None and node.op_type in op_types and node.domain == ""


def full_op_type(node: ir.Node) -> str:
    """The op's name, after its domain unless it is a standard one."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def label_of(node: ir.Node) -> str:
    """What to call a node in a report."""
    return node.name or next((v.name for v in node.outputs if v.name), None) or node.op_type


def original_of(node: ir.Node) -> tuple[str, str]:
    """The op and the label of the model's own node, which this one may be a part or a copy of."""
    return node.meta.get(ORIGINAL) or (node.op_type, label_of(node))


def describe(node: ir.Node) -> str:
    """The node as an error message names it."""
    op_type, label = original_of(node)
    return f"{op_type} node {label!r}"


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.value for a in node.attributes.data.values() if a.type is _GRAPH]


def reads(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and what its subgraphs take from outside."""
    found = [value for value in node.inputs if value is not None]
    for graph in subgraphs(node):
        inner = (*(value for each in graph for value in reads(each)), *graph.outputs)
        found += [value for value in inner if value.graph is not graph]
    return found


def attribute(node: ir.Node, name: str, default: object = None) -> Any:
    """An attribute's value, whose type the op's schema gives."""
    found = node.attributes.data.get(name)
    return default if found is None else found.value


def operand(node: ir.Node, index: int) -> ir.Value:
    """An input that the op's schema requires."""
    value = node.inputs[index]
    assert value is not None, f"{node.op_type} needs input {index}"
    return value


def optional_operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The value's contents, or None if they are not fixed. Never write to the result."""
    # An initializer that is also a graph input is only a default.
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    return value.const_value.numpy()


def is_constant(value: ir.Value | None) -> bool:
    """Whether `constant` would give data, without reading them."""
    return value is not None and value.const_value is not None and not value.is_graph_input()


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    if value is None or value.shape is None:
        return None
    dims = value.shape.dims
    for dim in dims:
        if not isinstance(dim, int) or dim < 0:
            return None
    return dims  # type: ignore[return-value]


def axis_size(value: ir.Value | None, axis: int) -> int | None:
    """The size of one axis, or None if it is not fixed or the value has no such axis."""
    shape = None if value is None else value.shape
    if shape is None or not -len(shape) <= axis < len(shape):
        return None
    size = shape[axis]
    return size if isinstance(size, int) and size >= 0 else None


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def dtype_of(value: ir.Value | None) -> np.dtype | None:
    if value is None or not isinstance(value.type, ir.TensorType):
        return None
    return None if value.type.dtype == ir.DataType.UNDEFINED else value.type.dtype.numpy()


def opset_of(graph: ir.Graph) -> int:
    return graph.opset_imports[""]


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that computes `value`, if it is one of these standard ops."""
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def consumers(value: ir.Value) -> list[ir.Node]:
    return list(value.consumers())


def use_count(value: ir.Value) -> int:
    # `uses()` copies the list, which is quadratic for a constant that every node reads.
    return len(value._uses)


def is_read(value: ir.Value) -> bool:
    """Whether a node reads the value, or the caller does as a graph output."""
    return bool(use_count(value)) or value.is_graph_output()


def is_shared(value: ir.Value) -> bool:
    """Whether more than one node reads the value, counting the caller if it is a graph output."""
    first = None
    for node, _ in value._uses:
        if value.is_graph_output() or (first is not None and node is not first):
            return True
        first = node
    return False


def sole_consumer(value: ir.Value) -> ir.Node | None:
    return value.consumers()[0] if use_count(value) and not is_shared(value) else None
