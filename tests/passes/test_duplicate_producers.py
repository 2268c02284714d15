"""DuplicateProducers, on every host."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, DeduplicateInitializersPass

from benchmarks.models import classifier
from support import make_model, weights
from tvm_ext import profiles
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.graph.cost import total_flops
from tvm_ext.passes.duplicate_producers import duplicate_producers
from tvm_ext.passes.repair import repair
from tvm_ext.passes.simplify import SIMPLIFY
from tvm_ext.profiles import Profile, SharedTensor
from tvm_ext.report import explain

SAME = "(float[1,4,6,6] x) => (float[1,4,6,6] y)"
THREE = np.float32(3)
GATE = "a = Add(t, c) r = Relu(a) y = Mul(t, r)"
CONV = {"w": weights(4, 4, 1, 1), "b": weights(4)}
NORM = {"b": weights(4), "v": np.abs(weights(4, seed=1))}


def problems(model, profile):
    return profiles.check(onnx_file.load(model).graph, profile).problems


def after_cse(model):
    loaded = onnx_file.load(model)
    DeduplicateInitializersPass()(loaded)
    CommonSubexpressionEliminationPass()(loaded)
    return ir.to_proto(loaded)


PRODUCERS = {
    "conv": ("t = Conv(x, w, b)", CONV, "Conv"),
    "bare conv": ("t = Conv(x, w)", {"w": CONV["w"]}, "Conv"),
    "bias apart": ("u = Conv(x, w) t = Add(u, b)", CONV | {"b": weights(4, 1, 1)}, "Conv"),
    "matmul": ("t = MatMul(x, w)", {"w": weights(6, 6)}, "MatMul"),
    "sigmoid": ("t = Sigmoid(x)", {}, "Sigmoid"),
}


@pytest.mark.parametrize(
    "constant", [THREE, weights(4, 1, 1), weights(6), weights(4, 1, 6)], ids=np.shape
)
@pytest.mark.parametrize("max_cost", [None, 0])
@pytest.mark.parametrize("name", PRODUCERS)
def test_no_constant_add_stays_on_a_shared_tensor(host, name, max_cost, constant):
    body, constants, op = PRODUCERS[name]
    if (name, host.name) == ("matmul", "relay"):
        op = "Reshape"  # nn.dense stands between two reshapes, and the last is the producer
    model = make_model(SAME, f"{body} {GATE}", c=constant, **constants)
    assert len(problems(model, "snpe")) == 1
    result = host.rewrite(model, duplicate_producers("snpe", max_cost=max_cost))
    assert op == "Reshape" or result.ops.count(op) == (2 if max_cost is None else 1)
    assert result.report.added_flops > 0 and result.report.added_bytes > 0
    assert not problems(result.model, "snpe")
    assert not problems(after_cse(result.model), "snpe")


@pytest.mark.parametrize(
    "signature, body, constants",
    [
        (SAME, "t = Conv(x, w, b)", CONV),
        (SAME, "t = ConvTranspose(x, w, b)", CONV),
        (SAME, "t = BatchNormalization(x, v, b, b, v)", NORM),
        (
            "(float[2,4] x) => (float[2,4] y)",
            "t = Gemm<beta=2.0>(x, w, b)",
            {"w": weights(4, 4), "b": weights(4)},
        ),
    ],
)
def test_the_copy_absorbs_the_constant(onnx_host, signature, body, constants):
    model = make_model(signature, f"{body} {GATE}", c=THREE, **constants)
    result = onnx_host.rewrite(model, duplicate_producers("snpe", max_cost=1))
    op = model.graph.node[0].op_type
    assert result.ops == [op, op, "Relu", "Mul"]


@pytest.mark.parametrize(
    "body",
    [
        "t = Relu(x) y = Add(t, c)",
        "t = Relu(x) a = Add(t, x) y = Mul(t, a)",
        "t = Relu(x) a = Mul(t, c) y = Mul(t, a)",
        "a = Add(x, c) y = Mul(x, a)",
    ],
)
def test_other_adds_are_left_alone(host, body):
    result = host.rewrite(make_model(SAME, body, c=THREE), duplicate_producers("snpe"))
    assert not result.report.fired


def test_an_output_counts_as_a_reader(host):
    signature = "(float[1,4] x) => (float[1,4] t, float[1,4] y)"
    model = make_model(signature, "t = Relu(x) y = Add(t, c)", c=THREE)
    assert "Add" not in host.rewrite(model, duplicate_producers("snpe")).ops


def test_a_random_producer_is_never_copied():
    graph = onnx_file.load(make_model(SAME, f"t = RandomNormalLike(x) {GATE}", c=THREE)).graph
    with explain() as report:
        duplicate_producers("snpe", max_cost=None).run(graph)
    assert [node.op_type for node in graph].count("RandomNormalLike") == 1
    assert "random" in str(report) and profiles.check(graph, "snpe").ok


def test_a_constant_that_rounds_is_not_folded(onnx_host):
    constants = {"w": CONV["w"], "b": np.full(4, 2**23, np.float32), "c": np.float32(-(2**23))}
    body = "t = Conv(x, w, b) a = Add(t, c) s = Sign(t) y = Mul(a, s)"
    passes = duplicate_producers("snpe", max_cost=1)
    assert onnx_host.rewrite(make_model(SAME, body, **constants), passes).ops.count("Conv") == 1


def test_integers_and_open_batches(onnx_host):
    body = "t = Abs(x) a = Add(t, c) y = Mul(t, a)"
    passes = duplicate_producers("snpe")
    integers = make_model("(int32[2,3] x) => (int32[2,3] y)", body, c=np.int32(3))
    assert onnx_host.rewrite(integers, passes).ops == ["Abs", "Sub", "Mul"]
    batch = make_model("(float[N,3] x) => (float[N,3] y)", body, c=THREE)
    assert onnx_host.rewrite(batch, passes).ops == ["Abs", "BatchNormalization", "Mul"]


@pytest.mark.parametrize("use", ["Mul(t, c)", "Div(t, c)", "Sub(c, t)", "Sub(t, c)", "Pow(t, c)"])
def test_users_name_their_own_consumers(host, use):
    mine = Profile("mine", quirks=[SharedTensor(consumers=[use[:3]], producers=["Sigmoid"])])
    model = make_model(SAME, f"t = Sigmoid(x) a = {use} y = Add(t, a)", c=THREE)
    result = host.rewrite(model, duplicate_producers(mine, max_cost=1))
    assert len(result.report.fired) == 1


def test_a_negative_cost_is_refused():
    with pytest.raises(TvmExtError, match="max_cost"):
        duplicate_producers("snpe", max_cost=-1)


def test_mobilenet_gains_under_a_tenth(onnx_host):
    model = classifier("mobilenetv3_small", offline=True, batch=1, size=(64, 64))
    simple = onnx_host.rewrite(model, SIMPLIFY, tolerance=1e-4).model
    assert problems(simple, "snpe")
    result = onnx_host.rewrite(simple, repair("snpe"), tolerance=1e-4)
    before, after = (total_flops(onnx_file.load(m).graph) for m in (simple, result.model))
    assert not problems(result.model, "snpe")
    assert before < after < 1.1 * before
    assert result.report.added_flops == pytest.approx(after - before, rel=0.2)


@pytest.mark.parametrize("max_cost", [None, 0.05])
def test_workarounds_survive_the_cse_of_tvm(max_cost):
    tvm = pytest.importorskip("tvm")
    from support.hosts import as_module, as_onnx
    from tvm_ext.compiler.tvm_passes import tvm_pass

    try:
        from tvm.relay import transform
    except ImportError:
        from tvm.relax import transform

    model = make_model(SAME, f"t = Conv(x, w, b) {GATE}", c=THREE, **CONV)
    duplicate = tvm_pass(duplicate_producers("snpe", max_cost=max_cost))
    with tvm.transform.PassContext(opt_level=3):
        module = transform.EliminateCommonSubexpr()(duplicate(as_module(model)))
    assert not problems(as_onnx(module), "snpe")
