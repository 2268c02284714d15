"""Moves a constant that is added to a product into that product's own bias."""

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    is_op,
    producer,
    rank_of,
    rule,
)
from tvm_ext.graph.ops import Trait, ops_with
from tvm_ext.graph.query import is_constant, operand, optional_operand

from .affine import maybe_step
from .chains import next_node, require_plain_bias
from .linear import along, linear_of

# Gemm has kernels for these everywhere.
_GEMM_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)


@rule(*ops_with(Trait.LINEAR))
def attach_bias(node: ir.Node, edit: Editor) -> None:
    """Conv(x, W) + b  →  Conv(x, W, b);  MatMul(x, W) + b  →  Gemm(x, W, b) for matrices"""
    # Relay and Relax would split the bias off again.
    if optional_operand(node, 2) is not None or edit.graph.meta.get("separate_bias"):
        return
    if node.op_type == "MatMul" and (rank_of(node.inputs[0]) != 2 or not can_be_gemm(node)):
        return
    found = bias_after(node, edit)
    if found is not None:
        add, bias = found
        op_type = "Gemm" if node.op_type == "MatMul" else node.op_type
        attributes = {name: each for name, each in node.attributes.items() if name != "beta"}
        edit.replace(add, edit.op(op_type, *node.inputs[:2], bias, **attributes))


def can_be_gemm(node: ir.Node) -> bool:
    weights = operand(node, 1)
    # Quantizers expect the Q/DQ pairs around exactly the ops that they annotated.
    if any(producer(value, "DequantizeLinear") for value in node.inputs):
        return False
    return (
        rank_of(weights) == 2 and weights.dtype in _GEMM_TYPES and not is_constant(node.inputs[0])
    )


def bias_after(node: ir.Node, edit: Editor) -> tuple[ir.Node, np.ndarray] | None:
    add = next_node(node.outputs[0], edit)
    step = maybe_step(add) if is_op(add, "Add", "Sub") else None
    if add is None or step is None or step.affine.scale is not None or step.affine.shift is None:
        return None
    linear = linear_of(node)
    bias = None if linear is None else along(step.affine.shift, linear.output_axis)
    if linear is None or bias is None or producer(linear.weights, "DequantizeLinear"):
        return None
    require_plain_bias(step.affine)
    return add, np.broadcast_to(bias, linear.outputs).astype(linear.dtype)
