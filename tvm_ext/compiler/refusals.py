"""All that keeps an ONNX model from compiling, in one error."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..graph import dtype_of, opset_of, static_shape
from ..graph.query import INSTALLED_OPSET, OPAQUE_DOMAIN, is_read, label_of, original_of
from ..kernels.selection import TYPES, decompose
from ..passes import spell_out
from ..report import Report

# The opset from which an op means something else with no attribute to show it.
_NEW_DEFAULTS = {"HammingWindow": 29, "MeanVarianceNormalization": 29}
# SpaceToDepth's `mode` is read here, and the others bear only on types that are not compiled.
_READ_WITHOUT_SCHEMA = {"mode", "round_mode", "stash_type"}
_DECISIVE_RULES = {rule.name for rule in (*spell_out.RULES, *decompose.RULES)}
_PLAIN_TYPES = "Use tensors of bool, integers, or floats of 16 to 64 bits."


class Obstacle(NamedTuple):
    """One node, input or output that cannot be compiled."""

    kind: str  # like "Conv node" or "Input"
    name: str
    problem: str
    advice: str = ""

    @staticmethod
    def of(node: ir.Node, problem: str, advice: str = "") -> "Obstacle":
        op_type, label = original_of(node)
        return Obstacle(f"{_printable(op_type)} node", label, problem, advice)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def refuse(obstacles: Sequence[Obstacle]) -> None:
    """Raise if there are any. Those that differ only in their names share a line."""
    names: dict[Obstacle, list[str]] = defaultdict(list)
    for each in dict.fromkeys(obstacles):
        names[each._replace(name="")].append(repr(each.name))
    lines = []
    for each, listed in names.items():
        kind = f"{each.kind}s" if len(listed) > 1 else each.kind
        lines.append(f"{kind} {', '.join(listed)}: {each.problem}. {each.advice}".rstrip())
    if lines:
        raise TvmExtError("\n  ".join(["The model cannot be compiled.", *lines]))


def in_interface(graph: ir.Graph) -> Iterator[Obstacle]:
    """Inputs and outputs that are no tensors of ordinary numbers."""
    for side, values in (("Input", graph.inputs), ("Output", graph.outputs)):
        for value in values:
            if value.type is not None and dtype_of(value) not in TYPES:
                yield Obstacle(side, str(value.name), f"its type is {value.type}", _PLAIN_TYPES)


def in_input_shapes(graph: ir.Graph) -> Iterator[Obstacle]:
    for value in graph.inputs:
        if dtype_of(value) is not None and static_shape(value) is None:
            sizes = [dim if isinstance(dim, int) and dim >= 0 else 1 for dim in value.shape or [1]]
            advice = (
                f"Fix it, like --shape {value.name}:{'x'.join(map(str, sizes))} or "
                f"shapes={{{value.name!r}: {tuple(sizes)}}}."
            )
            problem = f"it has the dynamic shape {value.shape}"
            yield Obstacle("Input", str(value.name), problem, advice)


def set_aside_unknown(graph: ir.Graph, known: Container[str], report: Report) -> list[Obstacle]:
    """The nodes whose meaning is not known. They become opaque, so that the rest can be judged.

    `known` names the ops that we define ourselves, whichever release of onnx is installed.
    """
    obstacles = []
    reasons = _reasons(report)
    for node in graph.all_nodes():
        if found := _unknown(node, opset_of(graph), known, reasons.get(label_of(node))):
            obstacles.append(found)
            node.domain = OPAQUE_DOMAIN
    return obstacles


def _unknown(
    node: ir.Node, opset: int, known: Container[str], declined: str | None
) -> Obstacle | None:
    if node.domain and f"{node.domain}.{node.op_type}" in known:
        return Obstacle.of(node, declined or "its shapes are not known before the model runs")
    if node.domain:
        problem = f"it is of the unknown domain {node.domain!r}"
        return Obstacle.of(node, problem, "Export it as standard ops.")
    if onnx.defs.has(node.op_type, opset):
        form = _newer_form(node, opset) if opset > INSTALLED_OPSET else None
    elif node.op_type in known:
        return None
    elif opset > INSTALLED_OPSET:
        form = "is an op"
    else:
        standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
        hint = suggest(node.op_type, standard - {node.op_type})
        # A near miss is worth naming, and a list of all ops is not.
        advice = hint if hint.endswith("?") else "Export it as standard ops."
        return Obstacle.of(node, f"opset {opset} has no such op", advice)
    if form is None:
        return None
    advice = f"Install a newer onnx, or export the model with opset {INSTALLED_OPSET} or older."
    return Obstacle.of(node, f"it {form} that onnx {onnx.__version__} does not know", advice)


def _newer_form(node: ir.Node, opset: int) -> str | None:
    """What the node has that the installed onnx, whose definitions compute some ops, lacks."""
    if opset >= _NEW_DEFAULTS.get(node.op_type, opset + 1) > INSTALLED_OPSET:
        return "has defaults"
    schema = onnx.defs.get_schema(node.op_type, opset)
    if added := sorted({*node.attributes} - {*schema.attributes} - _READ_WITHOUT_SCHEMA):
        return f"has the attribute {added[0]!r}"
    return "has an input" if len(node.inputs) > schema.max_input else None


def without_kernels(nodes: Sequence[ir.Node], report: Report) -> Iterator[Obstacle]:
    """Why these static nodes got no kernel."""
    reasons = _reasons(report)
    for node in nodes:
        tensors = (*filter(None, node.inputs), *filter(is_read, node.outputs))
        odd = next((value.type for value in tensors if dtype_of(value) not in TYPES), None)
        if odd is not None:
            yield Obstacle.of(node, f"there is no kernel for {odd}", _PLAIN_TYPES)
        else:
            reason = reasons.get(label_of(node)) or reasons.get(str(node.outputs[0].name))
            yield Obstacle.of(node, reason or "there is no kernel for this op")


def _reasons(report: Report) -> dict[str, str]:
    """By node. A rule that would have rewritten it knows more than the kernels that it lacks."""
    rules = (event for event in report.declined if event.rule in _DECISIVE_RULES)
    return {event.node: event.reason for event in (*report.fallbacks, *rules)}
