"""Sizes that ONNX's inference rounds otherwise than ONNX Runtime, on every route."""

import itertools
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import tvm_ext
import tvm_ext.onnx
from support import assert_close, make_model, op_types, random_inputs, reference, weights
from support.batching import assert_batch_equals_singles, ints
from tvm_ext.formats import onnx_file
from tvm_ext.passes.simplify import SIMPLIFY

PAIRS = "ceil_mode=1, kernel_shape=[2, 2]"
DROPS = f"{PAIRS}, strides=[2, 2], pads=[1, 1, 1, 1]"
# On 5×6, the rows drop a window and the last window of the columns overhangs.
MIXED = "ceil_mode=1, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 1, 1]"
SPARSE = "ceil_mode=1, kernel_shape=[1, 3], strides=[3, 2], pads=[0, 1, 0, 1]"
FLOOR = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
# The mean of p, by way of its shape.
MEAN = """
    total = ReduceSum(p) s = Shape(p) n = ReduceProd(s) f = Cast<to=1>(n) mean = Div(total, f)
    y = Sub(p, mean)
"""


def case(size, node, opset=17, scales=None):
    constants = {} if scales is None else {"scales": np.float32([1, 1, *scales])}
    return pytest.param(size, node, opset, constants, id=f"{opset} {size} {node} {scales}")


CASES = [
    case("5,5", f"p = MaxPool<{DROPS}>(x)", 10),
    case("5,5", f"p = AveragePool<{DROPS}, count_include_pad=1>(x)", 13),
    case("5,5", f"p = LpPool<{DROPS}>(x)", 18),
    case("6,6", "p = MaxPool<ceil_mode=1, kernel_shape=[1, 1], strides=[2, 2]>(x)"),
    case("6,6", f'p = MaxPool<{PAIRS}, strides=[3, 3], auto_pad="VALID">(x)'),
    case("6,6", f'p = MaxPool<{PAIRS}, strides=[2, 2], auto_pad="SAME_UPPER">(x)'),
    case("5,6", f"p = MaxPool<{MIXED}>(x)"),
    case("5,6", f"p = AveragePool<{MIXED}>(x)"),
    case("5,7", f"p = LpPool<{MIXED}, dilations=[1, 2]>(x)", 18),
    case("5,6", f"p = AveragePool<{MIXED}, count_include_pad=1>(x)", 19),
    case("5,6", f"p = AveragePool<{SPARSE}, count_include_pad=1>(x)", 22),
    case("10,20", 'p = Resize<mode="linear">(x, , scales)', 13, [0.7, 0.7]),
    case("10,15", 'p = Resize<mode="linear">(x, , scales)', 19, [0.7, 0.7]),
    case("20,15", f"p = Resize<{FLOOR}>(x, , scales)", 13, [0.7, 0.7]),
    case("10,10", "p = Resize(x, scales)", 10, [0.9, 0.9]),
    case("5,10", 'p = Upsample<mode="linear">(x, scales)', 9, [1.4, 1.3]),
]


def assert_right_file(written, model, feeds):
    onnx.checker.check_model(written, full_check=True)
    expected = reference(model, feeds)
    assert_close(reference(written, feeds), expected)
    declared = [dim.dim_value for dim in written.graph.output[0].type.tensor_type.shape.dim]
    assert tuple(declared) == expected[0].shape


def assert_compiles(model, feeds):
    if find_spec("tvm"):
        assert_close(tvm_ext.compile(model, threads=1).run(feeds), reference(model, feeds))


@pytest.mark.parametrize(("size", "node", "opset", "constants"), CASES)
def test_every_route(size, node, opset, constants):
    model = make_model(f"(float[1,2,{size}] x) => (float[] y)", node + MEAN, opset, **constants)
    feeds = random_inputs(model)
    # Files record what the same inference gave their exporter.
    recorded = onnx.shape_inference.infer_shapes(model)
    result = tvm_ext.onnx.optimize(recorded, verify=False)
    assert "settle_size" in {event.rule for event in result.report.fired}
    assert "Shape" not in op_types(result.model)
    assert_right_file(result.model, model, feeds)
    assert not tvm_ext.onnx.optimize(result.model, verify=False).report.fired
    assert_right_file(tvm_ext.onnx.ReassociateConstants()(recorded), model, feeds)
    batched = tvm_ext.onnx.rebatch(recorded, 3, axes={"x": 0})
    onnx.checker.check_model(batched.to_proto(), full_check=True)
    assert_batch_equals_singles(model, batched, 3)
    assert_compiles(model, feeds)


def test_pool_sizes_are_onnx_runtimes():
    settings = itertools.product((1, 2, 3), (1, 2, 3), (1, 2), (0, 1), (0, 1))
    nodes = [
        f"MaxPool<ceil_mode=1, kernel_shape=[{k}], strides=[{s}], dilations=[{d}], pads=[{a},{b}]>"
        for k, s, d, a, b in settings
        if max(a, b) < k
    ]
    outputs = ", ".join(f"float[] y{i}" for i in range(len(nodes)))
    body = " ".join(f"y{i} = {node}(x)" for i, node in enumerate(nodes))
    for size in (5, 6, 7):
        model = make_model(f"(float[1,1,{size}] x) => ({outputs})", body)
        feeds, loaded = random_inputs(model), onnx_file.load(model)
        expected = reference(model, feeds)
        assert [y.shape for y in loaded.graph.outputs] == [y.shape for y in expected]
        assert_close(reference(onnx_file.to_proto(loaded), feeds), expected)


@pytest.mark.parametrize(
    ("size", "node"), [("6,6", f"y = MaxPool<{MIXED}>(x)"), ("15,15", "y = Resize(x, , scales)")]
)
def test_an_agreed_size_keeps_its_node(onnx_host, size, node):
    scales = np.float32([1, 1, 0.7, 0.7])
    model = make_model(f"(float[1,2,{size}] x) => (float[] y)", node, scales=scales)
    assert not onnx_host.rewrite(model, SIMPLIFY).report.fired


def test_a_blend_of_bytes_keeps_its_scales_but_passes_the_checker():
    body, scales = 'y = Resize<mode="linear">(x, , scales)', np.float32([1, 1, 0.7, 0.7])
    model = make_model("(uint8[1,2,10,15] x) => (uint8[] y)", body, scales=scales)
    result = tvm_ext.onnx.optimize(model)
    assert [event.rule for event in result.report.declined] == ["settle_size"]
    assert_right_file(result.model, model, random_inputs(model))


def test_a_lp_pool_whose_last_window_overhangs():
    body = "y = LpPool<ceil_mode=1, kernel_shape=[3], strides=[2]>(x)"
    model = make_model("(float[1,2,6] x) => (float[] y)", body, 18)
    assert_compiles(model, random_inputs(model))


def test_indices(onnx_host):
    signature = "(float[1,2,5,6] x) => (float[] y, int64[] i)"
    model = make_model(signature, f"y, i = MaxPool<{MIXED}>(x)")
    result = onnx_host.rewrite(model, SIMPLIFY)
    assert [event.rule for event in result.report.fired] == ["settle_size"]
    assert_compiles(model, {"x": np.round(random_inputs(model)["x"])})


def test_a_size_that_folding_reveals_overrules_the_declared_one():
    body = f"s = Concat<axis=0>(a, b) r = Reshape(x, s) y = MaxPool<{DROPS}>(r)"
    model = make_model("(float[50] x) => (float[1,2,4,4] y)", body, 13, a=ints(1, 2), b=ints(5, 5))
    assert_right_file(tvm_ext.onnx.optimize(model).model, model, random_inputs(model))


def test_inside_a_branch():
    body = f"""
        t = Neg(x)
        p = If(c) <
            then_branch = yes () => (float[] a) {{ m = MaxPool<{DROPS}>(t) a = Relu(m) }},
            else_branch = no () => (float[] b) {{ b = AveragePool<{DROPS}>(t) }}
        >
    """
    signature = "(float[1,2,5,5] x, bool c) => (float[] y)"
    # ONNX Runtime itself trips over the old inference in a branch, so opset 22 is the reference.
    old, new = (make_model(signature, body + MEAN, opset) for opset in (17, 22))
    feeds = random_inputs(old)
    assert_right_file(tvm_ext.onnx.optimize(old).model, new, feeds)
    if find_spec("tvm"):
        assert_close(tvm_ext.compile(old, threads=1).run(feeds), reference(new, feeds))


def test_inside_a_function():
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        test (float[1,2,5,5] x) => (float[] y) {{ p = local.pool(x) {MEAN} }}
        <domain: "local", opset_import: ["" : 17]>
        pool (a) => (b) {{ b = MaxPool<{DROPS}>(a) }}
    """)
    feeds = random_inputs(model)
    written = tvm_ext.onnx.optimize(model).model
    onnx.checker.check_model(written, full_check=True)
    assert_close(reference(written, feeds), reference(model, feeds))
    assert_batch_equals_singles(model, tvm_ext.onnx.rebatch(model, 2, axes={"x": 0}), 2)
    assert_compiles(model, feeds)


def test_check_sees_the_node_as_the_file_has_it():
    model = make_model("(float[1,2,5,5] x) => (float[] y)", f"y = MaxPool<{DROPS}>(x)", 13)
    assert "pool-rounding" in str(tvm_ext.onnx.check(model, "qnn"))
    assert "pool-rounding" not in str(tvm_ext.onnx.optimize(model, profile="qnn").findings)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_of_unknown_size_is_written_for_any(pool):
    hosts = pytest.importorskip("support.hosts")
    model = make_model("(float[1,2,5,n] x) => (float[] y)", f"y = {pool}<{DROPS}>(x)", 22)
    feeds = {"x": weights(1, 2, 5, 7)}
    assert_close(hosts.run_module(hosts.as_module(model), feeds), reference(model, feeds))
