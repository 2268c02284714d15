"""Random ops: their distributions, and who decides their values."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tvm_ext
from support import make_model
from tvm_ext import TvmExtError
from tvm_ext.runtime.standalone import save_standalone

COUNT = 200_003
NOISE = 5 / COUNT**0.5  # five standard errors
PAIR = make_model(
    "(float[3,999] x) => (float[3,999] a, float[3,999] b, float[3,999] c)",
    "a = RandomNormalLike(x) b = RandomNormalLike(x) c = RandomNormalLike<seed=1.5>(x)",
)
ZEROS = {"x": np.zeros((3, 999), np.float32)}


def drawn(body, result="float", **constants):
    model = tvm_ext.compile(make_model(f"() => ({result}[] y)", body, 22, **constants))
    model.seed(0)
    return model.run({})[0]


@pytest.mark.parametrize(("code", "name"), [(1, "float"), (10, "float16"), (11, "double")])
def test_uniform(code, name):
    y = drawn(f"y = RandomUniform<shape=[{COUNT}], low=-1.0, high=3.0, dtype={code}>()", name)
    assert y.min() >= -1 and y.max() < 3
    shares = np.histogram(y.astype(float), 8, (-1, 3))[0] / COUNT
    np.testing.assert_allclose(shares, 1 / 8, atol=NOISE / 2)
    for lag in (1, 1024):
        assert abs(np.corrcoef(y[lag:].astype(float), y[:-lag].astype(float))[0, 1]) < NOISE


def test_normal():
    z = (drawn(f"y = RandomNormal<shape=[{COUNT}], mean=5.0, scale=2.0>()").astype(float) - 5) / 2
    moments = [np.mean(z**power) for power in (1, 2, 3, 4)]
    assert (np.abs(np.subtract(moments, [0, 1, 0, 3])) < NOISE * np.array([1, 1.5, 4, 10])).all()


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.3, 1]), (COUNT, 1))
    y = drawn("y = Bernoulli(p)", p=chances)
    assert not y[:, 0].any() and y[:, 2].all() and abs(y[:, 1].mean() - 0.3) < NOISE


def test_multinomial():
    chances = np.float32([[0, 0.1, 0.6, 0.3, 0], [1, 0, 0, 0, 0]])
    with np.errstate(divide="ignore"):
        y = drawn(f"y = Multinomial<sample_size={COUNT}>(x)", "int32", x=np.log(chances) + 200)
    shares = np.stack([np.bincount(row, minlength=5) for row in y]) / COUNT
    np.testing.assert_allclose(shares, chances, atol=NOISE)
    assert not shares[chances == 0].any()


def test_dropout_drops_only_in_training():
    signature = f"(float[{COUNT}] x, bool t) => (float[] y, bool[] m)"
    model = tvm_ext.compile(make_model(signature, "y, m = Dropout(x, r, t)", r=np.float32(0.2)))
    x = np.full(COUNT, 4, np.float32)
    y, mask = model.run({"x": x, "t": np.array(True)})
    assert abs(mask.mean() - 0.8) < NOISE and (y == 5 * mask).all()
    y, mask = model.run({"x": x, "t": np.array(False)})
    assert mask.all() and (y == x).all()


def test_each_node_and_each_run_draws_anew():
    model = tvm_ext.compile(PAIR)
    draws = [*model.run(ZEROS), *model.run(ZEROS)]
    others = np.corrcoef(np.reshape(draws, (6, -1))) - np.eye(6)
    assert np.abs(others).max() < 0.12
    assert [spec.name for spec in model.inputs] == ["x"]


def test_a_seed_repeats_the_runs_on_any_threads_and_after_saving(tmp_path):
    first = tvm_ext.compile(PAIR, threads=1)
    tvm_ext.compile(PAIR, threads=3).save(tmp_path / "net.so")
    second = tvm_ext.load(tmp_path / "net.so")
    (a, _, seeded), (other, _, same) = first.run(ZEROS), second.run(ZEROS)
    assert (a != other).any() and (seeded == same).all()
    for model in (first, second):
        model.seed(7)
    for _ in range(2):
        np.testing.assert_array_equal(first.run(ZEROS), second.run(ZEROS))
    with pytest.raises(TvmExtError, match="whole number"):
        first.seed(-1)


def test_the_command_takes_a_seed(tmp_path):
    onnx.save(PAIR, tmp_path / "net.onnx")
    command = ["run", "net.onnx", "--seed", "7", "--outputs", "y.npz"]
    subprocess.run([sys.executable, "-m", "tvm_ext.cli", *command], cwd=tmp_path, check=True)
    model = tvm_ext.compile(PAIR)
    model.seed(7)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["a"], model.run(ZEROS)[0])


def test_c_passes_the_seed_after_the_inputs(tmp_path):
    model = make_model("() => (float[1] y)", "y = RandomUniform<shape=[1]>()")
    save_standalone(tvm_ext.compile(model, threads=1), tmp_path / "net.a")
    (tmp_path / "main.c").write_text("""
    #include "net.h"
    int main(void) {
      uint64_t seeds[] = {1, 2, 1};
      float y[3];
      for (int i = 0; i < 3; i++) net_run(seeds + i, y + i);
      return !(y[0] != y[1] && y[0] == y[2]);
    }""")
    subprocess.run(
        ["cc", "-Werror", "main.c", "net.a", "-lm", "-o", "main"], cwd=tmp_path, check=True
    )
    assert subprocess.run(["./main"], cwd=tmp_path).returncode == 0
