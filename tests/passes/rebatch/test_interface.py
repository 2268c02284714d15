"""Finding the axis, refusals, verification and the command."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from benchmarks.models import classifier, recurrent
from support import make_model, reference, weights
from support.batching import assert_batch_equals_singles, check_rebatch, ints, model_of
from tvm_ext.errors import TvmExtError
from tvm_ext.passes.rebatch import rebatch_model
from tvm_ext.passes.rebatch.lanes import RULES, Lane

CONV = {"w": weights(2, 1, 3, 3)}


@pytest.mark.parametrize(
    ("inputs", "body", "constants", "axes"),
    [
        ("float[1, 1, 5, 5] x", "r = Relu(x) y = Conv(r, w)", CONV, [0]),
        ("float[4, 1, 5, 5] x", "y = Conv(x, w)", CONV, [0]),
        ("float[?, 1, H, W] x", "y = Conv(x, w)", CONV, [0]),
        ("float[1, 8] x", "y = Relu(x)", {}, [0]),
        ("float[3, 4] x", "y = MatMul(w, x)", {"w": weights(2, 3)}, [1]),
        ("float[L, batch] x", "y = Relu(x)", {}, [1]),
        ("float[1, 4] x, float[1, 4] b, float s", "a = Add(x, b) y = Mul(a, s)", {}, [0, 0, None]),
        ("float[1, 4] x, float[4, 4] w", "y = MatMul(x, w)", {}, [0, None]),
    ],
)
def test_axis_is_inferred_where_one_fits(inputs, body, constants, axes):
    result = rebatch_model(model_of(inputs, body, **constants), 2)
    assert [position.axis for position in result.inputs.values()] == axes


@pytest.mark.parametrize("shape", ["1, 1, 4", "3, 1, 4", "3, 4", "A, B"])
def test_doubt_about_the_axis_is_a_question(shape):
    with pytest.raises(TvmExtError, match="--axis x:"):
        rebatch_model(model_of(f"float[{shape}] x", "y = Relu(x)"), 2)


@pytest.mark.parametrize(
    ("size", "body", "constants", "message"),
    [
        (1, "y = NonZero(x)", {}, "NonZero .*no batched form"),
        (1, "y, s, z = DynamicQuantizeLinear(x)", {}, "DynamicQuantizeLinear"),
        (1, "r = RandomNormal<shape=[1]>() y = Add(x, r)", {}, "RandomNormal .*random"),
        (1, "y = Conv(x, x)", {}, "Conv .*'W'"),
        (1, "p, y = MaxPool<kernel_shape=[2]>(x)", {}, "MaxPool .*indices"),
        (4, "y = Softmax<axis=0>(x)", {}, "Softmax .*mixes"),
        (4, "y = ReduceSum(x)", {}, "ReduceSum .*mixes"),
        (4, "y = Reshape(x, s)", {"s": ints(2, 12)}, "Reshape .*splits"),
        (4, "y = Add(x, c)", {"c": weights(4, 1, 1)}, "Add .*another constant"),
        (4, "y = Gather(x, i)", {"i": ints(3, 2, 1, 0)}, "Gather .*mixes"),
    ],
)
def test_an_op_that_cannot_be_batched_is_named(size, body, constants, message):
    model = model_of(f"float[{size}, 2, 3] x", body, **constants)
    with pytest.raises(TvmExtError, match=f"Cannot batch {message}"):
        rebatch_model(model, 2, {"x": 0}, verify=False)


def test_a_branch_that_reads_the_batch_is_refused():
    branch = "g () => (float[1, 2] r) { r = Relu(x) }"
    body = f"y = If<then_branch = {branch}, else_branch = {branch}>(c)"
    model = make_model("(float[1, 2] x, bool c) => (float[1, 2] y)", body)
    with pytest.raises(TvmExtError, match="Cannot batch If"):
        rebatch_model(model, 2)


def test_outputs_that_repeat_an_input_or_ignore_the_batch():
    signature = "(float[1, 2] x) => (float[1, 2] a, float[2] b, int64[2] s, float[1, 2] d)"
    body = "a = Identity(x) r = Relu(x) b = Squeeze(r) s = Shape(x) d = Identity(r)"
    result = check_rebatch(make_model(signature, body))
    assert [str(position) for position in result.outputs.values()] == [
        "batch on axis 0",
        "batch on a new axis 0",
        "the same for all samples",
        "batch on axis 0",
    ]


def test_a_target_computed_from_dynamic_sizes():
    body = """s = Shape(x) head = Slice(s, zero, two) t = Concat<axis=0>(head, tail)
        r = Reshape(x, t) p = Transpose<perm=[0, 2, 1, 3]>(r) y = Softmax<axis=2>(p)"""
    model = model_of("float[batch, L, 6] x", body, zero=ints(0), two=ints(2), tail=ints(2, 3))
    check_rebatch(model, draw=lambda seed: {"x": weights(1, 5, 6, seed=seed)})


def test_slice_assignment_exported_at_a_larger_batch():
    def assigning(rows):
        indices = ints(*[[[row, 0], [row, 2]] for row in rows])
        body = "u = Slice(x, one, three, one) y = ScatterND(x, i, u)"
        return model_of(f"float[{len(rows)}, 3] x", body, one=ints(1), three=ints(3), i=indices)

    assert_batch_equals_singles(assigning([0]), rebatch_model(assigning([0, 1]), 3), 3)
    with pytest.raises(TvmExtError, match=r"ScatterND .*mixes"):
        rebatch_model(assigning([1, 0]), 3, {"x": 0})


def test_a_cnn_goes_from_one_batch_to_another():
    single, four = (classifier("mobilenetv3_small", True, n, (32, 32)) for n in (1, 4))
    assert_batch_equals_singles(single, rebatch_model(four, 3), 3)


def test_verification_catches_samples_that_mix(monkeypatch):
    monkeypatch.setitem(RULES, "Softmax", lambda call: [Lane({0: -2}, [-2])])
    with pytest.raises(TvmExtError, match="Verification failed"):
        rebatch_model(model_of("float[1, 4] x", "y = Softmax<axis=0>(x)"), 2)


def command(*arguments):
    line = [sys.executable, "-m", "tvm_ext.cli", "rebatch", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def test_command_writes_the_model_and_its_states(tmp_path):
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(recurrent("LSTM", hidden=4, steps=3), source)
    before = source.read_bytes()
    done = command(source, "-o", output, "--batch", 2, "--axis", "input:1", "--expose-states")
    assert "output output [3,2,4]: batch on axis 1" in done.stdout, done.stderr
    feeds = {"input": weights(3, 2, 6), **np.load(tmp_path / "out.states.npz")}
    assert [data.shape for data in reference(onnx.load(output), feeds)][1:] == [(1, 2, 4)] * 2
    assert source.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--batch 2", "NonZero"),
        ("", "--batch"),
        ("--batch 0", "above 0"),
        ("--batch 2 --axis x", "like input:1"),
        ("--batch 2 --axis x:5", "no axis 5"),
        ("--batch 2 --axis X:0", "Did you mean 'x'"),
        ("--expose-states", "no LSTM"),
    ],
)
def test_command_refuses_and_writes_nothing(tmp_path, options, message):
    onnx.save(model_of("float[1, 4] x", "y = NonZero(x)"), tmp_path / "in.onnx")
    done = command(tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *options.split())
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]
