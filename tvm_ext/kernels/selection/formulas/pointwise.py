"""Elementwise ONNX ops as formulas."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    DType,
)
from ....graph import attribute, constant, opset_of, require
from ....graph.ops import axis_of, epsilon_of
from ....graph.query import operand, optional_operand
from ...terms import CONST, Term
from ..values import declared_type, shape_of, working_type
from .activations import ACTIVATIONS, unary
from .formula import Formula, translates
from .gelu import product

_HALVES = {ir.DataType.FLOAT16: FLOAT16, ir.DataType.BFLOAT16: BFLOAT16}


def _extreme(name: str) -> Callable[[Term, Term], Term]:
    def pick(x: Term, y: Term) -> Term:
        x, y = (y, x) if x.op == CONST else (x, y)
        plain = x.apply(name, y)
        if y.op == CONST:
            return _is_nan(x).choose(x, y) if math.isnan(y.number) else plain
        return _is_nan(y).choose(y, plain) if x.dtype.is_float else plain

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
    "Not": unary("not"),
    "And": lambda x, y: x.apply("and", y),
    "Or": lambda x, y: x.apply("or", y),
    "Xor": lambda x, y: _equal(x, y).apply("not"),
    "Where": Term.choose,
    "BitwiseAnd": lambda x, y: x.apply("and", y),
    "BitwiseOr": lambda x, y: x.apply("or", y),
    "BitwiseXor": lambda x, y: x.apply("xor", y),
    "BitwiseNot": lambda x: x.like(x.dtype.highest if x.dtype.is_unsigned else -1) - x,
}


@translates(*ACTIVATIONS)
def _activation(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    settings = {name: each.value for name, each in node.attributes.items()}
    real = x if node.op_type == "Relu" else as_float(x)
    return ACTIVATIONS[node.op_type](real, **settings).cast(x.dtype)


def as_float(x: Term) -> Term:
    """Integers go through float64 where a function is not exact in their own type."""
    return x if x.dtype.is_float else x.cast(FLOAT64)


@translates("IsInf")
def _is_infinite(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    # Nothing equals NaN, which so stands for a sign that is not looked for.
    high = math.inf if attribute(node, "detect_positive", 1) else math.nan
    low = -math.inf if attribute(node, "detect_negative", 1) else math.nan
    return _equal(x, x.like(high)).apply("or", _equal(x, x.like(low)))


@translates("BitShift")
def _shift(f: Formula, node: ir.Node) -> Term:
    """A shift by any count. Processors leave those outside the type's width undefined."""
    x, count = map(f.term, node.inputs)
    name = "shift_left" if attribute(node, "direction") == "LEFT" else "shift_right"
    last = x.dtype.bits - 1
    if count.op == CONST and 0 <= count.number <= last:
        return x.apply(name, count)
    safe = count.clip(0, last)
    return _equal(safe, count).choose(x.apply(name, safe), x.apply(name, last).apply(name, 1))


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
    rest = x.apply("fmod" if x.dtype.is_float else "remainder", y)
    if attribute(node, "fmod", 0) or x.dtype.is_unsigned:
        return rest
    opposed = (y < 0).choose(rest > 0, rest < 0)
    return opposed.choose(rest + y, rest)


@translates("Pow")
def _power(f: Formula, node: ir.Node) -> Term:
    x, y = map(f.term, node.inputs)
    if y.op == CONST and y.number in (1, 2, 3, 4):
        return reduce(operator.mul, [x] * int(y.number))
    if x.dtype.is_float and y.op == CONST and y.number in (0.5, -0.5, -1):
        root = x if y.number == -1 else x.apply("sqrt")
        return root if y.number > 0 else x.like(1) / root
    real = as_float(x)
    return real.apply("power", y.cast(real.dtype)).cast(x.dtype)


@translates("Clip")
def _clip(f: Formula, node: ir.Node) -> Term:
    x = f.term(node.inputs[0])
    for name, limit in zip(("max", "min"), node.inputs[1:]):
        if limit is not None:
            x = x.apply(name, f.term(limit))
    return x


@translates("Cast", "CastLike")
def _cast(f: Formula, node: ir.Node) -> Term:
    x = _narrowed(f.term(node.inputs[0]), declared_type(node.outputs[0]))
    return x.cast(working_type(node.outputs[0]))


def _narrowed(x: Term, dtype: DType) -> Term:
    """x in the type that the graph declares, which may be narrower than its working one."""
    if dtype is BFLOAT16:
        return x.cast(FLOAT32).apply("to_bfloat", dtype=BFLOAT16)
    return x.cast(FLOAT32).cast(FLOAT16) if dtype is FLOAT16 else x.cast(dtype)


@translates("BitCast")
def _bit_cast(f: Formula, node: ir.Node) -> Term:
    before, after = declared_type(node.inputs[0]), declared_type(node.outputs[0])
    x = _narrowed(f.term(node.inputs[0]), before)
    if BOOL in (before, after):
        return x.cast(after)
    return x.apply("bitcast", dtype=after).cast(working_type(node.outputs[0]))


@translates("BatchNormalization")
def _batch_norm(f: Formula, node: ir.Node) -> Term:
    require(not attribute(node, "training_mode", 0), "it is in training mode")
    rank = len(shape_of(node.inputs[0]))
    axis = min(1, rank - 1)
    epsilon = epsilon_of(node)
    known = [data for value in node.inputs[1:] if (data := constant(value)) is not None]
    if len(known) == len(node.inputs[1:]):
        shape = [-1] + [1] * (rank - 1 - axis)
        real = working_type(node.inputs[0]).numpy
        scale, bias, mean, variance = (each.reshape(shape).astype(real) for each in known)
        gain = f.array(scale / np.sqrt(variance + real.type(epsilon)))
        return (f.term(node.inputs[0]) - f.array(mean)) * gain + f.array(bias)
    x = f.term(node.inputs[0])
    gamma, beta, center, spread = (f.along(v, axis, rank).cast(x.dtype) for v in node.inputs[1:])
    return (x - center) * (gamma / (spread + epsilon).apply("sqrt")) + beta


def _scale_and_zero(f: Formula, node: ir.Node) -> tuple[Term, Term]:
    require(not attribute(node, "block_size", 0), "it is quantized in blocks")
    rank, zero = max(1, len(shape_of(node.inputs[0]))), optional_operand(node, 2)
    axis = axis_of(node)
    scale = f.along(node.inputs[1], axis, rank).cast(FLOAT32)
    if zero is None:
        return scale, Term.of(0, INT32)
    return scale, f.along(zero, axis, rank).cast(INT32)


def _in_steps(f: Formula, node: ir.Node, scale: Term) -> Term:
    """x / scale, in the node's `precision`, which since opset 23 defaults to the scale's type."""
    x = f.term(node.inputs[0]).cast(FLOAT32)
    assert node.graph is not None
    default = operand(node, 1).dtype if opset_of(node.graph) >= 23 else ir.DataType.FLOAT
    precision = attribute(node, "precision", 0) or default
    if precision == ir.DataType.FLOAT:
        return quotient(f, x, scale)
    require(precision in _HALVES, "it divides in another precision than half or single")

    def rounded(term: Term) -> Term:
        return _narrowed(term, _HALVES[ir.DataType(precision or 0)]).cast(FLOAT32)

    return rounded(rounded(x) / rounded(scale))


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
