"""Brings a model to the one form that compiling needs, in place and without copying weights."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..errors import TvmExtError
from ..graph import Editor, attribute, constant, is_op, rank_of
from ..graph.evaluate import evaluate
from ..graph.padding import WINDOW_OPS, explicit_pads, has_implicit_pads
from ..graph.query import is_constant, operand, subgraphs
from ..graph.settle import settle_sizes
from ..graph.shapes import refine_outputs
from .onnx_file import freeze_initializers
from .onnx_opsets import restate_new_forms

MODERN_OPSET = 18
_MODERN_IR_VERSION = 8

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# For each op: the opset that turned attributes into inputs, and those inputs in order.
_BECAME_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    "Clip": (11, ("min", "max")),
    "Dropout": (12, ("ratio",)),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Reshape": (5, ("shape",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    **{f"Reduce{kind}": (18, ("axes",)) for kind in _REDUCTIONS},
}
# Attributes that were dropped, with the value at which dropping them changes nothing.
_RETIRED = {"is_test": 1, "spatial": 1}


def normalize(model: ir.Model) -> ir.Model:
    """Inline functions, fix default inputs, move to opset 18 or later, and resolve `auto_pad`."""
    graph = model.graph
    freeze_initializers(graph)
    if model.functions:
        try:
            InlinePass()(model)
        except (ValueError, ir.passes.PassError, ir.passes.PreconditionError) as error:
            raise TvmExtError(f"Cannot inline the model's functions: {error}") from error
    old = graph.opset_imports[""]
    opset = graph.opset_imports[""] = max(old, MODERN_OPSET)
    model.ir_version = max(model.ir_version, _MODERN_IR_VERSION)
    names = Editor(graph)
    for scope in _scopes(graph):
        scope.opset_imports[""] = opset
        edit = names.within(scope)
        for node in list(scope):
            if node.domain == "":
                edit.begin(node)
                _modernize(node, old, edit)
    restate_new_forms(graph)
    settle_sizes(graph)
    return model


def _scopes(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for inner in subgraphs(node):
            yield from _scopes(inner)


def _modernize(node: ir.Node, old: int, edit: Editor) -> None:
    inputs: list[Any] = list(node.inputs)
    attributes = {name: each.value for name, each in node.attributes.items()}
    if old < MODERN_OPSET:
        since, moved = _BECAME_INPUTS.get(node.op_type, (0, ()))
        if old < since:
            inputs += [_as_input(node, name, attributes.pop(name, None), edit) for name in moved]
            while inputs[-1] is None:
                inputs.pop()
        since, upgrade = _UPGRADES.get(node.op_type, (0, None))
        if old < since and upgrade:
            upgrade(node, old, inputs, attributes, edit)
        if node.graph is None:
            return
        _check_upgraded(node, old, attributes)
    if node.op_type in WINDOW_OPS and has_implicit_pads(node) and (pads := explicit_pads(node)):
        if attributes.pop("auto_pad", "").startswith("SAME"):
            attributes.pop("ceil_mode", None)
        attributes.pop("output_shape", None)
        attributes["pads"] = pads
    # No host has lifted these nodes yet, so they may change in place and keep their names.
    for name in [name for name in node.attributes if name not in attributes]:
        del node.attributes[name]
    for name, value in attributes.items():
        if name not in node.attributes or node.attributes[name].value is not value:
            node.attributes[name] = ir.convenience.convert_attribute(name, value)
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        if value is None:
            node.replace_input_with(index, None)
        elif value is not node.inputs[index]:
            edit.rewire(node, index, value)
    refine_outputs(node, edit.opset)
    if is_op(node, "QuantizeLinear") and all(is_constant(x) for x in inputs if x is not None):
        # Kernels pack quantized weights, so they need them as constants.
        results = evaluate(node, edit.opset)
        if results is not None:
            edit.replace(node, edit.constant(results[0]))


def _as_input(node: ir.Node, name: str, value: Any, edit: Editor) -> ir.Value | None:
    if value is None:
        return None
    if not isinstance(value, float):
        return edit.constant(np.array(value, np.int64).reshape(-1))
    dtype = ir.DataType.FLOAT if name == "ratio" else operand(node, 0).dtype or ir.DataType.FLOAT
    with np.errstate(over="ignore"):
        return edit.constant(np.array(value).astype(dtype.numpy()))


def _check_upgraded(node: ir.Node, old: int, attributes: dict[str, Any]) -> None:
    if not onnx.defs.has(node.op_type, MODERN_OPSET):
        return
    attributes.pop("consumed_inputs", None)
    known = onnx.defs.get_schema(node.op_type, MODERN_OPSET).attributes
    for name in [name for name in attributes if name not in known]:
        value = attributes.pop(name)
        # Without an axis, the old explicit broadcast is a case of today's implicit one.
        if name != "broadcast" and _RETIRED.get(name) != value:
            raise _too_old(node, old, f"with {name}={value!r}")


def _too_old(node: ir.Node, old: int, detail: str) -> TvmExtError:
    return TvmExtError(
        f"{node.op_type} {node.name!r} {detail} has no form after opset {old}. "
        "Export the model with a newer opset."
    )


def _softmax(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    """Before opset 13 these ops flatten their input from the axis on."""
    x, axis = inputs[0], attributes.get("axis", 1)
    if axis == -1 or axis + 1 == rank_of(x):
        attributes["axis"] = axis
        return
    rows = edit.op(node.op_type, edit.op("Flatten", x, axis=axis), axis=1)
    static = x.shape is not None and x.shape.is_static()
    shape = np.array(x.shape.numpy(), np.int64) if static else edit.op("Shape", x)
    edit.replace(node, edit.op("Reshape", rows, shape, allowzero=1))


def _resize(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    node.op_type = "Resize"
    if old >= 11 and len(inputs) > 2:
        # An empty tensor stood for an absent input.
        inputs[1:] = [None if x is None or x.shape == [0] else x for x in inputs[1:]]
        return
    if "scales" in attributes:
        inputs.append(edit.constant(np.array(attributes.pop("scales"), np.float32)))
    inputs.insert(1, None)
    attributes["coordinate_transformation_mode"] = "asymmetric"
    if attributes.get("mode", "nearest") != "nearest":
        attributes["mode"] = "linear"
        return
    # ONNX Runtime's old nearest mode rounds down when it enlarges, and up when it shrinks.
    scales = constant(inputs[2])
    shrinks = scales is not None and (scales < 1).any()
    attributes["nearest_mode"] = "ceil" if shrinks else "floor"
    if scales is not None and shrinks and (scales > 1).any():
        down = edit.op("Resize", inputs[0], None, np.minimum(scales, 1), **attributes)
        attributes["nearest_mode"] = "floor"
        edit.replace(node, edit.op("Resize", down, None, np.maximum(scales, 1), **attributes))


def _split(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    if len(inputs) < 2 or inputs[1] is None:
        attributes["num_outputs"] = len(node.outputs)


def _roi_align(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _scatter(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    node.op_type = "ScatterElements"


def _batch_norm(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    if any(value.name for value in node.outputs[1:]):
        raise _too_old(node, old, "in training mode")
    node.resize_outputs(1)


def _scan(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    raise _too_old(node, old, "with a batch axis")


def _prelu(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    """Before opset 7 a slope of one dimension ran along the channels."""
    rank = rank_of(inputs[0]) or 0
    if rank > 2 and rank_of(inputs[1]) == 1:
        inputs[1] = edit.reshape(inputs[1], [-1] + [1] * (rank - 2))


def _concat(node: ir.Node, old: int, inputs: list, attributes: dict, edit: Editor) -> None:
    attributes["axis"] = attribute(node, "axis", 1)


# For each op: the first opset that needs no upgrade, and the upgrade.
_UPGRADES: dict[str, tuple[int, Callable[..., None] | None]] = {
    "BatchNormalization": (14, _batch_norm),
    "Concat": (4, _concat),
    "Hardmax": (13, _softmax),
    "LogSoftmax": (13, _softmax),
    "PRelu": (7, _prelu),
    "Resize": (18, _resize),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _scan),
    "Scatter": (18, _scatter),
    "Softmax": (13, _softmax),
    "Split": (18, _split),
    "Upsample": (18, _resize),
}
