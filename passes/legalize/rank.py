"""Lower a node's rank by merging axes that it treats alike.

Each node is lowered on its own, between two Reshapes. Those of neighbours then cancel, and the
tensors of high rank vanish with them.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import groupby
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, constant, require, rule
from tvm_ext.graph.ops import Pad, Reduce, Slice, Trait, axis_of, has_trait, permutation_of
from tvm_ext.graph.query import operand
from tvm_ext.profiles import Limit

from ..drafting import (
    Shape,
    around,
    copy_of,
    dims,
    finish,
    ints,
    known,
    padded,
    reduced,
    require_small,
    reshaped,
    sliced,
    transposed,
)
from .axes import along_axes, sizes_around

_LEAST_RANK = 4  # that a Transpose needs to move one block of axes
_Lowering = Callable[[ir.Node, Editor, int], None]


@rule()
def lower_rank(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """f(x)  →  Reshape(f(Reshape(x))), with the axes that f treats alike merged"""
    lowering = _lowering_of(node)
    if lowering is None:
        return
    bounds = [c.get("max") for name, c in limit.require.items() if isinstance(c, Mapping)]
    highest = int(min(filter(None, bounds), default=0))
    require(highest >= _LEAST_RANK, f"the limit must allow a rank of at least {_LEAST_RANK}")
    lowering(node, edit, highest)


def _lowering_of(node: ir.Node) -> _Lowering | None:
    if node.op_type in _BY_OP:
        return _BY_OP[node.op_type]
    if has_trait(node, Trait.POINTWISE):
        return _pointwise
    if has_trait(node, Trait.ALONG_AXIS):
        return _one_axis
    is_reduce = has_trait(node, Trait.REDUCES) and not has_trait(node, Trait.SPANS_IMAGE)
    return _reduce if is_reduce else None


def _runs(keys: Sequence[Hashable], skipped: Sequence[bool]) -> list[list[int]]:
    """The runs of neighbouring axes with one key."""
    kept = [axis for axis in range(len(keys)) if not skipped[axis]]
    return [list(run) for _, run in groupby(kept, keys.__getitem__)]


def _merged(shape: Sequence[int], runs: Sequence[Sequence[int]]) -> Shape:
    return tuple(prod(shape[axis] for axis in run) for run in runs)


def _aligned(value: ir.Value, rank: int) -> Shape:
    return (1,) * (rank - len(dims(value))) + dims(value)


def _broadcast_runs(
    edit: Editor, values: list[ir.Value], result: Shape, highest: int, tail: int = 0
) -> list[ir.Value]:
    """Reshape operands so that they broadcast within `highest` axes, the last `tail` as they are.

    Where broadcast and full axes alternate too often, the shortest run is written out in full.
    """
    count = len(result)
    while True:
        shapes = [_aligned(value, count + tail) for value in values]
        keys = [tuple(shape[axis] == 1 for shape in shapes) for axis in range(count)]
        runs = _runs(keys, [size == 1 for size in result])
        if len(runs) + tail <= highest:
            return [
                reshaped(edit, value, _merged(shape, runs) + shape[count:])
                for value, shape in zip(values, shapes)
            ]
        partial = (run for run in runs if any(keys[run[0]]))
        run = min(partial, key=lambda run: prod(result[axis] for axis in run))
        for index, shape in enumerate(shapes):
            if keys[run[0]][index]:
                grown = [result[axis] if axis in run else size for axis, size in enumerate(shape)]
                values[index] = _expanded(edit, values[index], shape, grown)


def _expanded(edit: Editor, value: ir.Value, old: Shape, new: Sequence[int]) -> ir.Value:
    data = constant(value)
    if data is not None:
        require_small(*new)
        return edit.constant(np.broadcast_to(data.reshape(old), new).copy())
    for axis, size in enumerate(new):
        if size != old[axis]:
            view = reshaped(edit, value, (prod(new[:axis]), 1, prod(old[axis + 1 :])))
            value = edit.op("Tile", view, ints([1, size, 1]))
    return reshaped(edit, value, new)


def _pointwise(node: ir.Node, edit: Editor, highest: int) -> None:
    count = len(node.inputs) if has_trait(node, Trait.BROADCASTS) else 1
    rest = node.inputs[count:]
    require(all(v is None or prod(dims(v)) == 1 for v in rest), "it is quantized per channel")
    values = [operand(node, index) for index in range(count)]
    result = dims(node.outputs[0])
    lowered = _broadcast_runs(edit, values, result, highest)
    if len(dims(lowered[0])) == 1:
        # One very long axis suits no accelerator, so keep the last one apart.
        rows = (prod(result[:-1]), result[-1])
        lowered = [reshaped(edit, v, rows if prod(dims(v)) > 1 else ()) for v in lowered]
    finish(edit, node, edit.like(node, *lowered, *rest))


def _one_axis(node: ir.Node, edit: Editor, highest: int) -> None:
    def view(value: ir.Value) -> ir.Value:
        return reshaped(edit, value, sizes_around(value, node))

    finish(edit, node, *along_axes(node, edit, view, 1))


def _reduce(node: ir.Node, edit: Editor, highest: int) -> None:
    value = operand(node, 0)
    axes = list(known(Reduce.of(node).axes, "the axes"))
    require(axes, "it reduces no axis")
    shape = dims(value)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    runs = _runs([a in axes for a in range(len(shape))], [s == 1 for s in shape])
    if len(runs) > highest or not any(run[0] in axes for run in runs):
        value = transposed(edit, value, kept + axes)
        runs = [kept, axes]
    along = [index for index, run in enumerate(runs) if run and run[0] in axes]
    view = reshaped(edit, value, _merged(shape, runs))
    finish(edit, node, reduced(edit, node.op_type, view, along))


def _transpose(node: ir.Node, edit: Editor, highest: int) -> None:
    """Transpose blocks of axes. If there are too many, move one at a time, which takes four."""
    value = operand(node, 0)
    shape = dims(node.inputs[0])
    wanted = [axis for axis in known(permutation_of(node), "the order") if shape[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        blocks = _blocks(order, wanted)
        step = sorted(range(len(blocks)), key=lambda index: wanted.index(blocks[index][0]))
        if len(blocks) > highest:
            placed = int(step[0] == 0)
            moved = step[placed]
            parts = blocks[:placed], blocks[placed:moved], [blocks[moved]], blocks[moved + 1 :]
            blocks = [[axis for block in part for axis in block] for part in parts]
            step = [0, 2, 1, 3]
        value = edit.transpose(reshaped(edit, value, _merged(shape, blocks)), step)
        order = [axis for index in step for axis in blocks[index]]
    finish(edit, node, value)


def _blocks(order: Sequence[int], wanted: Sequence[int]) -> list[list[int]]:
    """The runs of `order` that are also runs of `wanted`."""
    offsets = groupby(enumerate(order), lambda item: wanted.index(item[1]) - item[0])
    return [[axis for _, axis in run] for _, run in offsets]


def _axis_by_axis(
    node: ir.Node, edit: Editor, axes: Sequence[int], change: Callable[[ir.Value, int], ir.Value]
) -> None:
    value = operand(node, 0)
    shape = list(dims(node.inputs[0]))
    for axis in axes:
        value = change(reshaped(edit, value, around(tuple(shape), axis)), axis)
        shape[axis] = dims(value)[1]
    finish(edit, node, value)


def _slice(node: ir.Node, edit: Editor, highest: int) -> None:
    dims(node.outputs[0])
    parts = known(Slice.of(node).ranges, "the bounds")
    _axis_by_axis(node, edit, list(parts), lambda x, axis: sliced(edit, x, {1: parts[axis]}))


def _pad(node: ir.Node, edit: Editor, highest: int) -> None:
    given = Pad.of(node)
    widths = known(given.widths, "the pads")
    fill = known(given.fill, "the value") if given.states_fill else None

    def pad(view: ir.Value, axis: int) -> ir.Value:
        return padded(edit, view, [(0, 0), widths[axis], (0, 0)], given.stated_mode, fill)

    _axis_by_axis(node, edit, [axis for axis, pair in enumerate(widths) if any(pair)], pad)


def _expand(node: ir.Node, edit: Editor, highest: int) -> None:
    value = operand(node, 0)
    result = dims(node.outputs[0])
    finish(edit, node, _expanded(edit, value, _aligned(value, len(result)), result))


def _tile(node: ir.Node, edit: Editor, highest: int) -> None:
    counts = [new // old for old, new in zip(dims(node.inputs[0]), dims(node.outputs[0]))]
    axes = [axis for axis, count in enumerate(counts) if count > 1]
    _axis_by_axis(node, edit, axes, lambda x, axis: edit.op("Tile", x, ints([1, counts[axis], 1])))


def _gather(node: ir.Node, edit: Editor, highest: int) -> None:
    data, indices = operand(node, 0), operand(node, 1)
    view = reshaped(edit, data, around(dims(data), axis_of(node)))
    flat = reshaped(edit, indices, [prod(dims(indices))])
    finish(edit, node, edit.op("Gather", view, flat, axis=1))


def _gather_elements(node: ir.Node, edit: Editor, highest: int) -> None:
    axis = axis_of(node)
    values = operand(node, 0), operand(node, 1)
    data, indices = (around(dims(value), axis) for value in values)
    require(data[::2] == indices[::2], "the indices cover only part of the data")
    views = reshaped(edit, values[0], data), reshaped(edit, values[1], indices)
    finish(edit, node, edit.op("GatherElements", *views, axis=1))


def _matmul(node: ir.Node, edit: Editor, highest: int) -> None:
    a, b = operand(node, 0), operand(node, 1)
    a = reshaped(edit, a, (1, *dims(a))) if len(dims(a)) == 1 else a
    b = reshaped(edit, b, (*dims(b), 1)) if len(dims(b)) == 1 else b
    if len(dims(b)) == 2:
        operands = [reshaped(edit, a, around(dims(a), -1)[:2]), b]
    else:
        batch = np.broadcast_shapes(dims(a)[:-2], dims(b)[:-2])
        operands = _broadcast_runs(edit, [a, b], batch, highest, tail=2)
    finish(edit, node, edit.op("MatMul", *operands))


def _per_channel(node: ir.Node, edit: Editor, highest: int) -> None:
    require(len(node.outputs) == 1, "it has several outputs")
    shape = dims(node.inputs[0])
    view = reshaped(edit, operand(node, 0), (*shape[:2], prod(shape[2:-1]), shape[-1]))
    finish(edit, node, *copy_of(edit, node, view, *node.inputs[1:]))


def _view(node: ir.Node, edit: Editor, highest: int) -> None:
    """Leave a Reshape for those of its lowered neighbours to absorb."""
    for value in (node.inputs[0], node.outputs[0]):
        is_end = value is not None and (value.is_graph_input() or value.is_graph_output())
        if is_end and len(dims(value)) > highest:
            raise Declined("the model's own inputs and outputs keep their shapes")


_BY_OP: dict[str, _Lowering] = {
    "BatchNormalization": _per_channel,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GlobalAveragePool": _per_channel,
    "GlobalMaxPool": _per_channel,
    "GroupNormalization": _per_channel,
    "InstanceNormalization": _per_channel,
    "LayerNormalization": _one_axis,
    "MatMul": _matmul,
    "Pad": _pad,
    "Reshape": _view,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
