"""Matches the ops that only move data. Most change a view and cost nothing."""

import itertools

import onnx_ir as ir

from ....graph import Declined, attribute, require, static_shape
from ....graph.ops import Slice, Trait, axis_of, block_shuffle, ops_with, permutation_of
from ....graph.query import is_constant
from ....targets import Cpu
from ..internal import UNFOLD
from ..values import shape_of
from .anchors import anchor
from .groups import Broadcast, ConcatGroup, Move, Reshaped, Sliced, Transposed, Unfolded, ViewGroup


def _viewed(node: ir.Node, *moves: Move) -> ViewGroup:
    return ViewGroup(node=node, moves=(moves,))


def _require_constant_settings(node: ir.Node) -> None:
    # A declared output shape is no proof: the caller may feed settings that give another.
    settings = [value for value in node.inputs[1:] if value is not None]
    require(all(map(is_constant, settings)), "its settings are not constant")


@anchor(*ops_with(Trait.VIEW))
def _reshape(node: ir.Node, cpu: Cpu) -> ViewGroup:
    _require_constant_settings(node)
    return _viewed(node, Reshaped(shape_of(node.outputs[0])))


@anchor("Transpose")
def _transpose(node: ir.Node, cpu: Cpu) -> ViewGroup:
    return _viewed(node, Transposed(tuple(permutation_of(node) or ())))


@anchor("Expand")
def _expand(node: ir.Node, cpu: Cpu) -> ViewGroup:
    _require_constant_settings(node)
    return _viewed(node, Broadcast(shape_of(node.outputs[0])))


@anchor("Tile")
def _tile(node: ir.Node, cpu: Cpu) -> ViewGroup:
    _require_constant_settings(node)
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    single = tuple(size for old in before for size in (1, old))
    repeated = tuple(size for old, new in zip(before, after) for size in (new // old, old))
    return _viewed(node, Reshaped(single), Broadcast(repeated), Reshaped(after))


@anchor("Slice")
def _slice(node: ir.Node, cpu: Cpu) -> ViewGroup:
    ranges = Slice.of(node).ranges
    if ranges is None:
        raise Declined("its bounds are not constant")
    return _viewed(node, *itertools.starmap(Sliced, ranges.items()))


@anchor("Split")
def _split(node: ir.Node, cpu: Cpu) -> ViewGroup:
    _require_constant_settings(node)
    require(None not in map(static_shape, node.outputs), "a shape is unknown")
    axis = axis_of(node)
    ends = itertools.accumulate((shape_of(part)[axis] for part in node.outputs), initial=0)
    moves = tuple((Sliced(axis, range(start, end)),) for start, end in itertools.pairwise(ends))
    return ViewGroup(node=node, moves=moves)


@anchor("DepthToSpace", "SpaceToDepth")
def _shuffle_blocks(node: ir.Node, cpu: Cpu) -> ViewGroup:
    split, perm = block_shuffle(node, shape_of(node.inputs[0]))
    return _viewed(node, Reshaped(split), Transposed(perm), Reshaped(shape_of(node.outputs[0])))


@anchor(UNFOLD)
def _unfold(node: ir.Node, cpu: Cpu) -> ViewGroup:
    sizes, steps = (tuple(attribute(node, name)) for name in ("sizes", "steps"))
    return _viewed(node, Unfolded(axis_of(node), sizes, steps))


@anchor("Concat")
def _concat(node: ir.Node, cpu: Cpu) -> ConcatGroup:
    return ConcatGroup(node=node, axis=axis_of(node) % len(shape_of(node.outputs[0])))
