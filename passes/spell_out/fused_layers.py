"""The products, convolutions and activations that ONNX Runtime's optimizers fuse."""

import math

import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array

from .common import MICROSOFT, defines, parts, plus

_HAS_GELU = 20  # the opset
_GELU_CUBIC = 0.044715
_QUICK_GELU_ALPHA = 1.702
# The activations that may follow a Gemm or a Conv, each with its parameters in order.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _gelu(x: Array, approximate: str = "none") -> Array:
    if x.edit.opset >= _HAS_GELU:
        return x.op("Gelu", approximate=approximate)
    if approximate == "tanh":
        gate = ((x + x * x * x * _GELU_CUBIC) * math.sqrt(2 / math.pi)).op("Tanh")
    else:
        gate = (x / math.sqrt(2)).op("Erf")
    return x * (gate + 1) * 0.5


def swish(x: Array, alpha: float = 1) -> Array:
    return x * (x if alpha == 1 else x * alpha).op("Sigmoid")


@defines(MICROSOFT + "Gelu", MICROSOFT + "BiasGelu")
def bias_gelu(node: ir.Node, x: Array, bias: Array | None = None) -> Array:
    """com.microsoft.Gelu, BiasGelu  →  Gelu(x + bias)"""
    return _gelu(plus(x.wide(), bias)).cast(x.dtype)


@defines(MICROSOFT + "FastGelu")
def fast_gelu(node: ir.Node, x: Array, bias: Array | None = None) -> Array:
    """com.microsoft.FastGelu  →  Gelu(x + bias), by its tanh approximation"""
    return _gelu(plus(x.wide(), bias), "tanh").cast(x.dtype)


@defines(MICROSOFT + "GemmFastGelu")
def gemm_fast_gelu(node: ir.Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    """com.microsoft.GemmFastGelu  →  the same of x·W"""
    return _gelu(plus((x @ weights).wide(), bias), "tanh").cast(x.dtype)


@defines(MICROSOFT + "QuickGelu")
def quick_gelu(node: ir.Node, x: Array) -> Array:
    """com.microsoft.QuickGelu  →  x · Sigmoid(α·x)"""
    return swish(x.wide(), attribute(node, "alpha", _QUICK_GELU_ALPHA)).cast(x.dtype)


@defines(MICROSOFT + "BiasSplitGelu")
def bias_split_gelu(node: ir.Node, x: Array, bias: Array) -> Array:
    """com.microsoft.BiasSplitGelu  →  a · Gelu(b), for the halves a and b of x + bias"""
    require(x.rank == 3, f"its input has rank {x.rank}")
    linear, gate = parts(plus(x.wide(), bias), [x.shape[-1] // 2] * 2)
    return (linear * _gelu(gate)).cast(x.dtype)


@defines("SwiGLU", "GeGLU")
def gated_unit(node: ir.Node, gate: Array, linear: Array) -> Array:
    """SwiGLU(a, b), GeGLU(a, b)  →  Swish(a) · b, Gelu(a) · b"""
    if node.op_type == "SwiGLU":
        opened = swish(gate.wide(), attribute(node, "alpha", 1))
    else:
        opened = _gelu(gate.wide(), attribute(node, "approximate", "none"))
    return (opened * linear.wide()).cast(gate.dtype)


@defines(MICROSOFT + "BiasAdd")
def bias_add(node: ir.Node, x: Array, bias: Array, skip: Array) -> Array:
    """com.microsoft.BiasAdd  →  x + bias + skip"""
    return x + bias + skip


@defines(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def fused_matmul(node: ir.Node, a: Array, b: Array) -> Array:
    """com.microsoft.FusedMatMul, TransposeMatMul  →  α · MatMul of the transposed operands"""

    def oriented(x: Array, name: str) -> Array:
        if x.rank > 1 and attribute(node, f"transBatch{name}"):
            x = x.move(0, -2)
        return x.move(-1, -2) if x.rank > 1 and attribute(node, f"trans{name}") else x

    alpha = attribute(node, "alpha", 1)
    left, right = oriented(a, "A"), oriented(b, "B")
    # The product may be too large for 16 bits until it is scaled.
    return left @ right if alpha == 1 else ((left.wide() @ right.wide()) * alpha).cast(a.dtype)


@defines(MICROSOFT + "FusedGemm")
def fused_gemm(node: ir.Node, a: Array, b: Array, c: Array | None = None) -> Array:
    """com.microsoft.FusedGemm  →  activation(Gemm(a, b, c))"""
    return _activated(node, a.op("Gemm", b, *filter(None, [c]), **_own_attributes(node)))


@defines(MICROSOFT + "FusedConv")
def fused_conv(
    node: ir.Node, x: Array, weights: Array, bias: Array | None = None, skip: Array | None = None
) -> Array:
    """com.microsoft.FusedConv  →  activation(Conv(x, W, b) + z)"""
    return _activated(node, plus(_convolved(node, x, weights, bias), skip))


@defines(MICROSOFT + "NhwcConv")
def channels_last_conv(node: ir.Node, x: Array, weights: Array, bias: Array | None = None) -> Array:
    """com.microsoft.NhwcConv  →  Conv, between transposes"""
    return _convolved(node, x.move(-1, 1), weights.move(-1, 1), bias).move(1, -1)


def _convolved(node: ir.Node, x: Array, weights: Array, bias: Array | None) -> Array:
    return x.op("Conv", weights, *filter(None, [bias]), **_own_attributes(node))


def _own_attributes(node: ir.Node) -> dict[str, ir.Attr]:
    """The attributes that are not those of the activation."""
    return {name: a for name, a in node.attributes.items() if not name.startswith("activation")}


def _activated(node: ir.Node, x: Array) -> Array:
    name = attribute(node, "activation")
    if not name:
        return x
    require(name in _ACTIVATIONS, f"it has activation={name!r}")
    listed = attribute(node, "activation_params", ())
    if name == "Clip":
        return x.op(name, *listed)
    # A Gemm names each parameter, and a Conv lists them.
    named = {each: attribute(node, f"activation_{each}") for each in _ACTIVATIONS[name]}
    return x.op(name, **(named | dict(zip(named, listed))))


RULES = (
    bias_gelu,
    fast_gelu,
    gemm_fast_gelu,
    quick_gelu,
    bias_split_gelu,
    gated_unit,
    bias_add,
    fused_matmul,
    fused_gemm,
    fused_conv,
    channels_last_conv,
)
