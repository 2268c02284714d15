"""Restates the nodes that `ops/roundings.py` describes, so that every tool finds the same sizes.

Otherwise ONNX's checker refuses a file that records the true shapes, and TVM computes others.
"""

import numpy as np
import onnx_ir as ir

from .editor import Editor
from .evaluate import evaluate
from .ops import SPATIAL_START, Resize, Trait, Window, has_trait, ops_with, runtime_sizes
from .query import axis_size, dtype_of, operand, rank_of, static_shape
from .rules import Declined, require, rewrite_everywhere, rule


@rule(*ops_with(Trait.POOLS), *ops_with(Trait.RESIZES))
def settle_size(node: ir.Node, edit: Editor) -> None:
    """a pool or Resize whose size tools round differently  →  a form on which they agree"""
    if runtime_sizes(node):
        restate = _restated_pool if has_trait(node, Trait.POOLS) else _restated_resize
        edit.replace(node, *restate(node, edit))


@rule(*ops_with(Trait.RESIZES))
def _hide_scales(node: ir.Node, edit: Editor) -> None:
    """Put an Identity before the scales of a Resize that has no other exact form.

    Inference gives up on scales that are computed.
    """
    index = Resize.of(node).scales_index
    if index is not None and runtime_sizes(node):
        edit.rewire(node, index, edit.op("Identity", node.inputs[index]))


def settle_sizes(graph: ir.Graph) -> None:
    """Restate every such node, also in subgraphs, and whether or not any pass has run."""
    for each in (settle_size, _hide_scales):
        rewrite_everywhere(graph, each)


def _restated_pool(node: ir.Node, edit: Editor) -> list[ir.Value]:
    def pool(x: ir.Value, **changes: object) -> list[ir.Value]:
        attributes = {**node.attributes, **changes}
        return list(edit.node(node.op_type, [x], attributes, len(node.outputs)).outputs)

    x = operand(node, 0)
    window = Window.of(node)
    axes = window.ceil_axes
    fit_whole = all(a.size and a.windows(a.after) == a.windows(a.floor_pad) for a in axes)
    if window.is_padded_to_same or fit_whole:
        return pool(x, ceil_mode=None)

    # One axis drops a window, while the last window of another overhangs.
    starts = [axis.before for axis in axes]
    ends = [axis.floor_pad for axis in axes]
    allowed = all(pad < taps for pad, taps in zip(ends, window.kernel))
    if allowed and not window.counts_pads:
        return pool(x, pads=starts + ends, auto_pad=None, ceil_mode=None, count_include_pad=None)

    # The overhang must stay one, so each dropping axis is made to end with its last window.
    ends = [axis.after for axis in axes]
    for index, count in runtime_sizes(node).items():
        axis = axes[index - SPATIAL_START]
        stop = (count - 1) * axis.stride + axis.reach - axis.before
        beyond = stop - (axis.size or 0)
        ends[index - SPATIAL_START] = max(beyond, 0)
        if beyond < 0:
            require(len(node.outputs) == 1, "cropping the input would change the indices")
            x = edit.op("Slice", x, *(np.array([n], np.int64) for n in (0, stop, index)))
    return pool(x, pads=starts + ends, auto_pad=None)


def _restated_resize(node: ir.Node, edit: Editor) -> list[ir.Value]:
    x = operand(node, 0)
    resize = Resize.of(node)
    scales = resize.scales
    disputed = runtime_sizes(node)
    shape = static_shape(x)
    if shape and 0 not in shape and edit.opset >= 11:
        sizes = {axis: resize.scaled_size(shape[axis], scale) for axis, scale in scales.items()}
        # Runtimes derive the scales from the sizes, so those must come out as they were.
        if all(np.float32(sizes[axis] / shape[axis]) == scales[axis] for axis in scales):
            inputs = (
                x,
                node.inputs[1],
                Resize.absent_input(edit.opset),
                np.array([*sizes.values()], np.int64),
            )
            return [edit.like(node, *inputs, keep_aspect_ratio_policy=None)]

    if resize.mode != "nearest":
        # The next float reaches the size in any precision, and moves a blend by a rounding error.
        dtype = dtype_of(x)
        require(
            dtype is not None and dtype.kind == "f", "a blend of integers could round otherwise"
        )
        raised = {axis: np.nextafter(scales[axis], np.float32(np.inf)) for axis in disputed}
        return [_rescaled(node, edit, x, scales | raised)]

    # Any other scale could break a tie another way, so the picks are written out.
    require(not resize.moves_unscaled_axes, "it also moves the axes that it does not scale")
    picks = {axis: _picks(node, edit, axis) for axis in disputed}
    for axis, indices in picks.items():
        x = edit.op("Gather", x, indices, axis=axis % (rank_of(x) or 1))
    others = scales | dict.fromkeys(disputed, np.float32(1))
    return [x if set(others.values()) == {1} else _rescaled(node, edit, x, others)]


def _picks(node: ir.Node, edit: Editor, axis: int) -> np.ndarray:
    """The positions that a nearest Resize reads along one axis."""
    x = operand(node, 0)
    line = [1] * (rank_of(x) or 0)
    line[axis] = -1
    positions = np.arange(axis_size(x, axis) or 0, dtype=np.float32).reshape(line)
    scales = Resize.of(node).scales
    alone = dict.fromkeys(scales, np.float32(1)) | {axis: scales[axis]}
    probe = _rescaled(node, edit, edit.constant(positions), alone).producer()
    found = None if probe is None else evaluate(probe, edit.opset)
    edit.discard_drafts()
    if found is None:
        raise Declined("ONNX Runtime cannot run it")
    return found[0].ravel().astype(np.int64)


def _rescaled(node: ir.Node, edit: Editor, x: ir.Value, scales: dict[int, np.float32]) -> ir.Value:
    data = np.array([*scales.values()], np.float32)
    resize = Resize.of(node)
    if resize.scales_index is None:
        return edit.like(node, x, scales=data.tolist())
    if resize.scales_index == 1:
        return edit.like(node, x, data)
    region = node.inputs[1] if resize.crops else Resize.absent_input(edit.opset)
    return edit.like(node, x, region, data)
