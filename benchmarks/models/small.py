"""Seeded models with no published weights: recurrent layers, and one that does almost nothing."""

import numpy as np
import onnx

from .network import Network

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(
    kind: str = "LSTM", hidden: int = 128, batch: int = 1, steps: int = 150, features: int = 6
) -> onnx.ModelProto:
    """One layer over [steps, batch, features] from constant states. It returns every step."""
    net = Network()
    rows = _GATES[kind] * hidden
    spread = hidden**-0.5
    states = ["initial_h", "initial_c"] if kind == "LSTM" else ["initial_h"]
    sequence = net.op(
        kind,
        "input",
        net.weight("W", (1, rows, features), spread),
        net.weight("R", (1, rows, hidden), spread),
        net.weight("B", (1, 2 * rows), spread),
        "",
        *(net.weight(name, (1, batch, hidden), 0.5) for name in states),
        hidden_size=hidden,
        # PyTorch's GRU is this variant.
        **({"linear_before_reset": 1} if kind == "GRU" else {}),
    )
    net.op("Squeeze", sequence, np.array([1], np.int64))
    return net.model(kind.lower(), (steps, batch, features), (steps, batch, hidden))


def tiny() -> onnx.ModelProto:
    """So little work that its latency is the cost of a call."""
    net = Network()
    net.op("Relu", net.dense("input", "dense", 16, 16))
    return net.model("tiny", (1, 16), (1, 16))
