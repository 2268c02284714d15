"""What recent opsets changed is computed rightly, or else refused by name."""

import numpy as np
import onnx
import pytest

import tvm_ext
import tvm_ext.onnx
from support import assert_close, make_model, op_types, random_inputs, reference, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.formats.onnx_opsets import NEWEST_OPSET
from tvm_ext.graph.query import INSTALLED_OPSET
from tvm_ext.passes.simplify import SIMPLIFY

pytest.importorskip("tvm")

CRD = 'SpaceToDepth<blocksize=2, mode="CRD">'


def compiled(model, feeds):
    return tvm_ext.compile(model, threads=1).run(feeds)


def assert_compiles(model, feeds=None):
    feeds = feeds or random_inputs(model)
    assert_close(compiled(model, feeds), reference(model, feeds))


@pytest.mark.parametrize(
    "command",
    [
        tvm_ext.compile,
        tvm_ext.onnx.optimize,
        lambda model: tvm_ext.onnx.check(model, "qnn"),
        lambda model: tvm_ext.onnx.rebatch(model, 2),
    ],
)
def test_an_unknown_opset_is_refused(command):
    model = make_model("(float[1,2] x) => (float[1,2] y)", "y = Relu(x)", NEWEST_OPSET + 1)
    with pytest.raises(TvmExtError, match=f"has opset {NEWEST_OPSET + 1}, but .* {NEWEST_OPSET}"):
        command(model)


def test_space_to_depth_modes():
    signature = "(float[1,3,4,6] x) => (float[] y, float[] z)"
    assert_compiles(make_model(signature, f"y = {CRD}(x) z = SpaceToDepth<blocksize=2>(x)", 28))


def test_space_to_depth_with_no_kernel():
    assert_compiles(make_model("(double[1,3,4,6] x) => (double[] y)", f"y = {CRD}(x)", 28))


def test_floored_mod_of_floats():
    x = np.float32([5.5, -5.5, 5.5, -5.5, 6, 1e8, 1, -1, np.inf, 1])
    y = np.float32([2, 2, -2, -2, -3, 0.3, np.inf, np.inf, 2, 0])
    signature = "(float[10] x, float[10] y) => (float[10] a, float[10] b, float[10] c)"
    body = "a = Mod(x, y) b = Mod<fmod=1>(x, y) m = Mod(p, q) c = Add(m, y)"
    feeds = {"x": x, "y": y}
    with np.errstate(invalid="ignore"):
        expected = [np.mod(x, y), np.fmod(x, y), np.mod(x, y) + y]
    assert_close(compiled(make_model(signature, body, 28, p=x, q=y), feeds), expected)


@pytest.mark.parametrize(("name", "dtype"), [("int8", np.int8), ("uint32", np.uint32)])
def test_bit_shift_by_any_count(name, dtype):
    x, count = np.meshgrid([-128, -7, 0, 5, 127], [-1, 0, 3, 7, 8, 31, 32, 100])
    signature = f"({name}[8,5] x, {name}[8,5] n) => ({name}[8,5] a, {name}[8,5] b)"
    body = 'a = BitShift<direction="LEFT">(x, n) b = BitShift<direction="RIGHT">(x, n)'
    x, count = x.astype(dtype), count.astype(dtype)
    outputs = compiled(make_model(signature, body, 28), {"x": x, "n": count})
    assert_close(outputs, [x << count, x >> count])


@pytest.mark.parametrize(
    ("opset", "source", "scale", "attributes"),
    [
        (23, "float", np.float32, "<precision=10>"),
        (23, "float", np.float16, ""),
        (23, "float16", np.float16, ""),
        (23, "float16", np.float16, "<precision=1>"),
        (21, "float16", np.float16, ""),
    ],
)
def test_quantizing_in_half_precision(opset, source, scale, attributes):
    constants = {"s": scale(0.0037), "z": np.int8(3)}
    body = f"y = QuantizeLinear{attributes}(x, s, z)"
    model = make_model(f"({source}[2000] x) => (int8[2000] y)", body, opset, **constants)
    assert_compiles(model, {"x": random_inputs(model)["x"] / 4})


@pytest.mark.parametrize(
    ("shape", "attributes", "formula"),
    [
        ((4,), "transA=1", lambda a, b, c: a @ b + c),
        ((2, 3, 4), "alpha=0.5, beta=2.0", lambda a, b, c: 0.5 * a @ b + 2 * c),
        ((4, 4, 4), "transA=1, transB=1", lambda a, b, c: a.swapaxes(1, 2) @ b.T + c),
    ],
)
def test_gemm_of_any_rank(shape, attributes, formula):
    a, b, c = weights(*shape), weights(4, 4), weights(4)
    body = f"g = Gemm<{attributes}>(a, b, c) y = Mul(g, c)"
    model = make_model(f"(float{list(shape)} a) => (float[] y)", body, 29, b=b, c=c)
    expected = [formula(a, b, c) * c]
    assert_close(compiled(model, {"a": a}), expected)
    written = tvm_ext.onnx.optimize(model).model
    onnx.checker.check_model(written, full_check=True)
    # None of the ops that are left has changed since, and ONNX Runtime may lack opset 29.
    written.opset_import[0].version = 21
    assert_close(reference(written, {"a": a}), expected)


def test_a_gemm_of_matrices_stays():
    model = make_model("(float[2,4] a) => (float[] y)", "y = Gemm(a, b)", 29, b=weights(4, 3))
    assert op_types(tvm_ext.onnx.optimize(model).model) == ["Gemm"]


@pytest.mark.parametrize(("beta", "fires"), [(0.0, True), (1.0, False)])
def test_a_bias_times_zero_is_dropped(onnx_host, beta, fires):
    constants = {"b": weights(4, 3), "c": np.float32([1, np.inf, np.nan])}
    body = f"y = Gemm<beta={beta}>(a, b, c)"
    model = make_model("(float[2,4] a) => (float[2,3] y)", body, **constants)
    assert bool(onnx_host.rewrite(model, SIMPLIFY).report.fired) == fires
    assert_compiles(model)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('y = ScatterND<reduction="mean">(x, i, x)', "ScatterND node 'y': its reduction 'mean'"),
        ("q = QuantizeLinear<precision=11>(x, s) y = Cast<to=1>(q)", "another precision"),
    ],
)
def test_a_form_that_nothing_computes_is_refused(body, cause):
    constants = {"i": np.int64([[0], [0]]), "s": np.float32(0.1)}
    with pytest.raises(TvmExtError, match=cause):
        tvm_ext.compile(make_model("(float[2] x) => (float[2] y)", body, 29, **constants))


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        (
            "y = MeanVarianceNormalization<axes=[0], epsilon=0.5>(x)",
            lambda x: (x - x.mean()) / (x.std() + 0.5),
        ),
        ("w = HammingWindow<periodic=0>(n) y = Mul(x, w)", lambda x: x * np.hamming(8)),
    ],
)
def test_a_new_definition_takes_an_onnx_that_has_it(body, formula):
    model, x = make_model("(float[8] x) => (float[8] y)", body, 29, n=np.int64(8)), weights(8)
    if INSTALLED_OPSET >= 29:
        assert_close(compiled(model, {"x": x}), [formula(x).astype(np.float32)])
    else:
        with pytest.raises(TvmExtError, match="Install a newer onnx"):
            tvm_ext.compile(model)


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("y = Swish(x)", lambda x: x / (1 + np.exp(-x))),
        ("y = CumProd<reverse=1>(x, zero)", lambda x: np.cumprod(x[::-1])[::-1]),
        ("e = Expm1(x) y = Log1p(e)", lambda x: x),
        (
            "i = BitCast<to=6>(x) j = Add(i, i) y = BitCast<to=1>(j)",
            lambda x: (x.view("i") * 2).view("f"),
        ),
    ],
)
def test_a_new_op_that_has_a_kernel_takes_any_onnx(body, formula):
    model = make_model("(float[8] x) => (float[8] y)", body, 29, zero=np.int64(0))
    assert_close(compiled(model, {"x": weights(8)}), [formula(weights(8))])
