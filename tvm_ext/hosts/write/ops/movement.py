"""Ops that reshape, join, cut, index or pad."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, require, static_shape
from ....graph.extents import block_shuffle
from ...lift.nests import Expr
from ..builder import ExprBuilder, fixed_input, input_rank, sizes, writes

_RELAX_PAD_MODES = {"edge": "replicate", "wrap": "circular"}


@writes("Reshape", "Flatten", "Squeeze", "Unsqueeze")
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
    return w.op("concatenate", parts, attribute(node, "axis"))


@writes("Split")
def _split(w: ExprBuilder, node: ir.Node) -> Expr:
    axis = attribute(node, "axis", 0) % input_rank(node)
    lengths = fixed_input(node, 1) or [sizes(value)[axis] for value in node.outputs]
    if len(lengths) == 1:
        return w.x(node)
    parts = w.op("split", w.x(node), np.cumsum(lengths[:-1]).tolist(), axis)
    return [w.item(parts, index) for index in range(len(lengths))]


@writes("Slice")
def _slice(w: ExprBuilder, node: ir.Node) -> Expr:
    shape, result, starts = sizes(node.inputs[0]), sizes(node.outputs[0]), fixed_input(node, 1)
    axes = [axis % len(shape) for axis in fixed_input(node, 3, range(len(starts)))]
    steps = fixed_input(node, 4, [1] * len(starts))
    begin = [min(max(s + shape[a] * (s < 0), 0), shape[a] - 1) for a, s in zip(axes, starts)]
    steps = [step if result[a] > 1 else 1 for a, step in zip(axes, steps)]
    end = [b + (result[a] - 1) * s + (1 if s > 0 else -1) for a, b, s in zip(axes, begin, steps)]
    end = [-shape[a] - 1 if e < 0 else e for a, e in zip(axes, end)]
    return w.op("strided_slice", w.x(node), begin=begin, end=end, strides=steps, axes=axes)


@writes("Gather")
def _gather(w: ExprBuilder, node: ir.Node) -> Expr:
    axis = attribute(node, "axis", 0) % input_rank(node)
    fixed = constant(node.inputs[1])
    if fixed is None:
        return w.op("take", w.x(node), w.native(node.inputs[1]), axis, mode="wrap")
    if (fixed < 0).any():
        fixed = np.asarray(fixed % sizes(node.inputs[0])[axis], fixed.dtype)
    return w.op("take", w.x(node), w.constant(fixed), axis, mode="fast")


@writes("Pad")
def _pad(w: ExprBuilder, node: ir.Node) -> Expr:
    pads, count = fixed_input(node, 1), input_rank(node)
    mode = attribute(node, "mode", "constant")
    require(min(pads) >= 0 and (mode == "constant" or not w.is_relay), "it is unusual")
    axes = [axis % count for axis in fixed_input(node, 3, range(count))]
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    pairs = [widths.get(axis, (0, 0)) for axis in range(count)]
    fill = np.ravel(fixed_input(node, 2, 0)).item()
    if w.is_relay:
        return w.op("nn.pad", w.x(node), pairs, w.scalar(node, fill))
    mode = _RELAX_PAD_MODES.get(mode, mode)
    return w.op("nn.pad", w.x(node), [n for pair in pairs for n in pair], mode, float(fill))
