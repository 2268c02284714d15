"""Lanes of ops that move or pick elements. Sizes baked into their inputs are written anew."""

from collections.abc import Iterator

import numpy as np

from tvm_ext.graph import constant, dtype_of, require
from tvm_ext.graph.ops import Resize, Trait, axis_of, ops_with

from .lanes import NEEDS_SHAPES, Lane, OpCall, batched_sizes, free_axes, lanes_of
from .sizes import is_static, resized


@lanes_of("Transpose")
def transpose(call: OpCall) -> Iterator[Lane]:
    rank = call.rank
    perm = [axis % rank for axis in call.setting("perm", range(rank)[::-1])]
    for position, axis in enumerate(perm):
        yield Lane({0: axis - rank}, [position - rank])
    yield Lane({0: -rank - 1}, [-rank - 1], {"perm": [0, *(axis + 1 for axis in perm)]})


@lanes_of("Trilu")
def triangle(call: OpCall) -> Iterator[Lane]:
    return (Lane({0: axis}, [axis]) for axis, _ in free_axes(call.rank, [-1, -2]))


@lanes_of("Slice")
def slicing(call: OpCall) -> Iterator[Lane]:
    rank = call.rank
    bounds = call.present(1, 2, 4)
    count = call.shape(1)[0] if bounds else len(call.setting("starts"))
    require(isinstance(count, int), NEEDS_SHAPES)
    axes = [axis % rank for axis in call.setting("axes", range(count))]
    dtype = (dtype_of(call.node.inputs[1]) if bounds else None) or np.dtype(np.int64)
    for axis, added in free_axes(rank, axes):
        yield Lane({0: axis}, [axis], {"axes": np.array(axes, dtype) + added} if added else {})
    if any(constant(call.node.inputs[index]) is None for index in bounds):
        return
    # Exporters also list axes that they take whole, with the size of the day as the end.
    steps = call.setting("steps", [1] * count)
    for position, axis in enumerate(axes):
        if steps[position] == 1 and call.shape(0)[axis] == call.result[axis]:
            starts, ends = (np.array(call.setting(name), dtype) for name in ("starts", "ends"))
            starts[position] = 0
            ends[position] = np.iinfo(dtype).max
            yield Lane({0: axis - rank}, [axis - rank], {"starts": starts, "ends": ends})


@lanes_of("Pad")
def padding(call: OpCall) -> Iterator[Lane]:
    pads = call.setting("pads")
    axes = call.setting("axes")
    named = range(call.rank) if axes is None else [axis % call.rank for axis in axes]
    starts, ends = pads[: len(named)], pads[len(named) :]
    busy = [axis for axis, start, end in zip(named, starts, ends) if start or end]
    lifted: dict[str, list[int]] = (
        {"pads": [0, *starts, 0, *ends]} if axes is None else {"axes": [a + 1 for a in named]}
    )
    for axis, added in free_axes(call.rank, busy):
        yield Lane({0: axis}, [axis], lifted if added else {})


@lanes_of("Tile")
def tiling(call: OpCall) -> Iterator[Lane]:
    repeats = call.setting("repeats")
    for axis, added in free_axes(call.rank, [a for a, count in enumerate(repeats) if count != 1]):
        yield Lane({0: axis}, [axis], {"repeats": [1, *repeats]} if added else {})


@lanes_of("Expand")
def expanding(call: OpCall) -> Iterator[Lane]:
    result = call.result
    for axis, added in free_axes(len(result)):
        # A size of 1 in the target keeps whatever size the input has.
        if is_static(result):
            yield Lane({0: axis}, [axis], {"shape": resized((1,) * added + result, axis, 1)})
        elif added or result[axis] == 1:
            yield Lane({0: axis}, [axis])


@lanes_of(*ops_with(Trait.RESIZES))
def resizing(call: OpCall) -> Iterator[Lane]:
    rank = call.rank
    result = call.result
    resize = Resize.of(call.node)
    axes = [axis % rank for axis in resize.stated_axes or range(rank)]
    scales = call.setting("scales")
    keeps_equal_sizes = not resize.moves_unscaled_axes and not resize.keeps_aspect_ratio
    for axis in range(rank):
        if scales:
            free = axis not in axes or (keeps_equal_sizes and scales[axes.index(axis)] == 1)
        else:
            free = axis not in axes or (keeps_equal_sizes and call.shape(0)[axis] == result[axis])
        if free:
            settings = {}
            if not scales and keeps_equal_sizes:
                sizes = [result[each] for each in axes]
                position = axes.index(axis) if axis in axes else None
                settings["sizes"] = batched_sizes(call, sizes, position)
            yield Lane({0: axis - rank}, [axis - rank], settings)


@lanes_of("Gather")
def gathering(call: OpCall) -> Iterator[Lane]:
    busy = call.axis
    picked = len(call.shape(1))
    after = call.rank - busy - 1
    for axis, added in free_axes(call.rank, [busy]):
        moved = axis if axis >= -after else axis + 1 - picked
        yield Lane({0: axis}, [moved], {"axis": busy + added})
    for axis, added in free_axes(picked):
        result = (*call.result[:busy], *(1,) * added, *call.result[busy:])
        yield Lane({1: axis}, [axis - after], results=[result])


@lanes_of("OneHot")
def one_hot(call: OpCall) -> Iterator[Lane]:
    rank = call.rank
    new = axis_of(call.node) % (rank + 1)
    for axis, added in free_axes(rank):
        moved = axis - 1 if axis + rank < new else axis
        yield Lane({0: axis}, [moved], {"axis": new + added})


@lanes_of("GatherND")
def gathering_slices(call: OpCall) -> Iterator[Lane]:
    data = call.shape(0)
    indices = call.shape(1)
    result = call.result
    shared = call.setting("batch_dims", 0)
    for axis in range(len(indices) - 1):
        inputs = {1: axis - len(indices)} | ({0: axis - len(data)} if axis < shared else {})
        yield Lane(inputs, [axis - len(result)])
    sliced = len(result) - len(indices) + 1
    yield from (Lane({0: axis}, [axis]) for axis in range(-sliced, 0))
    yield Lane({0: -1}, [-1], views={0: (*data, 1)}, results=[(*result, 1)])
    if not shared:
        yield Lane({1: -len(indices) - 1}, [-len(result) - 1])
    if call.opset >= 12:
        inputs = {0: -len(data) - 1, 1: -len(indices) - 1}
        yield Lane(inputs, [-len(result) - 1], {"batch_dims": shared + 1})


@lanes_of("ScatterND")
def scattering_slices(call: OpCall) -> Iterator[Lane]:
    data = call.shape(0)
    updates = call.shape(2)
    sliced = len(updates) - len(call.shape(1)) + 1
    yield from (Lane({0: axis, 2: axis}, [axis]) for axis in range(-sliced, 0))
    # Indices address the leading axes, so a new axis has to go last.
    yield Lane({0: -1, 2: -1}, [-1], views={0: (*data, 1), 2: (*updates, 1)}, results=[(*data, 1)])
