"""LSTM, GRU and RNN: each cell as stages of formulas, and each direction as one kernel."""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from ...graph import attribute, constant, require
from ...graph.query import optional_operand
from ..elementwise import Elementwise
from ..recurrent import HIDDEN, Cell, Recurrent, Stage, variable
from ..terms import LOAD, Term
from .anchors import Group, Lower, anchor
from .lowering import Call, Lowering, constant_view, flat_constant, flat_value, new_view, shape_of
from .numbers import Numbers
from .pointwise import ACTIVATIONS
from .products import dense, require_floats
from .view import View

Activation = Callable[[Term], Term]
_GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "n"}
_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: (x * beta).apply("tanh") * alpha,
}
_PEEPHOLES = ("peep_i", "peep_o", "peep_f")
_CELL = "c"


def _activations(node: ir.Node, directions: int) -> list[list[Activation]]:
    count = len(_DEFAULTS[node.op_type])
    names = attribute(node, "activations", _DEFAULTS[node.op_type] * directions)
    require(len(names) >= count * directions, "it has too few activations")
    given = {key: list(attribute(node, f"activation_{key}", [])) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in names:
        require(name.lower() in _FUNCTIONS, f"its activation {name!r} is unknown")
        function = _FUNCTIONS[name.lower()]
        # Only the activations that take a parameter use up a value of it.
        taken = [key for key in inspect.signature(function).parameters if given.get(key)]
        functions.append(partial(function, **{key: given[key].pop(0) for key in taken}))
    return [functions[d * count : (d + 1) * count] for d in range(directions)]


def _stages(node: ir.Node, functions: list[Activation]) -> tuple[Stage, ...]:
    limit, h = attribute(node, "clip"), variable(HIDDEN)

    def clip(x: Term) -> Term:
        return x if limit is None else x.clip(-limit, limit)

    if node.op_type == "RNN":
        return (Stage(HIDDEN, ("n",), ((HIDDEN, functions[0](clip(variable("n")))),)),)
    if node.op_type == "LSTM":
        f, g, squash = functions

        def gate(name: str, state: Term) -> Term:
            peeps = optional_operand(node, 7) is not None
            return f(clip(variable(name) + (state * variable(f"peep_{name}") if peeps else 0)))

        c = variable(_CELL)
        admit = gate("i", c)
        retain = admit.like(1) - admit if attribute(node, "input_forget", 0) else gate("f", c)
        c = retain * c + admit * g(clip(variable("g")))
        return (Stage(HIDDEN, tuple("iofg"), ((_CELL, c), (HIDDEN, gate("o", c) * squash(c)))),)

    f, g = functions
    update, reset = f(clip(variable("z"))), f(clip(variable("r")))

    def blend(update: Term, content: Term) -> tuple[tuple[str, Term], ...]:
        fresh = g(clip(content))
        return ((HIDDEN, fresh + update * (h - fresh)),)

    if attribute(node, "linear_before_reset", 0):
        content = variable("n") + reset * variable("recalled")
        return (Stage(HIDDEN, ("z", "r", "recalled"), blend(update, content), ("n",)),)
    return (
        Stage(HIDDEN, ("z", "r"), (("update", update), ("reset", reset * h))),
        Stage("reset", ("n",), blend(variable("update"), variable("n"))),
    )


def _parameters(
    node: ir.Node, direction: int
) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], dict[str, np.ndarray]]:
    """By gate: the input's and the state's weights as [in, hidden], and the bias."""
    gates = _GATES[node.op_type]
    w, r, b = (constant(optional_operand(node, index)) for index in (1, 2, 3))
    assert w is not None and r is not None
    w, r = (
        each[direction].astype(np.float32).reshape(len(gates), r.shape[-1], -1) for each in (w, r)
    )
    b = np.zeros((2, *r.shape[:2])) if b is None else b[direction]
    b = b.astype(np.float32).reshape(2, *r.shape[:2])
    matrices = {gate: (w[i].T, r[i].T) for i, gate in enumerate(gates)}
    biases = {gate: b[0, i] + b[1, i] for i, gate in enumerate(gates)}
    if node.op_type == "GRU" and attribute(node, "linear_before_reset", 0):
        matrices["recalled"] = np.zeros_like(w[2].T), r[2].T
        biases["n"], biases["recalled"] = b[0, 2], b[1, 2]
    return matrices, biases


@anchor("LSTM", "GRU", "RNN", fuses=False)
def _recurrent(node: ir.Node) -> Lower:
    require_floats(node)
    fixed = [optional_operand(node, index) for index in (1, 2, 3, 7)]
    require(
        all(v is None or constant(v) is not None for v in fixed), "its weights are not constant"
    )
    directions = shape_of(node.inputs[1])[0]
    activations = _activations(node, directions)
    batch_first = attribute(node, "layout", 0)

    def lower(lowering: Lowering, group: Group) -> None:
        results = [
            _direction(lowering, node, d, _stages(node, activations[d])) for d in range(directions)
        ]
        for index, output in enumerate(node.outputs):
            if output.uses() or output.is_graph_output():
                # [time,] batch, direction, hidden
                view = _join(lowering, [each[index] for each in results])
                if index == 0:
                    view = view.transpose([1, 0, 2, 3] if batch_first else [0, 2, 1, 3])
                elif not batch_first:
                    view = view.transpose([1, 0, 2])
                lowering.views[output] = view

    return lower


def _join(lowering: Lowering, views: list[View]) -> View:
    *outer, hidden = views[0].shape
    parts = [view.reshape([*outer, 1, hidden]) for view in views]
    if len(parts) == 1:
        return parts[0]
    output, call = new_view("float32", [*outer, len(parts), hidden]), Call()
    pieces = tuple(
        lowering.piece(
            call, Term(LOAD, (), "float32", 0), [part], output.slice(-2, range(d, d + 1))
        )
        for d, part in enumerate(parts)
    )
    lowering.emit(Elementwise(lowering.cpu, pieces), call, [output.buffer])
    return output


def _direction(
    lowering: Lowering, node: ir.Node, direction: int, stages: tuple[Stage, ...]
) -> list[View]:
    """The sequence, the last hidden state and, for an LSTM, the last cell state."""

    def time_first(index: int) -> View:
        view = lowering.float_view(node.inputs[index])
        return view.transpose([1, 0, 2]) if attribute(node, "layout", 0) else view

    source, (matrices, biases) = time_first(0), _parameters(node, direction)
    length, batch, features = source.shape
    fed, hidden = tuple(_GATES[node.op_type]), shape_of(node.inputs[2])[-1]
    # A narrow input rides along in each step. A wide one is multiplied once, for all steps.
    if features > max(16, hidden // 4):
        weights = np.vstack([matrices[gate][0].T for gate in fed])
        numbers = Numbers(source, weights, np.zeros(len(weights), np.float32))
        product = new_view("float32", [length, batch, len(weights)])
        source = dense(lowering, numbers, product, lambda _, total: total)
        source, features = source.reshape([length, batch, len(fed), hidden]), 0

    call, names = Call(reserved=3), [HIDDEN, _CELL][: 1 + (node.op_type == "LSTM")]
    initial = []
    for index, name in enumerate(names, 5):
        if optional_operand(node, index) is None:
            state = constant_view(np.zeros(1, np.float32)).broadcast([batch, hidden])
        else:
            state = (
                time_first(index).slice(0, range(direction, direction + 1)).reshape([batch, hidden])
            )
        initial.append((name, call.read(state)))
    lengths, peepholes = optional_operand(node, 4), constant(optional_operand(node, 7))
    shown = bool(node.outputs[0].uses()) or node.outputs[0].is_graph_output()
    sequence = new_view("float32", [length, batch, hidden])
    cell = Cell(
        length,
        batch,
        hidden,
        features,
        direction == 1 or attribute(node, "direction") == "reverse",
        stages,
        call.read(source),
        fed,
        tuple(initial),
        () if peepholes is None else _PEEPHOLES,
        call.read(lowering.view(lengths)) if lengths else None,
        call.write(sequence) if shown else None,
    )

    def buffers(kernel: Recurrent) -> tuple[list[ir.Value], list[ir.Value]]:
        vectors = np.zeros(1) if peepholes is None else peepholes[direction]
        constants = kernel.pack(matrices), kernel.pack_bias(biases), vectors.astype(np.float32)
        sizes = [len(cell.states) * batch * hidden, sequence.size][: 1 + shown]
        return [*map(flat_constant, constants)], [flat_value("float32", size) for size in sizes]

    key = f"{node.op_type} {length}x{batch}x{features}->{hidden} in {len(stages)}"
    _, outputs = lowering.emit_best(key, Recurrent.options(lowering.cpu, cell), call, buffers)
    finals = [View(outputs[0], (batch, hidden), (hidden, 1), cell.final_offset(n)) for n in names]
    return [View.dense(outputs[-1], sequence.shape), *finals]
