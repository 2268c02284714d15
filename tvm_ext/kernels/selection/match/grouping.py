"""Gathers elementwise nodes and reductions into groups.

First each anchor takes the longest run of elementwise nodes after it that has one result. Then,
from the outputs backwards, a node joins the group that holds all its readers.
"""

import heapq
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import onnx_ir as ir

from ..formulas.reductions import is_reduction, reduced_axes
from ..values import shape_of
from .dataflow import Dataflow
from .groups import AnchorGroup, FormulaGroup, Group

# Longer formulas would spill registers, and compile slowly.
_MOST_NODES = 40
# All but their first operand run along the channels, where broadcasting would not put them.
_PER_CHANNEL_OPS = ("BatchNormalization", "InstanceNormalization", "QuantizeLinear")


class _Loops(NamedTuple):
    """What a node loops over: a shape, and the axes of it that were reduced, if any were."""

    shape: tuple[int, ...]
    axes: tuple[int, ...] | None


@dataclass(eq=False)
class _Draft:
    """A formula's group while it grows, from its last node to its first."""

    loops: _Loops
    nodes: list[ir.Node] = field(default_factory=list)


def group_nodes(nodes: Mapping[ir.Node, AnchorGroup | None], dataflow: Dataflow) -> list[Group]:
    """Groups that cover `nodes`, in the order of their last nodes."""
    position = {node: index for index, node in enumerate(nodes)}
    free = {node for node, anchor in nodes.items() if anchor is None}
    pointwise = {node for node in free if not is_reduction(node)}
    groups: list[Group] = []
    for anchor in filter(None, nodes.values()):
        if anchor.TAKES_EPILOGUE:
            anchor = replace(anchor, epilogue=_epilogue(dataflow, anchor.node, pointwise, position))
            pointwise.difference_update(anchor.epilogue)
            free.difference_update(anchor.epilogue)
        groups.append(anchor)
    groups += _formulas(dataflow, [node for node in nodes if node in free])
    return sorted(groups, key=lambda group: position[group.last])


def _epilogue(
    dataflow: Dataflow,
    anchor: ir.Node,
    available: Collection[ir.Node],
    position: Mapping[ir.Node, int],
) -> tuple[ir.Node, ...]:
    """Take the anchor's readers in order. The run may end wherever no reader is left waiting."""
    shape = shape_of(anchor.outputs[0])
    run: list[ir.Node] = []
    seen: dict[int, ir.Node] = {}  # by position
    waiting: list[int] = []
    node, longest = anchor, 0
    while len(run) < _MOST_NODES and node.outputs[0] not in dataflow.exposed:
        readers = dataflow.readers(node.outputs[0])
        fit = (reader in available and shape_of(reader.outputs[0]) == shape for reader in readers)
        if not readers or not all(fit):
            break
        for reader in readers:
            if position[reader] not in seen:
                seen[position[reader]] = reader
                heapq.heappush(waiting, position[reader])
        node = seen[heapq.heappop(waiting)]
        run.append(node)
        if not waiting:
            longest = len(run)
    return tuple(run[:longest])


def _formulas(dataflow: Dataflow, nodes: Sequence[ir.Node]) -> list[FormulaGroup]:
    statistics = _statistics(nodes)
    drafts: dict[ir.Node, _Draft] = {}
    for node in reversed(nodes):
        output = node.outputs[0]
        if is_reduction(node):
            loops = _Loops(shape_of(node.inputs[0]), reduced_axes(node))
        else:
            loops = statistics.get(output, _Loops(shape_of(output), None))
        readers = dataflow.readers(output)
        homes = {drafts.get(reader) for reader in readers}
        home = homes.pop() if len(homes) == 1 and output not in dataflow.exposed else None
        broadcasts = all(_broadcasts(reader, output) for reader in readers)
        if not (home and broadcasts and _fits(home, loops, output)):
            home = _Draft(loops)
        home.nodes.append(node)
        if loops.axes is not None:
            home.loops = loops
        drafts[node] = home
    return [
        FormulaGroup(
            nodes=tuple(each.nodes[::-1]), shape=each.loops.shape, axes=each.loops.axes or ()
        )
        for each in dict.fromkeys(drafts.values())
    ]


def _statistics(nodes: Sequence[ir.Node]) -> dict[ir.Value | None, _Loops]:
    """The values that have one element for each row of a reduction, such as a mean or its root."""
    found: dict[ir.Value | None, _Loops] = {}
    for node in nodes:
        output = node.outputs[0]
        if is_reduction(node):
            shape = shape_of(node.inputs[0])
            if len(shape_of(output)) == len(shape) and shape_of(output) != shape:
                found[output] = _Loops(shape, reduced_axes(node))
        else:
            for value in node.inputs:
                if value in found and shape_of(value) == shape_of(output):
                    found[output] = found[value]
    return found


def _fits(home: _Draft, loops: _Loops, output: ir.Value) -> bool:
    if home.loops.shape != loops.shape or len(home.nodes) >= _MOST_NODES:
        return False
    if loops.axes is None:
        return True
    keeps_axes = len(shape_of(output)) == len(loops.shape)
    return keeps_axes and home.loops.axes in (None, loops.axes)


def _broadcasts(reader: ir.Node, value: ir.Value) -> bool:
    return not (reader.op_type in _PER_CHANNEL_OPS and value in reader.inputs[1:])
