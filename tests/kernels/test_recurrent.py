import numpy as np
import pytest

from support import assert_close, reference, weights
from support.kernels import (
    check,
    described,
    model_of,
    run_kernels,
    selected,
)
from tvm_ext.graph.kernel_call import kernel_of
from tvm_ext.kernels.recurrent import Recurrent

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def parameters(op, directions, features, hidden):
    rows = GATES[op] * hidden
    return {
        "w": weights(directions, rows, features) / features**0.5,
        "r": weights(directions, rows, hidden, seed=1) / hidden**0.5 / 2,
        "b": weights(directions, 2 * rows) / 2,
    }


@pytest.mark.parametrize("op", GATES)
def test_every_attribute(op, rng, cpu):
    direction = rng.choice(["forward", "reverse", "bidirectional"])
    directions = 1 + int(direction == "bidirectional")
    length, batch, features, hidden = (
        int(rng.choice(n)) for n in ([1, 4, 7], [1, 3, 14], [3, 21], [5, 32, 48])
    )
    settings = [f'hidden_size={hidden}, direction="{direction}"']
    optional = {"LSTM": "input_forget=1", "GRU": "linear_before_reset=1"}
    settings += [each for each in ("clip=0.8", optional.get(op)) if each and rng.random() < 0.5]
    state = [directions, batch, hidden]
    inputs = {"x": [length, batch, features], "h": state}
    inputs["lengths"] = rng.integers(1, length + 1, batch).astype(np.int32)
    constants = parameters(op, directions, features, hidden)
    extras, outputs = ["lengths", "h"], "y yh"
    if op == "LSTM":
        constants |= {"c": weights(*state), "p": weights(directions, 3 * hidden)}
        extras, outputs = [*extras, "c", "p"], "y yh yc"
    given = ", ".join(name if rng.random() < 0.6 else '""' for name in extras)
    body = f"{outputs.replace(' ', ', ')} = {op}<{', '.join(settings)}>(x, w, r, b, {given})"
    check(*model_of(body, inputs, outputs, **constants), cpu)


@pytest.mark.parametrize(
    ("batch", "threads", "parts"), [(4, 3, 2), (6, 4, 3), (9, 4, 3), (7, 4, 4)]
)
def test_no_worker_starts_past_the_batch(batch, threads, parts, monkeypatch):
    monkeypatch.setattr(Recurrent, "cycles", lambda kernel, _: -kernel.batch_parts)
    body = "y = LSTM<hidden_size=5>(x, w, r, b)"
    model, feeds = model_of(body, {"x": [3, batch, 4]}, **parameters("LSTM", 1, 4, 5))
    kernel = check(model, feeds, described(threads=threads))[0]
    assert (kernel.batch_parts, kernel.unit_parts) == (parts, 1)


def test_other_activations():
    settings = 'activations=["HardSigmoid", "LeakyRelu", "Softsign"], activation_alpha=[0.3, 0.1]'
    body = f'"", y = LSTM<hidden_size=9, {settings}, activation_beta=[0.4]>(x, w, r, b)'
    check(*model_of(body, {"x": [5, 2, 4]}, **parameters("LSTM", 1, 4, 9)))


def test_batch_first_layout():
    """ONNX Runtime lacks this layout, so its time-first result is transposed."""
    constants = parameters("GRU", 2, 4, 9)
    body = 'y, z = GRU<hidden_size=9, direction="bidirectional", layout={}>(x, w, r, b, "", h)'
    model, feeds = model_of(body.format(0), {"x": [5, 3, 4], "h": [2, 3, 9]}, "y z", **constants)
    y, z = reference(model, feeds)
    swapped = {name: np.ascontiguousarray(x.swapaxes(0, 1)) for name, x in feeds.items()}
    outputs, _ = run_kernels(*model_of(body.format(1), swapped, "y z", **constants))
    assert_close(outputs, [y.transpose(2, 0, 1, 3), z.swapaxes(0, 1)])


def test_code_does_not_grow_with_the_sequence():
    def code_size(length):
        body = "y = LSTM<hidden_size=16>(x, w, r, b)"
        graph, _ = selected(
            model_of(body, {"x": [length, 1, 6]}, **parameters("LSTM", 1, 6, 16))[0]
        )
        (kernel,) = filter(None, map(kernel_of, graph))
        return len(kernel.c_function().function.script().splitlines())

    assert code_size(150) == code_size(15_000)
