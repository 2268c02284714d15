"""Ops that read or write at places that a tensor of indices names."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, dtype_of, rank_of, require
from ....graph.ops import axis_of
from ....graph.query import operand
from ...lift.nests import Expr
from ...operator_names import SCATTER_REDUCTIONS
from ..builder import ExprBuilder, input_rank, size_along, sizes, writes

_REDUCTIONS = {reduction: name for name, reduction in SCATTER_REDUCTIONS.items()}


def _reduction(node: ir.Node) -> str:
    name = attribute(node, "reduction", "none")
    require(name in _REDUCTIONS, "the hosts have no such reduction")
    return _REDUCTIONS[name]


def _from_the_front(w: ExprBuilder, indices: ir.Value, lengths: int | list[int]) -> Expr:
    """The indices with none negative: the hosts would reach outside the tensor with those."""
    counts = np.array(lengths, dtype_of(indices))
    fixed = constant(indices)
    if fixed is not None:
        return w.constant(np.asarray(fixed % counts))
    given = w.native(indices)
    is_negative = w.op("less", given, w.constant(np.zeros((), counts.dtype)))
    return w.op("where", is_negative, w.op("add", given, w.constant(counts)), given)


def _points(w: ExprBuilder, node: ir.Node, first_axis: int) -> Expr:
    """A node's indices, with each point's coordinates on the axis where the host has them."""
    indices = operand(node, 1)
    axes = range(first_axis, first_axis + size_along(indices, -1))
    points = _from_the_front(w, indices, [size_along(operand(node, 0), axis) for axis in axes])
    last = (rank_of(indices) or 1) - 1
    return w.op("transpose", points, [last, *range(last)]) if w.is_relay else points


@writes("Gather")
def _gather(w: ExprBuilder, node: ir.Node) -> Expr:
    axis = axis_of(node) % input_rank(node)
    fixed = constant(node.inputs[1])
    if fixed is None:
        return w.op("take", w.x(node), w.native(node.inputs[1]), axis, mode="wrap")
    if (fixed < 0).any():
        fixed = np.asarray(fixed % sizes(node.inputs[0])[axis], fixed.dtype)
    return w.op("take", w.x(node), w.constant(fixed), axis, mode="fast")


@writes("GatherElements")
def _gather_elements(w: ExprBuilder, node: ir.Node) -> Expr:
    axis = axis_of(node) % input_rank(node)
    indices = _from_the_front(w, operand(node, 1), size_along(operand(node, 0), axis))
    if w.is_relay:
        return w.op("gather", w.x(node), axis, indices)
    return w.op("gather_elements", w.x(node), indices, axis)


@writes("GatherND")
def _gather_nd(w: ExprBuilder, node: ir.Node) -> Expr:
    shared = attribute(node, "batch_dims", 0)
    options = {"index_rank": size_along(operand(node, 1), -1)} if w.is_relay else {}
    return w.op("gather_nd", w.x(node), _points(w, node, shared), shared, **options)


@writes("ScatterND")
def _scatter_nd(w: ExprBuilder, node: ir.Node) -> Expr:
    updates = w.native(node.inputs[2])
    return w.op("scatter_nd", w.x(node), _points(w, node, 0), updates, _reduction(node))


@writes("ScatterElements")
def _scatter_elements(w: ExprBuilder, node: ir.Node) -> Expr:
    """The hosts misplace updates that cover only a corner, so that corner is cut out for them."""
    axis, reduction = axis_of(node) % input_rank(node), _reduction(node)
    pairs = enumerate(zip(operand(node, 0).shape or (), operand(node, 1).shape or ()))
    corner, rests = w.x(node), []
    for each, (whole, part) in pairs:
        if each != axis and isinstance(whole, int) and isinstance(part, int) and 0 < part < whole:
            halves = w.op("split", corner, [part], each)
            corner = w.item(halves, 0)
            rests.append((each, w.item(halves, 1)))
    y = w.op("scatter_elements", corner, *map(w.native, node.inputs[1:]), axis, reduction)
    for each, rest in reversed(rests):
        y = w.op("concatenate", w.Tuple([y, rest], w.span), each)
    return y


@writes("ReverseSequence")
def _reverse_sequence(w: ExprBuilder, node: ir.Node) -> Expr:
    axes = attribute(node, "time_axis", 0), attribute(node, "batch_axis", 1)
    return w.op("reverse_sequence", *map(w.native, node.inputs), *axes)
