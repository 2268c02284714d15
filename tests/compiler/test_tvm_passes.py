"""What makes them real TVM passes, on whichever TVM is installed."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
import tvm

from support import assert_close, make_model, op_types, random_inputs, reference, weights
from support.hosts import (
    as_module,
    as_onnx,
    assert_same_module,
    run_module,
    stock_build,
    stock_module,
)
from tvm_ext import TvmExtError
from tvm_ext.system.installed import HAS_RELAY, HOST_NAME

ext = importlib.import_module(f"tvm_ext.{HOST_NAME}")

CHAIN = make_model(
    "(float[2,3] x) => (float[2,3] y)", "p = Add(x, a) y = Add(p, b)", a=weights(3), b=weights(1, 3)
)
SWISH = make_model(
    "(float[1,3,9,7] x) => (float[1,5,9,7] y)",
    """c = Conv<pads=[1,1,1,1]>(x, w, b) p = Add(c, three) q = Clip(p, zero, six)
    r = Mul(c, q) y = Div(r, six)""",
    w=weights(5, 3, 3, 3),
    b=weights(5),
    **{name: np.float32(n) for name, n in {"zero": 0, "three": 3, "six": 6}.items()},
)
# Our kernels have no Atan, so TVM has to lower part of this.
MIXED = make_model(
    "(float[1,3,8,8] x) => (float[1,4,8,8] y, float[1,4,8,8] c)",
    "c = Conv(x, w) a = Relu(c) s = Atan(a) y = Softmax<axis=1>(s)",
    w=weights(4, 3, 1, 1),
)


def ops(module):
    return op_types(as_onnx(module))


def passes_seen(transform, module, **settings):
    names = []

    @tvm.ir.instrument.pass_instrument
    class Watcher:
        def run_before_pass(self, _, info):
            names.append(str(info.name))

    with tvm.transform.PassContext(instruments=[Watcher()], **settings):
        return transform(module), names


def test_passes_are_named_and_seen_by_instruments():
    passes = [
        ext.ReassociateConstants(),
        ext.DuplicateProducers("snpe"),
        ext.InsertReshapes("tidl"),
    ]
    names = ["ReassociateConstants", "DuplicateProducers", "InsertReshapes"]
    assert [each.info.name for each in passes] == names
    result, seen = passes_seen(tvm.transform.Sequential(passes), as_module(CHAIN))
    assert [name for name in seen if name in names] == names
    assert ops(result) == ["Add"]


def test_a_pass_inside_simplify_can_be_disabled():
    result, seen = passes_seen(
        ext.simplify(), as_module(CHAIN), disabled_pass=["ReassociateConstants"]
    )
    assert "ReassociateConstants" not in seen
    assert ops(result) == ["Add", "Add"]


def test_passes_run_at_every_optimization_level():
    assert ops(passes_seen(ext.simplify(), as_module(CHAIN), opt_level=0)[0]) == ["Add"]


def test_no_change_returns_the_same_function_and_the_input_is_never_altered():
    module = as_module(CHAIN)
    once = ext.simplify()(module)
    assert ext.simplify()(once)["main"].same_as(once["main"])
    assert ops(module) == ["Add", "Add"]


def test_explain_says_what_fired():
    with ext.explain() as report:
        ext.simplify()(as_module(CHAIN))
    assert {event.pass_name for event in report.fired} == {"ReassociateConstants"}


def test_common_subexpression_elimination_keeps_a_duplicate():
    copied = ext.DuplicateProducers("snpe", max_cost=None)(stock_module(SWISH))
    host = tvm.relay if HAS_RELAY else tvm.relax
    with tvm.transform.PassContext(opt_level=3):
        merged = host.transform.EliminateCommonSubexpr()(copied)
    assert ops(merged).count("Conv") == 2
    feeds = random_inputs(SWISH)
    assert_close(run_module(merged, feeds), reference(SWISH, feeds))


def test_a_pipeline_with_a_profile_leaves_the_ops_to_the_vendor():
    model = make_model(
        "(float[2,3,4] x) => (float[2,4,3] y)", "t = Transpose<perm=[0,2,1]>(x) y = Softmax(t)"
    )
    module = stock_module(model)
    assert not ext.check(module, "tidl").ok
    repaired = ext.pipeline("host", profile="tidl")(module)
    assert ext.check(repaired, "tidl").ok
    assert ops(repaired) == ["Transpose", "Reshape", "Softmax"]


@pytest.mark.parametrize("batch", [3, "N"])
def test_rebatch(batch):
    model = make_model(
        "(float[1,2,3] x) => (float[1,4] y)",
        "f = Reshape(x, s) y = Gemm(f, w)",
        s=np.array([1, 6]),
        w=weights(6, 4),
    )
    samples = weights(3, 2, 3)
    singles = [reference(model, {"x": sample[None]})[0] for sample in samples]
    batched = ext.Rebatch(batch)(stock_module(model))
    assert_close(run_module(batched, {"x": samples}), [np.concatenate(singles)])


@pytest.mark.parametrize("model", [SWISH, MIXED], ids=["swish", "mixed"])
def test_a_stock_build_uses_our_kernels(model):
    with ext.explain() as report:
        module = ext.pipeline("host")(stock_module(model))
    assert report.kernels
    assert "Conv" not in ops(module)
    assert_same_module(ext.pipeline("host")(module), module)
    feeds = random_inputs(model)
    assert_close(stock_build(module, feeds), reference(model, feeds))


def test_a_module_with_kernels_builds_in_a_new_process(tmp_path):
    (tmp_path / "module.json").write_text(tvm.ir.save_json(ext.pipeline()(stock_module(SWISH))))
    feeds = random_inputs(SWISH)
    np.savez(tmp_path / "feeds.npz", **feeds)
    script = f"""
import sys; sys.path[:0] = {sys.path!r}
import numpy, tvm, {ext.__name__}
from support.hosts import stock_build
module = tvm.ir.load_json(open("module.json").read())
numpy.save("y.npy", stock_build(module, dict(numpy.load("feeds.npz")))[0])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "y.npy")], reference(SWISH, feeds))


def test_the_other_host_says_what_to_use():
    other = "relax" if HAS_RELAY else "relay"
    with pytest.raises(TvmExtError, match=f"Use tvm_ext.{HOST_NAME}"):
        importlib.import_module(f"tvm_ext.{other}")
