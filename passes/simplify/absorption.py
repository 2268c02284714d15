"""Joins two ONNX ops into one that can already express both."""

import math

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    is_op,
    producer,
    require,
    rule,
    sole_consumer,
    static_shape,
)
from tvm_ext.graph.ops import SPATIAL_START, Pad, Window, is_view
from tvm_ext.graph.query import is_constant, operand, use_count

from ..reassociate_constants.bias import bias_after, can_be_gemm

_MOST_PRODUCTS = 8


@rule("Conv", "ConvTranspose")
def resolve_auto_pad(node: ir.Node, edit: Editor) -> None:
    """Conv(auto_pad)  →  Conv(pads), once the sizes are known"""
    window = Window.of(node)
    if window.has_implicit_pads and (pads := window.pads):
        result = edit.like(node, *node.inputs, pads=pads, auto_pad=None, output_shape=None)
        edit.replace(node, result)


@rule("Conv", "AveragePool")
def fold_pad(node: ir.Node, edit: Editor) -> None:
    """Conv(Pad(x, zeros)), AveragePool(Pad(x, zeros))  →  the op with larger pads"""
    source = producer(node.inputs[0], "Pad")
    if source is None:
        return
    window = Window.of(node)
    own = window.pads
    pad = Pad.of(source, rank=SPATIAL_START + window.rank)
    if own is None or not pad.stated_pads or pad.widths is None:
        return
    is_zeros = pad.mode == "constant" and pad.fill is not None and not pad.fill.any()
    require(is_zeros, "the border is not zeros")
    borders = np.array(pad.widths).T
    require(not borders[:, :SPATIAL_START].any(), "the Pad adds samples or channels")
    require(borders.min() >= 0, "the Pad crops")
    pads = (borders[:, SPATIAL_START:].reshape(-1) + own).tolist()
    changes: dict[str, object] = {"pads": pads, "auto_pad": None}
    if node.op_type == "AveragePool":
        counted = window.count_include_pad or not any(own)
        require(counted, "the pool leaves its own border out of the average, but counts the Pad's")
        require(not window.ceil_mode, "ceil_mode drops windows that start in pads")
        inside = all(width < taps for width, taps in zip(pads, window.kernel * 2))
        require(inside and edit.opset >= 7, "a pool's pads must be smaller than its window")
        changes["count_include_pad"] = 1
    edit.replace(node, edit.like(node, source.inputs[0], *node.inputs[1:], **changes))


@rule("MatMul")
def flatten_product(node: ir.Node, edit: Editor) -> None:
    """Reshape(MatMul(Reshape(x), W) + b)  →  Reshape(Gemm(Reshape(x), W, b)), if that is shorter"""
    x = operand(node, 0)
    shape = static_shape(x)
    if shape is None or len(shape) < 3 or 0 in shape or not _flattens(node, edit):
        return
    readers = x.consumers() if use_count(x) <= _MOST_PRODUCTS else [node]
    group = [each for each in readers if each.inputs[0] is x and _flattens(each, edit)]
    found = [bias_after(each, edit) for each in group]
    ends = [add.outputs[0] for add, _ in filter(None, found)]
    whole = len(group) == use_count(x) and not x.is_graph_output()
    new_input = not (whole and is_view(x.producer()))
    if sum(is_view(sole_consumer(end)) for end in ends) <= new_input:
        return
    # The products need only x and constants, so the place of x is early enough for all of them.
    source = x.producer()
    edit.begin(source or edit.graph[0], after=source is not None)
    rows = edit.reshape(x, [math.prod(shape[:-1]), shape[-1]])
    results = {
        add: edit.reshape(edit.op("Gemm", rows, each.inputs[1], bias), [*shape[:-1], len(bias)])
        for each, (add, bias) in zip(group, filter(None, found))
    }
    edit.replace_all(results)


def _flattens(node: ir.Node, edit: Editor) -> bool:
    if not is_op(node, "MatMul") or node.graph is not edit.graph:
        return False
    return is_constant(node.inputs[1]) and can_be_gemm(node) and bool(bias_after(node, edit))


PADDING_RULES = (resolve_auto_pad, fold_pad)
