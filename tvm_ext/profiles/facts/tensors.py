"""Facts about a node's inputs and outputs: their ranks, sizes and types."""

from math import prod

import onnx_ir as ir

from ...graph import is_op, opset_of, rank_of, static_shape
from ...graph.ops import Trait, has_trait
from ...graph.query import OPAQUE_DOMAIN, is_constant, optional_operand
from .registry import fact


def op_name(node: ir.Node) -> str:
    """`Conv` for a standard op, `tvm::nn.foo` for a host's own, `domain::Op` for a custom one."""
    domain = "tvm" if node.domain == OPAQUE_DOMAIN else node.domain
    return f"{domain}::{node.op_type}" if domain else node.op_type


def is_fixed(value: ir.Value | None) -> bool:
    """Whether the value is a constant, as it is or behind the Q/DQ nodes of a quantized weight."""
    while value is not None and (source := value.producer()) and has_trait(source, Trait.QUANTIZES):
        value = source.inputs[0]
    return is_constant(value)


@fact
def opset(node: ir.Node) -> int:
    """The model's opset."""
    assert node.graph is not None
    return opset_of(node.graph)


def _variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and not is_fixed(value)]


def _tensors(node: ir.Node) -> list[ir.Value]:
    return [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]


def _shapes(values: list[ir.Value]) -> list[ir.Shape]:
    return [value.shape for value in values if value.shape is not None]


def _type_name(value: ir.Value | None) -> str | None:
    if value is None or not isinstance(value.type, ir.TensorType):
        return None
    name = value.type.dtype.name.lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


@fact
def rank(node: ir.Node) -> int | None:
    """The highest rank of any input or output."""
    return max(map(len, _shapes(_tensors(node))), default=None)


@fact
def squeezed_rank(node: ir.Node) -> int | None:
    """The most axes longer than 1 in a variable input."""
    return max((sum(size != 1 for size in s) for s in _shapes(_variables(node))), default=None)


@fact
def input_ranks(node: ir.Node) -> tuple[int, ...]:
    """The rank of each input."""
    return tuple(map(len, _shapes([value for value in node.inputs if value is not None])))


@fact
def data_rank(node: ir.Node) -> int | None:
    """The rank of the first input."""
    return rank_of(node.inputs[0])


@fact
def second_rank(node: ir.Node) -> int | None:
    """The rank of the second input, such as a Gather's indices."""
    return rank_of(optional_operand(node, 1))


@fact
def static(node: ir.Node) -> bool:
    """Whether the shapes of all inputs, and of the first output, are fixed."""
    values = [value for value in (*node.inputs, *node.outputs[:1]) if value and value.name]
    return all(static_shape(value) is not None for value in values)


@fact
def empty(node: ir.Node) -> bool:
    """Whether a variable input or an output has no elements."""
    return any(0 in shape.dims for shape in _shapes([*_variables(node), *node.outputs]))


@fact
def dtype(node: ir.Node) -> str | None:
    """The type of the data, such as `float32`."""
    return _type_name(node.inputs[1 if is_op(node, "Where") else 0])


@fact
def dtypes(node: ir.Node) -> tuple[str, ...]:
    """The types of all inputs and outputs."""
    return tuple(dict.fromkeys(filter(None, map(_type_name, _tensors(node)))))


@fact
def output_dtype(node: ir.Node) -> str | None:
    """The type of the first output."""
    return _type_name(node.outputs[0])


@fact
def inputs(node: ir.Node) -> int:
    """How many inputs are given."""
    return sum(value is not None for value in node.inputs)


@fact
def given_inputs(node: ir.Node) -> tuple[int, ...]:
    """The positions of the inputs that are given, counted from 0."""
    return tuple(index for index, value in enumerate(node.inputs) if value is not None)


@fact
def outputs(node: ir.Node) -> int:
    """How many outputs are named."""
    return sum(bool(value.name) for value in node.outputs)


@fact
def variable_inputs(node: ir.Node) -> tuple[int, ...]:
    """The positions of the inputs that are not constant."""
    return tuple(i for i, value in enumerate(node.inputs) if value and not is_fixed(value))


@fact
def variable_count(node: ir.Node) -> int:
    """How many inputs are not constant."""
    return len(_variables(node))


@fact
def producer(node: ir.Node) -> str:
    """The op that computes the first input, or `none`."""
    source = None if node.inputs[0] is None else node.inputs[0].producer()
    return "none" if source is None else op_name(source)


@fact
def terminal(node: ir.Node) -> bool:
    """Whether the node reads a graph input or writes a graph output."""
    return any(value.is_graph_input() for value in _variables(node)) or any(
        value.is_graph_output() for value in node.outputs
    )


@fact
def batch(node: ir.Node) -> int | None:
    """The product of the first input's axes before the last three."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[:-3])


@fact
def channels(node: ir.Node) -> int | None:
    """The size of the first input's third axis from the end."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[-3:-2])


@fact
def plane(node: ir.Node) -> int | None:
    """The product of the first input's spatial axes."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[2:])


@fact
def constant_axes(node: ir.Node) -> tuple[int, ...]:
    """The axes, from the end, along which a constant input is longer than 1."""
    shapes = _shapes([value for value in node.inputs if value and is_fixed(value)])
    return tuple(sorted({i - len(s) for s in shapes for i, size in enumerate(s) if size != 1}))


@fact
def constant_broadcast(node: ir.Node) -> str | None:
    """`scalar`, `vector`, `full` (the output's size) or `partial`, for a constant operand."""
    fixed = [static_shape(value) for value in node.inputs if is_fixed(value)]
    result = static_shape(node.outputs[0])
    if not fixed or fixed[0] is None or result is None:
        return None
    long_axes = sum(size != 1 for size in fixed[0])
    if long_axes < 2:
        return "vector" if long_axes else "scalar"
    return "full" if prod(fixed[0]) == prod(result) else "partial"
