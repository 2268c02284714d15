"""Constants that must stay where they are, because moving them would cost digits."""

import numpy as np
import pytest

import tvm_ext
from support import make_model, reference, weights
from tvm_ext.passes.simplify import SIMPLIFY

MATRIX, IMAGE = "float[8,16]", "float[1,3,6,6]"
NUMBERS = {"one": 1, "two": 2, "half": 0.5, "eps": 1e-8, "guard": 1e-6, "k": 1000, "third": 0.3}
NUMBERS |= {"mean": 47.6, "near": 4.76, "std": 1e-3, "scaled": 47600, "full": 255}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "M": weights(16, 16) / 4,
    "Large": weights(16, 16) * 250,
    "Small": weights(16, 16) / 4000,
    "Eye": np.eye(16, dtype="f"),
    "B": weights(16),
    "Ones": np.ones(16, "f"),
    "Zeros": np.zeros(16, "f"),
    "Eps": np.full(16, 1e-8, "f"),
    "Mixed": np.tile(np.float32([1e-8, 0.3]), 8),
    "Means": np.full(16, 47.6, "f"),
    "Variances": np.full(16, 1e-6, "f"),
    "W": weights(3, 3, 3, 3) / 5,
    "unit_mean": np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1),
    "unit_std": np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1),
    "pixel_mean": np.float32([123.7, 116.3, 103.5]).reshape(3, 1, 1),
    "pixel_std": np.float32([58.4, 57.1, 57.4]).reshape(3, 1, 1),
    "Fine": weights(3, 3, 3, 3) / 30,
}


def model(body, x=MATRIX):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: data for name, data in CONSTANTS.items() if name in words}
    inputs = f"{x} x" + (f", {x} z" if "z" in words else "")
    rank = ",".join("?" * (x.count(",") + 1))
    return make_model(f"({inputs}) => (float[{rank}] y)", body, **used)


def around(proto, centre, spread):
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    return {
        value.name: np.float32(centre) + np.float32(spread) * weights(*shape, seed=seed)
        for seed, value in enumerate(proto.graph.input)
    }


def reasons(result):
    return " ".join(event.reason for event in result.report.declined)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("p = Sub(one, x) y = Add(p, eps)", "absorbed"),
        ("p = Sub(one, x) y = Add(p, guard)", "absorbed"),
        ("p = Sub(x, one) q = Mul(p, third) y = Sub(q, eps)", "absorbed"),
        ("p = Sub(one, x) q = Transpose(p) y = Add(q, eps)", "absorbed"),
        ("p = Sub(one, x) q = Add(p, Mixed) y = Log(q)", "near zero"),
        ("p = Sub(one, x) q = Add(p, Mixed) y = Div(z, q)", "near zero"),
        ("p = Sub(x, one) q = Sub(z, one) r = Add(p, q) y = Add(r, eps)", "absorbed"),
        ("p = Gemm(x, Eye, Zeros) q = Sub(p, z) y = Add(q, eps)", "absorbed"),
        ("p = Gemm<beta=-1.0>(x, Eye, Ones) y = Add(p, eps)", "absorbed"),
        ("p = Sub(one, x) y = Gemm(p, Eye, Eps)", "absorbed"),
        ("p = Sub(one, x) y = BatchNormalization(p, Ones, Eps, Zeros, Ones)", "absorbed"),
    ],
)
def test_a_guard_survives(onnx_host, body, reason):
    proto = model(body)
    result = onnx_host.rewrite(proto, SIMPLIFY, around(proto, 1, 0), 1e-6)
    (got,), (want,) = (reference(each, around(proto, 1, 0)) for each in (result.model, proto))
    np.testing.assert_allclose(got, want, rtol=1e-6)
    assert reason in reasons(result)


@pytest.mark.parametrize(
    ("body", "x", "centre"),
    [
        ("p = Sub(x, mean) q = Div(p, std) y = Gemm(q, M, B)", MATRIX, 47.6),
        ("p = Sub(x, near) q = Div(p, std) y = Gemm(q, Small)", MATRIX, 4.76),
        ("p = Sub(x, near) q = Mul(p, k) r = MatMul(q, M) y = Add(r, B)", MATRIX, 4.76),
        ("p = Sub(x, mean) y = Gemm(p, M)", MATRIX, 47.6),
        ("p = Sub(x, near) y = Gemm(p, Large, B)", MATRIX, 4.76),
        ("p = Sub(x, near) q = Gemm(p, M) r = Relu(q) y = Div(r, std)", MATRIX, 4.76),
        ("p = Mul(x, k) q = Sub(p, scaled) y = Gemm(q, M, B)", MATRIX, 47.6),
        ("p = Sub(x, mean) q = Div(p, std) y = Conv(q, W)", IMAGE, 47.6),
        ("p = Sub(x, mean) q = Conv(p, W) y = Div(q, std)", IMAGE, 47.6),
        ("p = Sub(x, mean) q = Div(p, std) y = Conv<pads=[1,1,1,1]>(q, W)", IMAGE, 47.6),
        ("p = Sub(x, mean) q = Mul(p, third) r = Add(q, half) y = Mul(r, k)", MATRIX, 45.933),
        ("p = Sub(x, mean) q = Add(z, third) r = Sub(q, z) y = Add(p, r)", MATRIX, 47.6),
        ("p = Sub(x, mean) q = Sub(z, mean) y = Add(p, q)", MATRIX, 47.6),
        ("p = Sub(x, near) q = Sub(z, near) r = Add(p, q) y = Mul(r, k)", MATRIX, 4.76),
        (
            "p = BatchNormalization<epsilon=0.0>(x, Ones, Zeros, Means, Variances) y = Gemm(p, M)",
            MATRIX,
            47.6,
        ),
    ],
)
def test_a_mean_comes_off_first(host, body, x, centre):
    proto = model(body, x)
    result = host.rewrite(proto, SIMPLIFY, around(proto, centre, 1e-3), 1e-4)
    assert "cancel" in reasons(result) or "too large" in reasons(result)


def test_scales_merge_behind_a_mean(host):
    proto = model("p = Sub(x, mean) q = Mul(p, third) y = Div(q, two)")
    result = host.rewrite(proto, SIMPLIFY, around(proto, 47.6, 1e-3))
    assert result.ops == ["Sub", "Mul"]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("p = Div(x, full) q = Sub(p, unit_mean) r = Div(q, unit_std) y = Conv(r, W)", ["Conv"]),
        ("p = Sub(x, pixel_mean) q = Div(p, pixel_std) y = Conv(q, W)", ["Conv"]),
        ("p = Sub(x, pixel_mean) y = Conv(p, Fine)", ["Conv"]),
        (
            "p = Sub(x, pixel_mean) q = Div(p, pixel_std) y = Conv<pads=[1,1,1,1]>(q, W)",
            ["Add", "Conv"],
        ),
        ("p = Add(x, scaled) y = Add(p, half)", ["Add"]),
        ("p = Add(x, eps) y = Add(p, one)", ["Add"]),
    ],
)
def test_harmless_constants_still_fold(onnx_host, body, ops):
    proto = model(body, IMAGE)
    assert onnx_host.rewrite(proto, SIMPLIFY, around(proto, 120, 50)).ops == ops


@pytest.mark.parametrize(
    ("body", "centre", "spread"),
    [
        ("s = Sigmoid(x) p = Sub(one, s) q = Add(p, eps) y = Log(q)", 40, 1),
        ("p = Sub(x, mean) q = Div(p, std) y = Gemm(q, M, B)", 47.6, 1e-3),
    ],
)
def test_compiled_models_keep_the_digits(body, centre, spread):
    pytest.importorskip("tvm")
    proto = model(body)
    feeds = around(proto, centre, spread)
    (got,) = tvm_ext.compile(proto, threads=1).run(feeds)
    np.testing.assert_allclose(got, reference(proto, feeds)[0], atol=1e-4)
