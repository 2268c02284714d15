"""Change a model's batch size, so that a batch of N gives what N single runs give."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from tvm_ext.errors import TvmExtError, suggest
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_opsets import restate_new_forms
from tvm_ext.graph import GraphPass
from tvm_ext.system.files import PathLike

from . import verify as verification
from .change import Axes, Batch, change_batch, check_batch, find_batch
from .states import State, are_exposed
from .vectorize import Position

__all__ = ["Position", "Rebatched", "State", "rebatch", "rebatch_model"]


def rebatch(batch: Batch, axes: Axes | None = None, expose_states: bool = False) -> GraphPass:
    """The pass that changes a graph's batch.

    `batch` is a size or a name. In `axes`, None marks an input that all samples share.
    """
    check_batch(batch, expose_states)

    def run(graph: ir.Graph) -> bool:
        if (not expose_states or are_exposed(graph)) and _has_batch(graph, axes or {}, batch):
            return False
        change_batch(graph, batch, axes or {}, expose_states)
        return True

    return GraphPass("Rebatch", run)


def _has_batch(graph: ir.Graph, axes: Axes, batch: Batch) -> bool:
    if batch is None:
        return True
    if any(batch in (value.shape or ()) for value in graph.inputs):
        # The axis may become clear once the shapes are worked out.
        with suppress(TvmExtError):
            return find_batch(graph, axes, batch)[1] == batch
    return False


@dataclass(frozen=True)
class Rebatched:
    """A model with another batch, and where that lies in each input and output."""

    model: ir.Model
    inputs: dict[str, Position]
    outputs: dict[str, Position]
    states: list[State]

    @property
    def initial_states(self) -> dict[str, np.ndarray]:
        """What to feed the exposed inputs with the first chunk."""
        return {state.input: state.initial for state in self.states}

    def to_proto(self) -> onnx.ModelProto:
        return onnx_file.to_proto(self.model)

    def save(self, path: PathLike) -> None:
        onnx_file.save(self.model, path)

    def __str__(self) -> str:
        graph = self.model.graph
        lines = [f"input  {v.name} {v.shape}: {self.inputs[str(v.name)]}" for v in graph.inputs]
        lines += [f"output {v.name} {v.shape}: {self.outputs[str(v.name)]}" for v in graph.outputs]
        lines += [f"state  feed {each.output} back into {each.input}" for each in self.states]
        return "\n".join(lines)


def rebatch_model(
    source: onnx_file.Source,
    batch: Batch,
    axes: Axes | None = None,
    expose_states: bool = False,
    shapes: Mapping[str, Sequence[int]] | None = None,
    verify: bool = True,
) -> Rebatched:
    """Rebatch an ONNX file or ModelProto, which is not altered.

    `shapes` sets input shapes first, such as the length of a chunk.
    """
    check_batch(batch, expose_states)
    model = onnx_file.load(source)
    if model.functions:
        InlinePass()(model)
        restate_new_forms(model.graph)
    if shapes:
        _set_shapes(model.graph, shapes)
    original = model.clone() if verify else None
    change = change_batch(model.graph, batch, axes or {}, expose_states)
    if original is not None:
        verification.verify(original, model, change, expose_states)
    return Rebatched(model, change.inputs, change.outputs, change.states)


def _set_shapes(graph: ir.Graph, shapes: Mapping[str, Sequence[int]]) -> None:
    """Set the inputs' shapes. Unlike loading, this may change a size that the file fixes."""
    inputs = {str(value.name): value for value in graph.inputs}
    for name, shape in shapes.items():
        if name not in inputs:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, inputs)}")
        old = inputs[name].shape
        if old is not None and len(old) != len(shape):
            raise TvmExtError(f"Input {name!r} is {old}, so its shape needs {len(old)} sizes.")
        inputs[name].shape = ir.Shape(shape)
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None
