"""Matrix products and attention."""

import math

import onnx_ir as ir

from ....graph import require
from ..call import HostCall, lifts, rank, sizes


def _swap_last(c: HostCall, value: ir.Value, swap: bool) -> ir.Value:
    count = rank(value)
    return c.transpose(value, [*range(count - 2), count - 1, count - 2]) if swap else value


@lifts("nn.dense", "nn.matmul", "nn.batch_matmul", "matmul")
def _matmul(c: HostCall) -> ir.Value:
    c.needs("float")
    a, b = c.tensors(2)
    require(a.dtype == b.dtype, "mixed dtypes")
    swap_a = bool(c.attr("transpose_a"))
    swap_b = bool(c.attr("transpose_b")) or c.name == "nn.dense"
    if c.name != "matmul" and rank(a) == rank(b) == 2:
        return c.op("Gemm", a, b, transA=int(swap_a), transB=int(swap_b))
    require(c.name == "matmul" or min(rank(a), rank(b)) >= 2, "an operand is a vector")
    return c.op("MatMul", _swap_last(c, a, swap_a), _swap_last(c, b, swap_b))


@lifts("nn.attention", "nn.attention_bias")
def _attention(c: HostCall) -> ir.Value:
    """Attention with no mask, whose operands and result are [batch, sequence, heads, features]."""
    c.needs("float")
    query, key, value, *bias = c.tensors(len(c.args))
    require(not c.attr("causal_mask") and not c.attr("window_size"), "it is masked")
    require(sizes(query)[2] == sizes(key)[2], "heads share keys")
    scale = c.scalar(c.attr("scale", default=1 / math.sqrt(sizes(query)[3])))
    scores = c.op("MatMul", c.transpose(query, [0, 2, 1, 3]), c.transpose(key, [0, 2, 3, 1]))
    scores = c.op("Mul", scores, scale)
    weights = c.op("Softmax", c.op("Add", scores, *bias) if bias else scores, axis=-1)
    return c.transpose(c.op("MatMul", weights, c.transpose(value, [0, 2, 1, 3])), [0, 2, 1, 3])
