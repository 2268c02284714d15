"""Elementwise operators, casts and quantization."""

import numpy as np
import onnx_ir as ir

from ....graph import Declined, constant, dtype_of, require
from ...operator_names import ARITHMETIC, COMPARISONS, FLOAT_UNARY, LOGICAL, SIGNED_UNARY
from ..call import NUMBERS, HostCall, lifts, rank, sizes
from ..nests import Nest

# Relax's softplus gives x itself above this, and so does the true one in float32.
_SOFTPLUS_THRESHOLD = 20


@lifts(*FLOAT_UNARY)
def _float_unary(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op(FLOAT_UNARY[c.name], c.x)


@lifts(*SIGNED_UNARY)
def _signed_unary(c: HostCall) -> ir.Value:
    c.needs("float", "int")
    return c.op(SIGNED_UNARY[c.name], c.x)


@lifts(*ARITHMETIC)
def _arithmetic(c: HostCall) -> ir.Value:
    require(c.dtype != "bool", "ONNX has no arithmetic on bool")
    return c.op(ARITHMETIC[c.name], *c.tensors(2))


@lifts("power")
def _power(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("Pow", *c.tensors(2))


@lifts(*COMPARISONS, "not_equal")
def _comparison(c: HostCall) -> ir.Value:
    require(c.x.dtype != ir.DataType.BOOL, "ONNX does not order bool")
    if c.name == "not_equal" and c.x.dtype is not None and c.x.dtype.is_floating_point():
        # To the hosts a NaN is no more unequal to anything than it is equal.
        return c.op("Or", c.op("Less", *c.tensors(2)), c.op("Greater", *c.tensors(2)))
    result = c.op(COMPARISONS.get(c.name, "Equal"), *c.tensors(2))
    return c.op("Not", result) if c.name == "not_equal" else result


@lifts(*LOGICAL)
def _logical(c: HostCall) -> ir.Value:
    c.needs("bool")
    return c.op(LOGICAL[c.name], *c.tensors(len(c.args)))


@lifts("isnan", "isinf", "isfinite")
def _float_class(c: HostCall) -> ir.Value:
    require(c.x.dtype == ir.DataType.FLOAT, "it is not of floats")
    if c.name != "isfinite":
        return c.op("IsNaN" if c.name == "isnan" else "IsInf", c.x)
    return c.op("Less", c.op("Abs", c.x), np.array(np.inf, np.float32))


@lifts("where")
def _where(c: HostCall) -> ir.Value:
    require(c.x.dtype == ir.DataType.BOOL, "the condition is not bool")
    return c.op("Where", *c.tensors(3))


@lifts("rsqrt")
def _rsqrt(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("Reciprocal", c.op("Sqrt", c.x))


@lifts("log2", "log10")
def _logarithm(c: HostCall) -> ir.Value:
    """Through float64, so that a power of the base gives a whole number, as `floor` may need."""
    c.needs("float32")
    base = np.array(int(c.name.removeprefix("log")), np.float64)
    natural = c.op("Log", c.cast(c.x, "float64"))
    return c.cast(c.op("Div", natural, np.asarray(np.log(base))), c.dtype)


@lifts("square")
def _square(c: HostCall) -> ir.Value:
    c.needs(*NUMBERS)
    return c.op("Mul", c.x, c.x)


@lifts("nn.silu")
def _silu(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("Mul", c.x, c.op("Sigmoid", c.x))


@lifts("nn.gelu", "nn.gelu_tanh")
def _gelu(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("Gelu", c.x, approximate="tanh" if c.name.endswith("tanh") else "none")


@lifts("nn.selu")
def _selu(c: HostCall) -> ir.Value:
    c.needs("float32")
    return c.op("Selu", c.x)


@lifts("nn.softplus")
def _softplus(c: HostCall) -> ir.Value:
    c.needs("float32")
    is_plain = c.attr("beta") == 1 and c.attr("threshold") == _SOFTPLUS_THRESHOLD
    require(is_plain, "it is scaled, or turns straight elsewhere")
    return c.op("Softplus", c.x)


@lifts("nn.leaky_relu", "nn.leakyrelu")
def _leaky_relu(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("LeakyRelu", c.x, alpha=float(c.attr("alpha")))


@lifts("nn.prelu")
def _prelu(c: HostCall) -> ir.Value:
    c.needs("float")
    x, slope = c.tensors(2)
    require(rank(slope) == 1, "the slope is no vector")
    return c.op("PRelu", x, c.along(slope, c.attr("axis")))


@lifts("nn.bias_add")
def _bias_add(c: HostCall) -> ir.Value:
    x, bias = c.tensors(2)
    return c.op("Add", x, c.along(bias, c.attr("axis")))


@lifts("clip")
def _clip(c: HostCall) -> ir.Value:
    c.needs(*NUMBERS)
    bounds = [c.attr("a_min"), c.attr("a_max")]
    require(None not in bounds, "a bound is symbolic")
    # Where the bounds cross, the hosts give the lower one and ONNX the upper.
    bounds[1] = max(bounds)
    if not c.dtype.startswith("float"):
        limits = np.iinfo(c.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    with np.errstate(over="ignore"):
        return c.op("Clip", c.x, *map(c.scalar, bounds))


@lifts("cast", "astype", "cast_like")
def _cast(c: HostCall) -> ir.Value:
    return c.op("Cast", c.x, to=int(ir.DataType.from_numpy(np.dtype(c.dtype))))


@lifts("copy")
def _copy(c: HostCall) -> ir.Value:
    return c.op("Identity", c.x)


@lifts("nn.dropout")
def _dropout(c: HostCall) -> Nest:
    mask = c.constant(np.broadcast_to(c.scalar(1), c.shape))
    return c.op("Identity", c.x), mask


@lifts("qnn.quantize", "qnn.dequantize", "quantize", "dequantize")
def _quantization(c: HostCall) -> ir.Value:
    x, scale, zero = c.tensors(3)
    to_float = c.name.endswith("dequantize")
    stored = str(dtype_of(x)) if to_float else c.dtype
    real = c.dtype if to_float else str(dtype_of(x))
    require(real == dtype_of(scale) == "float32", "it is not of floats")
    require(stored in ("int8", "uint8") or (to_float and stored == "int32"), "ONNX has no such op")
    # Relay keeps zero points as int32, and ONNX in the quantized type.
    points = constant(zero)
    if points is None:
        raise Declined("the zero point is not constant")
    require((points.astype(stored) == points).all(), "it is out of range")
    require(points.size == 1 or points.shape == sizes(scale), "the two have different axes")
    points = np.broadcast_to(points.reshape(-1), max(sizes(scale), (1,))).astype(stored)
    op_type = "DequantizeLinear" if to_float else "QuantizeLinear"
    return c.op(op_type, x, scale, points.reshape(sizes(scale)), axis=c.attr("axis"))
