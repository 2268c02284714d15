"""Strassen's products add up pixels, channels and features, and none may harm another."""

import numpy as np
import pytest

from support import weights
from support.kernels import (
    check,
    described,
    kinds,
    model_of,
    run_kernels,
)
from tvm_ext.kernels import cost
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.strassen import Strassen


@pytest.fixture(autouse=True)
def preferred(monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1e30)


def product(x, w):
    (y,), (kernel,) = run_kernels(*model_of("y = MatMul(x, w)", {"x": x}, w=w), described())
    return y, type(kernel)


def test_random_layers(rng, cpu, monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1e30)
    channels, features = (int(rng.choice([64, 66, 90, 128, 142])) for _ in range(2))
    shape = [int(rng.integers(1, 3)), *rng.integers(11, 20, 2).tolist(), channels]
    body = f"""x = Transpose<perm=[0, 3, 1, 2]>(given)
        t = Conv<strides={rng.integers(1, 3, 2).tolist()}>(x, w, b) r = Relu(t)
        s = Add(r, t) y = Transpose<perm=[0, 2, 3, 1]>(s)"""
    w, b = weights(features, channels, 1, 1), weights(features)
    (kernel,) = check(*model_of(body, {"given": shape}, w=w, b=b), cpu)
    assert isinstance(kernel, Strassen if cpu.isa.float_vectors else Convolution)


def test_the_error_follows_each_results_own_size():
    rng = np.random.default_rng(0)
    pixel, channel, feature = (10 ** rng.uniform(-8, 8, size) for size in ((33, 1), 96, 80))
    x = (weights(33, 96) * pixel * channel).astype(np.float32)
    w = (weights(96, 80) * feature / channel[:, None]).astype(np.float32)
    y, kind = product(x, w)
    x, w = x.astype(float), w.astype(float)
    assert kind is Strassen
    assert (np.abs(y - x @ w) < 2e-6 * (np.abs(x) @ np.abs(w))).all()


def test_a_pixel_that_is_zero_or_not_finite_leaves_its_partner_alone():
    x, w = weights(32, 64), weights(64, 64)
    x[0, 5], x[3, 40], x[4], x[7] = np.nan, -np.inf, 0, 1e36
    y, kind = product(x, w)
    assert kind is Strassen
    assert not np.isfinite(y[[0, 3]]).any() and not y[4].any()
    for row in (1, 2, 5, 6, 7):
        exact = x[row].astype(float) @ w
        np.testing.assert_allclose(y[row], exact, atol=1e-5 * np.abs(exact).max())


@pytest.mark.parametrize(
    "w",
    [
        np.eye(64)[::-1],
        np.kron(np.eye(2), weights(32, 32)),
        np.where(np.eye(64), np.inf, weights(64, 64)),
    ],
    ids=["permutation", "blocks", "infinite"],
)
def test_weights_that_keep_channels_apart_are_multiplied_directly(w):
    assert product(weights(32, 64), w.astype(np.float32))[1] is Convolution


def test_odd_sizes_are_multiplied_directly():
    assert product(weights(32, 65), weights(65, 64))[1] is Convolution


def test_the_weights_grow_only_so_far(monkeypatch):
    monkeypatch.setattr(cost, "spare_bytes", lambda _: 64 * 64 * 4)
    model = model_of("t = MatMul(x, w) y = MatMul(t, w)", {"x": [32, 64]}, w=weights(64, 64))
    assert kinds(check(*model)) == [Strassen, Convolution]
