"""Checking a compiled model against ONNX Runtime, and finding the first layer that is wrong."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from . import reference
from .reference import Feeds

# Compiles a model, runs it wherever the whole model ran, and gives its outputs.
Runner = Callable[[onnx.ModelProto, Feeds], list[np.ndarray]]
# Shares by which to change the inputs. Any one of them may happen to turn no rounding over.
_NUDGES = (1e-6, -1e-6, 1e-5, -1e-5)


@dataclass(frozen=True)
class Divergence:
    node: str
    op_type: str
    value: str
    error: float

    def __str__(self) -> str:
        return (
            f"The first layer that diverges is {self.op_type} {self.node!r}: "
            f"{self.value!r} is off by {self.error:.3g} of its largest value."
        )


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected value."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return math.inf
    if want.dtype.kind in "biu" and want.dtype not in (np.int8, np.uint8):
        # Indices and masks are right or wrong; only quantized values can be near.
        return 0.0 if np.array_equal(got, want) else math.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    worst = float(np.abs(got[finite] - want[finite]).max(initial=0))
    share = worst / (float(np.abs(want[finite]).max(initial=0)) or 1.0)
    return math.inf if math.isnan(share) else share


def errors_of(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> list[float]:
    return [error_of(np.asarray(a), np.asarray(b)) for a, b in zip(got, want, strict=True)]


def _rounding_noise(model: ir.Model, feeds: Feeds) -> float:
    """How far the reference itself moves when its float inputs change in their last bits."""
    nudged = [
        {
            k: np.asarray(x * (1 + nudge), x.dtype) if x.dtype.kind == "f" else x
            for k, x in feeds.items()
        }
        for nudge in _NUDGES
    ]
    want, *moved = reference.run_each(model, [feeds, *nudged])
    errors = (error for outputs in moved for error in errors_of(outputs, want))
    return max(filter(math.isfinite, errors), default=0.0)


def default_tolerance(model: ir.Model, precision: str, feeds: Feeds) -> float:
    """Coarse arithmetic rounds differently in each layer, and the differences add up."""
    if any("Quantize" in n.op_type or "QLinear" in n.op_type for n in model.graph):
        # Later layers can magnify one value that rounds the other way.
        return max(5e-2, 2 * _rounding_noise(model, feeds))
    if precision != "fp32":
        return 5e-2
    halves = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return 1e-2 if any(v.dtype in halves for n in model.graph for v in n.outputs) else 1e-4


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
    """Bisect over ever shorter starts of the model. None if the whole of it is right.

    Making every value an output would be quicker, but would undo the fusion that may be at fault.
    """
    layers = _layers(model)
    right, wrong, found = 0, len(layers) + 1, None
    while wrong - right > 1:
        count = (right + wrong) // 2
        part = _cut(model, count)
        errors = errors_of(runner(part, feeds), reference.run(part, feeds))
        worst = max(errors, default=0.0)
        progress(f"layers 1 to {count} of {len(layers)}: error {worst:.3g}")
        if worst <= tolerance:
            right = count
        else:
            node, value = layers[count - 1], part.graph.output[errors.index(worst)].name
            wrong, found = count, Divergence(node.name or value, node.op_type, value, worst)
    return found
