"""The normalizations, products and activations of ONNX Runtime's optimizers."""

import numpy as np
import onnx
import pytest

from support import make_model, op_types, reference, weights
from support.spelling import case, check, check_compiled, reason_for, spelt

TOKENS = {"x": 3 * weights(2, 5, 8) + 1, "z": weights(2, 5, 8, seed=1)}
IMAGES = {"x": 3 * weights(2, 6, 6, 6) + 1, "z": weights(2, 6, 6, 6, seed=1)}
CONSTANTS = {
    **{name: weights(8, seed=seed) for seed, name in enumerate(["g", "b", "c"])},
    **{name: weights(6, seed=seed) for seed, name in enumerate(["g6", "b6", "c6"])},
    "W": weights(8, 8),
    "K": weights(6, 6, 3, 3),
    "rows": weights(5, 8),
}


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize(
    "body",
    [
        "y = ms.Gelu(x)",
        "y = ms.BiasGelu(x, b)",
        "y = ms.FastGelu(x)",
        "y = ms.FastGelu(x, b)",
        "y = ms.QuickGelu(x)",
        "y = ms.QuickGelu<alpha=1.0>(x)",
        "y = ms.SkipLayerNormalization(x, z, g)",
        "y, m, r, s = ms.SkipLayerNormalization<epsilon=0.5>(x, rows, g, b, c)",
        'y, "", "", s = ms.SkipSimplifiedLayerNormalization(x, z, g)',
        "y, m, r, s = ms.SkipSimplifiedLayerNormalization<epsilon=0.5>(x, z, g, c)",
        "y = SimplifiedLayerNormalization(x, g)",
        "y, r = SimplifiedLayerNormalization<axis=1, epsilon=0.5>(x, rows)",
        "n = LayerNormalization(x, g, b) y = ms.Gelu(n)",
        "y = ms.FusedMatMul<alpha=0.5, transB=1>(x, z)",
        "y = ms.FusedMatMul<transA=1>(x, z)",
        "y = ms.FusedMatMul<transB=1>(x, g)",
        "y = ms.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, z)",
        "y = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, z)",
        "y = ms.TransposeMatMul<transB=1>(x, W)",
        'f = Flatten<axis=2>(x) y = ms.FusedGemm<activation="Tanh", alpha=0.1>(f, W)',
        """f = Flatten<axis=2>(x)
        y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(f, W, b)""",
    ],
)
def test_ops_on_tokens(body, opset):
    outputs = " ".join(name for name in "ymrs" if f"{name}," in body[:10] or f"{name} =" in body)
    check(*case(body, TOKENS, outputs, opset, **CONSTANTS))


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.SkipLayerNormalization(x, z, g, b, c)",
        "y = ms.SkipSimplifiedLayerNormalization(x, z, g, c)",
        "y = SimplifiedLayerNormalization(x, g)",
    ],
)
def test_squares_beyond_float16_are_computed_wide(body):
    given = {name: (100 * x).astype(np.float16) for name, x in TOKENS.items()}
    constants = {name: CONSTANTS[name].astype(np.float16) for name in "gbc"}
    check(*case(body, given, **constants))


@pytest.mark.parametrize(
    "text",
    [
        '<activation="Relu", pads=[1,1,1,1]>(x, K, b6, z)',
        '<activation="Clip", activation_params=[-1.0, 6.0], strides=[2,1]>(x, K)',
        '<activation="HardSigmoid", activation_params=[0.1, 0.3], auto_pad="SAME_UPPER">(x, K, b6)',
    ],
)
def test_fused_conv(text):
    check_compiled(*case(f"y = ms.FusedConv{text}", IMAGES, **CONSTANTS))


GROUP_NORM = "n = GroupNormalization<num_groups=2>(t, g6, b6)"
TO_FIRST, TO_LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


@pytest.mark.parametrize(
    ("given", "fused", "plain"),
    [
        (TOKENS, "ms.BiasAdd(x, b, z)", "s = Add(x, z) y = Add(s, b)"),
        (TOKENS, "ms.GemmFastGelu(x, W, b)", "p = MatMul(x, W) y = ms.FastGelu(p, b)"),
        (
            TOKENS,
            "ms.BiasSplitGelu(x, b)",
            "s = Add(x, b) l, r = Split<axis=2, num_outputs=2>(s) e = Gelu(r) y = Mul(l, e)",
        ),
        (TOKENS, "SwiGLU<alpha=0.5>(x, z)", "s = ms.QuickGelu<alpha=0.5>(x) y = Mul(s, z)"),
        (TOKENS, 'GeGLU<approximate="tanh">(x, z)', "s = ms.FastGelu(x) y = Mul(s, z)"),
        (
            IMAGES,
            "ms.GroupNorm<groups=2, activation=1, channels_last=0>(x, g6, b6)",
            f"t = Identity(x) {GROUP_NORM} s = Sigmoid(n) y = Mul(n, s)",
        ),
        (
            IMAGES,
            "ms.SkipGroupNorm<groups=2, activation=0>(x, g6, b6, z, c6)",
            f"s = Sum(x, z, c6) t = {TO_FIRST}(s) {GROUP_NORM} y = {TO_LAST}(n)",
        ),
        (
            {"x": (1, 5, 4, 3)},
            "ms.NhwcConv<pads=[1,0,1,0]>(x, K, b6)",
            f"""t = {TO_FIRST}(x) k = {TO_FIRST}(K) n = Conv<pads=[1,0,1,0]>(t, k, b6)
            y = {TO_LAST}(n)""",
        ),
    ],
)
def test_ops_that_onnx_runtime_has_no_cpu_kernel_for(given, fused, plain):
    expected = reference(*case(plain, given, opset=21, **CONSTANTS))
    check(*case(f"y = {fused}", given, opset=21, **CONSTANTS), expected)


@pytest.mark.parametrize(
    "inputs",
    [
        'ids, "", words, places, "", g, b',
        "ids, parts, words, places, kinds, g, b, mask",
        "ids, parts, words, places, kinds, g, b, mask, at",
    ],
)
def test_embeddings(inputs):
    rng = np.random.default_rng(0)
    given = {
        name: rng.integers(0, count, (batch, 5), np.int32)
        for name, count, batch in [("ids", 9, 2), ("parts", 2, 2), ("mask", 2, 2), ("at", 7, 1)]
    }
    tables = {"words": weights(9, 8), "places": weights(7, 8), "kinds": weights(2, 8)}
    body = f"y, lengths, total = ms.EmbedLayerNormalization({inputs})"
    check(*case(body, given, "y lengths total", 11, **tables, **CONSTANTS))


@pytest.mark.parametrize("recorded", [["batch", "time", 8], [5, 2, 8], [10, 8], None])
def test_nodes_that_follow_get_the_shape_of_the_result(recorded):
    body = """a = ms.BiasGelu(x, b) r = Relu(a) s = Shape(r) p = Softmax<axis=1>(r)
        t = Reshape(p, s) y = ms.SkipLayerNormalization(t, z, g)"""
    model, feeds = case(body, TOKENS, opset=13, **CONSTANTS)
    expected = reference(model, feeds)
    info = onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, recorded)
    model.graph.value_info.append(info)
    assert "Shape" not in op_types(check(model, feeds, expected))


@pytest.mark.parametrize(("axis", "flattens"), [(2, False), (1, True)])
def test_an_old_softmax_after_a_fused_op_keeps_its_shape_if_it_can(axis, flattens):
    body = f"s = ms.FusedMatMul<transB=1>(x, z) y = Softmax<axis={axis}>(s)"
    assert ("Flatten" in op_types(check(*case(body, TOKENS, opset=11)))) == flattens


def test_a_block_of_an_optimized_transformer_compiles():
    body = """p = ms.FusedMatMul<alpha=0.5>(x, W) e = ms.BiasGelu(p, b) q = MatMul(e, W)
        n = ms.SkipLayerNormalization(q, x, g, b, c) y = LayerNormalization(n, g, b)"""
    check_compiled(*case(body, {"x": TOKENS["x"]}, opset=11, **CONSTANTS))


def test_an_unknown_activation_is_declined():
    model, _ = case('y = ms.FusedGemm<activation="ScaledTanh">(x, x)', {"x": (4, 4)})
    assert reason_for(model) == "it has activation='ScaledTanh'"


def test_a_standard_op_of_the_same_name_is_left():
    model = make_model("(float[4] x) => (float[4] y)", "y = Gelu(x)", 20)
    assert op_types(spelt(model)) == ["Gelu"]
