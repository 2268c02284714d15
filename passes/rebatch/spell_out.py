"""Ops with no lane through all their batched operands, written as ops that have one."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from tvm_ext.formats.onnx_opsets import gemm_as_matmul
from tvm_ext.graph import Editor, is_op, rank_of
from tvm_ext.graph.ops import axis_of
from tvm_ext.graph.query import operand

from .follow import dependents


def spell_out(graph: ir.Graph, inputs: Collection[ir.Value]) -> None:
    batched = dependents(graph, inputs)
    wanted = [node for node in graph if is_op(node, *_FORMS) and batched >= set(node.inputs[:2])]
    edit = Editor(graph)
    for node in wanted:
        edit.begin(node)
        if (result := _FORMS[node.op_type](node, edit)) is not None:
            edit.replace(node, result)


def _gather(node: ir.Node, edit: Editor) -> ir.Value | None:
    data, indices = operand(node, 0), operand(node, 1)
    rank = rank_of(data)
    picked = rank_of(indices)
    if rank is None or picked is None or edit.opset < 12:
        return None
    axis = axis_of(node) % rank
    if axis:
        data = edit.transpose(data, [axis, *range(axis), *range(axis + 1, rank)])
    indices = edit.op("Cast", indices, to=ir.DataType.INT64)
    column = edit.op("Reshape", indices, np.array([0] * picked + [1], np.int64))
    result = edit.op("GatherND", data, column)
    if not axis or not picked:
        return result
    leading = range(picked, picked + axis)
    return edit.transpose(
        result, [*leading, *range(picked), *range(leading.stop, picked + rank - 1)]
    )


_FORMS = {"Gemm": gemm_as_matmul, "Gather": _gather}
