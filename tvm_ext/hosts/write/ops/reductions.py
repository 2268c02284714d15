"""Reductions, softmax and normalization layers."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, dtype_of, require
from ....graph.ops import Reduce, axis_of, epsilon_of
from ....graph.query import optional_operand
from ...lift.nests import Expr
from ...operator_names import REDUCTIONS
from ..builder import ExprBuilder, input_rank, sizes, writes

_REDUCTIONS = {op_type: name for name, op_type in REDUCTIONS.items()}


@writes(*_REDUCTIONS)
def _reduce(w: ExprBuilder, node: ir.Node) -> Expr:
    reduce = Reduce.of(node)
    require(reduce.stated_axes is not None, "the axes are not constant")
    if reduce.is_idle:
        return w.x(node)
    axes = list(reduce.stated_axes) if reduce.stated_axes else None
    return w.op(_REDUCTIONS[node.op_type], w.x(node), axes, reduce.keepdims)


@writes("Softmax", "LogSoftmax")
def _softmax(w: ExprBuilder, node: ir.Node) -> Expr:
    name = "nn.softmax" if node.op_type == "Softmax" else "nn.log_softmax"
    return w.op(name, w.x(node), axis_of(node))


@writes("BatchNormalization")
def _batch_norm(w: ExprBuilder, node: ir.Node) -> Expr:
    require(not attribute(node, "training_mode"), "it uses the batch's own statistics")
    options = {"epsilon": epsilon_of(node)}
    if not w.is_relay:
        options["training"] = False
    return w.item(w.op("nn.batch_norm", *map(w.native, node.inputs), axis=1, **options), 0)


@writes("LayerNormalization")
def _layer_norm(w: ExprBuilder, node: ir.Node) -> Expr:
    count = input_rank(node)
    shape = sizes(node.inputs[1])
    last_axis = axis_of(node) % count == count - 1
    require(last_axis and len(node.outputs) == len(shape) == 1, "it is unusual")
    shift = w.native(optional_operand(node, 2))
    if shift is None:
        shift = w.constant(np.zeros(shape, dtype_of(node.inputs[1])))
    scale = w.native(node.inputs[1])
    return w.op("nn.layer_norm", w.x(node), scale, shift, -1, epsilon_of(node))
