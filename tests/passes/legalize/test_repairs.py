"""Every repair gives the same values, leaves no problem, and changes nothing a second time."""

import random

import numpy as np
import onnx
import pytest

from benchmarks.random_graphs import random_graph
from support import make_model
from support.repair_cases import OPTIONAL, QNN, SNPE, TIDL, case, f, i, in_shape, w
from tvm_ext import profiles
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.passes.repair import repair
from tvm_ext.profiles import Limit, Profile

CASES = {"snpe": SNPE, "qnn": QNN, "tidl": TIDL}


def problems(model, profile):
    found = profiles.check(onnx_file.load(model).graph, profile).problems
    return [(problem.limit, problem.op_type, problem.message) for problem in found]


@pytest.mark.parametrize("profile, name", [(p, name) for p in CASES for name in CASES[p]])
def test_a_broken_limit_is_repaired(onnx_host, profile, name):
    model = CASES[profile][name]()
    assert problems(model, profile)
    assert problems(onnx_host.rewrite(model, repair(profile)).model, profile) == []


@pytest.mark.parametrize("name", [e.name for e in profiles.load("tidl").limits if not e.enabled])
def test_an_optional_limit_fires_only_when_enabled(onnx_host, name):
    model, profile = OPTIONAL[name](), profiles.load("tidl").enabling(name)
    assert not onnx_host.rewrite(model, repair("tidl")).report.fired
    assert problems(model, profile)
    assert problems(onnx_host.rewrite(model, repair(profile)).model, profile) == []


@pytest.mark.parametrize(
    "profile, name",
    [
        *(("snpe", name) for name in ("window attention", "pixel shuffle", "detect head")),
        *(("qnn", name) for name in ("dilated max pool", "scale")),
        *(("tidl", name) for name in ("max pool", "softmax 13", "wide pads", "sum", "slice axes")),
        *(("tidl", name) for name in ("align corners", "gather many", "deconvolution", "expand")),
    ],
)
def test_repairs_run_on_every_host(host, profile, name):
    result = host.rewrite(CASES[profile][name](), repair(profile))
    assert result.report.fired
    assert problems(result.model, profile) == []


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_values(onnx_host, seed):
    tidl = profiles.load("tidl:am62a")
    optional = random.Random(seed).sample([e.name for e in tidl.limits if not e.enabled], 6)
    for profile in ("snpe", "qnn", tidl, tidl.enabling(*optional)):
        onnx_host.rewrite(random_graph(seed), repair(profile), tolerance=1e-4)


@pytest.mark.parametrize("profile", CASES)
def test_a_graph_within_the_limits_is_untouched(host, profile):
    body = "c = Conv(x, w) r = Relu(c) p = MaxPool<kernel_shape=[2,2]>(r) y = Softmax(p)"
    assert not host.rewrite(case(body, w=w(2, 4, 3, 3))(), repair(profile)).report.fired


@pytest.mark.parametrize(
    "profile, model, ops",
    [
        ("tidl", TIDL["max pool"], "MaxPool MaxPool"),
        ("tidl", TIDL["softmax 13"], "Transpose Reshape Softmax Transpose"),
        ("tidl", TIDL["nearest"], "Resize"),
        ("tidl", TIDL["stride 4"], "Pad SpaceToDepth Conv"),
        ("tidl", case("y = Transpose<perm=[1,0,2,3]>(x)"), "Reshape"),
        ("qnn", QNN["scale"], "Reshape Mul Reshape"),
        (
            "tidl",
            case("a = Softmax<axis=1>(x) y = Softmax<axis=1>(a)"),
            "Transpose Reshape Softmax Softmax Transpose",
        ),
        ("snpe", in_shape((2, 2, 2, 2, 2), "r = Relu(a) b = Tanh(r)"), "Reshape Relu Tanh Reshape"),
    ],
)
def test_repairs_leave_no_spare_nodes(onnx_host, profile, model, ops):
    assert onnx_host.rewrite(model(), repair(profile)).ops == ops.split()


def test_a_spelt_out_layer_norm_and_gelu_stay_whole(onnx_host):
    model = case(
        """m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[-1]>(p)
        e = Add(v, one) s = Sqrt(e) n = Div(c, s)
        a = Div(n, root) b = Erf(a) d = Add(b, one) g = Mul(n, d) y = Mul(g, half)""",
        two=f(2),
        one=f(1),
        root=f(2**0.5),
        half=f(0.5),
    )()
    assert problems(model, "tidl") == problems(model, "qnn") == []
    assert not onnx_host.rewrite(model, repair("tidl")).report.fired


@pytest.mark.parametrize(
    "profile, model, reason",
    [
        ("tidl", case("y = Softmax<axis=1>(x)", "float[N,4,6,6] x"), "--shape"),
        ("tidl", case("y = ReduceMean<axes=[1]>(x)", "int32[2,3] x"), "floats only"),
        ("qnn", case('y = Einsum<equation="bcii->bci">(x)'), "diagonal"),
        ("qnn", case("p, y = MaxPool<kernel_shape=[2,2]>(x)"), "are read"),
        ("snpe", case("y = Reshape(x, s)", s=i(1, 2, 2, 6, 6)), "keep their shapes"),
    ],
)
def test_a_repair_that_cannot_be_exact_says_why(onnx_host, profile, model, reason):
    result = onnx_host.rewrite(model(), repair(profile))
    assert not result.report.fired
    assert any(reason in event.reason for event in result.report.declined)
    assert problems(result.model, profile)


def test_extreme_inputs_survive(onnx_host):
    x = np.array([-1e30, -90, -1e-20, 0, 1e-3, 90, 1e30], np.float32)
    for op, profile in (("Asinh", "qnn"), ("Softplus", "tidl"), ("LogSoftmax", "tidl")):
        model = case(f"y = {op}(x)", "float[7] x")()
        assert onnx_host.rewrite(model, repair(profile), feeds={"x": x}).report.fired


def test_repairs_that_undo_each_other_end():
    loop = Limit(name="loop", ops=["Reshape"], repair=["view_to_reshape"])
    graph = onnx_file.load(case("y = Reshape(x, s)", s=i(4, 36))()).graph
    repair(Profile("mine", [loop]))[0].run(graph)
    assert [node.op_type for node in graph] == ["Reshape"]


def test_a_misspelt_repair_gets_the_nearest_name():
    with pytest.raises(TvmExtError, match="Did you mean 'lower_rank'"):
        repair(Profile("mine", [Limit(name="a", ops=["Relu"], repair=["lower_rnak"])]))


@pytest.mark.skipif(not onnx.defs.has("Swish"), reason="this onnx has no Swish")
def test_a_swish_is_lowered_in_rank_like_any_pointwise_op(onnx_host):
    signature = "(float[2,3,2,3,2] x) => (float[2,3,2,3,2] y)"
    limit = Limit(name="rank", ops=["Swish"], require={"rank": {"max": 4}}, repair=["lower_rank"])
    passes = repair(Profile("mine", limits=[limit]))
    result = onnx_host.rewrite(make_model(signature, "y = Swish(x)", opset=24), passes)
    assert result.ops == ["Reshape", "Swish", "Reshape"]
