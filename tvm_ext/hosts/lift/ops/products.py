"""Matrix products and attention."""

import math

import onnx_ir as ir

from ....graph import dtype_of, require
from ..call import HostCall, lifts, rank, sizes
from ..nests import leaves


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


@lifts("outer")
def _outer(c: HostCall) -> ir.Value:
    c.needs("float")
    a, b = c.tensors(2)
    require(a.dtype == b.dtype and 0 not in c.shape, "mixed dtypes, or an empty tensor")
    return c.op("Mul", c.along(a, 0), b)


@lifts("einsum")
def _einsum(c: HostCall) -> ir.Value:
    operands = list(leaves(c.args))
    require(c.dtype.startswith(("float", "int32", "int64")), "ONNX has no such op for this dtype")
    require(all(dtype_of(each) == c.dtype for each in operands), "mixed dtypes")
    equation = c.attr("equation", "subscripts").replace(" ", "")
    require(equation == equation.lower(), "it has capital letters")
    terms, arrow, result = equation.partition("->")
    require(not arrow or ("..." in terms) == ("..." in result), "it sums over an ellipsis")
    known: dict[str, object] = {}
    for term, operand in zip(terms.split(","), operands):
        shape = sizes(operand)
        head, dots, tail = term.partition("...")
        end = len(shape) - len(tail)
        named = [*zip(head, shape), *zip(tail, shape[end:]), (dots, shape[len(head) : end])]
        require(all(known.setdefault(name, size) == size for name, size in named), "it broadcasts")
    return c.op("Einsum", *operands, equation=equation)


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
