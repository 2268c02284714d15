"""Resize in the modes that a target takes.

A Resize is linear and treats each axis alone. So resizing an identity matrix gives its weights
along one axis, whatever the mode, and the rounding rules are never restated here.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, require, rule
from tvm_ext.graph.evaluate import evaluate
from tvm_ext.graph.ops import Resize, Trait, ops_with
from tvm_ext.graph.query import operand
from tvm_ext.profiles import Limit
from tvm_ext.profiles.facts.layers import resize_mode

from ..drafting import dims, ints, known, mixed, require_small, taken

_REPEATING = "nearest/asymmetric/floor"


def _scales(node: ir.Node) -> np.ndarray | None:
    """The scale of each axis, or None if the node is given sizes."""
    resize = Resize.of(node)
    if resize.sizes is not None:
        return None
    scales = np.ones(len(dims(node.inputs[0])), np.float32)
    for axis, scale in known(resize.scales or None, "the scales").items():
        scales[axis] = scale
    return scales


def _matrices(node: ir.Node, edit: Editor) -> dict[int, np.ndarray]:
    """The [old size, new size] weights of each axis that changes."""
    resize = Resize.of(node)
    require(not resize.crops, "it crops")
    require(not resize.keeps_aspect_ratio, "it keeps the aspect ratio")
    scales = _scales(node)
    matrices = {}
    for axis, (old, new) in enumerate(zip(dims(node.inputs[0]), dims(node.outputs[0]))):
        scale = None if scales is None else scales[axis]
        if old == new and scale in (None, 1):
            require(not resize.moves_unscaled_axes, "it shifts every axis")
        else:
            matrices[axis] = _matrix(node, edit, old, new, scale)
    return matrices


def _matrix(node: ir.Node, edit: Editor, old: int, new: int, scale: float | None) -> np.ndarray:
    """Resize an identity matrix as the node does one axis: by `scale`, or else to `new`."""
    require_small(old, max(old, new))
    identity = np.eye(old, dtype=np.float32)[None, :, None]
    factors = np.array([1, 1, 1, scale or 1], np.float32)
    absent = Resize.absent_input(edit.opset)
    index = Resize.of(node).scales_index
    if index is None:
        probe = edit.like(node, identity, scales=factors.tolist())
    elif index == 1:
        probe = edit.like(node, identity, factors)
    elif scale is None:
        probe = edit.like(node, identity, absent, absent, ints([1, old, 1, new]), axes=None)
    else:
        probe = edit.like(node, identity, absent, factors, axes=None)
    found = evaluate(known(probe.producer(), "the probe"), edit.opset)
    edit.discard_drafts()
    require(found is not None and found[0].size == old * new, "ONNX Runtime cannot run it")
    return known(found, "the weights")[0].reshape(old, new)


def _resize(edit: Editor, x: ir.Value, scales: Sequence[float], **attributes: object) -> ir.Value:
    unused = Resize.absent_input(edit.opset)
    return edit.op("Resize", x, unused, np.array(scales, np.float32), **attributes)


@rule("Resize")
def resize_by_repeating(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A Resize that repeats each element  →  nearest, asymmetric, floor"""
    mode = resize_mode(node)
    if limit.allows("resize_mode", mode) or not limit.allows("resize_mode", _REPEATING):
        return
    x = operand(node, 0)
    factors = [new // old for old, new in zip(dims(x), dims(node.outputs[0]))]
    repeats = all(
        np.array_equal(matrix, np.eye(len(matrix)).repeat(factors[axis], axis=1))
        for axis, matrix in _matrices(node, edit).items()
    )
    if repeats and edit.opset >= 11:
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        edit.replace(node, _resize(edit, x, factors, mode="nearest", **rounding))


@rule(*ops_with(Trait.RESIZES))
def resize_each_axis(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Resize  →  along each axis, a Gather if it picks elements and a MatMul if it blends them"""
    value = operand(node, 0)
    for axis, matrix in _matrices(node, edit).items():
        if np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=0) == 1).all():
            value = taken(edit, value, axis, matrix.argmax(axis=0))
        else:
            value = mixed(edit, value, axis, matrix)
    edit.replace(node, value)


@rule("Resize")
def resize_by_scales(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Resize(x, sizes)  →  Resize(x, scales)"""
    resize = Resize.of(node)
    if resize.sizes is None:
        return
    require(not resize.crops, "it crops")
    require("keep_aspect_ratio_policy" not in node.attributes, "it may keep the aspect ratio")
    old, new = np.array(dims(node.inputs[0])), np.array(dims(node.outputs[0]))
    scales = (new / old).astype(np.float32)
    require((scales.astype(np.float64) * old == new).all(), "no float is the exact scale")
    attributes = {**node.attributes, "axes": None}
    edit.replace(node, _resize(edit, operand(node, 0), scales.tolist(), **attributes))
