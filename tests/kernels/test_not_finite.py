"""An infinity or a NaN reaches the results that it does in a direct product, and no others."""

import numpy as np
import pytest

from support import reference, weights
from support.kernels import (
    described,
    kernels_of,
    kinds,
    model_of,
    run_kernels,
    selected,
)
from tvm_ext.codegen.build import build
from tvm_ext.dtypes import BFLOAT16, FLOAT32
from tvm_ext.kernels.access import Strided, fill
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.dot import Dot
from tvm_ext.kernels.matmul import MatMul
from tvm_ext.kernels.selection import numbers
from tvm_ext.kernels.strassen import Strassen
from tvm_ext.kernels.tir import Builder
from tvm_ext.kernels.winograd import Winograd

LARGEST = np.finfo(np.float32).max


@pytest.fixture
def transformed(monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1e30)


def spoiled(rng, *shape):
    x = (3 * rng.standard_normal(shape) + 1).astype(np.float32)
    x.flat[rng.choice(x.size, 4, replace=False)] = np.inf, -np.inf, np.nan, np.inf
    return x


def agree(model, feeds, cpu=None, **options):
    """Returns the class of each kernel."""
    (y,), kernels = run_kernels(model, feeds, cpu, **options)
    (expected,) = reference(model, feeds)
    finite = np.isfinite(expected)
    assert finite.any() and not finite.all()
    np.testing.assert_allclose(y, expected, rtol=0, atol=2e-5 * np.abs(expected[finite]).max())
    return kinds(kernels)


def with_tiny_ones(w):
    """About one in each row and column. Their signs do not survive a transform."""
    w.flat[:: w[0].size + 1] = np.sign(w.flat[:: w[0].size + 1]) * 1e-8
    return w


def test_winograd(rng, cpu, transformed):
    channels, features = int(rng.choice([16, 21])), int(rng.choice([16, 19, 75]))
    x = spoiled(rng, 2, channels, *rng.integers(7, 15, 2))
    w = with_tiny_ones(weights(features, channels, 3, 3))
    w[3] = 0
    body = f"t = Conv<pads={rng.integers(0, 3, 4).tolist()}>(x, w, b) y = LeakyRelu(t)"
    assert agree(*model_of(body, {"x": x}, w=w, b=weights(features)), cpu)[0] is Winograd


def test_strassen(rng, cpu, transformed):
    channels, features = (int(rng.choice([64, 90, 142])) for _ in range(2))
    w = with_tiny_ones(weights(channels, features))
    w *= (10 ** rng.uniform(-1, 1, (channels, 1))).astype(np.float32)
    inputs = {"x": spoiled(rng, 33, channels), "residual": [33, features]}
    body = "t = Gemm(x, w, b) y = Add(t, residual)"
    kernels = agree(*model_of(body, inputs, w=w, b=weights(features)), cpu)
    assert kernels == [Strassen if cpu.isa.float_vectors else Convolution]


def test_every_place_in_a_tile_raises_the_alarm(cpu, transformed):
    x, w = weights(1, 16, 7, 7), weights(19, 16, 3, 3)
    graph, report = selected(model_of("y = Conv(x, w)", {"x": x}, w=w)[0], cpu)
    assert isinstance(kernels_of(graph)[0], Winograd)
    compiled = build(graph, cpu, report)
    for row, column in np.ndindex(7, 7):
        one = x.copy()
        one[0, 5, row, column] = -np.inf
        windows = np.lib.stride_tricks.sliding_window_view(one, (3, 3), (2, 3))
        expected = np.einsum("ncyxij,fcij->nfyx", windows, w)
        np.testing.assert_allclose(compiled.run({"x": one})[0], expected, atol=1e-3)


@pytest.mark.parametrize("size", [LARGEST, LARGEST / 30, 1e25])
def test_a_huge_value_neither_overflows_nor_drowns_its_tile(size, transformed):
    x, w = weights(1, 16, 12, 12), weights(16, 16, 3, 3) / 100
    x[0, 2, 5, 5:7] = size, -size
    model, feeds = model_of("y = Conv(x, w)", {"x": x}, w=w)
    (y,), kernels = run_kernels(model, feeds, described())
    (bound,) = reference(*model_of("y = Conv(x, w)", {"x": np.abs(x)}, w=np.abs(w) + 0.01))
    assert isinstance(kernels[0], Winograd)
    assert (np.abs(y - reference(model, feeds)[0]) < 1e-5 * bound).all()


def test_transposed_convolution(rng, cpu):
    rank, groups = int(rng.choice([1, 2, 2])), int(rng.choice([1, 2, 4]))
    kernel, strides, dilations = (rng.integers(1, most, rank).tolist() for most in (6, 4, 4))
    x = spoiled(rng, 2, 4, *[9] * rank)
    body = f"y = ConvTranspose<strides={strides}, dilations={dilations}, group={groups}>(x, w, b)"
    features = int(rng.choice([1, 5]))
    w, b = weights(4, features, *kernel), weights(features * groups)
    agree(*model_of(body, {"x": x}, w=w, b=b), cpu)


@pytest.mark.parametrize(("kernel", "convolutions"), [(1, 1), (2, 1), (3, 4), (4, 1)])
def test_only_phases_with_the_same_taps_share_a_convolution(kernel, convolutions):
    x, w = spoiled(np.random.default_rng(0), 1, 3, 9, 9), weights(3, 5, kernel, kernel)
    model = model_of("y = ConvTranspose<strides=[2, 2]>(x, w)", {"x": x}, w=w)
    assert agree(*model).count(Convolution) == convolutions


@pytest.mark.parametrize("pad", [0, 1])
def test_a_gate(pad):
    x, gate = weights(3, 13, 9, 9), weights(3, 13, 1, 1)
    x[0, 1, 2, 3], gate[1, 4] = np.inf, -np.inf
    body = f"g = Mul(x, gate) y = Conv<pads={[pad] * 4}>(g, w)"
    assert agree(*model_of(body, {"x": x, "gate": gate}, w=weights(5, 13, 1, 1)))[0] is Convolution


@pytest.mark.parametrize(("channels", "groups"), [(1, 19), (4, 5), (3, 3), (19, 1)])
def test_groups_and_spare_lanes(channels, groups):
    width = channels * groups
    x = spoiled(np.random.default_rng(0), 1, width, 11, 11)
    body = f"y = Conv<group={groups}, pads=[1, 1, 1, 1], strides=[1, 2]>(x, w)"
    agree(*model_of(body, {"x": x}, w=weights(width, channels, 3, 3)))


def test_attention():
    rng = np.random.default_rng(0)
    inputs = {"q": spoiled(rng, 5, 19, 7) / 9, "k": [5, 7, 21], "v": spoiled(rng, 5, 21, 9)}
    body = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"
    assert agree(*model_of(body, inputs)) == [MatMul]


def test_a_norm_that_is_nan_is_not_taken_for_zero():
    x = spoiled(np.random.default_rng(0), 9, 9)
    agree(*model_of("y = LpNormalization(x)", {"x": x}))


@pytest.fixture
def bfloat_pairs(monkeypatch):
    """The data layout of `vdpbf16ps` and `bfdot`, with the instruction written out."""
    monkeypatch.setattr(
        numbers, "bfloat_dots", lambda _: [Dot(BFLOAT16, BFLOAT16, FLOAT32, depth=2)]
    )


@pytest.mark.parametrize("last", ["Identity(t)", "Conv<group=8>(t, d)"])
def test_bfloat_pairs_with_an_odd_channel(last, bfloat_pairs, monkeypatch):
    scratch = Builder.scratch

    def full_of_nan(b, dtype, size):
        memory = scratch(b, dtype, size)
        if dtype is BFLOAT16:
            fill(b, [size], Strided(memory, [1]), np.nan, lanes=1)
        return memory

    monkeypatch.setattr(Builder, "scratch", full_of_nan)
    x, w, d = (np.round(3 * weights(*s)) for s in ((1, 6, 6, 5), (8, 5, 1, 1), (8, 1, 3, 3)))
    x.view(np.uint32)[0, 0, 0, 0] = 0xFFFFFFFF  # a NaN that rounding would carry to zero
    body = f"p = Transpose<perm=[0, 3, 1, 2]>(x) t = Conv(p, w) y = {last}"
    agree(*model_of(body, {"x": x}, w=w, d=d), precision="bf16")
