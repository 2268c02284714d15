"""Finding what is at fault once a model is known to be wrong: a rewrite, or a compiled layer."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..graph import GraphPass
from ..report import Event, Stopped, stop_after
from . import reference
from .baseline import Baseline, Verdict
from .error import errors_of
from .inputs import Feeds
from .reference import Unverifiable

# Compiles a model, runs it wherever the whole model ran, and gives its outputs.
Runner = Callable[[onnx.ModelProto, Feeds], list[np.ndarray]]


def blame(
    passes: Sequence[GraphPass], fired: list[Event], right: Baseline, failure: Verdict
) -> str:
    """Replay ever fewer of the rewrites on a fresh model, to find the first that breaks it."""
    assert failure.sample is not None
    right = replace(right, samples=[failure.sample])

    def breaks(count: int) -> bool:
        model = right.load()
        if count:
            with suppress(Stopped), stop_after(count):
                for each in passes:
                    each.run(model.graph)
        try:
            return right.compare(model).problem is not None
        except Unverifiable:
            return False

    count = bisect_left(range(len(fired) + 1), True, key=breaks)
    if count == 0:
        return "It differs before any rewrite, so reading or writing it is at fault."
    if count > len(fired):
        return "The pass at fault records no rewrites."
    event = fired[count - 1]
    return (
        f"The rewrite at fault is {event.pass_name}.{event.rule} at node {event.node!r}; "
        f"leave it out with --disable {event.pass_name}."
    )


@dataclass(frozen=True)
class Divergence:
    """The first layer whose compiled form gives a wrong value."""

    node: str
    op_type: str
    value: str
    error: float

    def __str__(self) -> str:
        return (
            f"The first layer that diverges is {self.op_type} {self.node!r}: "
            f"{self.value!r} is off by {self.error:.3g} of its largest value."
        )


def _layers(model: ir.Model) -> list[ir.Node]:
    """The nodes that depend on an input, in order."""
    varying = {value for value in model.graph.inputs if not value.is_initializer()}
    layers = []
    for node in model.graph:
        captures = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        if captures or any(value in varying for value in node.inputs):
            varying.update(node.outputs)
            layers.append(node)
    return layers


def _cut(model: ir.Model, count: int) -> onnx.ModelProto:
    """The first `count` layers. Its outputs are all that the rest of the model would read."""
    part = model.clone()
    kept = dict.fromkeys(_layers(part)[:count])
    live = [
        value
        for node in kept
        for value in node.outputs
        if isinstance(value.type, ir.TensorType)
        and (value.is_graph_output() or any(use.node not in kept for use in value.uses()))
    ]
    part.graph.outputs.clear()
    part.graph.outputs.extend(live)
    RemoveUnusedNodesPass()(part)
    return ir.to_proto(part)


def first_divergence(
    model: ir.Model,
    feeds: Feeds,
    runner: Runner,
    tolerance: float,
    progress: Callable[[str], None] = lambda _: None,
) -> Divergence | None:
    """The first wrong layer, or None if the whole model is right.

    It compiles ever shorter starts of the model. Making every value an output would be quicker,
    but would undo the fusion that may be at fault.
    """
    layers = _layers(model)
    right, wrong = 0, len(layers) + 1  # numbers of layers
    found = None
    while wrong - right > 1:
        count = (right + wrong) // 2
        part = _cut(model, count)
        errors = errors_of(runner(part, feeds), reference.run(part, feeds))
        worst = max(errors, default=0.0)
        progress(f"layers 1 to {count} of {len(layers)}: error {worst:.3g}")
        if worst <= tolerance:
            right = count
        else:
            wrong = count
            node = layers[count - 1]
            value = part.graph.output[errors.index(worst)].name
            found = Divergence(node.name or value, node.op_type, value, worst)
    return found
