"""Repairs keep squares and sums within half precision wherever the original's result is."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import assert_close, make_model, reference, weights
from support.batching import ints
from tvm_ext import profiles
from tvm_ext.formats import onnx_file
from tvm_ext.passes.repair import repair

CONSTANTS = {"two": np.float16(2), "eps": np.float16(1e-5), "one": ints(1)}
SPELT_OUT = {
    "layer norm": """m = ReduceMean<axes=AXES>(x) c = Sub(x, m) p = Pow(c, two)
        v = ReduceMean<axes=AXES>(p) e = Add(v, eps) s = Sqrt(e) y = Div(c, s)""",
    "rms norm": """p = Mul(x, x) v = ReduceMean<axes=AXES>(p) e = Add(eps, v) s = Sqrt(e)
        r = Reciprocal(s) y = Mul(x, r)""",
    "l2 norm": "n = ReduceL2<axes=AXES>(x) y = Div(x, n)",
}
OPS = [
    "y = ReduceL2<axes=[1]>(x)",
    "y = ReduceL2<axes=[2, 3], keepdims=0>(x)",
    "y = GlobalLpPool<p=3>(x)",
    "a = Abs(x) y = ReduceLogSum(a)",
    "y = ReduceLogSumExp<axes=[1]>(x)",
    "y = LpNormalization<axis=1>(x)",
    "y = ReduceMean<axes=[1, 2]>(x)",
]


def half_model(body, shape=(1, 16, 4, 4), **constants):
    signature = f"(float16{list(shape)} x) => (float16[] y)"
    used = {name: data for name, data in CONSTANTS.items() if name in body}
    return make_model(signature, body, **used, **constants)


def repaired(model, profile):
    graph = onnx_file.load(model)
    for each in repair(profile):
        each.run(graph.graph)
    return onnx_file.to_proto(graph), profiles.check(graph.graph, profile).problems


@pytest.mark.parametrize("profile", ["tidl", "snpe", "qnn"])
@pytest.mark.parametrize("axes", ["[1]", "[3]", "[2, 3]"])
@pytest.mark.parametrize("shape", [(1, 16, 4, 4), (1, 4, 2, 4, 3)])
@pytest.mark.parametrize("name", SPELT_OUT)
def test_a_spelt_out_norm_keeps_its_values(onnx_host, name, shape, axes, profile):
    model = half_model(SPELT_OUT[name].replace("AXES", axes), shape)
    for scale in (1e-3, 100, 1000):
        feeds = {"x": (weights(*shape) * scale).astype(np.float16)}
        onnx_host.rewrite(model, repair(profile), feeds, tolerance=1e-2)


@pytest.mark.parametrize("name", SPELT_OUT)
def test_it_is_repaired_all_the_same(name):
    model = half_model(SPELT_OUT[name].replace("AXES", "[1]"))
    assert profiles.check(onnx_file.load(model).graph, "tidl").problems
    assert not repaired(model, "tidl")[1]


@pytest.mark.parametrize("profile", ["tidl", "snpe", "qnn"])
@pytest.mark.parametrize("body", OPS)
def test_a_compound_op_keeps_its_values(onnx_host, body, profile):
    for scale in (1e-4, 1000):
        feeds = {"x": (weights(1, 16, 4, 4) * scale).astype(np.float16)}
        onnx_host.rewrite(half_model(body), repair(profile), feeds, tolerance=1e-2)


@pytest.mark.parametrize(
    ("body", "profile", "size"),
    [
        ("y = ReduceL2<axes=[1]>(x)", "tidl", 1000),
        ("y = ReduceL2<axes=[1]>(x)", "tidl", 0),
        ("y = ReduceLogSum<axes=[1]>(x)", "tidl", 30000),
        ("y = Mean(x, x, x)", "qnn", 30000),
        ("y = Gemm<alpha=0.125, transB=1>(x, x)", "qnn", 200),
    ],
)
def test_no_step_overflows_on_a_device_that_rounds_each(body, profile, size):
    model, feeds = half_model(body, (2, 8)), {"x": np.full((2, 8), size, np.float16)}
    result, problems = repaired(model, profile)
    assert not problems
    assert result.graph.node[-1].op_type != model.graph.node[0].op_type
    assert_close(ReferenceEvaluator(result).run(None, feeds), reference(model, feeds), 1e-2)


def test_a_sum_of_too_many_terms_is_declined(onnx_host):
    result = onnx_host.rewrite(half_model("y = LogSoftmax(x)", (1, 70000)), repair("tidl"))
    assert any("could overflow" in event.reason for event in result.report.declined)
