"""Winograd's and Strassen's algorithms run only where their noise cannot show."""

import numpy as np
import pytest

from support import reference, weights
from support.kernels import (
    described,
    kernels_of,
    model_of,
    run_kernels,
    selected,
)
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.records import Record, update_records
from tvm_ext.kernels.strassen import Strassen
from tvm_ext.kernels.winograd import Winograd

WIDTH, SIZE = 64, 8
CONSTANTS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "two": np.float32(2),
    "tiny": np.float32(1e-8),
    "channels": np.array([1]),
    "image": np.array([2, 3]),
    "gain": weights(WIDTH),
    "bias": weights(WIDTH, seed=1),
    "no_bias": np.zeros(WIDTH, np.float32),
    "row": weights(SIZE),
    "next": weights(3, WIDTH, 1, 1),
    "next_bias": weights(3),
    "box": np.ones((WIDTH, 1, 1, 1), np.float32),
    "stencil": np.tri(SIZE, dtype=np.float32),
    "dense": weights(WIDTH, 1, 1, 1),
}
BOTH, NEITHER, STRASSEN = {Winograd, Strassen}, set(), {Strassen}


@pytest.fixture(autouse=True)
def preferred(monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1e30)


def layer_model(w, before="x = Identity(given)", after="y = Identity(t)", bias="no_bias", x=None):
    x = weights(1, SIZE, SIZE, WIDTH) if x is None else x
    body = f"""given = Transpose<perm=[0, 3, 1, 2]>(last) {before}
        t = Conv<pads={[w.shape[-1] // 2] * 4}>(x, w, {bias}) {after}"""
    return model_of(body, {"last": x}, w=w, **CONSTANTS)


def algorithms(change=lambda w: w, **parts):
    models = (layer_model(change(weights(WIDTH, WIDTH, k, k)), **parts)[0] for k in (3, 1))
    return {type(each) for model in models for each in kernels_of(selected(model)[0])} & BOTH


def put(index, value):
    def change(w):
        w[index] = value
        return w

    return change


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        pytest.param(lambda w: w, BOTH, id="learned"),
        pytest.param(lambda w: w.astype(np.float16).astype(np.float32), BOTH, id="from halves"),
        pytest.param(lambda w: (w.view(np.int32) & -65536).view(np.float32), BOTH, id="from bf16"),
        pytest.param(put(5, 0), BOTH, id="a dead feature"),
        pytest.param(put(np.s_[:, 5], 0), BOTH, id="a dead channel"),
        pytest.param(np.ones_like, NEITHER, id="ones"),
        pytest.param(np.zeros_like, NEITHER, id="zeros"),
        pytest.param(lambda w: np.floor(w * 900) * 2 + 1, NEITHER, id="whole"),
        pytest.param(lambda w: np.sign(w) / 9, NEITHER, id="few values"),
        pytest.param(put(7, 1 / 9), NEITHER, id="one box filter"),
        pytest.param(put(np.s_[7, 3], 0), NEITHER, id="one feature ignores a channel"),
        pytest.param(put(np.s_[..., 0, 1:], 0), STRASSEN, id="masked taps"),
        pytest.param(put(np.s_[7, 3], np.inf), NEITHER, id="infinite"),
    ],
)
def test_weights(change, expected):
    assert algorithms(change) == expected


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("x = Relu(given)", BOTH),
        ("x = Mul(given, two)", BOTH),
        ("x = Round(given)", NEITHER),
        ("x = Hardmax<axis=1>(given)", NEITHER),
        ("x = Mul(given, stencil)", NEITHER),
        ("i = Cast<to=6>(given) f = Cast<to=1>(i) x = Div(f, two)", NEITHER),
        ("c = Less(given, half) x = Where(c, given, zero)", NEITHER),
        ("c = Less(given, half) x = Where(c, two, half)", NEITHER),
        ("c = Less(given, half) m = Cast<to=1>(c) x = Mul(m, given)", NEITHER),
        ("c = Less(given, half) m = Cast<to=1>(c) x = Add(m, given)", BOTH),
        ("f = Floor(given) x = MaxPool<kernel_shape=[2, 2]>(f)", NEITHER),
        ("f = Floor(given) x = Conv<group=64>(f, box)", NEITHER),
        ("f = Floor(given) x = Conv<group=64>(f, dense)", BOTH),
        ("f = Floor(given) x = Sigmoid(f)", BOTH),
    ],
)
def test_data(before, expected):
    assert algorithms(before=before) == expected


NORMALIZE = "n = ReduceL2(t, {}) m = Max(n, tiny) y = Div(t, m)"


@pytest.mark.parametrize(
    ("after", "without_bias", "with_bias"),
    [
        ("r = Relu(t) y = Softmax<axis=1>(r)", BOTH, BOTH),
        ("y = Pow(t, two)", BOTH, BOTH),
        ("y = Div(t, given)", BOTH, BOTH),
        ("y = IsNaN(t)", BOTH, BOTH),
        ("y = InstanceNormalization(t, gain, bias)", BOTH, BOTH),
        ("y = GroupNormalization<num_groups=64>(t, gain, bias)", BOTH, BOTH),
        (NORMALIZE.format("image"), BOTH, BOTH),
        ("s = Sigmoid(t) y = Log(s)", BOTH, BOTH),
        ("a = Abs(t) s = Add(a, half) y = Log(s)", BOTH, BOTH),
        ("c = Conv(t, next, next_bias) y = ArgMax<axis=1>(c)", BOTH, BOTH),
        (NORMALIZE.format("channels"), STRASSEN, BOTH),
        ("a = Abs(t) s = Add(a, tiny) y = Log(s)", STRASSEN, BOTH),
        ("r = Relu(t) y = Pow(r, half)", STRASSEN, BOTH),
        ("y = Div(given, t)", STRASSEN, BOTH),
        ("y = LayerNormalization(t, row)", STRASSEN, BOTH),
        ("r = Relu(t) c = Conv(r, next) y = Sign(c)", STRASSEN, BOTH),
        ("y = Greater(t, zero)", NEITHER, NEITHER),
        ("s = Sigmoid(t) y = Greater(s, half)", NEITHER, NEITHER),
        ("s = Add(t, half) y = Floor(s)", NEITHER, NEITHER),
        ("f = Flatten(t) y = Cast<to=9>(f)", NEITHER, NEITHER),
        ("y = ArgMax<axis=2>(t)", NEITHER, NEITHER),
        ("y = NonZero(t)", NEITHER, NEITHER),
        ("p, y = MaxPool<kernel_shape=[2, 2]>(t)", NEITHER, NEITHER),
        ("c = Conv<group=64>(t, box) y = Equal(c, two)", NEITHER, NEITHER),
    ],
)
def test_readers(after, without_bias, with_bias):
    assert algorithms(after=after) == without_bias
    assert algorithms(after=after, bias="bias") == with_bias


def test_a_reader_inside_a_branch():
    branch = "g () => (float[1, 64, 8, 8] {0}) {{ {0} = {1}(t) }}"
    yes, no = branch.format("a", "Sign"), branch.format("b", "Neg")
    after = f"""s = ReduceSum<keepdims=0>(given) c = Less(s, zero)
        y = If<then_branch={yes}, else_branch={no}>(c)"""
    assert algorithms(after=after) == NEITHER


@pytest.mark.parametrize(
    ("w", "after"),
    [
        (np.ones((WIDTH, WIDTH, 3, 3), np.float32), "y = Identity(t)"),
        (weights(WIDTH, WIDTH, 3, 3), "y = Sign(t)"),
    ],
)
def test_a_dilated_mask_is_exact(w, after, cpu):
    mask = np.zeros((1, SIZE, SIZE, WIDTH), np.float32)
    mask[0, 2, 3, 5] = mask[0, 6, 6, 9] = 1
    model, feeds = layer_model(w, after=after, x=mask)
    np.testing.assert_array_equal(run_kernels(model, feeds, cpu)[0], reference(model, feeds))


@pytest.mark.parametrize(("features", "weight"), [(9, 0), (9, 1e-12), (np.s_[5:30], 1e-7)])
def test_a_huge_channel_stays_out_of_the_features_that_ignore_it(features, weight):
    x, w = weights(40, 64), weights(64, 64)
    x[:, 3], w[3, features] = 1e9, weight
    (y,), _ = run_kernels(*model_of("y = MatMul(x, w)", {"x": x}, w=w))
    np.testing.assert_allclose(y[:, 9], x.astype(float) @ w[:, 9], atol=1e-4, rtol=1e-5)


def test_a_tuned_choice_holds_only_where_it_is_permitted(tmp_path):
    learned, ones = weights(WIDTH, WIDTH, 3, 3), np.ones((WIDTH, WIDTH, 3, 3), np.float32)
    graph, _ = selected(layer_model(learned)[0])
    (site,) = (node.meta["site"] for node in graph if "site" in node.meta)
    update_records(tmp_path, described(), {site.key: Record(site.options[1].choice)})
    tuned, refused = (selected(layer_model(w)[0], choices=tmp_path)[1] for w in (learned, ones))
    assert tuned.kernels[0].reason == site.options[1].description
    assert refused.kernels[0].rule == Convolution.ALGORITHM
    assert [(each.rule, "repeat" in each.reason) for each in refused.declined] == [
        ("Winograd", True)
    ]
