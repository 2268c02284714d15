"""Convolution, pooling and matrix products, on random shapes, processors and options."""

import numpy as np
import pytest

from support import weights
from support.kernels import (
    check,
    described,
    is_attention,
    is_copy,
    kinds,
    model_of,
    ops_in,
    selected,
)
from tvm_ext.codegen.program import plan
from tvm_ext.dtypes import FLOAT32
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.elementwise import Elementwise
from tvm_ext.kernels.window import SlidingWindow
from tvm_ext.kernels.winograd import Winograd

EPILOGUES = [
    "y = Identity(t)",
    "y = Relu(t)",
    "s = Sigmoid(t) y = Mul(t, s)",
    "h = HardSwish(t) y = Add(h, t)",
]


def window(rng, rank, most=4):
    kernel, strides = rng.integers(1, most + 1, rank), rng.integers(1, 4, rank)
    dilations = rng.choice([1, 1, 2], rank)
    pads = rng.integers(0, np.tile(kernel, 2))
    sizes = (kernel - 1) * dilations + rng.integers(1, 30 if rank < 3 else 6, rank)
    text = f"kernel_shape={kernel.tolist()}, strides={strides.tolist()}, pads={pads.tolist()}"
    return kernel.tolist(), sizes.tolist(), f"{text}, dilations={dilations.tolist()}"


def source(rng, shape):
    """The input x, as planes or with its channels last."""
    if rng.random() < 0.4:
        return "x = Identity(given)", shape
    perm = [0, len(shape) - 1, *range(1, len(shape) - 1)]
    return f"x = Transpose<perm={perm}>(given)", [shape[0], *shape[2:], shape[1]]


def test_convolution(rng, cpu):
    kernel, sizes, settings = window(rng, int(rng.choice([1, 2, 2, 2, 3])))
    groups, channels, features = (
        int(rng.choice(n)) for n in ([1, 1, 3], [1, 3, 17], [1, 7, 40, 67])
    )
    first, shape = source(rng, [int(rng.integers(1, 3)), groups * channels, *sizes])
    body = f"{first} t = Conv<{settings}, group={groups}>(x, w, b) {rng.choice(EPILOGUES)}"
    w, b = weights(groups * features, channels, *kernel), weights(groups * features)
    check(*model_of(body, {"given": shape}, w=w, b=b), cpu)


def test_winograd(rng, cpu, monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1000)
    channels, features = int(rng.choice([16, 17, 40])), int(rng.choice([16, 19, 56]))
    first, shape = source(
        rng, [int(rng.integers(1, 3)), channels, *rng.integers(3, 24, 2).tolist()]
    )
    body = (
        f"{first} t = Conv<pads={rng.integers(0, 3, 4).tolist()}>(x, w, b) {rng.choice(EPILOGUES)}"
    )
    model = model_of(
        body, {"given": shape}, w=weights(features, channels, 3, 3), b=weights(features)
    )
    assert isinstance(check(*model, cpu)[0], Winograd)


def test_depthwise_block(rng, cpu):
    """Expansion, depthwise convolution, squeeze-excite and projection."""
    rank = int(rng.choice([1, 2, 2, 2]))
    kernel, sizes, settings = window(rng, rank, 5)
    narrow, wide, ones = int(rng.choice([3, 8, 17])), int(rng.choice([5, 24, 43, 96])), [1] * rank
    first, shape = source(rng, [int(rng.integers(1, 3)), narrow, *sizes])
    body = f"""{first} e = Conv(x, we) a = HardSwish(e)
        d = Conv<{settings}, group={wide}>(a, wd, b) r = Relu(d)
        m = GlobalAveragePool(r) f = Conv(m, wg) g = Sigmoid(f) gated = Mul(r, g)
        t = Conv(gated, wp) {rng.choice(EPILOGUES)}"""
    constants = {
        "we": weights(wide, narrow, *ones),
        "wd": weights(wide, 1, *kernel),
        "b": weights(wide),
        "wg": weights(wide, wide, *ones),
        "wp": weights(narrow, wide, *ones),
    }
    check(*model_of(body, {"given": shape}, **constants), cpu)


def test_depthwise_alone(rng, cpu):
    kernel, sizes, settings = window(rng, 2, 7)
    channels = int(rng.choice([2, 17, 48]))
    first, shape = source(rng, [2, channels, *sizes])
    body = f"{first} t = Conv<{settings}, group={channels}>(x, w) {rng.choice(EPILOGUES)}"
    check(*model_of(body, {"given": shape}, w=weights(channels, 1, *kernel)), cpu)


def test_pooling(rng, cpu):
    _, sizes, settings = window(rng, int(rng.choice([1, 2, 2])))
    first, shape = source(rng, [2, int(rng.choice([1, 3, 17, 32])), *sizes])
    body = f"""{first} y = MaxPool<{settings}>(x)
        z = AveragePool<{settings}, count_include_pad={rng.integers(2)}>(x)"""
    check(*model_of(body, {"given": shape}, "y z"), cpu)


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=0,"])
def test_pooling_rounds_up(pool):
    body = f"y = {pool}kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)"
    check(*model_of(body, {"x": [1, 9, 8, 10]}))


def test_transposed_convolution(rng, cpu):
    kernel, sizes, settings = window(rng, int(rng.choice([1, 2, 2])))
    groups = int(rng.choice([1, 1, 2]))
    first, shape = source(rng, [2, 3 * groups, *(size + 3 for size in sizes)])
    body = f"{first} t = ConvTranspose<{settings}, group={groups}>(x, w, b) {rng.choice(EPILOGUES)}"
    w, b = weights(3 * groups, 9, *kernel), weights(9 * groups)
    check(*model_of(body, {"given": shape}, w=w, b=b), cpu)


def test_gemm(rng, cpu):
    m, k, n = (int(rng.choice([1, 5, 17, 64, 101])) for _ in range(3))
    flip_a, flip_b = rng.integers(2, size=2)
    shapes = {"a": [k, m] if flip_a else [m, k], "b": [n, k] if flip_b else [k, n]}
    shapes["c"] = [[n], [m, 1], [m, n], []][rng.integers(4)]
    fixed = {name: weights(*shapes.pop(name)) for name in "bc" if rng.random() < 0.6}
    settings = f"transA={flip_a}, transB={flip_b}, alpha={rng.choice([1.0, 0.5])}, beta=2.0"
    body = f"t = Gemm<{settings}>(a, b, c) {rng.choice(EPILOGUES)}"
    check(*model_of(body, shapes, **fixed), cpu)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([7], [7]),
        ([7], [7, 9]),
        ([2, 5, 7], [7]),
        ([3, 1, 5, 7], [2, 7, 19]),
        ([2, 3, 5, 7], [7, 9]),
    ],
)
def test_matmul_broadcasts(a, b, fixed):
    inputs, constants = ({"a": a}, {"b": weights(*b)}) if fixed else ({"a": a, "b": b}, {})
    check(*model_of("t = MatMul(a, b) y = Tanh(t)", inputs, **constants))


def test_attention(rng, cpu):
    batch, tokens, heads, size = (int(rng.choice(n)) for n in ([1, 2], [5, 33], [1, 3], [4, 24]))
    body = """q4 = Reshape(q, split) k4 = Reshape(k, split) v4 = Reshape(v, split)
        qt = Transpose<perm=[0, 2, 1, 3]>(q4) kt = Transpose<perm=[0, 2, 3, 1]>(k4)
        vt = Transpose<perm=[0, 2, 1, 3]>(v4)
        s = MatMul(qt, kt) scaled = Mul(s, scale) masked = Add(scaled, mask) p = Softmax(masked)
        o = MatMul(p, vt) ot = Transpose<perm=[0, 2, 1, 3]>(o) y = Reshape(ot, joined)"""
    inputs = dict.fromkeys("qkv", (batch, tokens, heads * size))
    inputs["mask"] = (batch, 1, int(rng.choice([1, tokens])), tokens)
    split, joined = np.array([batch, tokens, heads, size]), np.array(inputs["q"])
    kernels = check(*model_of(body, inputs, split=split, joined=joined, scale=np.float32(0.3)), cpu)
    assert list(map(is_attention, kernels)) == [True]


def test_half_floats_are_computed_in_single_precision():
    x, w = weights(1, 5, 9, 9, dtype=np.float16), weights(12, 5, 3, 3, dtype=np.float16)
    body = "c = Conv(x, w) p = MaxPool<kernel_shape=[2, 2]>(c) y = Softmax(p)"
    check(*model_of(body, {"x": x}, w=w), tolerance=2e-2)


def test_bfloat_weights_are_close_but_not_the_default():
    model, feeds = model_of("y = MatMul(x, w)", {"x": [1, 512]}, w=weights(512, 512))
    check(model, feeds, precision="bf16", tolerance=1e-2)
    with pytest.raises(AssertionError):
        check(model, feeds, precision="bf16", tolerance=1e-5)


def test_layout_is_kept_from_layer_to_layer():
    body = """a = Conv<pads=[1, 1, 1, 1]>(x, w1) r = Relu(a) p = MaxPool<kernel_shape=[2, 2]>(r)
        b = Conv(p, w2) s = Add(b, p) j = Concat<axis=1>(s, p)
        m = GlobalAveragePool(j) y = Flatten(m)"""
    model = model_of(body, {"x": [1, 3, 13, 13]}, w1=weights(17, 3, 3, 3), w2=weights(17, 17, 1, 1))
    *layers, concat, mean = check(*model, described())
    assert kinds(layers) == [Convolution, SlidingWindow, Convolution]
    assert is_copy(concat) and ops_in(mean) == {"sum", "div"}


def test_small_groups(rng, cpu):
    kernel, sizes, settings = window(rng, int(rng.choice([1, 2, 2])), 3)
    size, groups, ones = (
        int(rng.choice([2, 4, 8, 16])),
        int(rng.choice([2, 3, 7])),
        [1] * len(kernel),
    )
    first, shape = source(rng, [2, size * groups, *sizes])
    body = f"""{first} e = {rng.choice(["Conv(x, we)", "Identity(x)"])}
        t = Conv<{settings}, group={groups}>(e, w, b) {rng.choice(EPILOGUES)}"""
    w, we = weights(size * groups, size, *kernel), weights(size * groups, size * groups, *ones)
    kernels = check(*model_of(body, {"given": shape}, w=w, we=we, b=weights(size * groups)), cpu)
    slid = [each.slide.group for each in kernels if isinstance(each, SlidingWindow)]
    assert (slid == [size]) == (size <= cpu.lanes(FLOAT32))


BRANCHES = """a = Conv(x, wa) r = Relu(a) b = Conv<pads=[1, 1, 1, 1]>(r, wb)
    p = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(b) """


@pytest.mark.parametrize(
    ("join", "outputs", "copies"),
    [
        ("j = Concat<axis=1>(p, r, b) y = GlobalAveragePool(j)", "y", False),
        ("j = Concat<axis=1>(r, b) y = Transpose<perm=[0, 2, 3, 1]>(j)", "y p", False),
        ("j = Concat<axis=1>(r, b, r) y = GlobalAveragePool(j)", "y p", True),
        ("j = Concat<axis=1>(r, x) y = GlobalAveragePool(j)", "y p", True),
        ("j = Concat<axis=2>(b, p) y = GlobalAveragePool(j)", "y", True),
        ("j = Concat<axis=1>(b, p) y = GlobalAveragePool(j)", "y p", True),
        # These pieces already lie where they will, but the rest of each tensor is in use too.
        (
            """b1, b2 = Split<axis=1, num_outputs=2>(b) p1, p2 = Split<axis=1, num_outputs=2>(p)
            j = Concat<axis=1>(b1, p2) k = Concat<axis=1>(p1, b2) s = Mul(j, k) t = Add(s, j)
            y = GlobalAveragePool(t)""",
            "y",
            True,
        ),
    ],
)
def test_layers_write_into_their_concat(join, outputs, copies):
    constants = {"wa": weights(17, 3, 1, 1), "wb": weights(18, 17, 3, 3)}
    model, feeds = model_of(BRANCHES + join, {"x": [2, 3, 9, 7]}, outputs, **constants)
    check(model, feeds)
    steps = plan(selected(model)[0], described()).steps
    assert any(len(getattr(step.kernel, "pieces", ())) > 1 for step in steps) == copies


@pytest.mark.parametrize(("groups", "back", "copies"), [(1, 0, 0), (3, 0, 0), (4, 0, 1), (3, 1, 1)])
def test_an_exported_group_norm_keeps_the_layout(groups, back, copies):
    body = """c = Conv(x, w) m = Reshape(c, merged) n = InstanceNormalization(m, scale, bias)
        s = Reshape(n, split) y = GlobalMaxPool(s)"""
    shapes = {"merged": np.array([2, groups, -1]), "split": np.array([2, 18, 4 + 2 * back, -1])}
    constants = {"w": weights(18, 3, 1, 1), "scale": weights(groups), "bias": weights(groups)}
    kernels = check(*model_of(body, {"x": [2, 3, 4, 6]}, **shapes, **constants))
    assert sum(map(is_copy, kernels)) == copies


def test_attention_with_masked_rows_and_columns():
    mask = np.where(np.tri(19, k=-1), 0, -np.inf).astype(np.float32)
    mask[0] = np.finfo(np.float32).min
    body = "s = MatMul(q, k) masked = Add(s, mask) p = Softmax(masked) y = MatMul(p, v)"
    inputs = {"q": [2, 19, 8], "k": [2, 8, 19], "v": [2, 19, 8], "mask": mask}
    assert is_attention(check(*model_of(body, inputs))[0])


@pytest.mark.parametrize(("filler", "fused"), [(0, True), (1, False)])
def test_attention_that_guards_against_hidden_rows(filler, fused):
    mask = np.where(np.tri(19, k=-1), 0, -np.inf).astype(np.float32)
    body = """s = MatMul(q, k) masked = Add(s, mask) p = Softmax(masked)
        n = IsNaN(p) safe = Where(n, filler, p) y = MatMul(safe, v)"""
    inputs = {"q": [2, 19, 8], "k": [2, 8, 19], "v": [2, 19, 8], "mask": mask}
    kernels = check(*model_of(body, inputs, filler=np.float32(filler)))
    assert is_attention(kernels[0]) == fused


@pytest.mark.parametrize(("size", "features", "window"), [(9, 19, 1), (2, 43, 1), (9, 19, 3)])
def test_a_gate_scales_each_images_weights_or_its_data(size, features, window):
    inputs = {"x": [3, 13, size, size], "gate": [3, 13, 1, 1]}
    w = weights(features, 13, window, window)
    kernels = check(*model_of("g = Mul(x, gate) y = Conv(g, w)", inputs, w=w))
    assert kinds(kernels)[0] is (Convolution if window == 1 else Elementwise)


def test_a_node_with_no_kernel_stays_and_says_why():
    model, _ = model_of("y = CumSum(x, axis)", {"x": [2, 4], "axis": np.array(1)})
    graph, report = selected(model)
    assert [node.op_type for node in graph] == ["CumSum"]
    assert "axis is not one constant" in report.fallbacks[0].reason
