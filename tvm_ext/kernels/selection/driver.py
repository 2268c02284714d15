"""The pass that replaces every node it can by kernels."""

import math
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from ...graph import Declined, dtype_of, is_op, require, static_shape
from ...graph.kernel_call import KERNEL_DOMAIN
from ...graph.limits import MOST_ELEMENTS
from ...graph.query import is_constant, opset_of
from ...graph.rules import rewrite
from ...report import Event, record
from ...targets import Cpu
from . import decompose, indexing, layers, movement, pointwise, products, recurrence  # noqa: F401
from .anchors import ANCHORS, Group, Lower
from .formula import TRANSLATIONS, Formula
from .fusion import group_nodes
from .loops import lower_formula
from .lowering import NAME, Lowering, label_of, shape_of
from .reductions import is_reduction

_TYPES = {"float32", "float16", "bool", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))}
_LEAST_OPSET = 18


def select(
    graph: ir.Graph, cpu: Cpu, precision: str, tuned: Mapping[str, Mapping[str, Any]]
) -> bool:
    assert opset_of(graph) >= _LEAST_OPSET, "normalize the model first"
    if any(node.domain == KERNEL_DOMAIN for node in graph):
        return False
    changed = rewrite(graph, NAME, decompose.RULES)
    lowerers: dict[ir.Node, Lower] = {}
    for node in graph:
        try:
            lowerers[node] = _match(node)
        except Declined as reason:
            record(Event(NAME, node.op_type, label_of(node), "fallback", str(reason)))
    # With nothing to compute, a reshape is best left as it is.
    if all(is_op(node, "Reshape") for node in lowerers):
        return changed

    lowering = Lowering(graph, cpu, precision, tuned, lowerers.keys())
    lowering.compute = lambda node: lower_formula(lowering, Group(None, [node]))
    replacements = []
    groups = group_nodes(lowering, [node for node in lowerers if node not in lowering.inlined])
    lowering.lone_reductions = {
        group.nodes[0]
        for group in groups
        if group.axes
        and all(shape_of(node.outputs[0]) != group.shape for node in group.nodes)
        and not any(map(is_reduction, group.nodes[1:]))
    }
    movement.reserve_slots(lowering, groups)
    for group in groups:
        lowering.begin(group.anchor or group.last, group.last)
        lowerers[group.anchor or group.last](lowering, group)
        exposed = [value for value in group.last.outputs if value in lowering.exposed]
        replacements += [(value, lowering.expose(value)) for value in exposed]
    _swap(graph, list(lowerers), replacements)
    return True


def _match(node: ir.Node) -> Lower:
    require(is_op(node, *ANCHORS, *TRANSLATIONS), "there is no kernel for this op")
    used = [v for v in node.outputs if v.uses() or v.is_graph_output()]
    require(used, "nothing reads it")
    for value in (*node.inputs, *used):
        if value is not None:
            shape = static_shape(value)
            require(shape is not None, "a shape is not static")
            assert shape is not None
            empty_setting = value not in used and is_constant(value) and len(shape) == 1
            require(math.prod(shape) > 0 or empty_setting, "a tensor is empty")
            require(math.prod(shape) <= MOST_ELEMENTS, "a tensor has over 2^31 elements")
            require(str(dtype_of(value)) in _TYPES, f"there is no kernel for {dtype_of(value)}")
    if node.op_type in ANCHORS:
        return ANCHORS[node.op_type](node)
    require(used == [node.outputs[0]], "its further outputs are read")
    Formula(None).translate([node])
    return lower_formula


def _swap(
    graph: ir.Graph, old: list[ir.Node], replacements: list[tuple[ir.Value, ir.Value]]
) -> None:
    for value, exposed in replacements:
        value.name, exposed.name = exposed.name, value.name
        value.replace_all_uses_with(exposed, replace_graph_outputs=True)
    graph.remove(old, safe=True)
    for name, value in list(graph.initializers.items()):
        if not (value.uses() or value.is_graph_output() or value.is_graph_input()):
            del graph.initializers[name]
    graph.opset_imports[KERNEL_DOMAIN] = 1
