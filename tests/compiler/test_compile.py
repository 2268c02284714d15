"""`tvm_ext.compile`: its sources, its two routes, its refusals and its cache."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tvm_ext
from support import assert_close, make_model, random_inputs, reference, weights
from support.hosts import as_module, stock_module
from tvm_ext import TvmExtError, profiles
from tvm_ext.compiler import driver as compiler
from tvm_ext.compiler.options import CompileOptions
from tvm_ext.hosts import current

PLAIN = "Use tensors of bool, integers, or floats of 16 to 64 bits."


def ints(*values):
    return np.array(values, np.int64)


def check(model, feeds=None, **options):
    compiled, feeds = tvm_ext.compile(model, **options), feeds or random_inputs(model)
    assert_close(compiled.run(feeds), reference(model, feeds))
    return compiled


def dense(seed=0, shape="2,300"):
    signature = f"(float[{shape}] x) => (float[?,5] y)"
    return make_model(signature, "y = MatMul(x, w)", w=weights(300, 5, seed=seed))


@pytest.mark.parametrize(
    ("dtype", "op", "first", "second", "x"),
    [
        ("float16", "Mul", 300, 300, 0.001),  # the product of the constants overflows
        ("float16", "Mul", 1e-4, 1e-4, 30000),  # and here it underflows
        ("float32", "Add", 12582912, -12582912, 2.7),  # this pair rounds on purpose
    ],
)
def test_tvms_own_simplifier_never_merges_constants(dtype, op, first, second, x):
    kind = dtype.removesuffix("32")
    constants = {"a": np.array([first], dtype), "b": np.array([second], dtype)}
    model = make_model(
        f"({kind}[4] x) => ({kind}[4] y)", f"p = {op}(x, a) y = {op}(p, b)", **constants
    )
    feeds = {"x": np.full(4, x, dtype)}
    check(model, feeds)
    (from_module,) = tvm_ext.compile(stock_module(model)).run(feeds)
    assert_close([from_module], reference(model, feeds))


def test_what_breaks_the_stock_importers():
    model = make_model(
        "(float[1,2,7,7] x) => (float[] y)",
        """c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w) s = Shape(c) i = Identity(s)
        pads = Concat<axis=0>(zeros, i) p = Pad(c, pads) n = Gather(i, first)
        target = Concat<axis=0>(n, rest) y = Reshape(p, target)""",
        w=weights(3, 2, 2, 2),
        zeros=ints(0, 0, 0, 0),
        first=ints(0),
        rest=ints(-1),
    )
    assert check(model).kind != "vm"


def test_a_static_model_never_meets_tvms_importer(monkeypatch):
    monkeypatch.setattr(current, "backend", None)
    monkeypatch.setattr(current, "adapter", None)
    model = make_model(
        "(float[4,3] x, float[2,3] u) => (float[4,3] y)",
        "s = ScatterND(x, i, u) a = Atan(s) y = MeanVarianceNormalization<axes=[0]>(a)",
        i=ints([2], [0]),
    )
    assert not check(model).report.fallbacks


def test_a_modules_other_ops_join_the_static_program_and_are_reported():
    model = make_model("(float[2,8] x) => (float[2,8] y)", "a = Exp(x) b = Round(a) y = Neg(b)")
    compiled, feeds = tvm_ext.compile(as_module(model)), random_inputs(model)
    assert_close(compiled.run(feeds), reference(model, feeds))
    assert compiled.kind != "vm" and compiled.report.fallbacks


def test_a_refusal_lists_every_node_and_advises_only_what_helps():
    model = make_model(
        "(float[2,4] x, int64 n, string[2] words) => (float[] a, float[] b, float[] c, bool[2] d)",
        """p = my.Op(x) q = my.Op(x) a = Add(p, q) b = CumSum(x, n) c = Rellu(x)
        d = Equal(words, words)""",
        19,
    )
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(TvmExtError) as error:
        tvm_ext.compile(model)
    assert str(error.value).splitlines()[1:] == [
        "  Op nodes 'p', 'q': it is of the unknown domain 'my'. Export it as standard ops.",
        "  Rellu node 'c': opset 19 has no such op. Did you mean 'Relu'?",
        f"  Input 'words': its type is STRING. {PLAIN}",
        "  CumSum node 'b': its axis is not one constant.",
        f"  Equal node 'd': there is no kernel for STRING. {PLAIN}",
    ]


DYNAMIC = {
    "data-dependent shape": make_model(
        "(float[3,4] x) => (int64[2,?] y)",
        "m = MatMul(x, w) r = Relu(m) y = NonZero(r)",
        w=weights(4, 5),
    ),
    "branch": make_model(
        "(float[3,4] x, bool c) => (float[3,5] y)",
        """m = MatMul(x, w) y = If(c) <
        then_branch = yes () => (float[3,5] a) { a = Neg(m) },
        else_branch = no () => (float[3,5] b) { b = Exp(m) }>""",
        w=weights(4, 5),
    ),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_the_virtual_machine_runs_the_rest_with_our_kernels(name, tmp_path):
    compiled = check(DYNAMIC[name])
    assert compiled.kind == "vm" and compiled.report.kernels
    compiled.save(tmp_path / "model.so")
    feeds = random_inputs(DYNAMIC[name], seed=1)
    assert_close(tvm_ext.load(tmp_path / "model.so").run(feeds), reference(DYNAMIC[name], feeds))
    with pytest.raises(TvmExtError, match="needs a static model"):
        compiler.kernel_graph(DYNAMIC[name], CompileOptions())


def test_a_modules_computed_shapes_become_static():
    body = "s = Shape(x) n = Gather(s, one) h = Div(n, two) a = Slice(x, zero, h, one) y = Exp(a)"
    constants = {"zero": ints(0), "one": ints(1), "two": ints(2)}
    model = make_model("(float[2,8] x) => (float[2,4] y)", body, **constants)
    compiled, feeds = tvm_ext.compile(stock_module(model)), random_inputs(model)
    assert compiled.kind != "vm"
    assert_close(compiled.run(feeds), reference(model, feeds))


def test_an_op_that_only_the_standard_defines():
    model = make_model(
        "(float[5,4] x) => (float[3,6] y)", "y = CenterCropPad(x, s)", 18, s=ints(3, 6)
    )
    assert check(model).kind != "vm"


def test_a_module_with_separate_weights():
    model = make_model("(float[2,3] x, float[3,4] w) => (float[2,4] y)", "y = MatMul(x, w)")
    module, feeds = stock_module(model), random_inputs(model)
    compiled = tvm_ext.compile(module, params={"w": feeds["w"]})
    assert_close(compiled.run({"x": feeds["x"]}), reference(model, feeds))
    with pytest.raises(TvmExtError, match="no parameter 'v'"):
        tvm_ext.compile(module, params={"v": feeds["w"]})
    with pytest.raises(TvmExtError, match="cannot have shape"):
        tvm_ext.compile(module, params={"w": feeds["x"]})


def test_batch():
    model, samples = dense(shape="1,300"), weights(3, 300)
    for source in (model, stock_module(model)):
        assert_close(
            tvm_ext.compile(source, batch=3).run({"x": samples}), [samples @ weights(300, 5)]
        )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.onnx", {}, "Cannot read missing.onnx"),
        (3, {}, "Cannot compile a int"),
        (dense(shape="N,300"), {}, "--shape x:1x300"),
        (dense(), {"shapes": {"X": (2, 300)}}, "Did you mean 'x'"),
        (dense(), {"shapes": (2, 300)}, "by input name"),
        (dense(), {"target": "hots"}, "hots"),
        (dense(), {"batch": 0}, "at least 1"),
        (dense(), {"params": {}}, "holds its own weights"),
        (make_model("(float[2] x) => (float[2] y)", "y = Rellu(x)"), {}, "Did you mean 'Relu'"),
        (
            make_model(
                "(float[4] x, float[1] s) => (float[?] y)", "y = Resize<antialias=1>(x, , s)", 18
            ),
            {},
            "has antialias=1",
        ),
        (make_model("(string[2] x) => (string[2] y)", "y = Identity(x)"), {}, "STRING"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(source, options, message):
    with pytest.raises(TvmExtError, match=message):
        tvm_ext.compile(source, **options)


def test_without_tvm_the_package_imports_and_compile_says_what_to_install():
    script = "import sys; sys.modules['tvm'] = None; import tvm_ext; tvm_ext.compile('model.onnx')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TvmExtError: Compiling needs TVM" in done.stderr


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Turns the cache on, and counts the compilations that it does not save."""
    monkeypatch.setenv("TVM_EXT_CACHE", str(tmp_path / "cache"))
    done, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *args: done.append(1) or real(*args))
    return done


def test_the_cache_hits_only_on_the_same_model_and_options(builds):
    first, again = check(dense(), threads=1), check(dense(), threads=1)
    assert len(builds) == 1 and again.report == first.report
    check(dense(seed=1), threads=1)
    check(dense(), threads=2)
    check(dense(), threads=1, cache=False)
    assert len(builds) == 4


def test_the_cache_sees_external_data(builds, tmp_path):
    feeds = random_inputs(dense())
    for seed in (0, 1, 1):
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(dense(seed), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
        assert_close(tvm_ext.compile(tmp_path / "m.onnx").run(feeds), reference(dense(seed), feeds))
    assert len(builds) == 2


def test_a_users_profile_is_never_cached(builds, tmp_path):
    (tmp_path / "my.toml").write_bytes(profiles.BUILT_IN["snpe"].read_bytes())
    for profile in ("snpe", "snpe", tmp_path / "my.toml", tmp_path / "my.toml"):
        check(dense(), profile=profile)
    assert len(builds) == 3


def test_a_damaged_entry_is_rebuilt_and_the_size_is_bounded(builds, tmp_path, monkeypatch):
    check(dense())
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    (tmp_path / "cache" / "notes.txt").write_text("not ours")
    monkeypatch.setenv("TVM_EXT_CACHE_MB", "0")
    check(dense())
    assert len(builds) == 2
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["notes.txt"]
