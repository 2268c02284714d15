"""The states of recurrent layers as inputs and outputs, so that a stream can be fed in chunks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Editor, dtype_of
from tvm_ext.graph.ops import Recurrence, Trait, has_trait
from tvm_ext.graph.query import operand, optional_operand

from .follow import dependents
from .single import fixed_contents
from .sizes import is_static, read_shape

_FIRST_STATE_INPUT = 5


@dataclass(frozen=True)
class State:
    """A recurrent layer's state.

    Feed `initial` to `input` with the first chunk, and from then on the last `output`.
    """

    input: str
    output: str
    initial: np.ndarray
    axis: int  # of the recurrent op's own batch


def expose(graph: ir.Graph) -> list[State]:
    """Make an input and an output of each state."""
    layers = _layers(graph)
    if not layers:
        raise TvmExtError("The model has no LSTM, GRU or RNN, so leave out --expose-states.")
    edit = Editor(graph)
    fed = dependents(graph, graph.inputs)
    return [
        state
        for number, node in enumerate(layers)
        for state in _expose_layer(node, f"{node.op_type.lower()}{number}", edit, fed)
    ]


def _layers(graph: ir.Graph) -> list[ir.Node]:
    return [node for node in graph if has_trait(node, Trait.RECURRENT)]


def _state_letters(node: ir.Node) -> str:
    """The names of the layer's states: hidden, and for an LSTM its cell."""
    return "hc" if node.op_type == "LSTM" else "h"


def _expose_layer(node: ir.Node, stem: str, edit: Editor, fed: set[ir.Value]) -> Iterator[State]:
    def refusal(reason: str) -> TvmExtError:
        label = node.name or stem
        return TvmExtError(f"Cannot expose the states of {node.op_type} {label!r}: {reason}.")

    course = Recurrence.of(node)
    if course.direction != "forward":
        raise refusal("it reads the sequence backwards, so chunks cannot equal the whole")
    sequence, recurrence = (read_shape(operand(node, index)) for index in (0, 2))
    axis = course.batch_axis
    if sequence is None or recurrence is None or not is_static((sequence[axis], recurrence[2])):
        raise refusal("their size is unknown; fix the input shapes with --shape")
    shape = [1, 1, recurrence[2]]
    shape[axis] = sequence[axis]
    letters = _state_letters(node)
    # Graphs lifted from TVM hold no recurrent op, so no host needs this node left as it was.
    node.resize_inputs(max(len(node.inputs), _FIRST_STATE_INPUT + len(letters)))
    node.resize_outputs(1 + len(letters))
    node.outputs[0].name = node.outputs[0].name or ""

    for offset, letter in enumerate(letters):
        old = optional_operand(node, _FIRST_STATE_INPUT + offset)
        final = node.outputs[1 + offset]
        final.type = operand(node, 0).type
        final.shape = ir.Shape(shape)
        if not final.is_graph_output():
            final.name = edit.fresh_name(f"{stem}_final_{letter}")
            edit.graph.outputs.append(final)
        if old in fed:
            continue  # The caller already gives this state.
        initial = np.zeros(shape, dtype_of(final)) if old is None else fixed_contents(old)
        if initial is None:
            raise refusal("their values are not known; fix the input shapes with --shape")
        name = edit.fresh_name(f"{stem}_initial_{letter}")
        new = ir.Value(name=name, type=final.type, shape=ir.Shape(shape))
        edit.graph.inputs.append(new)
        edit.begin(node)
        edit.rewire(node, _FIRST_STATE_INPUT + offset, new)
        yield State(name, str(final.name), initial, axis)


def are_exposed(graph: ir.Graph) -> bool:
    fed = dependents(graph, graph.inputs)
    layers = _layers(graph)
    return bool(layers) and all(
        optional_operand(node, _FIRST_STATE_INPUT + offset) in fed
        and len(node.outputs) > offset + 1
        and node.outputs[offset + 1].is_graph_output()
        for node in layers
        for offset in range(len(_state_letters(node)))
    )
