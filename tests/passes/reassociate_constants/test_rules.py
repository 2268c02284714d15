import numpy as np
import pytest

from support import make_model, weights
from tvm_ext.formats import onnx_file
from tvm_ext.passes.reassociate_constants import REASSOCIATE_CONSTANTS
from tvm_ext.passes.simplify import SIMPLIFY
from tvm_ext.report import explain

IMAGE = "float[1,4,6,6]"
CONSTANTS = {
    **{name: 1 + np.abs(weights(4, 1, 1, seed=seed)) for seed, name in enumerate("abcd")},
    **{name: 1 + np.abs(weights(4, seed=seed)) for seed, name in enumerate("BEFGH")},
    "s": np.float32(0.7),
    "t": np.float32(1.3),
    "zero": np.float32(0),
    "one": np.float32(1),
    "three": np.float32(3),
    "six": np.float32(6),
    "row": 1 + np.abs(weights(6)),
    "W": weights(4, 4, 3, 3),
    "V": weights(4, 4, 3, 3, seed=1),
    "M": weights(4, 4),
    "N": weights(4, 4, seed=1),
    "flat": np.array([1, 144]),
}


def model(body, output=IMAGE, x=IMAGE, opset=17, **more):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: data for name, data in {**CONSTANTS, **more}.items() if name in words}
    inputs = f"{x} x" + (f", {x} z" if "z" in words else "")
    return make_model(f"({inputs}) => ({output} y)", body, opset, **used)


def arithmetic(result):
    """Elementwise ops, counting a bias as one and a BatchNormalization as two."""
    costs = {"Add": 1, "Sub": 1, "Mul": 1, "Div": 1, "Neg": 1, "BatchNormalization": 2}
    return sum(
        len(node.input) > 2 if node.op_type[:4] in ("Conv", "Gemm") else costs.get(node.op_type, 0)
        for node in result.model.graph.node
    )


def reassociate(host, *args, feeds=None, **kwargs):
    return host.rewrite(model(*args, **kwargs), REASSOCIATE_CONSTANTS, feeds)


SMALL = "float[1,4,4,4]"
MATRIX = "float[2,4]"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("p = Add(x, a) y = Add(p, b)", 1),
        ("p = Add(a, x) y = Add(b, p)", 1),
        ("p = Add(x, a) q = Add(p, b) r = Sub(q, c) y = Add(r, d)", 1),
        ("p = Sub(x, a) y = Sub(p, b)", 1),
        ("p = Sub(a, x) y = Add(p, b)", 1),
        ("p = Mul(x, a) y = Mul(p, b)", 1),
        ("p = Mul(x, a) y = Div(p, b)", 1),
        ("p = Div(x, a) y = Div(p, b)", 1),
        ("p = Neg(x) y = Mul(p, b)", 1),
        ("p = Add(x, a) q = Mul(p, b) y = Add(q, c)", 2),
        ("p = Div(x, s) q = Sub(p, a) y = Div(q, b)", 2),
        ("p = Mul(x, a) q = Add(p, b) r = Mul(q, c) y = Add(r, d)", 2),
        ("p = BatchNormalization(x, B, E, F, G) q = Mul(p, a) y = Add(q, b)", 2),
        ("p = Neg(x) q = Neg(p) r = Mul(q, one) u = Add(r, zero) y = Relu(u)", 0),
        ("p = Add(x, a) q = Add(z, b) y = Add(p, q)", 2),
        ("p = Add(x, a) q = Add(z, b) r = Sub(p, q) y = Add(r, c)", 2),
        ("p = Add(x, a) q = Add(p, z) e = Exp(x) r = Sub(e, q) y = Add(r, c)", 3),
        ("p = Mul(x, a) q = Mul(z, a) y = Sub(p, q)", 2),
        ("p = Mul(x, a) q = Mul(z, b) r = Add(p, q) y = Mul(r, c)", 3),
        ("p = Mul(x, a) q = Mul(p, z) y = Div(q, c)", 2),
    ],
)
def test_chains_shrink(host, body, ops):
    assert arithmetic(reassociate(host, body)) == ops


@pytest.mark.parametrize(
    ("body", "output"),
    [
        ("p = Add(x, s) q = Reshape(p, flat) y = Add(q, t)", "float[1,144]"),
        ("p = Add(x, a) q = Reshape(p, flat) y = Add(q, t)", "float[1,144]"),
        ("p = Add(x, a) q = Transpose<perm=[0,2,3,1]>(p) y = Add(q, B)", "float[1,6,6,4]"),
    ],
)
def test_chains_cross_movements(host, body, output):
    assert arithmetic(reassociate(host, body, output)) == 1


@pytest.mark.parametrize(
    ("body", "output", "ops"),
    [
        ("p = Conv(x, W, B) y = Add(p, a)", SMALL, 1),
        ("p = Conv(x, W, B) q = Mul(p, s) y = Add(q, t)", SMALL, 1),
        ("p = Conv(x, W) q = Add(p, a) y = Mul(q, b)", SMALL, 1),
        ("p = Conv(x, W, B) y = BatchNormalization(p, E, F, G, H)", SMALL, 1),
        ("p = Conv(x, W) q = Relu(p) y = Mul(q, a)", SMALL, 0),
        ("p = Mul(x, a) q = Add(p, b) y = Conv(q, W, B)", SMALL, 1),
        ("p = Mul(x, a) q = Add(p, b) y = Conv<pads=[1,1,1,1]>(q, W, B)", IMAGE, 2),
        ("p = Conv(x, W) q = Conv(z, V) r = Add(p, q) y = Mul(r, a)", SMALL, 1),
        ("p = Conv(x, W, B) q = Conv(z, V) r = Add(p, q) y = Add(r, a)", SMALL, 2),
        (
            "p = Add(x, three) q = Clip(p, zero, six) r = Mul(x, q) u = Div(r, six) y = Conv(u, W)",
            SMALL,
            2,
        ),
        (
            "p = Add(x, three) q = Clip(p, zero, six) r = Div(q, six) u = Mul(x, r) y = Conv(u, W)",
            SMALL,
            2,
        ),
    ],
)
def test_constants_fold_into_convolutions(host, body, output, ops):
    assert arithmetic(reassociate(host, body, output)) == ops


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(("op", "size"), [("Conv", 2), ("ConvTranspose", 4)])
def test_scales_fold_on_both_sides_of_any_convolution(onnx_host, op, size, groups, rank):
    kernel = weights(*((8, 4 // groups) if op == "Conv" else (4, 8 // groups)), *[2] * rank)
    result = reassociate(
        onnx_host,
        f"p = Mul(x, before) q = {op}<group={groups}>(p, K) r = Mul(q, after) y = Add(r, after)",
        f"float[1,8{f',{size}' * rank}]",
        f"float[1,4{',3' * rank}]",
        K=kernel,
        before=weights(4, *[1] * rank),
        after=weights(8, *[1] * rank),
    )
    assert result.ops == [op]


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("p = Gemm<transB=1>(x, M, B) y = Add(p, E)", 1),
        ("p = Gemm<alpha=0.5, beta=2.0>(x, M, B) y = BatchNormalization(p, E, F, G, H)", 1),
        ("p = Mul(x, E) q = Add(p, F) y = Gemm<alpha=0.5, beta=2.0>(q, M, B)", 1),
        ("p = Mul(x, E) q = Add(p, F) r = MatMul(q, M) u = Add(r, B) y = Mul(u, G)", 1),
    ],
)
def test_constants_fold_into_products(host, body, ops):
    assert arithmetic(reassociate(host, body, MATRIX, MATRIX)) == ops


def test_attention_scale_reaches_the_weights(host):
    body = "q = MatMul(x, M) k = MatMul(z, N) u = Transpose(k) p = MatMul(q, u) y = Div(p, s)"
    assert arithmetic(reassociate(host, body, "float[2,2]", MATRIX)) == 0


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "float16"), (np.int32, "int32")])
def test_other_types_merge(host, dtype, name):
    kind, k = f"{name}[4]", np.array([5, 2, 3, 7], dtype)
    assert reassociate(host, "p = Add(x, k) y = Add(p, k)", kind, kind, k=k).ops == ["Add"]


@pytest.mark.parametrize(
    ("op", "name", "first", "second", "x", "reason"),
    [
        ("Mul", "float16", 300, 300, [0, 0.001, 0.01, 0.5], "overflows"),
        ("Mul", "float16", 1e-4, 1e-4, [6e4, 3e4, 1e4, 5e4], "underflows"),
        ("Mul", "float", 1e30, 1e30, [0, 1e-30, 1e-25, 1e-33], "overflows"),
        ("Mul", "float", 1e-30, 1e-30, [0, 1e30, 1e35, 1e33], "underflows"),
        ("Add", "float", 12582912, -12582912, [0.3, 1.6, 2.4, -7.7], "cancel"),
        ("Div", "int32", 2, 3, [7, -7, 100, 5], "truncates"),
    ],
)
def test_unsafe_pairs_stay(onnx_host, op, name, first, second, x, reason):
    dtype = np.dtype("float32" if name == "float" else name)
    result = reassociate(
        onnx_host,
        f"p = {op}(x, k) y = {op}(p, m)",
        f"{name}[4]",
        f"{name}[4]",
        feeds={"x": np.array(x, dtype)},
        k=np.array([first], dtype),
        m=np.array([second], dtype),
    )
    assert result.ops == [op, op]
    assert reason in result.report.declined[0].reason


@pytest.mark.parametrize(
    ("body", "output", "reason"),
    [
        ("p = Add(x, a) y = Add(p, row)", IMAGE, "larger"),
        ("p = Mul(x, a) q = Div(p, b) y = Floor(q)", IMAGE, "last bit"),
        ("p = Add(x, a) y = Conv<pads=[1,1,1,1]>(p, W)", IMAGE, "padded"),
        ("p = Mul(x, row) y = Conv(p, W)", SMALL, "more than the channels"),
        (
            "p = Conv(x, W) q = Mul(p, a) r = Conv(z, W) u = Mul(r, b) y = Sub(q, u)",
            SMALL,
            "shared",
        ),
        ("p = Sub(x, far) y = Conv(p, W)", SMALL, "cancel"),
        ("p = Erf(x) q = Add(p, one) r = Mul(x, q) u = Mul(r, s) y = Conv(u, W)", SMALL, "GELU"),
    ],
)
def test_declines_with_a_reason(onnx_host, body, output, reason):
    report = reassociate(onnx_host, body, output, far=np.float32(1e5)).report
    assert not report.fired
    assert any(reason in event.reason for event in report.declined)


@pytest.mark.parametrize(
    "body",
    [
        "p = Add(x, a) q = Add(p, b) y = Mul(p, q)",
        "p = Div(a, x) y = Mul(p, b)",
        "p = Add(x, a) y = Mul(p, b)",
        "p = Mul(x, a) q = Mul(z, b) y = Add(p, q)",
        "p = Mul(x, a) q = Relu(p) y = Neg(q)",
        "p = Abs(x) q = Add(p, tiny) y = Log(q)",
    ],
)
def test_leaves_what_cannot_shrink(host, body):
    assert not reassociate(host, body, tiny=np.float32(1e-10)).report.fired


def test_a_middle_value_that_is_an_output_stays(host):
    signature = f"({IMAGE} x) => ({IMAGE} p, {IMAGE} y)"
    both = make_model(signature, "p = Add(x, a) y = Add(p, a)", a=CONSTANTS["a"])
    assert host.rewrite(both, SIMPLIFY).ops == ["Add", "Add"]


def test_a_deep_chain_is_one_rewrite():
    depth = 5000
    body = " ".join(f"v{i + 1} = Add(v{i}, k)" for i in range(depth))
    deep = make_model(f"(float[2] v0) => (float[2] v{depth})", body, k=np.float32(0.25))
    graph = onnx_file.load(deep).graph
    with explain() as report:
        REASSOCIATE_CONSTANTS.run(graph)
    assert len(report.fired) == len(graph) == 1
    assert graph[0].inputs[1].const_value.numpy() == depth / 4
