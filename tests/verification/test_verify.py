"""Verification catches rewrites that are wrong on purpose, and passes the right ones."""

import numpy as np
import pytest

import tvm_ext.onnx as ext
from support import make_model, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.graph import constant, rule, rule_pass
from tvm_ext.passes.rebatch import verification
from tvm_ext.verification.samples import make_samples, seeded_inputs

F = np.float32


@pytest.fixture
def spoil(monkeypatch):
    """`spoil(name, build)` adds a last pass that computes `name` as `build(node, edit)`."""

    def add_pass(name, build):
        @rule()
        def wrong(node, edit):
            if node.outputs[0].name == name and not edit.graph.meta.get("spoilt"):
                edit.graph.meta["spoilt"] = True
                edit.replace(node, build(node, edit))

        monkeypatch.setattr(ext, "FLATTEN_PRODUCTS", rule_pass("Bad", [wrong]))

    return add_pass


def assert_caught(model, **options):
    assert ext.optimize(model, disable="Bad", **options).verified
    with pytest.raises(TvmExtError, match=r"is wrong.*Bad\.wrong"):
        ext.optimize(model, **options)


def vector(body, size=64, kind="float", **constants):
    return make_model(f"({kind}[4,{size}] x) => ({kind}[?,?] y)", body, **constants)


def with_constant(data):
    return lambda node, edit: edit.like(node, node.inputs[0], data)


@pytest.mark.parametrize("eps", [1e-12, 1e-8, 1e-6])
@pytest.mark.parametrize("last", ["Log", "Reciprocal"])
def test_a_guard_that_is_absorbed(spoil, eps, last):
    spoil("q", lambda n, edit: edit.op("Sub", F(1 + eps), n.inputs[0].producer().inputs[1]))
    body = f"s = Sigmoid(x) p = Sub(one, s) q = Add(p, eps) y = {last}(q)"
    assert_caught(vector(body, one=F(1), eps=F(eps)))


@pytest.mark.parametrize("given", [False, True])
def test_a_mean_that_moves_into_a_bias(spoil, given):
    matrix = weights(64, 64) / 8

    def fold(node, edit):
        bias = (-47600 * matrix.sum(0, dtype=float)).astype(F)
        return edit.op("Gemm", edit.graph.inputs[0], matrix * 1000, bias)

    spoil("y", fold)
    body = "p = Sub(x, mean) q = Div(p, std) y = Gemm(q, W)"
    inputs = {"x": 47.6 + weights(4, 64) / 1000} if given else None
    assert_caught(vector(body, mean=F(47.6), std=F(1e-3), W=matrix), inputs=inputs)


def test_a_clamp_that_only_large_inputs_reach(spoil):
    spoil("y", lambda node, edit: edit.op("Relu", node.inputs[0]))
    assert_caught(vector("y = Clip(x, zero, six)", zero=F(0), six=F(6)))


@pytest.mark.parametrize(("eps", "wrong"), [(1e-5, 1e-6), (1e-20, 0)])
def test_an_epsilon_that_only_tiny_or_constant_inputs_show(spoil, eps, wrong):
    spoil("u", with_constant(F(wrong)))
    body = """
        m = ReduceMean<axes=[1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes=[1]>(s)
        u = Add(v, eps) r = Sqrt(u) y = Div(d, r)
    """
    assert_caught(vector(body, eps=F(eps)))


def test_a_square_that_overflows_16_bits(spoil):
    def through_memory(node, edit):
        x = edit.graph.inputs[0]
        # ONNX Runtime stores 16 bits only between nodes that it runs in them.
        squares = edit.reshape(edit.reshape(edit.op("Mul", x, x), [-1]), [4, 64])
        return edit.op("ReduceMean", squares, axes=[1])

    spoil("v", through_memory)
    body = """
        f = Cast<to=1>(x) s = Mul(f, f) m = ReduceMean<axes=[1]>(s) v = Cast<to=10>(m)
        r = Sqrt(v) y = Div(x, r)
    """
    assert_caught(vector(body, kind="float16"))


@pytest.mark.parametrize("small", [1, 16, 60])
def test_small_elements_beside_large_ones(spoil, small):
    scales = np.where(np.arange(64) < small, 1e-3, 1e4).astype(F)
    spoil("y", with_constant(np.where(scales < 1, scales * F(1.05), scales)))
    assert_caught(vector("y = Mul(x, k)", k=scales))


def magnifying(last):
    """A chain that merges, and then something that a rounding changes entirely."""
    body = f"p = Mul(x, a) q = Mul(p, b) r = Tanh(q) h = Mul(r, huge) {last}"
    return vector(body, a=F(0.3), b=F(1.7), huge=F(1e7))


MAGNIFIERS = ["y = Sin(h)", "n = RandomNormalLike(x) u = Mul(n, h) y = Sin(u)"]


@pytest.mark.parametrize("last", MAGNIFIERS)
def test_a_model_that_magnifies_roundings_is_verified_by_regions(last):
    result = ext.optimize(magnifying(last))
    assert result.by_regions and 0 < result.error < 1e-6
    assert "region by region" in str(result)


@pytest.mark.parametrize("last", MAGNIFIERS)
def test_such_a_model_hides_no_fault(spoil, last):
    spoil("q", lambda node, edit: edit.like(node, node.inputs[0], constant(node.inputs[1]) * 1.01))
    assert_caught(magnifying(last))


def test_a_given_tolerance_binds_the_outputs():
    with pytest.raises(TvmExtError, match=r"the tolerance is 0\.001"):
        ext.optimize(magnifying("y = Sin(h)"), tolerance=1e-3)


def detector():
    """Scores that nearly tie, so that a rounding changes which boxes are kept."""
    body = """
        c = Conv<pads=[1,1,1,1]>(x, W) n = BatchNormalization(c, gamma, beta, mean, variance)
        rows = Reshape(n, by_box) corner, size, logit = Split<axis=1>(rows, parts)
        at = Add(corner, grid) extent = Sigmoid(size) far = Add(at, extent)
        both = Concat<axis=1>(at, far) boxes = Transpose<perm=[0,2,1]>(both)
        scores = Sigmoid(logit) kept = NonMaxSuppression(boxes, scores, most, iou)
        index = Gather<axis=1>(kept, two) y = Gather<axis=1>(boxes, index)
    """
    return make_model(
        "(float[1,3,48,48] x) => (float[1,?,4] y, int64[?] index)",
        body,
        W=weights(5, 3, 3, 3),
        gamma=F([0.3, 0.3, 0.3, 0.3, 1e-3]),
        beta=weights(5),
        mean=weights(5, seed=1),
        variance=1 + weights(5) ** 2,
        by_box=np.array([1, 5, -1]),
        parts=np.array([2, 2, 1]),
        grid=np.indices((48, 48), F).reshape(2, -1) / 4,
        most=np.array([2000]),
        iou=F([0.4]),
        two=np.array(2),
    )


def test_a_detector_is_verified():
    assert ext.optimize(detector()).by_regions


def test_a_wrong_detector_is_not(spoil):
    spoil("extent", lambda node, edit: edit.op("HardSigmoid", node.inputs[0]))
    assert_caught(detector())


def test_a_model_that_was_optimized_before_is_verified_again():
    # The name that the merged chain's new product will get.
    body = "Mul_out = Identity(x) o = Add(Mul_out, a) p = Mul(o, a) q = Add(p, b)"
    model = vector(
        f"{body} r = Tanh(q) h = Mul(r, huge) y = Sin(h)", a=F(0.3), b=F(1.7), huge=F(1e7)
    )
    assert ext.optimize(model).by_regions


def test_an_input_that_sets_a_size_is_never_extreme():
    body = """
        steps = Div(ten, speed) n = Cast<to=7>(steps) shape = Concat<axis=0>(n, n, n)
        ones = Expand(ten, shape) total = ReduceSum<keepdims=0>(ones) y = Mul(x, total)
    """
    model = make_model("(float[4] x, float[1] speed) => (float[4] y)", body, ten=F([10]))
    loaded = onnx_file.load(model)
    samples = make_samples(loaded.graph, lambda seed: seeded_inputs(loaded, seed))
    assert min(each["speed"].min() for each in samples) >= 0.5
    assert max(each["x"].max() for each in samples) > 10


def decoder(switch):
    """One head of attention, whose mask must be as long as the past and the new tokens."""
    step = "cached = Concat<axis=2>(past_key, key)"
    if switch:
        step = """cached = If(use_cache_branch) <
            then_branch = a () => (float[B,1,?,8] long) { long = Concat<axis=2>(past_key, key) },
            else_branch = b () => (float[B,1,?,8] short) { short = Identity(key) }>"""
    body = f"""
        word = Gather(table, input_ids) place = Gather(places, position_ids) e = Add(word, place)
        key = Unsqueeze(e, head) {step} turned = Transpose<perm=[0,1,3,2]>(cached)
        raw = MatMul(key, turned) half = Mul(raw, k) scores = Mul(half, k)
        seen = Cast<to=1>(attention_mask) mask = Unsqueeze(seen, both) masked = Mul(scores, mask)
        p = Softmax(masked) y = MatMul(p, cached)
    """
    inputs = "int64[B,S] input_ids, int64[B,T] attention_mask, int64[B,S] position_ids"
    inputs += ", float[B,1,P,8] past_key" + ", bool[1] use_cache_branch" * switch
    return make_model(
        f"({inputs}) => (float[B,1,S,8] y)",
        body,
        table=weights(50, 8),
        places=weights(64, 8),
        head=np.array([1]),
        both=np.array([1, 2]),
        k=F(0.6),
    )


@pytest.mark.parametrize("switch", [False, True])
def test_a_decoder_with_a_cache(spoil, switch):
    spoil("p", lambda node, edit: edit.like(node, node.inputs[0], axis=2))
    assert_caught(decoder(switch))


def test_a_long_sum_in_another_order_passes_rebatching():
    body = "t = Tile(k, times) p = Mul(t, x) y = ReduceMean<axes=[1,2]>(p)"
    signature = "(float[1,1,1,64] x) => (float[1,1,1,64] y)"
    model = make_model(signature, body, k=weights(1, 1, 1, 64), times=np.array([1, 16, 720, 1]))
    assert ext.rebatch(model, 3).outputs["y"].axis == 0


@pytest.mark.parametrize(
    ("body", "wrong", "message"),
    [
        ("y = Clip(x, zero, six)", "y = Relu(x)", "differs"),
        ("y = Mul(x, k)", "y = Mul(x, near)", "differs at"),
        (
            "h = Mul(x, huge) y = Sin(h)",
            "m = ReduceMax<axes=[0]>(x) h = Mul(x, m) y = Sin(h)",
            "other",
        ),
    ],
)
def test_a_wrong_batch_is_caught(monkeypatch, body, wrong, message):
    constants = {"zero": F(0), "six": F(6), "huge": F(1e7), "k": F([1e4, 1e-3] * 8)}
    constants["near"] = F([1e4, 1.05e-3] * 8)
    model = make_model("(float[1,16] x) => (float[1,16] y)", body, **constants)
    other = onnx_file.load(make_model("(float[2,16] x) => (float[2,16] y)", wrong, **constants))
    verify = verification.verify
    monkeypatch.setattr(verification, "verify", lambda old, _, *rest: verify(old, other, *rest))
    with pytest.raises(TvmExtError, match=f"Verification failed.*{message}"):
        ext.rebatch(model, 2, axes={"x": 0})
