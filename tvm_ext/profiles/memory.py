"""The memory that a graph needs when its layers run in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from pathlib import Path

import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import is_op, static_shape
from ..graph.ops import Trait, ops_with
from ..graph.query import is_constant, label_of, subgraphs
from ..system.files import PathLike, atomic_output

MIB = 2**20
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
# These name the same bytes again, or stand for the type that a tensor is stored in.
_VIEWS = ops_with(Trait.VIEW) | ops_with(Trait.QUANTIZES)


@dataclass(frozen=True)
class Memory:
    """The bytes that a graph needs.

    It is an estimate: a vendor's tool fuses layers, pads tensors and has scratch buffers.
    """

    bits: int
    weight_bytes: int
    live_bytes: list[int]  # while each layer runs
    peak_bytes: int
    peak_layer: str
    peak_tensors: dict[str, int]  # largest first
    unknown_tensors: list[str]  # not counted, for want of a shape


def measure(graph: ir.Graph, layers: Sequence[ir.Node], bits: int) -> Memory:
    """The memory that these layers need, with floats of this many bits.

    A tensor lives from the layer that writes it to the last that reads it or a view of it.
    """
    spans = {value: [0, 0] for value in graph.inputs}
    storage = {value: value for value in graph.inputs}
    for step, node in enumerate(layers):
        inner = (each for body in subgraphs(node) for each in body.all_nodes())
        for value in (value for reader in (node, *inner) for value in reader.inputs):
            if value in storage:
                spans[storage[value]][1] = step
        if is_op(node, *_VIEWS) and node.inputs[0] in storage:
            storage[node.outputs[0]] = storage[node.inputs[0]]
            continue
        for value in node.outputs:
            if value.name:
                storage[value] = value
                spans[value] = [step, step]
    for value in graph.outputs:
        if value in storage:
            spans[storage[value]][1] = max(len(layers) - 1, 0)

    sizes = {value: _bytes(value, bits) for value in spans}
    changes = [0] * (len(layers) + 2)
    for value, (first, last) in spans.items():
        changes[first] += sizes[value] or 0
        changes[last + 1] -= sizes[value] or 0
    live = list(accumulate(changes))[: len(layers)]
    peak = max(range(len(live)), key=live.__getitem__, default=0)
    at_peak = {str(v.name): sizes[v] or 0 for v, (a, b) in spans.items() if a <= peak <= b}
    weights = {v for node in graph.all_nodes() for v in node.inputs if v and is_constant(v)}
    return Memory(
        bits=bits,
        weight_bytes=sum(_bytes(value, bits) or 0 for value in weights),
        live_bytes=live,
        peak_bytes=max(live, default=0),
        peak_layer=label_of(layers[peak]) if layers else "",
        peak_tensors=dict(sorted(at_peak.items(), key=lambda item: -item[1])),
        unknown_tensors=[str(value.name) for value, size in sizes.items() if size is None],
    )


def _bytes(value: ir.Value, bits: int) -> int | None:
    shape = static_shape(value)
    if shape is None or not isinstance(value.type, ir.TensorType):
        return None
    dtype = value.type.dtype
    if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED):
        return None
    return -(-prod(shape) * (bits if dtype.is_floating_point() else dtype.bitwidth) // 8)


def plot(memory: Memory, path: PathLike, title: str, budget_mib: float | None = None) -> None:
    """Draw live activation memory over the layers."""
    if Path(path).suffix.lower() not in PLOT_SUFFIXES:
        raise TvmExtError(f"Cannot draw {path}. End its name with {' or '.join(PLOT_SUFFIXES)}.")
    from matplotlib.figure import Figure  # slow to load, and only a plot needs it

    live = [size / MIB for size in memory.live_bytes] or [0.0]
    peak = max(live)
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.stairs(live, fill=True, alpha=0.6)
    label = f"peak: {peak:.2f} MiB at {memory.peak_layer[-60:]}"
    axes.plot(live.index(peak) + 0.5, peak, "o", color="black", label=label)
    # A budget far above the peak would flatten the curve.
    if budget_mib is not None and budget_mib < 4 * peak:
        axes.axhline(budget_mib, color="tab:red", label=f"budget: {budget_mib:g} MiB")
    axes.set(xlabel="layer", ylabel=f"live activations at {memory.bits} bits (MiB)")
    axes.set_title(title, parse_math=False)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    with atomic_output(path) as draft:
        figure.savefig(draft)
