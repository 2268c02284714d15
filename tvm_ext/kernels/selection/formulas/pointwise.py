"""Elementwise ONNX ops as formulas."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
)
from ....graph import attribute, constant, opset_of, require
from ....graph.ops import axis_of, epsilon_of
from ....graph.query import operand, optional_operand
from ...terms import CONST, Term
from ..values import declared_type, shape_of, working_type
from .formula import Formula, translates
from .gelu import product


def _softplus(x: Term) -> Term:
    return x.apply("max", 0) + (x.apply("abs") * -1).apply("exp_nonpositive").apply("log1p")


def _elu(x: Term, alpha: float = 1.0) -> Term:
    return (x > 0).choose(x, x.apply("expm1") * alpha)


def _celu(x: Term, alpha: float = 1.0) -> Term:
    return _elu(x / alpha) * alpha


def _selu(x: Term, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Term:
    return _elu(x, alpha) * gamma


def _leaky_relu(x: Term, alpha: float = 0.01) -> Term:
    return (x < 0).choose(x * alpha, x)


def _thresholded_relu(x: Term, alpha: float = 1.0) -> Term:
    return (x > alpha).choose(x, 0)


def _hard_sigmoid(x: Term, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return (x * alpha + beta).clip(0, 1)


def _swish(x: Term, alpha: float = 1.0) -> Term:
    return x * (x * alpha).apply("sigmoid")


def _shrink(x: Term, bias: float = 0.0, lambd: float = 0.5) -> Term:
    return (x < -lambd).choose(x + bias, (x > lambd).choose(x - bias, 0))


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate == "tanh":
        gain = 2 * math.sqrt(2 / math.pi)
        return x * ((x * x * (0.044715 * gain) + gain) * x).apply("sigmoid")
    return x.apply("gelu")


def _unary(name: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(name)


# Functions of one float. Keyword parameters are the op's attributes, with their defaults.
ACTIVATIONS: dict[str, Callable[..., Term]] = {
    **{op: _unary(op.lower()) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf")},
    **{op: _unary(op.lower()) for op in ("Floor", "Ceil", "Sin", "Cos")},
    "Round": _unary("nearbyint"),
    "Reciprocal": lambda x: x.like(1) / x,
    "Relu": lambda x: x.apply("max", 0),
    "LeakyRelu": _leaky_relu,
    "ThresholdedRelu": _thresholded_relu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "Elu": _elu,
    "Celu": _celu,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (x.apply("abs") + 1),
    "Mish": lambda x: x * _softplus(x).apply("tanh"),
    "Swish": _swish,
    "Gelu": _gelu,
    "Shrink": _shrink,
}


def _extreme(name: str) -> Callable[[Term, Term], Term]:
    def pick(x: Term, y: Term) -> Term:
        x, y = (y, x) if x.op == CONST else (x, y)
        plain = x.apply(name, y)
        return plain if not x.dtype.is_float or y.op == CONST else _is_nan(y).choose(y, plain)

    return pick


def _is_nan(x: Term) -> Term:
    return x.apply("isnan", dtype=BOOL)


def _equal(x: Term, y: Term) -> Term:
    x, y = (each.cast(INT32) if each.dtype is BOOL else each for each in (x, y))
    return x.apply("equal", y, dtype=BOOL)


def _sign(x: Term) -> Term:
    not_positive = x if x.dtype.is_unsigned else (x < 0).choose(x.like(-1), x)
    return (x > 0).choose(x.like(1), not_positive)


# Functions of any numbers.
_OPERATORS: dict[str, Callable[..., Term]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": product,
    "Sum": lambda *xs: reduce(operator.add, xs),
    "Mean": lambda *xs: reduce(operator.add, xs) / len(xs),
    "Max": lambda *xs: reduce(_extreme("max"), xs),
    "Min": lambda *xs: reduce(_extreme("min"), xs),
    "Neg": lambda x: x * -1,
    "Abs": lambda x: x if x.dtype.is_unsigned else x.apply("abs"),
    "Sign": _sign,
    "PRelu": lambda x, slope: (x < 0).choose(x * slope, x),
    "Less": operator.lt,
    "Greater": operator.gt,
    "LessOrEqual": lambda x, y: x.apply("less_equal", y, dtype=BOOL),
    "GreaterOrEqual": lambda x, y: y.apply("less_equal", x, dtype=BOOL),
    "Equal": _equal,
    "IsNaN": _is_nan,
    "Not": _unary("not"),
    "And": lambda x, y: x.apply("and", y),
    "Or": lambda x, y: x.apply("or", y),
    "Xor": lambda x, y: _equal(x, y).apply("not"),
    "Where": Term.choose,
}


@translates(*ACTIVATIONS)
def _activation(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    require(x.dtype is FLOAT32 or node.op_type == "Relu", "it takes integers")
    return ACTIVATIONS[node.op_type](x, **{name: a.value for name, a in node.attributes.items()})


@translates(*_OPERATORS)
def _operator(f: Formula, node: ir.Node) -> Term:
    return _OPERATORS[node.op_type](*map(f.term, node.inputs))


@translates("Div")
def _divide(f: Formula, node: ir.Node) -> Term:
    x, y = map(f.term, node.inputs)
    return quotient(f, x, y) if x.dtype.is_float else x.apply("quotient", y)


def quotient(f: Formula, x: Term, y: Term) -> Term:
    if f.rounded and y.op == CONST and 1e-30 < abs(y.number) < 1e30:
        return x * (1 / y.number)
    return x / y


@translates("Mod")
def _modulo(f: Formula, node: ir.Node) -> Term:
    x, y = map(f.term, node.inputs)
    require(not x.dtype.is_float, "it takes floats")
    rest = x.apply("remainder", y)
    if attribute(node, "fmod", 0) or x.dtype.is_unsigned:
        return rest
    opposed = (y < 0).choose(rest > 0, rest < 0)
    return opposed.choose(rest + y, rest)


@translates("Pow")
def _power(f: Formula, node: ir.Node) -> Term:
    x, y = map(f.term, node.inputs)
    if y.op == CONST and y.number in (1, 2, 3, 4):
        return reduce(operator.mul, [x] * int(y.number))
    require(x.dtype is FLOAT32, "it takes integers")
    if y.op == CONST and y.number in (0.5, -0.5, -1):
        root = x if y.number == -1 else x.apply("sqrt")
        return root if y.number > 0 else x.like(1) / root
    return x.apply("power", y.cast(FLOAT32))


@translates("Clip")
def _clip(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    for name, limit in zip(("max", "min"), node.inputs[1:]):
        if limit is not None:
            x = x.apply(name, f.term(limit))
    return x


@translates("Cast", "CastLike")
def _cast(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    if declared_type(node.outputs[0]) is FLOAT16:
        x = x.cast(FLOAT32).cast(FLOAT16)
    return x.cast(working_type(node.outputs[0]))


@translates("BatchNormalization")
def _batch_norm(f: Formula, node: ir.Node) -> Term:
    require(not attribute(node, "training_mode", 0), "it is in training mode")
    rank = len(shape_of(node.inputs[0]))
    axis = min(1, rank - 1)
    epsilon = epsilon_of(node)
    known = [data for value in node.inputs[1:] if (data := constant(value)) is not None]
    if len(known) == len(node.inputs[1:]):
        shape = [-1] + [1] * (rank - 1 - axis)
        scale, bias, mean, variance = (each.reshape(shape).astype(np.float32) for each in known)
        gain = f.array(scale / np.sqrt(variance + np.float32(epsilon)))
        return (f.term(node.inputs[0]) - f.array(mean)) * gain + f.array(bias)
    gamma, beta, center, spread = (f.along(value, axis, rank) for value in node.inputs[1:])
    return (f.term(node.inputs[0]) - center) * (gamma / (spread + epsilon).apply("sqrt")) + beta


def _scale_and_zero(f: Formula, node: ir.Node) -> tuple[Term, Term]:
    require(not attribute(node, "block_size", 0), "it is quantized in blocks")
    rank, zero = max(1, len(shape_of(node.inputs[0]))), optional_operand(node, 2)
    axis = axis_of(node)
    scale = f.along(node.inputs[1], axis, rank)
    if zero is None:
        return scale, Term.of(0, INT32)
    return scale, f.along(zero, axis, rank).cast(INT32)


def _in_steps(f: Formula, node: ir.Node, scale: Term) -> Term:
    """x / scale, in the node's `precision`, which since opset 23 defaults to the scale's type."""
    x = f.term(node.inputs[0]).cast(FLOAT32)
    assert node.graph is not None
    default = operand(node, 1).dtype if opset_of(node.graph) >= 23 else ir.DataType.FLOAT
    precision = attribute(node, "precision", 0) or default
    if precision == ir.DataType.FLOAT16:
        return _to_half(_to_half(x) / _to_half(scale))
    require(precision == ir.DataType.FLOAT, "it divides in another precision than half or single")
    return quotient(f, x, scale)


def _to_half(x: Term) -> Term:
    return x.cast(FLOAT16).cast(FLOAT32)


@translates("QuantizeLinear")
def _quantize(f: Formula, node: ir.Node) -> Term:
    dtype = working_type(node.outputs[0])
    scale, zero = _scale_and_zero(f, node)
    low, high = (
        Term.of(limit - zero.number)
        if zero.op == CONST
        else (zero.like(limit) - zero).cast(FLOAT32)
        for limit in (dtype.lowest, dtype.highest)
    )
    steps = _in_steps(f, node, scale).clip(low, high)
    quantized = (steps.apply("round_to_integer", dtype=INT32) + zero).cast(dtype)
    f.unrounded[quantized] = steps, zero
    return quantized


@translates("DequantizeLinear")
def _dequantize(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    scale, zero = _scale_and_zero(f, node)
    if x in f.unrounded and f.unrounded[x][1] is zero:
        return f.unrounded[x][0].apply("round_small") * scale
    return (x.cast(INT32) - zero).cast(FLOAT32) * scale
