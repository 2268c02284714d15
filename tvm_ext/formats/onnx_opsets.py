"""The opsets that we know, whichever release of onnx is installed.

To raise `NEWEST_OPSET`, compare each schema that the new opset changes with its predecessor, and
teach or refuse the difference wherever the op is read. `tests/formats/test_onnx_opsets.py` has
the differences so far.
"""

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import Editor, dtype_of, opset_of, rank_of, rule
from ..graph.ops import Gemm
from ..graph.query import operand
from ..graph.rules import rewrite_everywhere

NEWEST_OPSET = 29
_GEMM_TAKES_ANY_RANK = 29


def require_known_opset(proto: onnx.ModelProto, label: str) -> None:
    imports = [*proto.opset_import, *(i for each in proto.functions for i in each.opset_import)]
    for each in imports:
        if each.domain in ("", "ai.onnx") and each.version > NEWEST_OPSET:
            raise TvmExtError(
                f"{label} has opset {each.version}, but tvm-ext knows what ops mean only up to "
                f"opset {NEWEST_OPSET}. Export it with an older opset, or upgrade tvm-ext."
            )


def restate_new_forms(graph: ir.Graph) -> None:
    """Make every Gemm a product of two matrices, as rules and kernels take it to be."""
    if opset_of(graph) >= _GEMM_TAKES_ANY_RANK:
        rewrite_everywhere(graph, _spell_out_gemm)


def gemm_as_matmul(node: ir.Node, edit: Editor) -> ir.Value:
    """Draft a Gemm as α · MatMul(A′, B′) + β · C, which also takes vectors and batches."""
    gemm = Gemm.of(node)

    def oriented(index: int) -> ir.Value:
        value = operand(node, index)
        rank = rank_of(value) or 2
        if rank == 1 or not gemm.transposes[index]:
            return value
        return edit.transpose(value, [*range(rank - 2), rank - 1, rank - 2])

    def scaled(value: ir.Value, factor: float) -> ir.Value:
        dtype = dtype_of(node.inputs[1])
        return value if factor == 1 else edit.op("Mul", value, np.array(factor, dtype))

    product = scaled(edit.op("MatMul", oriented(0), oriented(1)), gemm.alpha)
    return product if gemm.bias is None else edit.op("Add", product, scaled(gemm.bias, gemm.beta))


@rule("Gemm")
def _spell_out_gemm(node: ir.Node, edit: Editor) -> None:
    rank = rank_of(node.inputs[0])
    if rank == 2:
        return
    gemm = Gemm.of(node)
    dtype = dtype_of(node.inputs[1])
    factors = gemm.alpha, gemm.beta
    problem = ""
    if rank is None and gemm.transposes[0]:
        problem = "transposes an operand of unknown rank"
    elif dtype is None and set(factors) != {1}:
        problem = "scales operands of unknown type"
    elif dtype is not None and dtype.kind in "iu" and any(each % 1 for each in factors):
        problem = "scales a batch of integers by a fraction"
    if problem:
        raise TvmExtError(
            f"Gemm node {node.name or node.outputs[0].name!r} {problem}. "
            f"Export the model with an opset before {_GEMM_TAKES_ANY_RANK}."
        )
    edit.replace(node, gemm_as_matmul(node, edit))
