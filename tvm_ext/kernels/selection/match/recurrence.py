"""Matches LSTM, GRU and RNN, and writes each cell as stages of formulas."""

import inspect
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from ....graph import attribute, constant, require
from ....graph.ops import Recurrence, Trait, ops_with
from ....graph.query import is_constant, optional_operand
from ....targets import Cpu
from ...positions import positions, stored_as
from ...recurrent.cell import HIDDEN, GateWeights, Stage, variable
from ...terms import Term
from ..formulas.activations import ACTIVATIONS
from ..values import shape_of, working_type
from .anchors import anchor
from .groups import Computed, Direction, RecurrentGroup

# The positions of the ops' inputs.
_W, _R, _B, _LENGTHS, _INITIAL_H, _INITIAL_C, _PEEPHOLES = range(1, 8)

Activation = Callable[[Term], Term]
_GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "n"}
_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{name.lower(): function for name, function in ACTIVATIONS.items()},
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: (x * beta).apply("tanh") * alpha,
}
_CELL = "c"


@anchor(*ops_with(Trait.RECURRENT))
def _recurrent(node: ir.Node, cpu: Cpu) -> RecurrentGroup:
    parameters = [optional_operand(node, index) for index in (_W, _R, _B, _PEEPHOLES)]
    recurrence = Recurrence.of(node)
    directions = tuple(
        Direction(
            reverse=recurrence.runs_backwards(side),
            stages=_stages(node, functions),
            gates=_gates(node, side),
            vectors=_peepholes(node, side),
        )
        for side, functions in enumerate(_activations(node, shape_of(node.inputs[_W])[0]))
    )
    initial = {HIDDEN: optional_operand(node, _INITIAL_H)}
    if node.op_type == "LSTM":
        initial[_CELL] = optional_operand(node, _INITIAL_C)
    return RecurrentGroup(
        node=node,
        directions=directions,
        computed=Computed(*(None if is_constant(value) else value for value in parameters)),
        fed=tuple(_GATES[node.op_type]),
        initial=initial,
        lengths=optional_operand(node, _LENGTHS),
        batch_first=recurrence.batch_first,
    )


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
    if node.op_type == "LSTM":
        return _lstm(node, *functions)
    if node.op_type == "GRU":
        return _gru(node, *functions)
    new = functions[0](_clipped(node, _variable(node, "n")))
    return (Stage(HIDDEN, gates=("n",), writes=((HIDDEN, new),)),)


def _variable(node: ir.Node, name: str) -> Term:
    return variable(name, working_type(node.inputs[0]))


def _clipped(node: ir.Node, x: Term) -> Term:
    limit = attribute(node, "clip")
    return x if limit is None else x.clip(-limit, limit)


def _lstm(node: ir.Node, f: Activation, g: Activation, squash: Activation) -> tuple[Stage, ...]:
    def gate(name: str, state: Term) -> Term:
        total = _variable(node, name)
        if optional_operand(node, _PEEPHOLES) is not None:
            total += state * _variable(node, f"peep_{name}")
        return f(_clipped(node, total))

    c = _variable(node, _CELL)
    admit = gate("i", c)
    retain = admit.like(1) - admit if attribute(node, "input_forget", 0) else gate("f", c)
    c = retain * c + admit * g(_clipped(node, _variable(node, "g")))
    h = gate("o", c) * squash(c)
    return (Stage(HIDDEN, gates=tuple("iofg"), writes=((_CELL, c), (HIDDEN, h))),)


def _gru(node: ir.Node, f: Activation, g: Activation) -> tuple[Stage, ...]:
    h = _variable(node, HIDDEN)
    update = f(_clipped(node, _variable(node, "z")))
    reset = f(_clipped(node, _variable(node, "r")))

    def blend(update: Term, content: Term) -> Term:
        fresh = g(_clipped(node, content))
        return fresh + update * (h - fresh)

    if attribute(node, "linear_before_reset", 0):
        new = blend(update, _variable(node, "n") + reset * _variable(node, "recalled"))
        gates = ("z", "r", "recalled")
        return (Stage(HIDDEN, gates=gates, writes=((HIDDEN, new),), input_gates=("n",)),)
    new = blend(_variable(node, "update"), _variable(node, "n"))
    return (
        Stage(HIDDEN, gates=("z", "r"), writes=(("update", update), ("reset", reset * h))),
        Stage("reset", gates=("n",), writes=((HIDDEN, new),)),
    )


def _parameter(node: ir.Node, index: int, side: int) -> np.ndarray | None:
    """One direction's part of an input, or its positions if it is computed."""
    value = optional_operand(node, index)
    if value is None:
        return None
    data = constant(value)
    whole = positions(shape_of(value)) if data is None else data
    return stored_as(whole[side], working_type(value))


def _gates(node: ir.Node, side: int) -> dict[str, GateWeights]:
    names = _GATES[node.op_type]
    w, r, b = (_parameter(node, index, side) for index in (_W, _R, _B))
    assert w is not None and r is not None
    count, hidden = len(names), r.shape[-1]
    w, r = (each.reshape(count, hidden, -1) for each in (w, r))
    if b is None:
        b = np.zeros(2 * count * hidden, working_type(node.inputs[0]).numpy)
    biases = b.reshape(2, count, hidden)
    gates = {name: GateWeights(w[i].T, r[i].T, biases[:, i]) for i, name in enumerate(names)}
    if node.op_type == "GRU" and attribute(node, "linear_before_reset", 0):
        # The reset gate scales the state's part of the content, so that is a gate of its own.
        content = gates["n"]
        input_bias, state_bias = content.bias
        none = np.zeros_like(input_bias)
        gates["n"] = content._replace(bias=np.stack([input_bias, none]))
        gates["recalled"] = content._replace(
            of_input=np.zeros_like(content.of_input), bias=np.stack([none, state_bias])
        )
    return gates


def _peepholes(node: ir.Node, side: int) -> dict[str, np.ndarray]:
    given = _parameter(node, _PEEPHOLES, side)
    if given is None:
        return {}
    return {f"peep_{gate}": vector for gate, vector in zip("iof", given.reshape(3, -1))}
