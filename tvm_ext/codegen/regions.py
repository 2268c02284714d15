"""Joins a graph's kernels into as few calls as its other nodes allow, for a host to build.

Each region is the program that `tvm_ext.compile` would make of it: one arena, one block of weights,
and threads that start once.
"""

import itertools
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from ..graph import Editor, GraphPass, drop_unread_initializers, is_op, static_shape
from ..graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP, kernel_of
from ..graph.query import is_constant, operand, reads
from ..kernels.base import CFunction, Kernel
from ..targets import Cpu, retarget
from .embedded import Embedded, embed, weight_words
from .program import Program, plan


def join_kernels(graph: ir.Graph, cpu: Cpu) -> bool:
    """Replace all kernels by calls of `Embedded` programs. Says whether there were any."""
    ours: set[ir.Node] = set()
    for node in graph:
        follows_ours = _is_view(node) and operand(node, 0).producer() in ours
        if follows_ours or isinstance(kernel_of(node), Kernel):
            ours.add(node)
    if not ours:
        return False
    stages = _stages(graph, ours)
    ordered = sorted(graph, key=stages.__getitem__)
    graph.extend(ordered)
    joiner = _Joiner(graph, cpu)
    for _, stage in itertools.groupby(ordered, stages.__getitem__):
        if (nodes := list(stage))[0] in ours:
            joiner.join(nodes)
    return True


def _is_view(node: ir.Node | None) -> bool:
    if node is None or not is_op(node, "Reshape") or not is_constant(node.inputs[1]):
        return False
    return static_shape(node.inputs[0]) is not None and static_shape(node.outputs[0]) is not None


def _unviewed(value: ir.Value) -> ir.Value:
    """The value before any Reshape. A program takes bare memory, in whatever shape."""
    while (source := value.producer()) and _is_view(source):
        value = operand(source, 0)
    return value


def _stages(graph: ir.Graph, ours: set[ir.Node]) -> dict[ir.Node, int]:
    """The earliest stage for each node. Ours take the odd ones; the others keep their order."""
    stages: dict[ir.Node, int] = {}
    last_other = 0
    for node in graph:
        is_ours = node in ours
        sources = map(_unviewed, reads(node)) if is_ours else reads(node)
        producers = filter(None, (value.producer() for value in sources))
        stage = max((stages.get(producer, 0) for producer in producers), default=0)
        if is_ours:
            stages[node] = stage | 1
        else:
            stages[node] = last_other = max(stage + stage % 2, last_other)
    # A host would drop a call that only checks, so checks join the last stage that has results.
    checks = _only_for_checks(graph, ours)
    last = max((stages[node] for node in ours - checks), default=1)
    return stages | {node: max(stages[node], last) for node in checks}


def _only_for_checks(graph: ir.Graph, ours: set[ir.Node]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    for node in reversed(graph):
        is_private = not any(value.is_graph_output() for value in node.outputs)
        if node in ours and is_private and found.issuperset(node.successors()):
            found.add(node)
    return found


class _Joiner:
    """Replaces each region of one graph by a call."""

    def __init__(self, graph: ir.Graph, cpu: Cpu) -> None:
        self._graph, self._cpu, self._edit = graph, cpu, Editor(graph)
        # Repeated blocks of a model have the same code.
        self._functions: dict[str, CFunction] = {}
        self._programs: dict[Hashable, Embedded] = {}

    def join(self, nodes: list[ir.Node]) -> None:
        inside = set(nodes)
        results = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or not inside.issuperset(value.consumers())
        ]
        region, sources = _copied(nodes, results)
        program = plan(region, retarget.for_tvm(self._cpu), self._functions)
        weights = self._edit.constant(weight_words(program))
        self._graph.register_initializer(weights)

        inputs, name = [*sources, weights], self._edit.fresh_name("kernels")
        outputs = [_like(value) for value in results]
        call = ir.Node(KERNEL_DOMAIN, KERNEL_OP, inputs, outputs=outputs, name=name)
        call.meta.update(kernel=self._embedded(program), span=nodes[-1].meta.get("span"))
        self._graph.insert_before(nodes[0], call)
        for old, new in zip(results, outputs):
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        read = {value for node in nodes for value in reads(node)}
        self._graph.remove(nodes, safe=True)
        drop_unread_initializers(self._graph, among=read)

    def _embedded(self, program: Program) -> Embedded:
        calls = tuple((step.kernel.name, step.places, step.scratch) for step in program.steps)
        ports = tuple((port.shape, port.dtype) for port in (*program.inputs, *program.outputs))
        key = calls, ports, len(program.inputs), program.weights.size, tuple(program.faults)
        if key not in self._programs:
            self._programs[key] = embed(program, self._cpu)
        return self._programs[key]


def _like(value: ir.Value) -> ir.Value:
    const_value = value.const_value if is_constant(value) else None
    copy = ir.Value(name=value.name, shape=value.shape, type=value.type, const_value=const_value)
    copy.meta.update(value.meta)
    return copy


def _copied(
    nodes: Sequence[ir.Node], results: Sequence[ir.Value]
) -> tuple[ir.Graph, list[ir.Value]]:
    """The nodes as a graph of their own, and the values that its inputs stand for."""
    copies: dict[ir.Value, ir.Value] = {}
    sources: list[ir.Value] = []

    def copy_of(value: ir.Value) -> ir.Value:
        if value not in copies and (value := _unviewed(value)) not in copies:
            copies[value] = _like(value)
            if not is_constant(value):
                sources.append(value)
        return copies[value]

    copied = []
    for node in nodes:
        inputs = [copy_of(value) for value in reads(node)]
        copies.update((value, _like(value)) for value in node.outputs)
        outputs = [copies[value] for value in node.outputs]
        copied.append(ir.Node(node.domain, node.op_type, inputs, outputs=outputs, name=node.name))
        copied[-1].meta.update(node.meta)
    inputs, outputs = ([copies[value] for value in side] for side in (sources, results))
    return ir.Graph(inputs, outputs, nodes=copied), sources


def embed_kernels(select: GraphPass, cpu: Cpu) -> GraphPass:
    """Select kernels, and generate their code for a host's own build to carry."""
    return GraphPass(select.name, lambda graph: select.run(graph) | join_kernels(graph, cpu))
