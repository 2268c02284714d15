"""What cannot be compiled, or would be compiled wrongly by TVM's own importers and operators."""

from collections.abc import Callable

import onnx
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..graph import attribute, dtype_of, is_pure, opset_of, static_shape
from ..graph.ops import Recurrence, Resize, Trait, ops_with
from ..graph.query import INSTALLED_OPSET, describe, is_constant, optional_operand, subgraphs

_PLAIN_KINDS = "biuf"
_MOST_UNROLLED_STEPS = 32
# The opset from which an op means something else with no attribute to show it.
_NEW_DEFAULTS = {"HammingWindow": 29, "MeanVarianceNormalization": 29}
# SpaceToDepth's `mode` is read here, and the others bear only on types that are not compiled.
_READ_WITHOUT_SCHEMA = {"mode", "round_mode", "stash_type"}

# What is wrong with a node, or "".
Flaw = Callable[[ir.Node], str]


def require_known_ops(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        if node.domain == "" and opset_of(graph) > INSTALLED_OPSET:
            _require_installed_definition(node, opset_of(graph))
        if node.domain != "" or not onnx.defs.has(node.op_type, opset_of(graph)):
            raise TvmExtError(_unknown_op(node))


def _unknown_op(node: ir.Node) -> str:
    where = f" of domain {node.domain!r}" if node.domain else ""
    message = (
        f"Unknown op {node.op_type!r}{where} in node {node.name or node.outputs[0].name!r}. "
        "Export the model with standard ONNX ops only."
    )
    if node.domain:
        return message
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    hint = suggest(node.op_type, standard)
    # A near miss is worth naming, and a list of all ops is not.
    return f"{message} {hint}" if hint.endswith("?") else message


def _require_installed_definition(node: ir.Node, opset: int) -> None:
    """Refuse a form that is newer than the installed onnx, whose definitions compute some ops."""
    if not onnx.defs.has(node.op_type):
        form = "is an op"
    elif opset >= _NEW_DEFAULTS.get(node.op_type, opset + 1) > INSTALLED_OPSET:
        form = "has defaults"
    else:
        schema = onnx.defs.get_schema(node.op_type, opset)
        added = sorted({*node.attributes} - {*schema.attributes} - _READ_WITHOUT_SCHEMA)
        if not added and len(node.inputs) <= schema.max_input:
            return
        form = f"has the attribute {added[0]!r}" if added else "has an input"
    raise TvmExtError(
        f"{describe(node)} {form} that onnx {onnx.__version__} does not know. The model has opset "
        f"{opset}: export it with opset {INSTALLED_OPSET} or older, or install a newer onnx."
    )


def require_plain_interface(graph: ir.Graph) -> None:
    """Refuse inputs and outputs that are no tensors of ordinary numbers, and dynamic inputs."""
    for side, values in (("Input", graph.inputs), ("Output", graph.outputs)):
        for value in values:
            dtype = dtype_of(value)
            if dtype is None or dtype.kind not in _PLAIN_KINDS or dtype.isbuiltin != 1:
                raise TvmExtError(
                    f"{side} {value.name!r} has type {value.type}, which cannot be compiled. "
                    "Export the model with tensors of float, integer or bool."
                )
    for value in graph.inputs:
        if static_shape(value) is None:
            sizes = [dim if isinstance(dim, int) and dim >= 0 else 1 for dim in value.shape or [1]]
            raise TvmExtError(
                f"Input {value.name!r} has the dynamic shape {value.shape}. Fix it, like "
                f"--shape {value.name}:{'x'.join(map(str, sizes))} or "
                f"shapes={{{value.name!r}: {tuple(sizes)}}}."
            )


def _is_random(node: ir.Node) -> str:
    return "" if subgraphs(node) or is_pure(node) else "is random, or may be in training mode"


def _set(name: str, *sound: object) -> Flaw:
    """The flaw that an attribute has a value other than these. The first is its default."""

    def flaw(node: ir.Node) -> str:
        value = attribute(node, name, sound[0])
        return "" if value in sound else f"has {name}={value!r}"

    return flaw


def _variable(*positions: int) -> Flaw:
    """The flaw that one of these inputs is given, but not as a constant."""

    def flaw(node: ir.Node) -> str:
        given = [optional_operand(node, position) for position in positions]
        names = [value.name for value in given if value is not None and not is_constant(value)]
        return f"takes {names[0]!r} as a variable" if names else ""

    return flaw


def _too_long_to_unroll(node: ir.Node) -> str:
    steps = (static_shape(node.inputs[0]) or (0, 0))[Recurrence.of(node).time_axis]
    return f"has {steps} steps to unroll" if steps > _MOST_UNROLLED_STEPS else ""


def _breaks_ties(node: ir.Node) -> str:
    resize = Resize.of(node)
    rounds = resize.mode == "nearest" and resize.rounding.startswith("round")
    return f"has nearest_mode={resize.rounding!r}" if rounds else ""


def _is_half_pixel(node: ir.Node) -> str:
    mode = attribute(node, "coordinate_transformation_mode", "half_pixel")
    return f"has coordinate_transformation_mode={mode!r}" if mode == "half_pixel" else ""


def _is_dynamic_in_new_mode(node: ir.Node) -> str:
    unwritten = attribute(node, "mode") == "CRD" and static_shape(node.inputs[0]) is None
    return "has mode='CRD' and a shape that is not static" if unwritten else ""


def _cannot_be_sorted(node: ir.Node) -> str:
    dtype = str(dtype_of(node.inputs[0]))
    return "" if dtype.startswith(("float", "int32", "int64")) else f"sorts {dtype}"


# By op and then by host, with "" for both. Each was found with benchmarks/node_tests.py.
_FLAWS: dict[str, dict[str, list[Flaw]]] = {
    "BatchNormalization": {"": [_set("training_mode", 0)]},
    "DFT": {"relay": [lambda _: "is a Fourier transform"]},
    **{name: {"relay": [_set("p", 2, 4)]} for name in ("LpPool", "GlobalLpPool")},
    **{name: {"relay": [_too_long_to_unroll]} for name in ops_with(Trait.RECURRENT)},
    "Pad": {"relay": [lambda node: "has axes" if optional_operand(node, 3) else ""]},
    "NonMaxSuppression": {"relax": [_variable(2, 3, 4)]},
    "QuantizeLinear": {"": [_set("precision", 0, ir.DataType.FLOAT)]},
    "Resize": {
        "": [_set("antialias", 0), _set("keep_aspect_ratio_policy", "stretch"), _set("axes", None)],
        "relay": [_breaks_ties],
    },
    "RoiAlign": {"": [_set("mode", "avg")], "relay": [_is_half_pixel]},
    **{
        name: {"": [_set("reduction", "none", "add", "mul", "max", "min")]}
        for name in ("ScatterElements", "ScatterND")
    },
    "SpaceToDepth": {"": [_is_dynamic_in_new_mode]},
    "TopK": {"relay": [_cannot_be_sorted]},
}


def require_sound_fallbacks(graph: ir.Graph, host: str) -> None:
    """Refuse each kind of node for which TVM is known to give wrong values or to crash."""
    for node in graph.all_nodes():
        if node.domain == "":
            known = _FLAWS.get(node.op_type, {})
            for flaw in (_is_random, *known.get("", ()), *known.get(host, ())):
                if found := flaw(node):
                    raise TvmExtError(
                        f"{describe(node)} {found}, which no kernel covers and the installed TVM "
                        "cannot be trusted with. Export the model without that."
                    )
