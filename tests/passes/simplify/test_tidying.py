"""Folding, no-ops, layout and fusion. Each case gives the ops that must be left."""

import numpy as np
import pytest

from support import make_model, weights
from tvm_ext.onnx import simplify
from tvm_ext.passes.simplify import FLATTEN_PRODUCTS, SIMPLIFY

CONSTANTS = {
    **{f"i{n}": np.array([n]) for n in range(7)},
    "last": np.array([-1]),
    "first": np.array([-(2**62)]),
    "end": np.array([2**63 - 1]),
    "flat": np.array([1, 144]),
    "rows": np.array([24, 6]),
    "same": np.array([1, 4, 6, 6]),
    "none": np.zeros(8, np.int64),
    "border": np.array([0, 0, 1, 2, 0, 0, 1, 0]),
    "wide": np.array([0, 0, 3, 3, 0, 0, 3, 3]),
    "ones": np.ones(4, np.float32),
    "zero": np.float32(0),
    "one": np.float32(1),
    "six": np.float32(6),
    "yes": np.array(True),
    "W": weights(4, 4, 3, 3),
    "M": weights(6, 6),
    "b": weights(6),
    "c": weights(4, 1, 1),
}


def model(body, shape="1,4,6,6", x="1,4,6,6", opset=17, **more):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: data for name, data in {**CONSTANTS, **more}.items() if name in words}
    return make_model(f"(float[{x}] x) => (float[{shape}] y)", body, opset, **used)


def ops(host, *args, **kwargs):
    return " ".join(host.rewrite(model(*args, **kwargs), SIMPLIFY).ops)


@pytest.mark.parametrize(
    "no_op",
    [
        "Identity(x)",
        "Dropout(x)",
        "Cast<to=1>(x)",
        "CastLike(x, one)",
        "Reshape(x, same)",
        "Expand(x, same)",
        "Transpose<perm=[0,1,2,3]>(x)",
        "Pad(x, none)",
        "Slice(x, i0, end, i2)",
        "Concat<axis=1>(x)",
        "Sum(x)",
        "Pow(x, one)",
        "MaxPool<kernel_shape=[1,1]>(x)",
        "Resize(x, , ones)",
        "ReduceMean<axes=[0]>(x)",
        "Where(yes, x, zero)",
    ],
)
def test_no_ops_go(onnx_host, no_op):
    assert ops(onnx_host, f"p = {no_op} y = Exp(p)") == "Exp"


@pytest.mark.parametrize(
    ("body", "shape", "left"),
    [
        (
            "p = Transpose<perm=[0,2,3,1]>(x) y = Transpose<perm=[0,2,3,1]>(p)",
            "1,6,4,6",
            "Transpose",
        ),
        (
            "p = Transpose<perm=[0,2,3,1]>(x) q = Relu(p) y = Transpose<perm=[0,3,1,2]>(q)",
            "1,4,6,6",
            "Relu",
        ),
        ("p = Reshape(x, rows) y = Reshape(p, flat)", "1,144", "Reshape"),
        ("p = Reshape(x, rows) q = Relu(p) y = Reshape(q, same)", "1,4,6,6", "Relu"),
        ("p = Transpose<perm=[1,0,2,3]>(x) y = Reshape(p, flat)", "1,144", "Reshape"),
        ("p = Transpose<perm=[0,2,1,3]>(x) y = Reshape(p, flat)", "1,144", "Transpose Reshape"),
        ("p = Concat<axis=1>(x, x) y = Concat<axis=1>(x, p)", "1,12,6,6", "Concat"),
        ("p = Concat<axis=1>(x, x) y = Concat<axis=2>(p, p)", "1,8,12,6", "Concat Concat"),
        ("p = Exp(x) q = Exp(x) y = Add(p, q)", "1,4,6,6", "Exp Add"),
        (
            "p = Softmax<axis=1>(x) q = Softmax<axis=2>(x) y = Add(p, q)",
            "1,4,6,6",
            "Softmax Softmax Add",
        ),
        ("p = Exp(c) y = Add(x, p)", "1,4,6,6", "Add"),
    ],
)
def test_on_every_host(host, body, shape, left):
    assert ops(host, body, shape) == left


@pytest.mark.parametrize(
    ("body", "shape", "left"),
    [
        ("y = Identity(x)", "1,4,6,6", "Identity"),
        ("p = Exp(x) y = Relu(x)", "1,4,6,6", "Relu"),
        ("y = Slice(x, last, first, i2, last)", "1,4,6,6", "Slice"),
        ("p = Slice(x, i1, i5, i2) y = Slice(p, i1, i3, i3)", "1,4,4,2", "Slice"),
        ("p = Slice(x, i1, i5, i2) y = Slice(p, last, first, i2, last)", "1,4,4,6", "Slice"),
        ("p = Cast<to=11>(x) q = Cast<to=1>(p) y = Exp(q)", "1,4,6,6", "Exp"),
        ("p = Cast<to=6>(x) y = Cast<to=1>(p)", "1,4,6,6", "Cast Cast"),
        ("p = Relu(x) y = Clip(p, , one)", "1,4,6,6", "Clip"),
        ("p = Clip(x, zero, six) y = Relu(p)", "1,4,6,6", "Clip"),
        ("p = Relu(x) q = Clip(p, , one) y = Add(p, q)", "1,4,6,6", "Relu Clip Add"),
        ("p = Pad(x, border) y = Conv<pads=[1,0,0,0]>(p, W)", "1,4,7,6", "Conv"),
        ("p = Pad(x, border, one) y = Conv(p, W)", "1,4,6,6", "Pad Conv"),
        ('p = Pad<mode="reflect">(x, border) y = Conv(p, W)', "1,4,6,6", "Pad Conv"),
        ("p = Pad(x, border) y = AveragePool<kernel_shape=[3,3]>(p)", "1,4,6,6", "AveragePool"),
        ("p = Pad(x, wide) y = AveragePool<kernel_shape=[3,3]>(p)", "1,4,10,10", "Pad AveragePool"),
        (
            "p = Pad(x, border) y = AveragePool<kernel_shape=[3,3], pads=[1,0,0,0]>(p)",
            "1,4,7,6",
            "Pad AveragePool",
        ),
        ("p = Pad(x, border) y = MaxPool<kernel_shape=[3,3]>(p)", "1,4,6,6", "Pad MaxPool"),
        ("p = Conv(x, W) y = Add(p, c)", "1,4,4,4", "Conv"),
        ("p = Reshape(x, rows) q = MatMul(p, M) y = Add(q, b)", "24,6", "Reshape Gemm"),
        ("p = MatMul(x, M) y = Add(p, b)", "1,4,6,6", "MatMul Add"),
        ("p = Reshape(x, rows) q = Transpose(p) y = Gemm(q, p)", "6,6", "Reshape Gemm"),
        (
            "p = Shape(x) q = Slice(p, i0, i1) r = Concat<axis=0>(q, last) y = Reshape(x, r)",
            "1,144",
            "Reshape",
        ),
    ],
)
def test_on_files(onnx_host, body, shape, left):
    assert ops(onnx_host, body, shape) == left


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("op", "size"), [("Conv", 3), ("ConvTranspose", 12)])
def test_auto_pad_becomes_pads(onnx_host, op, size, mode):
    given = model(f'y = {op}<auto_pad="{mode}", strides=[2,2]>(x, W)', f"1,4,{size},{size}")
    node = onnx_host.rewrite(given, SIMPLIFY).model.graph.node[0]
    assert {attribute.name for attribute in node.attribute} == {"pads", "strides"}


def test_computed_pads_make_the_output_static(onnx_host):
    body = """p = Reshape(k, pairs) q = Slice(p, last, first, i0, last) r = Transpose(q)
        u = Reshape(r, last) y = Pad<mode="reflect">(x, u)"""
    given = model(body, "?,?,?,?", k=np.array([1, 2, 1, 2, 0, 0, 0, 0]), pairs=np.array([-1, 2]))
    result = onnx_host.rewrite(given, SIMPLIFY)
    dims = result.model.graph.output[0].type.tensor_type.shape.dim
    assert (result.ops, [dim.dim_value for dim in dims]) == (["Pad"], [1, 4, 9, 9])


@pytest.mark.parametrize(
    ("target", "left"),
    [
        ("n, i4, last", "Reshape"),
        ("i4, n, i6, i6", "Reshape"),
        ("i4, n, last", "Shape Gather Concat Reshape"),
    ],
)
def test_reshape_of_a_dynamic_batch(onnx_host, target, left):
    body = f"p = Shape(x) n = Gather(p, i0) q = Concat<axis=0>({target}) y = Reshape(x, q)"
    assert ops(onnx_host, body, ",".join("?" * len(target.split())), "N,4,6,6") == left


def test_known_sizes_of_a_dynamic_tensor_fold(onnx_host):
    body = "p = Shape(x) n = Gather(p, i1) q = Cast<to=1>(n) y = Add(x, q)"
    assert ops(onnx_host, body, "N,4", "N,4") == "Add"


def test_one_name_does_not_make_two_sizes_equal(onnx_host):
    body = "p = Transpose(x) q = Shape(p) y = Reshape(x, q)"
    feeds = {"x": weights(2, 3)}
    result = onnx_host.rewrite(model(body, "N,N", "N,N"), SIMPLIFY, feeds)
    assert result.ops == ["Transpose", "Shape", "Reshape"]


def test_expand_may_not_swell_the_model(onnx_host):
    given = model("p = Expand(one, big) y = Add(x, p)", "1024,1024", "1", big=np.array([1024] * 2))
    result = onnx_host.rewrite(given, SIMPLIFY)
    assert result.ops == ["Expand", "Add"]
    assert "1,048,576 elements" in result.report.declined[0].reason


def test_quantized_weights_stay_quantized(onnx_host):
    body = "q = QuantizeLinear(W, one) w = DequantizeLinear(q, one) y = Conv(x, w)"
    assert ops(onnx_host, body, "1,4,4,4") == "QuantizeLinear DequantizeLinear Conv"


def test_random_ops_neither_fold_nor_merge():
    body = "p = RandomNormalLike(ones) q = RandomNormalLike(ones) y = Sum(x, p, q)"
    assert len(simplify()(model(body, "4", "4")).graph.node) == 3


@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_folds_with_the_right_sign(onnx_host, op):
    given = model(
        f"p = {op}(k, m) q = Cast<to=1>(p) y = Add(x, q)",
        "4",
        "4",
        k=np.array([7, -7, 7, -7]),
        m=np.array([2, 2, -2, -2]),
    )
    assert onnx_host.rewrite(given, SIMPLIFY).ops == ["Add"]


BRANCHES = """y = If(test) <
    then_branch = a () => (float[4] u) { k = Constant<value_float=2.0>() r = Exp(x) u = Mul(r, k) },
    else_branch = b () => (float[4] v) { r = Relu(x) v = Neg(r) }>"""


@pytest.mark.parametrize(("size", "left"), [("i4", "Exp Mul"), ("i5", "Relu Neg")])
def test_a_constant_if_leaves_its_live_branch(onnx_host, size, left):
    assert ops(onnx_host, f"p = Shape(x) test = Equal(p, {size}) {BRANCHES}", "4", "4") == left


def test_an_if_on_data_stays(onnx_host):
    body = f"p = ReduceSum(x) test = Less(p, zero) {BRANCHES}"
    assert ops(onnx_host, body, "4", "4") == "ReduceSum Less If"


@pytest.mark.parametrize(
    ("tail", "shape", "left"),
    [
        (
            "u = Reshape(r, flat) v = Reshape(w, flat) y = Mul(u, v)",
            "1,144",
            "Gemm Gemm Mul Reshape Reshape Reshape",
        ),
        ("y = Mul(r, w)", "1,4,6,6", "Add Add MatMul MatMul Mul"),
    ],
)
def test_products_flatten_only_to_save_nodes(onnx_host, tail, shape, left):
    body = f"p = MatMul(x, M) r = Add(p, b) q = MatMul(x, N) w = Add(q, b) {tail}"
    result = onnx_host.rewrite(model(body, shape, N=weights(6, 6, seed=1)), FLATTEN_PRODUCTS)
    assert " ".join(sorted(result.ops)) == left


def test_a_range_of_one_element_vectors_folds(onnx_host):
    body = "n = Abs(i4) p = Range(start, n, step) q = Cast<to=1>(p) y = Add(x, q)"
    given = model(body, "4", "4", start=np.array(0), step=np.array(1))
    assert onnx_host.rewrite(given, SIMPLIFY).ops == ["Add"]


def between_transposes(call):
    return f"t = Transpose<perm=[0,2,3,1]>(x) f = {call} y = Transpose<perm=[0,3,1,2]>(f)"


@pytest.mark.parametrize("call", ["Sign(t)", "Tan(t)", "Max(t, one)", "Min(t, one)"])
def test_transposes_cancel_across_pointwise_arithmetic(host, call):
    assert "Transpose" not in ops(host, between_transposes(call))


@pytest.mark.parametrize(
    "call",
    [
        *(f"{op}(t)" for op in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh")),
        *(f"{op}(t)" for op in ("Celu", "Round", "Shrink", "Softsign", "ThresholdedRelu")),
        *(f"{op}(t, one)" for op in ("Mean", "Mod<fmod=1>", "PRelu", "Sum")),
    ],
)
def test_transposes_cancel_across_ops_that_only_files_keep_whole(onnx_host, call):
    assert "Transpose" not in ops(onnx_host, between_transposes(call))
