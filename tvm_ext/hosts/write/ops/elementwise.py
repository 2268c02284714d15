"""Elementwise ops and casts."""

import math

import numpy as np
import onnx_ir as ir

from ....graph import Declined, attribute, dtype_of, require
from ....graph.ops import Clip
from ...lift.nests import Expr
from ...operator_names import (
    ARITHMETIC,
    BITWISE,
    COMPARISONS,
    FLOAT_UNARY,
    LOGICAL,
    SIGNED_UNARY,
)
from ..builder import ExprBuilder, fixed_input, sizes, writes

_LIFTED = FLOAT_UNARY | SIGNED_UNARY | ARITHMETIC | COMPARISONS | LOGICAL | BITWISE
_DIRECT = {op_type: name for name, op_type in _LIFTED.items()} | {"Where": "where", "Pow": "power"}
# The hosts keep a clip's bounds as doubles, which hold every integer below this.
_EXACT_IN_DOUBLE = 2**53
_GELU_CUBE_FACTOR = 0.044715


@writes(*_DIRECT)
def _direct(w: ExprBuilder, node: ir.Node) -> Expr:
    name = _DIRECT[node.op_type]
    args = [w.native(value) for value in node.inputs]
    require(name != "power" or len(set(map(dtype_of, node.inputs))) == 1, "mixed dtypes")
    if node.op_type not in ("Max", "Min"):
        return w.op(name, *args)
    result = args[0]
    for arg in args[1:]:
        result = w.op(name, result, arg)
    return result


@writes("Identity")
def _identity(w: ExprBuilder, node: ir.Node) -> Expr:
    return w.x(node)


@writes("Reciprocal")
def _reciprocal(w: ExprBuilder, node: ir.Node) -> Expr:
    return w.op("divide", w.scalar(node, 1), w.x(node))


@writes("IsInf")
def _is_inf(w: ExprBuilder, node: ir.Node) -> Expr:
    # Nothing equals NaN, which so stands for a sign that is not looked for.
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    wanted = [value for name, value in signs.items() if attribute(node, name, 1)] or [math.nan]
    tests = [w.op("equal", w.x(node), w.scalar(node, value)) for value in wanted]
    return w.op("logical_or", *tests) if len(tests) > 1 else tests[0]


@writes("Mod")
def _modulo(w: ExprBuilder, node: ir.Node) -> Expr:
    require(str(dtype_of(node.inputs[0])).startswith("float"), "the importer has integers right")
    x, y = map(w.native, node.inputs)
    rest = w.op("mod", x, y)
    if attribute(node, "fmod", 0):
        return rest
    # The result takes the sign of y. The host's x − floor(x / y) · y loses digits, and infinities.
    opposed = w.op("less", w.op("multiply", rest, w.op("sign", y)), w.scalar(node, 0))
    return w.op("where", opposed, w.op("add", rest, y), rest)


@writes("BitShift")
def _bit_shift(w: ExprBuilder, node: ir.Node) -> Expr:
    """A shift by any count. The host leaves those outside the type's width undefined."""
    x, count = map(w.native, node.inputs)
    last = w.scalar(node, 8 * np.dtype(dtype_of(node.inputs[0])).itemsize - 1)
    name = "left_shift" if attribute(node, "direction") == "LEFT" else "right_shift"
    safe = w.op("minimum", w.op("maximum", count, w.scalar(node, 0)), last)
    emptied = w.op(name, w.op(name, x, last), w.scalar(node, 1))
    return w.op("where", w.op("equal", safe, count), w.op(name, x, safe), emptied)


@writes("Dropout")
def _dropout(w: ExprBuilder, node: ir.Node) -> Expr:
    require(not fixed_input(node, 2), "it is training")
    if len(node.outputs) == 1:
        return w.x(node)
    return [w.x(node), w.constant(np.ones(sizes(node.inputs[0]), bool))]


@writes("Cast")
def _cast(w: ExprBuilder, node: ir.Node) -> Expr:
    return w.op("cast", w.x(node), str(ir.DataType(attribute(node, "to")).numpy()))


@writes("Clip")
def _clip(w: ExprBuilder, node: ir.Node) -> Expr:
    clip = Clip.of(node)
    low, high = clip.low, clip.high
    if low is None or high is None:
        raise Declined("a bound is not constant")
    result = w.x(node)
    if low <= high and max(-low, high) < _EXACT_IN_DOUBLE:
        return w.op("clip", result, low, high)
    if low != -math.inf:
        result = w.op("maximum", result, w.scalar(node, low))
    if high != math.inf:
        result = w.op("minimum", result, w.scalar(node, high))
    return result


@writes("HardSigmoid", "HardSwish")
def _hard_sigmoid(w: ExprBuilder, node: ir.Node) -> Expr:
    x = w.x(node)
    swish = node.op_type == "HardSwish"
    alpha = w.scalar(node, attribute(node, "alpha", 1 / 6 if swish else 0.2))
    beta = w.scalar(node, attribute(node, "beta", 0.5))
    gate = w.op("clip", w.op("add", w.op("multiply", x, alpha), beta), 0.0, 1.0)
    return w.op("multiply", x, gate) if swish else gate


@writes("Gelu")
def _gelu(w: ExprBuilder, node: ir.Node) -> Expr:
    x = w.x(node)
    exact = attribute(node, "approximate", "none") == "none"
    if not w.is_relay:
        return w.op("nn.gelu" if exact else "nn.gelu_tanh", x)
    if exact:
        curve = w.op("erf", w.op("divide", x, w.scalar(node, math.sqrt(2))))
    else:
        cube = w.op(
            "multiply", w.op("power", x, w.scalar(node, 3)), w.scalar(node, _GELU_CUBE_FACTOR)
        )
        inner = w.op("multiply", w.op("add", x, cube), w.scalar(node, math.sqrt(2 / math.pi)))
        curve = w.op("tanh", inner)
    doubled = w.op("multiply", x, w.op("add", curve, w.scalar(node, 1)))
    return w.op("multiply", doubled, w.scalar(node, 0.5))
