"""Recurrent models: baked states, heads that flatten over time, and streams."""

import numpy as np
import pytest

from support import assert_close, random_inputs, reference, weights
from support.batching import (
    assert_batch_equals_singles,
    check_rebatch,
    ints,
    model_of,
)
from tvm_ext.errors import TvmExtError
from tvm_ext.passes.rebatch import rebatch, rebatch_model

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(kind, x="x", y="o", features=3, directions=1, lengths='""', layout=0, states=True):
    """The text of one layer of hidden size 4, and its constants."""
    rows, seed = 4 * GATES[kind], ord(y[0])
    constants = {
        f"{y}W": weights(directions, rows, features) / 2,
        f"{y}R": weights(directions, rows, 4, seed=1) / 2,
        f"{y}B": weights(directions, 2 * rows),
    }
    inputs = [x, *constants, lengths]
    for number in range(states * (2 if kind == "LSTM" else 1)):
        inputs.append(f"{y}S{number}")
        shape = (1, directions, 4) if layout else (directions, 1, 4)
        constants[inputs[-1]] = weights(*shape, seed=seed + number)
    direction = "bidirectional" if directions == 2 else "forward"
    settings = f'hidden_size=4, direction="{direction}", layout={layout}'
    return f"{y}, {y}h = {kind}<{settings}>({', '.join(inputs)})\n", constants


HEADS = {
    "wildcard": ("r = Reshape(q, s) l = Gather<axis=1>(r, last) y = Gemm(l, m)", (1, -1, 4), 4),
    "sequence": ("r = Reshape(q, s) y = MatMul(r, m)", (1, 5, 4), 4),
    "last_step": ("l = Gather(q, last) r = Reshape(l, s) y = Gemm(r, m)", (1, 4), 4),
    "flatten": ("r = Reshape(q, s) y = Gemm(r, m)", (1, -1), 20),
}


def lstm_with_head(name, steps=5):
    head, target, width = HEADS[name]
    text, constants = layer("LSTM")
    constants |= {"one": ints(1), "s": ints(*target), "last": np.int64(-1), "m": weights(width, 2)}
    return model_of(f"float[{steps}, 1, 3] x", f"{text} q = Squeeze(o, one) {head}", **constants)


def in_openvino(model, feeds):
    from tvm_ext.bench.engines.openvino import openvino

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    return list(compiled(feeds).to_tuple())


def compiled(model, feeds):
    import tvm_ext

    return tvm_ext.compile(model, threads=1, cache=False).run(feeds)


@pytest.mark.parametrize("head", HEADS)
def test_heads_keep_samples_apart(head):
    result = check_rebatch(lstm_with_head(head))
    assert (result.inputs["x"].axis, str(result.outputs["y"])) == (1, "batch on axis 0")


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("run", "batch"), [(in_openvino, 2), (in_openvino, "N"), (compiled, 2)])
def test_heads_hold_in_other_engines(head, run, batch):
    model = lstm_with_head(head)
    assert_batch_equals_singles(model, rebatch_model(model, batch), 2, run)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("directions", [1, 2])
def test_stacked_layers(kind, directions):
    first, a = layer(kind, directions=directions, lengths="lengths")
    second, b = layer(kind, "r", "p", 4 * directions, directions)
    body = f"{first} t = Transpose<perm=[0, 2, 1, 3]>(o) r = Reshape(t, s) {second} y = Relu(ph)"
    model = model_of("float[5, 1, 3] x", body, s=ints(5, 1, -1), lengths=np.int32([4]), **a, **b)
    assert check_rebatch(model).outputs["y"].axis == 1


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_layout(kind):
    text, constants = layer(kind, layout=1)
    model = model_of("float[1, 5, 3] x", f"{text} y = Identity(o)", **constants)
    # ONNX Runtime has no batch-first layers, so the single runs are of a time-first twin.
    swap = "Transpose<perm=[1, 0, 2]>(x)"
    body = f"t = {swap} {layer(kind, 't')[0]} y = Transpose<perm=[2, 0, 1, 3]>(o)"
    twin = model_of("float[1, 5, 3] x", body, **constants)
    assert_batch_equals_singles(twin, rebatch_model(model, 3), 3, compiled)
    assert rebatch_model(model, 2, expose_states=True).states[0].initial.shape == (2, 1, 4)


def test_each_sample_has_its_own_length():
    text, constants = layer("GRU", directions=2, lengths="n")
    model = model_of("float[5, 1, 3] x, int32[1] n", f"{text} y = Identity(oh)", **constants)
    check_rebatch(model, draw=lambda seed: random_inputs(model, seed) | {"n": np.int32([seed + 2])})
    assert rebatch_model(model, 4).inputs["n"].axis == 0


@pytest.mark.parametrize("head", ["wildcard", "last_step"])
def test_dynamic_length_stays_dynamic(head):
    model = lstm_with_head(head, steps="T")
    result = check_rebatch(model, draw=lambda seed: {"x": weights(7, 1, 3, seed=seed)})
    assert list(map(str, result.model.graph.inputs[0].shape)) == ["T", "3", "3"]


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("batch", "size"), [(None, 1), (3, 3), ("N", 2)])
def test_chunks_equal_the_whole_sequence(kind, batch, size):
    (first, a), (second, b) = layer(kind), layer(kind, "r", "p", 4, states=False)
    body = f"{first} r = Squeeze(o, one) {second} y = Squeeze(p, one)"
    model = model_of("float[6, 1, 3] x", body, one=ints(1), **a, **b)
    result = rebatch_model(model, batch, expose_states=True, shapes={"x": (2, 1, 3)})
    stream, pieces = weights(6, size, 3), []
    states = {n: np.broadcast_to(s, (1, size, 4)).copy() for n, s in result.initial_states.items()}
    for chunk in np.split(stream, 3):
        outputs = dict(zip(result.outputs, reference(result.to_proto(), {"x": chunk, **states})))
        states = {state.input: outputs[state.output] for state in result.states}
        pieces.append(outputs["y"])
    whole = [reference(model, {"x": stream[:, [n]]})[0] for n in range(size)]
    assert_close([np.concatenate(pieces)], [np.concatenate(whole, 1)])
    assert not rebatch(batch, expose_states=True).run(result.model.graph)


def test_a_backward_layer_cannot_stream():
    text, constants = layer("LSTM", directions=2)
    model = model_of("float[5, 1, 3] x", f"{text} y = Relu(o)", **constants)
    with pytest.raises(TvmExtError, match="backwards"):
        rebatch_model(model, 2, expose_states=True)
