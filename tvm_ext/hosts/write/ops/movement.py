"""Ops that reshape, join, cut, mask or pad."""

import numpy as np
import onnx_ir as ir

from ....graph import Declined, attribute, require, static_shape
from ....graph.ops import Pad, Slice, Trait, axis_of, block_shuffle, ops_with
from ...lift.nests import Expr
from ..builder import ExprBuilder, fixed_input, fixed_integer, input_rank, size_along, sizes, writes

_RELAX_PAD_MODES = {"edge": "replicate", "wrap": "circular"}


@writes(*ops_with(Trait.RESHAPES))
def _reshape(w: ExprBuilder, node: ir.Node) -> Expr:
    if node.op_type == "Reshape" and static_shape(node.outputs[0]) is None:
        require(not attribute(node, "allowzero"), "a zero is a size")
        return w.op("reshape", w.x(node), fixed_input(node, 1))
    return w.op("reshape", w.x(node), sizes(node.outputs[0]))


@writes("Expand")
def _expand(w: ExprBuilder, node: ir.Node) -> Expr:
    return w.op("broadcast_to", w.x(node), sizes(node.outputs[0]))


@writes("Tile")
def _tile(w: ExprBuilder, node: ir.Node) -> Expr:
    return w.op("tile", w.x(node), fixed_input(node, 1))


@writes("Transpose")
def _transpose(w: ExprBuilder, node: ir.Node) -> Expr:
    perm = attribute(node, "perm")
    return w.op("transpose", w.x(node), perm and list(perm))


@writes("SpaceToDepth")
def _space_to_depth(w: ExprBuilder, node: ir.Node) -> Expr:
    require(attribute(node, "mode", "DCR") == "CRD", "the importer has the older mode")
    split, order = block_shuffle(node, sizes(node.inputs[0]))
    blocks = w.op("transpose", w.op("reshape", w.x(node), list(split)), list(order))
    return w.op("reshape", blocks, sizes(node.outputs[0]))


@writes("Concat")
def _concat(w: ExprBuilder, node: ir.Node) -> Expr:
    parts = w.Tuple([w.native(value) for value in node.inputs], w.span)
    return w.op("concatenate", parts, axis_of(node))


@writes("Split")
def _split(w: ExprBuilder, node: ir.Node) -> Expr:
    axis = axis_of(node) % input_rank(node)
    lengths = fixed_input(node, 1) or [sizes(value)[axis] for value in node.outputs]
    if len(lengths) == 1:
        return w.x(node)
    parts = w.op("split", w.x(node), np.cumsum(lengths[:-1]).tolist(), axis)
    return [w.item(parts, index) for index in range(len(lengths))]


@writes("Slice")
def _slice(w: ExprBuilder, node: ir.Node) -> Expr:
    """A slice whose ends follow from the result's shape, so that the node's may be computed."""
    shape, result = sizes(node.inputs[0]), sizes(node.outputs[0])
    view = Slice.of(node)
    if view.starts is None or view.axes is None or view.steps is None:
        raise Declined("the input is not constant")
    axes = [axis % len(shape) for axis in view.axes or range(len(view.starts))]
    begin, end, strides = [], [], []
    for axis, start, step in zip(axes, view.starts, view.steps or [1] * len(axes)):
        size, count = shape[axis], result[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        stride = step if count > 1 else 1
        beyond = first + (count - 1) * stride + (1 if stride > 0 else -1)
        begin.append(first)
        # A negative end counts from the back, so "before the first element" is −size − 1.
        end.append(-size - 1 if beyond < 0 else beyond)
        strides.append(stride)
    return w.op("strided_slice", w.x(node), begin=begin, end=end, strides=strides, axes=axes)


@writes("Trilu")
def _triangle(w: ExprBuilder, node: ir.Node) -> Expr:
    diagonal = fixed_integer(node, 1)
    upper = bool(attribute(node, "upper", 1))
    if not w.is_relay:
        return w.op("triu" if upper else "tril", w.x(node), diagonal)
    # Relay cannot build its own trilu between two reshapes.
    rows, columns = (size_along(node.inputs[0], axis) for axis in (-2, -1))
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = offsets >= diagonal if upper else offsets <= diagonal
    return w.op("where", w.constant(kept), w.x(node), w.scalar(node, 0))


@writes("Pad")
def _pad(w: ExprBuilder, node: ir.Node) -> Expr:
    pad = Pad.of(node)
    if pad.widths is None or pad.fill is None:
        raise Declined("the input is not constant")
    amounts = [amount for pair in pad.widths for amount in pair]
    require(min(amounts, default=0) >= 0, "it crops")
    if w.is_relay:
        require(pad.mode == "constant", "Relay's importer has the other modes")
        return w.op("nn.pad", w.x(node), list(pad.widths), w.scalar(node, pad.fill.item()))
    mode = _RELAX_PAD_MODES.get(pad.mode, pad.mode)
    return w.op("nn.pad", w.x(node), amounts, mode, float(pad.fill.item()))
