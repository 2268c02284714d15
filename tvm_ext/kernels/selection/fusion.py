"""Decides which nodes share a kernel.

First each anchor takes the longest run of elementwise nodes after it that has one result. Then,
from the outputs backwards, a node joins the group that holds all its readers.
"""

import heapq
import math
from collections.abc import Collection, Sequence

import onnx_ir as ir

from ...graph import attribute, is_op, sole_consumer
from .anchors import ANCHORS, UNFUSED, Group
from .lowering import Lowering, shape_of
from .numbers import Fixed
from .reductions import is_reduction, reduced_axes

# Longer formulas would spill registers, and compile slowly.
_MOST_NODES = 40

Rows = tuple[tuple[int, ...], tuple[int, ...]]  # a shape, and the axes that were reduced


def group_nodes(lowering: Lowering, nodes: Sequence[ir.Node]) -> list[Group]:
    """Groups that cover `nodes`, in the order of their last nodes."""
    position = {node: index for index, node in enumerate(nodes)}
    free = {node for node in nodes if node.op_type not in ANCHORS}
    pointwise = {node for node in free if not is_reduction(node)}
    groups = []
    for node in nodes:
        if node.op_type in ANCHORS:
            fused = (
                [] if node.op_type in UNFUSED else _epilogue(lowering, node, pointwise, position)
            )
            pointwise.difference_update(fused)
            free.difference_update(fused)
            groups.append(Group(node, fused))
    groups += _formulas(lowering, [node for node in nodes if node in free])
    groups = _join_gates(lowering, _join_attention(lowering, groups))
    return sorted(groups, key=lambda group: position[group.last])


def _join_gates(lowering: Lowering, groups: list[Group]) -> list[Group]:
    """A squeeze-excite gate is applied by the convolution after it, as that stages its input."""
    gates = {group.result: group for group in groups if not group.anchor and len(group.nodes) == 1}
    joined = set()
    for group in groups:
        conv = group.anchor
        data = conv.inputs[0] if conv and is_op(conv, "Conv") else None
        if conv is None or data not in gates or sole_consumer(data) is not conv:
            continue
        product, shape, weights = gates[data].last, shape_of(data), Fixed.of(conv.inputs[1])
        plain = weights and math.prod(weights.data.shape[1:]) == shape[1] > 1
        if plain and is_op(product, "Mul") and attribute(conv, "group", 1) == 1:
            x, gate = sorted(product.inputs, key=lambda value: -math.prod(shape_of(value)))
            per_channel = shape_of(gate) == (*shape[:2], *[1] * len(shape[2:]))
            fits = per_channel and shape_of(x) == shape != shape_of(gate)
            if x and gate and fits and lowering.fuses("gate", [product, conv]):
                group.gated = x, gate
                joined.add(gates[data])
    return [group for group in groups if group not in joined]


def _join_attention(lowering: Lowering, groups: list[Group]) -> list[Group]:
    """MatMul, Softmax, MatMul becomes one kernel, so that the scores stay in cache."""
    homes = {node: group for group in groups for node in (group.anchor, *group.nodes)}

    def next_group(group: Group) -> Group | None:
        readers = {homes.get(node) for node in group.result.consumers()}
        return readers.pop() if len(readers) == 1 and group.result not in lowering.exposed else None

    def multiplies_tensors(group: Group) -> bool:
        if group.anchor is None or not is_op(group.anchor, "MatMul"):
            return False
        matrices = all(len(shape_of(value)) > 1 for value in group.anchor.inputs)
        return matrices and Fixed.of(group.anchor.inputs[1]) is None

    joined: set[Group] = set()
    for first in filter(multiplies_tensors, groups):
        softmax = next_group(first)
        logits = softmax.before_softmax() if softmax and not softmax.anchor else None
        if first.scores or not softmax or logits is None or any(map(is_reduction, logits)):
            continue
        second, shape = next_group(softmax), shape_of(first.result)
        if not (second and second.anchor and multiplies_tensors(second)):
            continue
        by_rows = softmax.shape == shape and softmax.axes == (len(shape) - 1,)
        left_only = {use[:2] for use in softmax.result.uses()} == {(second.anchor, 0)}
        same_batch = shape_of(second.result)[:-1] == shape[:-1]
        fits = by_rows and left_only and same_batch and softmax not in joined
        if fits and lowering.fuses("attention", [first.anchor, softmax.last, second.anchor]):
            second.scores = first, softmax
            joined |= {first, softmax}
    return [group for group in groups if group not in joined]


def _epilogue(
    lowering: Lowering,
    anchor: ir.Node,
    available: Collection[ir.Node],
    position: dict[ir.Node, int],
) -> list[ir.Node]:
    shape = shape_of(anchor.outputs[0])
    run: list[ir.Node] = []
    waiting: dict[int, ir.Node] = {}
    queue: list[int] = []
    node, longest = anchor, 0
    while len(run) < _MOST_NODES and node.outputs[0] not in lowering.exposed:
        readers = lowering.readers(node.outputs[0])
        if not readers or any(
            r not in available or shape_of(r.outputs[0]) != shape for r in readers
        ):
            break
        for reader in readers:
            if position[reader] not in waiting:
                waiting[position[reader]] = reader
                heapq.heappush(queue, position[reader])
        node = waiting[heapq.heappop(queue)]
        run.append(node)
        longest = longest if queue else len(run)
    return run[:longest]


def _formulas(lowering: Lowering, nodes: Sequence[ir.Node]) -> list[Group]:
    rows: dict[ir.Value | None, Rows] = {}
    for node in nodes:
        output = node.outputs[0]
        if is_reduction(node):
            shape = shape_of(node.inputs[0])
            if len(shape_of(output)) == len(shape) and shape_of(output) != shape:
                rows[output] = shape, reduced_axes(node)
        else:
            for value in node.inputs:
                if value in rows and shape_of(value) == shape_of(output):
                    rows[output] = rows[value]

    groups: dict[ir.Node, Group] = {}
    axes: tuple[int, ...] | None
    for node in reversed(nodes):
        output = node.outputs[0]
        if is_reduction(node):
            shape, axes = shape_of(node.inputs[0]), reduced_axes(node)
        else:
            shape, axes = rows.get(output, (shape_of(output), None))
        homes = {groups.get(reader) for reader in lowering.readers(output)}
        home = homes.pop() if len(homes) == 1 and output not in lowering.exposed else None
        fits = home is not None and home.shape == shape and len(home.nodes) < _MOST_NODES
        if home and fits and axes is not None:
            fits = len(shape_of(output)) == len(shape) and home.axes in (None, axes)
        # A per-channel operand is read along another axis than broadcasting would give it.
        if not (home and fits and all(_broadcasts(r, output) for r in lowering.readers(output))):
            home = Group(None, shape=shape)
        home.nodes.insert(0, node)
        home.axes = home.axes if axes is None else axes
        groups[node] = home
    return list(dict.fromkeys(groups.values()))


def _broadcasts(reader: ir.Node, value: ir.Value) -> bool:
    per_channel = reader.op_type in (
        "BatchNormalization",
        "InstanceNormalization",
        "QuantizeLinear",
    )
    return not (per_channel and value in reader.inputs[1:])
