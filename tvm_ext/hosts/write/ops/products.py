"""Matrix products."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, rank_of, require
from ....graph.query import operand, optional_operand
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
    weight, bias = operand(node, 1), optional_operand(node, 2)
    a = w.op("transpose", w.x(node), [1, 0]) if attribute(node, "transA") else w.x(node)
    # Relay's dense takes [N, K] and Relax's matmul [K, N].
    is_ready = bool(attribute(node, "transB")) == w.is_relay
    b = w.weight(weight) if is_ready else _transposed(w, weight)
    y = w.op("nn.dense" if w.is_relay else "matmul", a, b, **w.apart(node))

    def scaled(value: Expr, name: str) -> Expr:
        factor = attribute(node, name, 1.0)
        return value if factor == 1 else w.op("multiply", value, w.scalar(node, factor))

    y = scaled(y, "alpha")
    if bias is None or attribute(node, "beta") == 0:
        return y
    if (data := constant(bias)) is not None and attribute(node, "beta", 1.0) != 1:
        return w.op("add", y, w.constant(np.asarray(data * attribute(node, "beta"), data.dtype)))
    return w.op("add", y, scaled(w.native(bias), "beta"))
