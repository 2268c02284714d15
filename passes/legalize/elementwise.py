"""Pointwise ops in terms of simpler ones."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf, pi
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    is_op,
    is_pure,
    producer,
    require,
    rule,
)
from tvm_ext.graph.editor import Operand
from tvm_ext.graph.evaluate import evaluate
from tvm_ext.graph.ops import Clip, Reduce, Resize, Trait, attribute_or_default, has_trait
from tvm_ext.graph.query import is_constant, is_read, operand
from tvm_ext.profiles import Limit
from tvm_ext.profiles.facts import axes as axes_fact

from ..drafting import arithmetic, clipped, dims, float_type, known, require_small, typed_like


class _Arithmetic:
    """A value with Python's operators, so that an identity reads as a formula."""

    def __init__(self, edit: Editor, value: ir.Value) -> None:
        self.edit = edit
        self.value = value

    def op(
        self, op_type: str, *others: "_Arithmetic | float", **attributes: float
    ) -> "_Arithmetic":
        inputs = (
            x.value if isinstance(x, _Arithmetic) else typed_like(self.value, x) for x in others
        )
        return _Arithmetic(self.edit, self.edit.op(op_type, self.value, *inputs, **attributes))

    def clip(self, low: float, high: float) -> "_Arithmetic":
        return _Arithmetic(self.edit, clipped(self.edit, self.value, low, high))

    def __add__(self, other: "_Arithmetic | float") -> "_Arithmetic":
        return self.op("Add", other)

    def __sub__(self, other: "_Arithmetic | float") -> "_Arithmetic":
        return self.op("Sub", other)

    def __mul__(self, other: "_Arithmetic | float") -> "_Arithmetic":
        return self.op("Mul", other)

    def __truediv__(self, other: "_Arithmetic | float") -> "_Arithmetic":
        return self.op("Div", other)

    def __neg__(self) -> "_Arithmetic":
        return self * -1


def _softplus(x: _Arithmetic) -> _Arithmetic:
    return x.op("Relu") + ((-x.op("Abs")).op("Exp") + 1).op("Log")


def _asin(x: _Arithmetic) -> _Arithmetic:
    return (x / (((-x + 1) * (x + 1)).op("Sqrt") + 1)).op("Atan") * 2


def _sinh(x: _Arithmetic) -> _Arithmetic:
    # tanh · cosh has none of the cancellation of (eˣ − e⁻ˣ) / 2 near 0.
    return x.op("Tanh") * _cosh(x)


def _cosh(x: _Arithmetic) -> _Arithmetic:
    return x.op("Exp") * 0.5 + (-x).op("Exp") * 0.5


def _gelu(x: _Arithmetic, approximate: str) -> _Arithmetic:
    if approximate == "tanh":
        return x * (((x + x * x * x * 0.044715) * (2 / pi) ** 0.5).op("Tanh") + 1) * 0.5
    return x * ((x / 2**0.5).op("Erf") + 1) * 0.5


def _shrink(x: _Arithmetic, bias: float, threshold: float) -> _Arithmetic:
    below = x.op("Less", -threshold).op("Where", x + bias, x * 0)
    return x.op("Greater", threshold).op("Where", x - bias, below)


# Each takes the input, and a function that gives an attribute.
_IDENTITIES: dict[str, Callable[[_Arithmetic, Callable[[str], Any]], _Arithmetic]] = {
    "Acos": lambda x, get: -_asin(x) + pi / 2,
    "Acosh": lambda x, get: (x + (x - 1).op("Sqrt") * (x + 1).op("Sqrt")).op("Log"),
    "Asin": lambda x, get: _asin(x),
    "Asinh": lambda x, get: x.op("Sign") * _asinh_of_size(x.op("Abs")),
    "Atanh": lambda x, get: ((x + 1) / (-x + 1)).op("Log") * 0.5,
    "Celu": lambda x, get: (x / get("alpha")).op("Elu") * get("alpha"),
    "Cosh": lambda x, get: _cosh(x),
    "Gelu": lambda x, get: _gelu(x, get("approximate")),
    "HardSigmoid": lambda x, get: (x * get("alpha") + get("beta")).clip(0, 1),
    "HardSwish": lambda x, get: x * ((x + 3).clip(0, 6) * (1 / 6)),
    "IsInf": lambda x, get: _is_inf(x, get("detect_negative"), get("detect_positive")),
    "Mish": lambda x, get: x * _softplus(x).op("Tanh"),
    "Neg": lambda x, get: -x,
    "Reciprocal": lambda x, get: x.op("Pow", -1),
    "Relu": lambda x, get: x.op("Max", 0),
    "Selu": lambda x, get: x.op("Elu", alpha=get("alpha")) * get("gamma"),
    "Shrink": lambda x, get: _shrink(x, get("bias"), get("lambd")),
    "Sinh": lambda x, get: _sinh(x),
    "Softplus": lambda x, get: _softplus(x),
    "Swish": lambda x, get: x * (x * get("alpha")).op("Sigmoid"),
    "Softsign": lambda x, get: x / (x.op("Abs") + 1),
}


def _asinh_of_size(size: _Arithmetic) -> _Arithmetic:
    """log(a + √(a² + 1)), scaled by m = max(a, 1) so that the square cannot overflow."""
    scale = size.op("Max", 1)
    a = size / scale
    one = scale.op("Reciprocal")
    return scale.op("Log") + (a + (a * a + one * one).op("Sqrt")).op("Log")


def _is_inf(x: _Arithmetic, negative: int, positive: int) -> _Arithmetic:
    require(negative or positive, "it detects nothing")
    return (x.op("Abs") if negative and positive else x).op("Equal", inf if positive else -inf)


@rule(*_IDENTITIES)
def spell_out_activation(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """HardSwish(x)  →  x · Clip(x + 3, 0, 6) / 6, and likewise other functions of one input"""
    x = operand(node, 0)
    if not is_op(node, "Neg", "Relu"):
        float_type(x)
    selects = is_op(node, "IsInf", "Shrink")
    require(not selects or not limit.covers("Equal"), "it would take comparisons, refused too")
    require(edit.opset >= 11 or not is_op(node, "IsInf"), "Equal takes floats from opset 11")
    result = _IDENTITIES[node.op_type](_Arithmetic(edit, x), partial(attribute_or_default, node))
    edit.replace(node, result.value)


@rule()
def drop_no_op(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Dropout, Identity, a Resize by 1, a Where on a uniform condition and the like  →  x"""
    source = _passed_through(node)
    if source is None:
        return
    unread = not any(map(is_read, node.outputs[1:]))
    require(unread, "its other outputs are read")
    is_end = source.producer() is None or source.is_graph_output()
    if node.outputs[0].is_graph_output() and is_end:
        source = edit.reshape(source, dims(source))
    edit.replace(node, source)


def _passed_through(node: ir.Node) -> ir.Value | None:
    if not node.inputs or not is_pure(node):
        return None
    x = node.inputs[0]
    result = node.outputs[0]
    if is_op(node, "Dropout", "Identity"):
        return x
    if is_op(node, "Cast"):
        return x if dtype_of(x) is not None and dtype_of(x) == dtype_of(result) else None
    if is_op(node, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
        return x if Reduce.of(node).axes == () else None
    if is_op(node, "Where"):
        condition = constant(x)
        if condition is None or condition.all() != condition.any():
            return None
        x = node.inputs[1 if condition.all() else 2]
    elif has_trait(node, Trait.RESIZES):
        resize = Resize.of(node)
        scales = None if resize.scales_index is None else constant(node.inputs[resize.scales_index])
        if resize.moves_unscaled_axes or (scales is not None and (scales != 1).any()):
            return None
    elif is_op(node, "Pad", "Slice"):
        return x if axes_fact.axes(node) == () else None
    elif not is_op(node, "Expand", "Tile"):
        return None
    return x if dims(x) == dims(result) else None


@rule("Concat", "Max", "Mean", "Min", "Sum")
def pair_operands(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Mean(a, b, c)  →  ((a + b) + c) / 3, and likewise Sum, Max, Min and Concat"""
    values = [operand(node, index) for index in range(len(node.inputs))]
    if is_op(node, "Max", "Min", "Concat"):
        if len(values) == 2:
            return
        result = reduce(lambda a, b: edit.like(node, a, b), values)
    else:
        share = 1 / len(values) if is_op(node, "Mean") else 1
        if share != 1 and dtype_of(values[0]) == np.float16:
            # The sum could overflow where the mean does not.
            values = [arithmetic(edit, "Mul", value, share) for value in values]
            share = 1
        result = reduce(lambda a, b: edit.op("Add", a, b), values)
        result = result if share == 1 else arithmetic(edit, "Mul", result, share)
    edit.replace(node, result)


def _negated(edit: Editor, value: ir.Value) -> ir.Value:
    require(known(dtype_of(value), "the type").kind in "fi", "the type has no sign")
    data = constant(value)
    return arithmetic(edit, "Mul", value, -1) if data is None else edit.constant(-data)


@rule("Min")
def negate_extremum(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Min(a, b)  →  −Max(−a, −b)"""
    float_type(node.outputs[0])
    negated = (_negated(edit, operand(node, index)) for index in range(len(node.inputs)))
    edit.replace(node, _negated(edit, edit.op("Max", *negated)))


@rule("Sub")
def subtract_by_adding(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """a − b  →  a + b · (−1)"""
    edit.replace(node, edit.op("Add", node.inputs[0], _negated(edit, operand(node, 1))))


@rule("Clip")
def clip_by_extrema(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Clip(x, low, high)  →  Min(Max(x, low), high)"""
    require(edit.opset >= 8, "Max broadcasts from opset 8")
    result = operand(node, 0)
    clip = Clip.of(node)
    if clip.low != -inf:
        low = node.inputs[1] if clip.low is None else typed_like(result, clip.low)
        result = edit.op("Max", result, low)
    if clip.high != inf:
        high = node.inputs[2] if clip.high is None else typed_like(result, clip.high)
        result = edit.op("Min", result, high)
    edit.replace(node, result)


@rule("Pow")
def cast_exponent(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Pow(x, integer)  →  Pow(x, float)"""
    x = operand(node, 0)
    exponent = operand(node, 1)
    if float_type(x) != dtype_of(exponent):
        data = constant(exponent)
        cast = edit.op("Cast", exponent, to=x.dtype) if data is None else typed_like(x, data)
        edit.replace(node, edit.op("Pow", x, cast))


@rule("Add", "Div", "Mul", "Sub")
def expand_constant(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """x + c  →  x + c, with c written out in the result's shape"""
    shape = dims(node.outputs[0])
    require_small(*shape)
    index = int(is_constant(node.inputs[1]))
    data = known(constant(node.inputs[index]), "an operand")
    inputs: list[Operand] = list(node.inputs)
    inputs[index] = np.broadcast_to(data, shape).copy()
    edit.replace(node, edit.like(node, *inputs))


@rule("QuantizeLinear")
def store_quantized(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """QuantizeLinear(constant)  →  the quantized constant"""
    require(all(v is None or is_constant(v) for v in node.inputs), "its inputs are not constant")
    edit.replace(node, edit.constant(known(evaluate(node, edit.opset), "the result")[0]))


@rule("QuantizeLinear")
def drop_requantization(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """QuantizeLinear(DequantizeLinear(q))  →  q, if both have one scale and zero point"""
    earlier = producer(node.inputs[0], "DequantizeLinear")
    if earlier is None:
        return
    stored = operand(earlier, 0)
    same = dtype_of(stored) == dtype_of(node.outputs[0]) and len(earlier.inputs) == len(node.inputs)
    for first, second in zip(earlier.inputs[1:], node.inputs[1:]):
        a, b = constant(first), constant(second)
        same &= a is not None and b is not None and a.size == 1 and np.array_equal(a, b)
    same &= attribute(node, "precision", 0) in (0, ir.DataType.FLOAT, ir.DataType.DOUBLE)
    require(same and float_type(node.inputs[0]).itemsize >= 4, "the two quantize differently")
    edit.replace(node, stored)
