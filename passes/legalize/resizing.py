"""Resize in the modes that a target takes.

A Resize is linear and treats each axis alone. So resizing an identity matrix gives its weights
along one axis, whatever the mode, and the rounding rules are never restated here.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, constant, require, rule
from tvm_ext.graph.evaluate import evaluate
from tvm_ext.graph.query import operand, optional_operand
from tvm_ext.profiles import Limit
from tvm_ext.profiles.facts import fact_of

from ..drafting import dims, ints, known, mixed, require_small, taken

_REPEATING = "nearest/asymmetric/floor"


def _scales(node: ir.Node) -> np.ndarray | None:
    """One for each axis, or None if the node is given sizes."""
    if "scales" in node.attributes:
        return np.array(attribute(node, "scales"), np.float32)
    if optional_operand(node, 3) is not None:
        return None
    scales = np.ones(len(dims(node.inputs[0])), np.float32)
    given = known(constant(node.inputs[min(len(node.inputs) - 1, 2)]), "the scales")
    scales[list(attribute(node, "axes", range(len(scales))))] = given
    return scales


def _matrices(node: ir.Node, edit: Editor) -> dict[int, np.ndarray]:
    """The [old size, new size] weights of each axis that changes."""
    require("tf_crop" not in fact_of(node, "resize_mode"), "it crops")
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    require(policy == "stretch", "it keeps the aspect ratio")
    scales, matrices = _scales(node), {}
    for axis, (old, new) in enumerate(zip(dims(node.inputs[0]), dims(node.outputs[0]))):
        if old == new and (scales is None or scales[axis] == 1):
            require("tf_half" not in fact_of(node, "resize_mode"), "it shifts every axis")
            continue
        require_small(old, max(old, new))
        identity = np.eye(old, dtype=np.float32)[None, :, None]
        factors = None if scales is None else np.array([1, 1, 1, scales[axis]], np.float32)
        inputs: list[Any] = [identity, factors]
        changes: dict[str, Any] = {"axes": None}
        if "scales" in node.attributes:
            inputs, changes = [identity], {"scales": np.asarray(factors).tolist()}
        elif len(node.inputs) > 2:
            empty = np.zeros(0, np.float32) if edit.opset < 13 else None
            sizes = [empty, ints([1, old, 1, new])] if factors is None else [factors]
            inputs = [identity, empty, *sizes]
        probe = edit.node(node.op_type, inputs, {**node.attributes, **changes})
        found = evaluate(probe, edit.opset)
        edit.discard_drafts()
        require(found is not None and found[0].size == old * new, "ONNX Runtime cannot run it")
        matrices[axis] = known(found, "the weights")[0].reshape(old, new)
    return matrices


def _resize(edit: Editor, x: ir.Value, scales: Any, **attributes: Any) -> ir.Value:
    unused = np.zeros(0, np.float32) if edit.opset < 13 else None
    return edit.op("Resize", x, unused, np.array(scales, np.float32), **attributes)


@rule("Resize")
def resize_by_repeating(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """A Resize that repeats each element  →  nearest, asymmetric, floor"""
    mode = fact_of(node, "resize_mode")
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


@rule("Resize", "Upsample")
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
    if optional_operand(node, 3) is None:
        return
    require("tf_crop" not in fact_of(node, "resize_mode"), "it crops")
    require("keep_aspect_ratio_policy" not in node.attributes, "it may keep the aspect ratio")
    old, new = np.array(dims(node.inputs[0])), np.array(dims(node.outputs[0]))
    scales = (new / old).astype(np.float32)
    require((scales.astype(np.float64) * old == new).all(), "no float is the exact scale")
    edit.replace(node, _resize(edit, operand(node, 0), scales, **{**node.attributes, "axes": None}))
