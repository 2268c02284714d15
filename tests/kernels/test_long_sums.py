"""Sums of many addends that are alike, against NumPy in double precision: ONNX Runtime drifts."""

import numpy as np
import pytest

import tvm_ext
from support import weights
from support.kernels import (
    check,
    described,
    is_attention,
    kernels_of,
    model_of,
    run_kernels,
    selected,
)
from tvm_ext.kernels import gemm, sums

LONG = 300_007


def flat(*shape, level=200.1):
    return np.full(shape, level, np.float32)


def computed(body, inputs, cpu=None, **constants):
    (y,), kernels = run_kernels(*model_of(body, inputs, **constants), cpu)
    return y, kernels


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 4 * LONG), (1,)), ((LONG, 19), (0,)), ((3001, 2, 150), (0, 2))]
)
def test_reductions(shape, axes):
    x = flat(*shape, level=0.7)
    x.flat[0] = 1.3
    wide = x.astype(float)
    expected = {
        "Sum": wide.sum(axes),
        "Mean": wide.mean(axes),
        "L1": wide.sum(axes),
        "L2": np.sqrt((wide**2).sum(axes)),
        "SumSquare": (wide**2).sum(axes),
        "LogSumExp": np.log(np.exp(wide).sum(axes)),
    }
    body = " ".join(f"y{op} = Reduce{op}<keepdims=0>(x, axes)" for op in expected)
    names = " ".join(f"y{op}" for op in expected)
    outputs, _ = run_kernels(*model_of(body, {"x": x}, names, axes=np.array(axes)))
    np.testing.assert_allclose(outputs, list(expected.values()), rtol=5e-6)


def test_softmax():
    x = flat(LONG, 3, level=0.3)
    x[0] = 1
    y, _ = computed("y = Softmax<axis=0>(x)", {"x": x})
    np.testing.assert_allclose(y.sum(0, dtype=float), 1, rtol=5e-6)


def test_attention_over_many_keys():
    keys = flat(1, 1, LONG, level=0.3)
    keys[..., 0] = 1
    body = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"
    inputs = {"q": flat(1, 2, 1, level=1), "k": keys, "v": flat(1, LONG, 3)}
    y, (kernel,) = computed(body, inputs, described(16, 32))
    assert is_attention(kernel)
    np.testing.assert_allclose(y, 200.1, rtol=2e-5)


@pytest.mark.parametrize("fixed", [False, True])
def test_a_deep_product(fixed):
    w = flat(LONG, 3, level=0.3)
    inputs, constants = ({}, {"w": w}) if fixed else ({"w": w}, {})
    y, _ = computed("y = MatMul(x, w)", {"x": flat(2, LONG), **inputs}, **constants)
    np.testing.assert_allclose(y, 200.1 * 0.3 * LONG, rtol=2e-5)


@pytest.mark.parametrize(
    ("pool", "size", "gain"),
    [
        ("AveragePool<kernel_shape=[4001, 30]>", (4002, 30), 1),
        ("AveragePool<kernel_shape=[600, 600]>", (600, 600), 1),
        ("GlobalLpPool", (600, 600), 600),
    ],
)
def test_large_pools(pool, size, gain):
    y, _ = computed(f"y = {pool}(x)", {"x": flat(1, 2, *size)})
    np.testing.assert_allclose(y, 200.1 * gain, rtol=5e-6)


@pytest.mark.parametrize("settings", ["[2, 40]", "[2, 39]", "[2, 40], pads=[1, 0, 0, 0]"])
def test_a_pool_that_is_wider_than_the_window_kernel_takes(settings):
    body = f"y = AveragePool<kernel_shape=[2, 40], strides={settings}>(x)"
    check(*model_of(body, {"x": [2, 3, 6, 80]}))


@pytest.mark.parametrize(
    ("size", "fused"), [((56, 56), True), ((500, 600), False), ((LONG,), False)]
)
def test_a_window_sums_only_a_short_mean_on_the_way(size, fused):
    body = "d = Conv<group=3>(x, w) y = GlobalAveragePool(d)"
    w = flat(3, 1, *[1] * len(size), level=0.3)
    y, kernels = computed(body, {"x": flat(1, 3, *size)}, w=w)
    np.testing.assert_allclose(y, 200.1 * 0.3, rtol=1e-5)
    assert (kernels[0].slide.summed is not None) == fused


def test_blocks_of_any_length_cover_each_addend_once(rng, cpu, monkeypatch):
    tiny = sums.SumLimits(2, int(rng.integers(2, 8)))
    monkeypatch.setattr(gemm, "PRODUCT", tiny)
    monkeypatch.setattr(sums.Sum.__init__, "__defaults__", (tiny,))
    body = """c = Conv<pads=[1, 0, 1, 0]>(x, w, b)
        p = AveragePool<kernel_shape=[9, 2], pads=[4, 0, 3, 0]>(c)
        y = ReduceL2(p, axes) z = Softmax(long)"""
    inputs = {"x": [2, 37, 13, 9], "long": [3, 1500]}
    constants = {"w": weights(5, 37, 4, 2), "b": weights(5), "axes": np.array([0, 2])}
    check(*model_of(body, inputs, "y z", **constants), cpu)


@pytest.mark.parametrize(("addends", "blocked"), [(1024, False), (1025, True)])
def test_a_short_sum_is_one_plain_loop(addends, blocked):
    model, _ = model_of("y = ReduceSum(x, axes)", {"x": [addends, 4]}, axes=np.array([0]))
    graph, _ = selected(model, described(threads=1))
    (kernel,) = kernels_of(graph)
    assert kernel.c_function().function.script().count("for ") == 1 + blocked


SPELT_OUT = """m = ReduceMean<keepdims={0}>(x, axes) xx = Mul(x, x) mm = Pow(m, two)
    p = ReduceMean<keepdims={0}>(xx, {1}) y = Sub(p, mm)"""


@pytest.mark.parametrize("keeps", [0, 1])
def test_a_variance_is_taken_around_the_mean(keeps):
    x = weights(6, 50) + 1000
    constants = {"axes": np.array([1]), "two": np.float32(2)}
    y, _ = computed(SPELT_OUT.format(keeps, "axes"), {"x": x}, **constants)
    np.testing.assert_allclose(y.ravel(), x.astype(float).var(1), rtol=1e-5)


@pytest.mark.parametrize(("axes", "exponent"), [([0], 2), ([1], 3)])
def test_what_only_looks_like_a_variance_stays(axes, exponent):
    constants = {"axes": np.array([1]), "other": np.array(axes), "two": np.float32(exponent)}
    check(*model_of(SPELT_OUT.format(0, "other"), {"x": weights(6, 6) + 3}, **constants))


@pytest.mark.parametrize(
    ("body", "outputs", "axes"),
    [
        ("y = MeanVarianceNormalization(x)", "y", (0, 2, 3)),
        ("y, mean, gain = LayerNormalization<axis=2, epsilon=0.0>(x, one)", "y gain", (2, 3)),
    ],
)
def test_norms_that_onnx_defines_by_the_mean_square(body, outputs, axes):
    x = weights(2, 3, 9, 11) + 1000
    model, feeds = model_of(body, {"x": x}, outputs, opset=17, one=flat(9, 11, level=1))
    wide = x.astype(float)
    expected = (wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)
    compiled = tvm_ext.compile(model)
    assert not compiled.report.fallbacks
    np.testing.assert_allclose(compiled.run(feeds)[0], expected, atol=1e-3)
