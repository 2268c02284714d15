"""Matrix products."""

import numpy as np
import onnx_ir as ir

from ....graph import constant, rank_of, require
from ....graph.ops import Einsum, Gemm
from ....graph.query import operand
from ...lift.nests import Expr
from ..builder import ExprBuilder, input_rank, sizes, writes


def _transposed(w: ExprBuilder, matrix: ir.Value) -> Expr:
    data = constant(matrix)
    return w.op("transpose", w.native(matrix), [1, 0]) if data is None else w.constant(data.T)


@writes("MatMul")
def _matmul(w: ExprBuilder, node: ir.Node) -> Expr:
    a = w.x(node)
    weight = operand(node, 1)
    if not w.is_relay:
        return w.op("matmul", a, w.weight(weight), **w.apart(node))
    # Relay's importer would copy the weights for each sample of a batch.
    require(rank_of(weight) == 2, "both operands are batched")
    if input_rank(node) == 2:
        return w.op("nn.dense", a, _transposed(w, weight))
    rows = w.op("reshape", a, [-1, sizes(weight)[0]])
    return w.op("reshape", w.op("nn.dense", rows, _transposed(w, weight)), sizes(node.outputs[0]))


@writes("Gemm")
def _gemm(w: ExprBuilder, node: ir.Node) -> Expr:
    gemm = Gemm.of(node)
    transposes_a, transposes_b = gemm.transposes
    a = w.op("transpose", w.x(node), [1, 0]) if transposes_a else w.x(node)
    # Relay's dense takes [N, K] and Relax's matmul [K, N].
    weight = operand(node, 1)
    b = w.weight(weight) if transposes_b == w.is_relay else _transposed(w, weight)

    def scaled(value: Expr, factor: float) -> Expr:
        return value if factor == 1 else w.op("multiply", value, w.scalar(node, factor))

    y = scaled(w.op("nn.dense" if w.is_relay else "matmul", a, b, **w.apart(node)), gemm.alpha)
    if gemm.bias is None:
        return y
    data = constant(gemm.bias)
    if data is not None and gemm.beta != 1:
        return w.op("add", y, w.constant(np.asarray(data * gemm.beta, data.dtype)))
    return w.op("add", y, scaled(w.native(gemm.bias), gemm.beta))


@writes("Einsum")
def _einsum(w: ExprBuilder, node: ir.Node) -> Expr:
    einsum = Einsum.of(node)
    operands = w.Tuple([w.native(value) for value in node.inputs], w.span)
    return w.op("einsum", operands, f"{','.join(einsum.terms)}->{einsum.result}")
