"""How a node of an old opset is written in opset 18."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import Editor, constant, dtype_of, rank_of, static_shape
from ..graph.ops import Trait, axis_of, ops_with
from ..graph.query import axis_size, operand

MODERN_OPSET = 18
_DEFAULT_EPSILON = 1e-5

# For each op: the opset that turned attributes into inputs, and those inputs in order.
_BECAME_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(ops_with(Trait.REDUCES) - ops_with(Trait.SPANS_IMAGE), (18, ("axes",))),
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
}
# Attributes that were dropped, with the value at which dropping them changes nothing.
_RETIRED = {"is_test": 1, "spatial": 1}


@dataclass
class NodeForm:
    """The inputs and attributes that a node is to have. The node keeps its own until `apply`."""

    node: ir.Node
    old_opset: int
    edit: Editor
    inputs: list[ir.Value | None]
    attributes: dict[str, Any]

    @staticmethod
    def of(node: ir.Node, old_opset: int, edit: Editor) -> "NodeForm":
        attributes = {name: each.value for name, each in node.attributes.items()}
        return NodeForm(node, old_opset, edit, list(node.inputs), attributes)

    def apply(self) -> None:
        """Change the node in place, so that it keeps its names. No host may have lifted it."""
        node = self.node
        for name in [name for name in node.attributes if name not in self.attributes]:
            del node.attributes[name]
        for name, value in self.attributes.items():
            if name not in node.attributes or node.attributes[name].value is not value:
                node.attributes[name] = ir.convenience.convert_attribute(name, value)
        node.resize_inputs(len(self.inputs))
        for index, value in enumerate(self.inputs):
            if value is None:
                node.replace_input_with(index, None)
            elif value is not node.inputs[index]:
                self.edit.rewire(node, index, value)


def upgrade(form: NodeForm) -> None:
    """Bring a form to the modern opset, or else replace its node by several that have it."""
    op_type = form.node.op_type
    if op_type in _BECAME_INPUTS:
        since, names = _BECAME_INPUTS[op_type]
        if form.old_opset < since:
            form.inputs += [_as_input(form, name) for name in names]
            while form.inputs[-1] is None:
                form.inputs.pop()
    if op_type in _UPGRADES:
        since, change = _UPGRADES[op_type]
        if form.old_opset < since:
            change(form)
    if form.node.graph is not None:
        _drop_retired_attributes(form)


def _as_input(form: NodeForm, name: str) -> ir.Value | None:
    """Take an attribute away, and give it as a constant."""
    value = form.attributes.pop(name, None)
    if value is None:
        return None
    if not isinstance(value, float):
        return form.edit.constant(np.array(value, np.int64).reshape(-1))
    dtype = None if name == "ratio" else operand(form.node, 0).dtype
    with np.errstate(over="ignore"):
        return form.edit.constant(np.array(value).astype((dtype or ir.DataType.FLOAT).numpy()))


def _drop_retired_attributes(form: NodeForm) -> None:
    if not onnx.defs.has(form.node.op_type, MODERN_OPSET):
        return
    form.attributes.pop("consumed_inputs", None)
    known = onnx.defs.get_schema(form.node.op_type, MODERN_OPSET).attributes
    for name in [name for name in form.attributes if name not in known]:
        value = form.attributes.pop(name)
        # Without an axis, the old explicit broadcast is a case of the implicit one.
        if name != "broadcast" and _RETIRED.get(name) != value:
            raise _too_old(form, f"with {name}={value!r}")


def _too_old(form: NodeForm, detail: str) -> TvmExtError:
    return TvmExtError(
        f"{form.node.op_type} {form.node.name!r} {detail} has no form after opset "
        f"{form.old_opset}. Export the model with a newer opset."
    )


def _softmax(form: NodeForm) -> None:
    """Spell out that before opset 13 these ops flatten their input from the axis on."""
    node = form.node
    edit = form.edit
    x = operand(node, 0)
    axis = form.attributes.get("axis", 1)
    if axis == -1 or axis + 1 == rank_of(x):
        form.attributes["axis"] = axis
        return
    rows = edit.op(node.op_type, edit.op("Flatten", x, axis=axis), axis=1)
    sizes = static_shape(x)
    shape = edit.op("Shape", x) if sizes is None else np.array(sizes, np.int64)
    edit.replace(node, edit.op("Reshape", rows, shape, allowzero=1))


def _resize(form: NodeForm) -> None:
    inputs = form.inputs
    attributes = form.attributes
    edit = form.edit
    form.node.op_type = "Resize"
    if form.old_opset >= 11 and len(inputs) > 2:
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
        edit.replace(form.node, edit.op("Resize", down, None, np.maximum(scales, 1), **attributes))


def _split(form: NodeForm) -> None:
    if len(form.inputs) < 2 or form.inputs[1] is None:
        form.attributes["num_outputs"] = len(form.node.outputs)


def _roi_align(form: NodeForm) -> None:
    form.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _scatter(form: NodeForm) -> None:
    form.node.op_type = "ScatterElements"


def _batch_norm(form: NodeForm) -> None:
    if any(value.name for value in form.node.outputs[1:]):
        raise _too_old(form, "in training mode")
    form.node.resize_outputs(1)
    if form.attributes.get("spatial", 1):
        return
    # MXNet writes spatial=0 on ordinary ones, so only the parameters' shapes can tell.
    x, *parameters = (operand(form.node, index) for index in range(len(form.inputs)))
    shapes = [static_shape(each) for each in parameters]
    channels = axis_size(x, 1)
    if all(shape and len(shape) == 1 and channels in (None, *shape) for shape in shapes):
        del form.attributes["spatial"]
    elif all(shape and len(shape) + 1 == rank_of(x) for shape in shapes):
        _normalize_each_position(form, x, *parameters)


def _normalize_each_position(
    form: NodeForm, x: ir.Value, scale: ir.Value, bias: ir.Value, mean: ir.Value, variance: ir.Value
) -> None:
    """(x − mean) · scale / √(variance + ε) + bias, with parameters of one sample's shape."""
    edit = form.edit
    epsilon = np.array(form.attributes.get("epsilon", _DEFAULT_EPSILON), dtype_of(variance))
    gain = edit.op("Div", scale, edit.op("Sqrt", edit.op("Add", variance, epsilon)))
    edit.replace(form.node, edit.op("Add", edit.op("Mul", edit.op("Sub", x, mean), gain), bias))


def _scan(form: NodeForm) -> None:
    raise _too_old(form, "with a batch axis")


def _prelu(form: NodeForm) -> None:
    """Spell out that before opset 7 a slope of one dimension ran along the channels."""
    rank = rank_of(form.inputs[0]) or 0
    slope = operand(form.node, 1)
    if rank > 2 and rank_of(slope) == 1:
        form.inputs[1] = form.edit.reshape(slope, [-1] + [1] * (rank - 2))


def _concat(form: NodeForm) -> None:
    form.attributes["axis"] = axis_of(form.node)


# For each op: the first opset that needs no upgrade, and the upgrade.
_UPGRADES: dict[str, tuple[int, Callable[[NodeForm], None]]] = {
    **dict.fromkeys(ops_with(Trait.RESIZES), (18, _resize)),
    **dict.fromkeys(ops_with(Trait.SOFTMAX), (13, _softmax)),
    "BatchNormalization": (14, _batch_norm),
    "Concat": (4, _concat),
    "PRelu": (7, _prelu),
    "RoiAlign": (16, _roi_align),
    "Scan": (9, _scan),
    "Scatter": (18, _scatter),
    "Split": (18, _split),
}
