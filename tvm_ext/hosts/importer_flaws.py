"""What TVM's ONNX importers lack or get wrong, of the nodes that only its virtual machine runs."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from ..graph import attribute, dtype_of, is_pure, static_shape
from ..graph.ops import Recurrence, Resize, Trait, ops_with
from ..graph.query import is_constant, optional_operand, subgraphs
from ..system.installed import HOST_NAME
from . import current
from .write.ops import WRITES

_MOST_UNROLLED_STEPS = 32
# What is wrong with a node, or "".
Flaw = Callable[[ir.Node], str]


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
    "Attention": {"": [lambda _: "differs between ONNX's releases"]},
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


def found_in(nodes: Iterable[ir.Node]) -> Iterator[tuple[ir.Node, str, str]]:
    """Each flawed one of these nodes and of those inside them, with why and what helps."""
    for node in nodes:
        for graph in subgraphs(node):
            yield from found_in(graph)
        if problem := _flaw(node):
            why = f"it {problem}, and is in control flow or has a size that depends on data"
            yield node, why, "Export the model with fixed sizes and no control flow around it."


def _flaw(node: ir.Node) -> str:
    if node.op_type not in WRITES and node.op_type not in current.backend.importable_ops():
        return "is unknown to the installed TVM"
    known = _FLAWS.get(node.op_type, {})
    flaws = (_is_random, *known.get("", ()), *known.get(HOST_NAME, ()))
    return next(filter(None, (flaw(node) for flaw in flaws)), "")
