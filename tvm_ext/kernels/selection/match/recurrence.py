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
from ...recurrent.cell import HIDDEN, GateWeights, Stage, variable
from ...terms import Term
from ..formulas.pointwise import ACTIVATIONS
from ..values import shape_of
from .anchors import anchor, require_floats
from .groups import Direction, RecurrentGroup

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
    require_floats(node)
    parameters = filter(None, (optional_operand(node, i) for i in (_W, _R, _B, _PEEPHOLES)))
    require(all(map(is_constant, parameters)), "its weights are not constant")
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
    new = functions[0](_clipped(node, variable("n")))
    return (Stage(HIDDEN, gates=("n",), writes=((HIDDEN, new),)),)


def _clipped(node: ir.Node, x: Term) -> Term:
    limit = attribute(node, "clip")
    return x if limit is None else x.clip(-limit, limit)


def _lstm(node: ir.Node, f: Activation, g: Activation, squash: Activation) -> tuple[Stage, ...]:
    def gate(name: str, state: Term) -> Term:
        total = variable(name)
        if optional_operand(node, _PEEPHOLES) is not None:
            total += state * variable(f"peep_{name}")
        return f(_clipped(node, total))

    c = variable(_CELL)
    admit = gate("i", c)
    retain = admit.like(1) - admit if attribute(node, "input_forget", 0) else gate("f", c)
    c = retain * c + admit * g(_clipped(node, variable("g")))
    h = gate("o", c) * squash(c)
    return (Stage(HIDDEN, gates=tuple("iofg"), writes=((_CELL, c), (HIDDEN, h))),)


def _gru(node: ir.Node, f: Activation, g: Activation) -> tuple[Stage, ...]:
    h = variable(HIDDEN)
    update = f(_clipped(node, variable("z")))
    reset = f(_clipped(node, variable("r")))

    def blend(update: Term, content: Term) -> Term:
        fresh = g(_clipped(node, content))
        return fresh + update * (h - fresh)

    if attribute(node, "linear_before_reset", 0):
        new = blend(update, variable("n") + reset * variable("recalled"))
        gates = ("z", "r", "recalled")
        return (Stage(HIDDEN, gates=gates, writes=((HIDDEN, new),), input_gates=("n",)),)
    new = blend(variable("update"), variable("n"))
    return (
        Stage(HIDDEN, gates=("z", "r"), writes=(("update", update), ("reset", reset * h))),
        Stage("reset", gates=("n",), writes=((HIDDEN, new),)),
    )


def _gates(node: ir.Node, side: int) -> dict[str, GateWeights]:
    names = _GATES[node.op_type]
    w, r, b = (constant(optional_operand(node, index)) for index in (_W, _R, _B))
    assert w is not None and r is not None
    count, hidden = len(names), r.shape[-1]
    w, r = (each[side].astype(np.float32).reshape(count, hidden, -1) for each in (w, r))
    biases = np.zeros(2 * count * hidden) if b is None else b[side]
    input_bias, state_bias = biases.astype(np.float32).reshape(2, count, hidden)
    gates = {
        name: GateWeights(w[i].T, r[i].T, input_bias[i] + state_bias[i])
        for i, name in enumerate(names)
    }
    if node.op_type == "GRU" and attribute(node, "linear_before_reset", 0):
        # The reset gate scales the state's part of the content, so that is a gate of its own.
        content, n = gates["n"], names.index("n")
        gates["n"] = content._replace(bias=input_bias[n])
        gates["recalled"] = GateWeights(np.zeros_like(w[n].T), content.of_state, state_bias[n])
    return gates


def _peepholes(node: ir.Node, side: int) -> dict[str, np.ndarray]:
    given = constant(optional_operand(node, _PEEPHOLES))
    if given is None:
        return {}
    vectors = given[side].astype(np.float32).reshape(3, -1)
    return {f"peep_{gate}": vector for gate, vector in zip("iof", vectors)}
