"""The steps of a change of batch, in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph.rules import rewrite
from tvm_ext.report import Event, record

from ..simplify import folding
from .axes import batch_axes, fed_inputs
from .follow import BatchPlace
from .single import bind_to_one, shrink_to_one, split_samples, work_out_shapes
from .sizes import read_shape, symbol
from .spell_out import spell_out
from .states import State, expose
from .vectorize import Position, Vectorizer

Batch = int | str | None
Axes = Mapping[str, int | None]


@dataclass(frozen=True)
class Change:
    """What a change of batch did to a graph."""

    batch: int | str
    inputs: dict[str, Position]
    outputs: dict[str, Position]
    states: list[State]
    old_batch: int
    old_outputs: list[BatchPlace | None]  # where a batch above 1 lay


def check_batch(batch: Batch, expose_states: bool) -> None:
    is_size = isinstance(batch, int | np.integer) and not isinstance(batch, bool) and batch > 0
    is_name = isinstance(batch, str) and batch.isidentifier()
    if not (is_size or is_name or (batch is None and expose_states)):
        raise TvmExtError(
            f"Cannot use {batch!r} as a batch. Give a size above 0, or a name such as N."
        )


def find_batch(graph: ir.Graph, given: Axes, batch: Batch) -> tuple[dict[ir.Value, int], int | str]:
    """The inputs' batch axes, and their size or name today."""
    axes = batch_axes(graph, given, batch)
    sizes = {(read_shape(value) or ())[axis] for value, axis in axes.items()}
    size = sizes.pop()
    # Axes that disagree, as 1 and a name do, have no size that a caller could ask to keep.
    if sizes:
        return axes, ""
    return axes, size if isinstance(size, int) else size.name


def change_batch(graph: ir.Graph, batch: Batch, given: Axes, expose_states: bool) -> Change:
    """Change the batch in place. A batch of None keeps the size."""
    work_out_shapes(graph)
    axes, today = find_batch(graph, given, batch)
    old_batch = today if isinstance(today, int) else 1
    batch = batch or today or 1
    bind_to_one(graph, axes)
    if any(symbol(str(batch)) in (read_shape(value) or ()) for value in graph.inputs):
        raise TvmExtError(f"The model already has a size named {batch!r}. Choose another name.")
    states = expose(graph) if expose_states else []
    by_name = {value.name: value for value in graph.inputs}
    for state in states:
        if state.initial.shape[state.axis] != old_batch:
            raise TvmExtError(
                f"Cannot expose {state.input!r}: the layer's batch is not the model's batch."
            )
        axes[by_name[state.input]] = state.axis

    spell_out(graph, axes)
    old_outputs: list[BatchPlace | None] = [None] * len(graph.outputs)
    if old_batch > 1:
        old_outputs = shrink_to_one(graph, axes, old_batch)
    found = Vectorizer(graph, symbol(batch) if isinstance(batch, str) else int(batch)).run(axes)
    rewrite(graph, "Rebatch", [folding.remove_dead_node])

    inputs = {str(value.name): Position(axes.get(value)) for value in fed_inputs(graph)}
    outputs = {str(value.name): position for value, position in zip(graph.outputs, found)}
    for name, position in outputs.items():
        record(Event("Rebatch", "vectorize", name, "fired", str(position)))
    states = [_for_batch(state, old_batch, batch) for state in states]
    return Change(batch, inputs, outputs, states, old_batch=old_batch, old_outputs=old_outputs)


def _for_batch(state: State, old_batch: int, batch: int | str) -> State:
    """The state with its initial value in the new batch. A named batch gets that of one sample."""
    if batch == old_batch:
        return state
    first, *others = split_samples(state.initial, BatchPlace(state.axis), old_batch)
    if any(not np.array_equal(first, other) for other in others):
        raise TvmExtError(
            f"Cannot change the batch: {state.input!r} starts from another value for each sample."
        )
    return replace(state, initial=first.repeat(1 if isinstance(batch, str) else batch, state.axis))
