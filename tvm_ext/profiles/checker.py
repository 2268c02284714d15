"""Check a graph against a profile."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx_ir as ir

from ..graph import is_op
from ..graph.cost import flops
from ..graph.query import label_of
from .entries import Budget, Entry, NodeEntry
from .facts import is_fixed, op_name
from .findings import Findings, Part, Problem
from .memory import MIB, Memory, measure
from .reading import ProfileLike, load


def check(graph: ir.Graph, profile: ProfileLike, soc: str | None = None) -> Findings:
    """List every node that breaks the profile, what would run on the CPU, and the sizes."""
    chosen = load(profile)
    chosen = replace(chosen, soc=soc) if soc else chosen
    entries = chosen.active(NodeEntry)
    nodes = [node for node in graph if not is_op(node, "Constant")]
    by_op = {op: [e for e in entries if e.covers(op)] for op in set(map(op_name, nodes))}
    problems = []
    on_cpu = set()
    for node in nodes:
        for entry in by_op[op_name(node)]:
            message = entry.violation(node)
            if message is not None:
                problems.append(_problem(entry, entry.effect, message, node, entry.repairs()))
                if entry.effect == "fallback":
                    on_cpu.add(node)

    layers = [node for node in nodes if not (node.outputs and is_fixed(node.outputs[0]))]
    parts = _partition(layers, on_cpu)
    memory = measure(graph, layers, chosen.bits)
    budget = chosen.budget
    longest = (budget and budget.layers_per_subgraph) or len(layers) or 1
    subgraphs = sum(-(-len(part.nodes) // longest) for part in parts if not part.on_cpu)
    if budget is not None:
        problems += _over_budget(budget, len(layers), subgraphs, memory)
    return Findings(
        profile=chosen.name,
        budget=budget,
        problems=problems,
        parts=parts,
        layers=len(layers),
        subgraphs=subgraphs,
        memory=memory,
    )


def _problem(
    entry: Entry, effect: str, message: str, node: ir.Node | None = None, repair: Sequence[str] = ()
) -> Problem:
    return Problem(
        node="" if node is None else label_of(node),
        op_type="" if node is None else op_name(node),
        limit=entry.name,
        effect=effect,
        message=message,
        note=entry.message,
        repair=repair,
        sdk=entry.sdk,
        source=entry.source,
        tested=entry.tested,
    )


def _partition(layers: Sequence[ir.Node], on_cpu: set[ir.Node]) -> list[Part]:
    """Put each layer in the earliest stage of its side. Even stages are the accelerator's."""
    stages: dict[ir.Node | None, int] = {}
    members: dict[int, list[ir.Node]] = defaultdict(list)
    for node in layers:
        earliest = max((stages.get(v.producer(), -1) for v in node.inputs if v), default=-1)
        is_own_side = (earliest % 2 == 1) == (node in on_cpu)
        stages[node] = earliest if is_own_side else earliest + 1
        members[stages[node]].append(node)
    return [
        Part(
            on_cpu=stage % 2 == 1,
            nodes=[label_of(node) for node in nodes],
            op_types=[op_name(node) for node in nodes],
            flops=sum(flops(node) or 0 for node in nodes),
        )
        for stage, nodes in sorted(members.items())
    ]


def _over_budget(budget: Budget, layers: int, subgraphs: int, memory: Memory) -> Iterable[Problem]:
    for used, allowed, what in (
        (layers, budget.layers, "layers"),
        (subgraphs, budget.subgraphs, "subgraphs"),
        (memory.peak_bytes / MIB, budget.activation_mib, "MiB of live activations"),
        (memory.weight_bytes / MIB, budget.weight_mib, "MiB of weights"),
    ):
        if allowed is not None and used > allowed:
            yield _problem(budget, "error", f"needs {used:.6g} {what}, and has {allowed:g}")
