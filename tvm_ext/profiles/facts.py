"""What a profile can ask about a node.

A fact is a number, a string, a boolean or a tuple of those. None means that it is unknown or does
not apply, and breaks no limit. Each docstring is the fact's line in docs/profiles.md.
"""

from collections.abc import Callable
from functools import cache
from math import log2, prod
from string import ascii_lowercase
from typing import Any

import onnx
import onnx_ir as ir

from ..graph import attribute, constant, is_op, opset_of, rank_of, static_shape
from ..graph.extents import clip_bounds, pad_widths, reduced_axes, slice_ranges
from ..graph.padding import WINDOW_OPS, explicit_pads, kernel_shape
from ..graph.query import OPAQUE_DOMAIN, ints_of, is_constant, optional_operand
from ..graph.roundings import ceil_axes
from . import patterns

Fact = Callable[[ir.Node], Any]
FACTS: dict[str, Fact] = {}
SOFTMAX_OPS = ("Hardmax", "LogSoftmax", "Softmax")
_QUANTIZERS = ("DequantizeLinear", "QuantizeLinear")


def op_name(node: ir.Node) -> str:
    """`Conv` for a standard op, `tvm::nn.foo` for a host's own, `domain::Op` for a custom one."""
    domain = "tvm" if node.domain == OPAQUE_DOMAIN else node.domain
    return f"{domain}::{node.op_type}" if domain else node.op_type


def is_fixed(value: ir.Value | None) -> bool:
    """A constant, as it is or behind the Q/DQ nodes of a quantized weight."""
    while value is not None and (source := value.producer()) and is_op(source, *_QUANTIZERS):
        value = source.inputs[0]
    return is_constant(value)


def fact_of(node: ir.Node, name: str) -> Any:
    """A fact, or else the attribute of that name with ONNX's default."""
    if name in FACTS:
        return FACTS[name](node) if node.inputs else None
    found = attribute(node, name)
    if found is None and node.domain == "":
        found = _default(node.op_type, opset(node), name)
    return tuple(found) if isinstance(found, list | tuple) else found


@cache
def _default(op_type: str, version: int, name: str) -> Any:
    if not onnx.defs.has(op_type, version):
        return None
    declared = onnx.defs.get_schema(op_type, version).attributes.get(name)
    if declared is None or not declared.default_value.type:
        return None
    value = onnx.helper.get_attribute_value(declared.default_value)
    return value.decode() if isinstance(value, bytes) else value


def _fact(function: Fact) -> Fact:
    FACTS[function.__name__] = function
    return function


@_fact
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


@_fact
def rank(node: ir.Node) -> int | None:
    """The highest rank of any input or output."""
    return max(map(len, _shapes(_tensors(node))), default=None)


@_fact
def squeezed_rank(node: ir.Node) -> int | None:
    """The most axes longer than 1 in a variable input."""
    return max((sum(size != 1 for size in s) for s in _shapes(_variables(node))), default=None)


@_fact
def input_ranks(node: ir.Node) -> tuple[int, ...]:
    """The rank of each input."""
    return tuple(map(len, _shapes([value for value in node.inputs if value is not None])))


@_fact
def data_rank(node: ir.Node) -> int | None:
    """The rank of the first input."""
    return rank_of(node.inputs[0])


@_fact
def second_rank(node: ir.Node) -> int | None:
    """The rank of the second input, such as a Gather's indices."""
    return rank_of(optional_operand(node, 1))


@_fact
def static(node: ir.Node) -> bool:
    """Whether the shapes of all inputs, and of the first output, are fixed."""
    values = [value for value in (*node.inputs, *node.outputs[:1]) if value and value.name]
    return all(static_shape(value) is not None for value in values)


@_fact
def empty(node: ir.Node) -> bool:
    """Whether a variable input or an output has no elements."""
    return any(0 in shape.dims for shape in _shapes([*_variables(node), *node.outputs]))


@_fact
def dtype(node: ir.Node) -> str | None:
    """The type of the data, such as `float32`."""
    return _type_name(node.inputs[1 if is_op(node, "Where") else 0])


@_fact
def dtypes(node: ir.Node) -> tuple[str, ...]:
    """The types of all inputs and outputs."""
    return tuple(dict.fromkeys(filter(None, map(_type_name, _tensors(node)))))


@_fact
def output_dtype(node: ir.Node) -> str | None:
    """The type of the first output."""
    return _type_name(node.outputs[0])


@_fact
def inputs(node: ir.Node) -> int:
    """How many inputs are given."""
    return sum(value is not None for value in node.inputs)


@_fact
def given_inputs(node: ir.Node) -> tuple[int, ...]:
    """The positions of the inputs that are given, counted from 0."""
    return tuple(index for index, value in enumerate(node.inputs) if value is not None)


@_fact
def outputs(node: ir.Node) -> int:
    """How many outputs are named."""
    return sum(bool(value.name) for value in node.outputs)


@_fact
def variable_inputs(node: ir.Node) -> tuple[int, ...]:
    """The positions of the inputs that are not constant."""
    return tuple(i for i, value in enumerate(node.inputs) if value and not is_fixed(value))


@_fact
def variable_count(node: ir.Node) -> int:
    """How many inputs are not constant."""
    return len(_variables(node))


@_fact
def producer(node: ir.Node) -> str:
    """The op that computes the first input, or `none`."""
    source = None if node.inputs[0] is None else node.inputs[0].producer()
    return "none" if source is None else op_name(source)


@_fact
def terminal(node: ir.Node) -> bool:
    """Whether the node reads a graph input or writes a graph output."""
    return any(value.is_graph_input() for value in _variables(node)) or any(
        value.is_graph_output() for value in node.outputs
    )


@_fact
def batch(node: ir.Node) -> int | None:
    """The product of the first input's axes before the last three."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[:-3])


@_fact
def channels(node: ir.Node) -> int | None:
    """The size of the first input's third axis from the end."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[-3:-2])


@_fact
def plane(node: ir.Node) -> int | None:
    """The product of the first input's spatial axes."""
    shape = static_shape(node.inputs[0])
    return None if shape is None else prod(shape[2:])


@_fact
def axes(node: ir.Node) -> tuple[int, ...] | None:
    """The axes that the op works along, counted from the end: −1 is the width."""
    count = rank_of(node.inputs[0])
    if not count:
        return None
    found: Any
    if node.op_type.startswith(("Reduce", "Global")):
        found = reduced_axes(node)
    elif is_op(node, "Slice"):
        found = slice_ranges(node)
    elif is_op(node, "Pad"):
        widths = pad_widths(node)
        found = widths and [each for each, pair in enumerate(widths) if any(pair)]
    elif is_op(node, "Resize", "Upsample"):
        sizes = static_shape(node.inputs[0]), static_shape(node.outputs[0])
        found = sizes[0] and sizes[1] and [i for i in range(count) if sizes[0][i] != sizes[1][i]]
    elif is_op(node, "CumSum"):
        found = ints_of(node, "", 1)
    elif (first := fact_of(node, "axis")) is None:
        return None
    elif is_op(node, "LayerNormalization") or (is_op(node, *SOFTMAX_OPS) and opset(node) < 13):
        found = range(first % count, count)
    else:
        found = [first]
    return None if found is None else tuple(each % count - count for each in found)


@_fact
def axis_count(node: ir.Node) -> int | None:
    """How many `axes` there are."""
    found = axes(node)
    return None if found is None else len(found)


@_fact
def outer_size(node: ir.Node) -> int | None:
    """The product of the axes before the first of `axes`."""
    shape, found = static_shape(node.inputs[0]), axes(node)
    return prod(shape[: found[0]]) if shape and found else None


@_fact
def steps(node: ir.Node) -> tuple[int, ...] | None:
    """A Slice's steps."""
    found = ints_of(node, "steps", 4)
    return None if found is None else tuple(found)


@_fact
def kernel(node: ir.Node) -> tuple[int, ...] | None:
    """The window's size along each spatial axis."""
    return kernel_shape(node) if is_op(node, *WINDOW_OPS) else None


@_fact
def square_kernel(node: ir.Node) -> bool | None:
    """Whether the window has one size along all axes."""
    found = kernel(node)
    return None if found is None else len(set(found)) == 1


@_fact
def strides(node: ir.Node) -> tuple[int, ...]:
    """The window's strides."""
    return tuple(attribute(node, "strides", [1] * len(kernel(node) or [1])))


@_fact
def equal_strides(node: ir.Node) -> bool:
    """Whether the window has one stride along all axes."""
    return len(set(strides(node))) == 1


@_fact
def depthwise(node: ir.Node) -> bool | None:
    """Whether a convolution has one group for each of several input channels."""
    weights = static_shape(optional_operand(node, 1))
    return None if not weights else attribute(node, "group", 1) > 1 and weights[1:2] == (1,)


@_fact
def pads_fit(node: ir.Node) -> bool | None:
    """Whether no pad of a window op is wider than its input."""
    shape, pads = static_shape(node.inputs[0]), kernel(node) and explicit_pads(node)
    return all(pad <= size for pad, size in zip(pads, shape[2:] * 2)) if shape and pads else None


@_fact
def drops_window(node: ir.Node) -> bool | None:
    """Whether `ceil_mode` would start a last window past the input, which ONNX leaves out."""
    if not static_shape(node.inputs[0]):
        return None
    return any(axis.drops_window for axis in ceil_axes(node))


@_fact
def whole_sizes(node: ir.Node) -> bool | None:
    """Whether a Resize's scales give whole sizes with no rounding."""
    shape, scales = static_shape(node.inputs[0]), constant(optional_operand(node, 2))
    if shape is None or scales is None or scales.size != len(shape):
        return None
    return all((size * scale).is_integer() for size, scale in zip(shape, scales.tolist()))


@_fact
def resize_mode(node: ir.Node) -> str:
    """`linear/half_pixel`, or with the rounding, `nearest/asymmetric/floor`."""
    mode = attribute(node, "mode", "nearest")
    coordinates = fact_of(node, "coordinate_transformation_mode") or "asymmetric"
    rounding = f"/{fact_of(node, 'nearest_mode') or 'floor'}" if mode == "nearest" else ""
    return f"{mode}/{coordinates}{rounding}"


@_fact
def outer_axes_kept(node: ir.Node) -> bool | None:
    """Whether the first two axes keep their sizes."""
    old, new = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    return None if old is None or new is None else old[:2] == new[:2]


@_fact
def doubles_plane(node: ir.Node) -> bool | None:
    """Whether height and width grow by one power of two, and no other axis changes."""
    old, new = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if not old or not new or len(old) != len(new) or 0 in (*old, *new):
        return None
    scales = {after / before for before, after in zip(old[-2:], new[-2:])}
    scale = max(scales)
    return old[:-2] == new[:-2] and len(scales) == 1 and scale >= 1 and log2(scale).is_integer()


@_fact
def clip_spans_zero(node: ir.Node) -> bool | None:
    """Whether a Clip has min ≤ 0 < max."""
    low, high = clip_bounds(node)
    return None if low is None or high is None else low <= 0 < high


@_fact
def vector_bias(node: ir.Node) -> bool | None:
    """Whether a Gemm's bias has the shape [N] or [1, N]."""
    bias, result = static_shape(optional_operand(node, 2)), static_shape(node.outputs[0])
    return None if bias is None or not result else bias in (result[-1:], (1, result[-1]))


@_fact
def constant_axes(node: ir.Node) -> tuple[int, ...]:
    """The axes, from the end, along which a constant input is longer than 1."""
    shapes = _shapes([value for value in node.inputs if value and is_fixed(value)])
    return tuple(sorted({i - len(s) for s in shapes for i, size in enumerate(s) if size != 1}))


@_fact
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


@_fact
def equation(node: ir.Node) -> str:
    """An Einsum's equation, with its letters renamed a, b, c in order of appearance."""
    text = attribute(node, "equation", "").replace(" ", "")
    letters = dict(zip(dict.fromkeys(filter(str.isalpha, text)), ascii_lowercase))
    return "".join(letters.get(each, each) for each in text)


@_fact
def pattern(node: ir.Node) -> str:
    """`gelu` or `layer_norm` for an Erf, ReduceMean or Sub in one that is spelt out, or `none`."""
    if patterns.is_in_gelu(node):
        return "gelu"
    return "layer_norm" if patterns.is_in_layer_norm(node) else "none"


@_fact
def shuffle_rank(node: ir.Node) -> int | None:
    """In Reshape → Transpose → Reshape, the rank left if one axis can be dropped or merged."""
    return patterns.shuffle_rank(node)
