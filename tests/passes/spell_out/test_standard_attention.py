"""The standard's Attention and TensorScatter."""

import ml_dtypes
import numpy as np
import pytest

from support import assert_close, make_model, op_types, reference, weights
from support.kernels import is_attention, is_copy, run_kernels
from support.spelling import call, case, check, check_compiled, noise, reason_for, spelt

INPUTS = "q k v mask past_k past_v lengths"
HEADS = (1, 2, 6, 8)
QKV = {"q": HEADS, "k": HEADS, "v": HEADS}


def random_attention(seed):
    rng = np.random.default_rng(seed)
    opset = int(rng.integers(23, 29))
    batch, groups, sharing, queries, keys, size, value_size = map(int, rng.integers(1, 5, 7))
    heads = groups * sharing
    dtype = np.float16 if seed % 5 == 0 else np.float32
    options = {"is_causal": int(rng.integers(2)), "qk_matmul_output_mode": int(rng.integers(4))}
    shapes = {
        "q": (batch, heads, queries, size),
        "k": (batch, groups, keys, size),
        "v": (batch, groups, keys, value_size),
    }
    if rng.integers(2):
        shapes = {name: (b, t, h * d) for name, (b, h, t, d) in shapes.items()}
        options |= {"q_num_heads": heads, "kv_num_heads": groups}
    given = {name: noise(rng, *shape, dtype=dtype) for name, shape in shapes.items()}
    cache = rng.choice(["none", "past", "lengths" if opset > 23 else "none"])
    if cache == "past":
        past = int(rng.integers(4))
        keys += past
        given["past_k"] = noise(rng, batch, groups, past, size, dtype=dtype)
        given["past_v"] = noise(rng, batch, groups, past, value_size, dtype=dtype)
    if cache == "lengths":
        given["lengths"] = rng.integers(0, keys + 1, batch)
    shape = (rng.choice([1, batch]), rng.choice([1, heads]), queries, keys)[rng.integers(3) :]
    hidden = rng.random(shape) < 0.4
    if kind := rng.integers(3):
        bias = np.where(hidden, -np.inf, noise(rng, *shape)).astype(dtype)
        given["mask"] = ~hidden if kind == 1 else bias
    for name in ("scale", "softcap"):
        if rng.integers(2):
            options[name] = float(rng.choice([0.25, 1.5]))
    for name in ("left_window_size", "right_window_size")[: 2 - options["is_causal"]]:
        if opset > 24 and rng.integers(2):
            options[name] = int(rng.integers(3))
    present = '"", ""' if cache == "lengths" else "new_k, new_v"
    body = f"y, {present}, scores = {call('Attention', INPUTS, given, **options)}"
    return case(body, given, "y scores" if cache == "lengths" else "y new_k new_v scores", opset)


def without_sentinels(outputs):
    """The lowest number would hide every other one from a relative tolerance."""
    return [np.where(each < -6e4, -10, each).astype(each.dtype) for each in outputs]


@pytest.mark.parametrize("seed", range(100))
def test_random_forms(seed):
    model, feeds = random_attention(seed)
    actual, expected = (without_sentinels(reference(m, feeds)) for m in (spelt(model), model))
    assert_close(actual, expected, 1e-2 if feeds["q"].dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_query_that_sees_no_key_gives_zeros(dtype):
    mask = weights(6, 6, dtype=dtype)
    mask[1], mask[2], mask[3, 1:] = -np.inf, np.finfo(dtype).min, np.finfo(dtype).min
    given = {name: weights(*HEADS, seed=seed, dtype=dtype) for seed, name in enumerate("qkv")}
    model, feeds = case("y = Attention(q, k, v, m)", {**given, "m": mask}, opset=23)
    (y,) = reference(check(model, feeds), feeds)
    assert not y[:, :, 1:3].any()


def test_a_nan_in_a_query_is_not_taken_for_a_masked_row():
    model, feeds = case("y = Attention(q, k, v, m)", {**QKV, "m": weights(6, 6) > -1}, opset=23)
    feeds["q"][0, 0, 2, 0] = np.nan
    check_compiled(model, feeds)


@pytest.mark.parametrize("shape", [(6, 4), (6, 1), (1, 6), (6,), (1, 2, 1, 3)])
@pytest.mark.parametrize("is_bool", [True, False])
def test_a_mask_is_padded_and_broadcast(shape, is_bool):
    """ONNX Runtime takes only the whole mask."""
    mask = weights(*shape) > -0.5 if is_bool else weights(*shape)
    whole = np.full((1, 2, 6, 6), False if is_bool else -np.inf, mask.dtype)
    whole[..., : shape[-1]] = mask
    body = "y = Attention(q, k, v, m)"
    expected = reference(*case(body, {**QKV, "m": whole}, opset=24))
    check(*case(body, {**QKV, "m": mask}, opset=24), expected)


def test_a_mask_of_one_column_broadcasts_in_opset_23():
    mask, body = weights(6, 1) > 0, "y = Attention(q, k, v, m)"
    expected = reference(*case(body, {**QKV, "m": mask.repeat(6, 1)}, opset=23))
    check(*case(body, {**QKV, "m": mask}, opset=23), expected)


@pytest.mark.parametrize("opset", [23, 24, 25])
def test_one_causal_query_with_a_past_and_several_new_keys(opset):
    body = 'y, a, b = Attention<is_causal=1>(q, k, v, "", past, past)'
    check(*case(body, {**QKV, "q": (1, 2, 1, 8), "past": (1, 2, 3, 8)}, opset=opset))


def test_scores_beyond_float16_are_computed_wide():
    given = {name: 200 * weights(*HEADS, seed=seed) for seed, name in enumerate("qkv")}
    narrow = {name: x.astype(np.float16) for name, x in given.items()}
    wide = {name: x.astype(np.float32) for name, x in narrow.items()}
    (expected,) = reference(*case("y = Attention(q, k, v)", wide, opset=23))
    check(*case("y = Attention(q, k, v)", narrow, opset=23), [expected.astype(np.float16)])


def test_bfloat16():
    def rounded(x):
        return x.astype(ml_dtypes.bfloat16).astype(np.float32)

    given = {"x": rounded(weights(*HEADS))}
    (expected,) = reference(*case("y = Attention<is_causal=1>(x, x, x)", given, opset=23))
    body = "b = Cast<to=16>(x) a = Attention<is_causal=1>(b, b, b) y = Cast<to=1>(a)"
    check(*case(body, given, opset=23), [rounded(expected)], tolerance=1e-2)


def test_keys_and_values_that_are_one_tensor_give_two_outputs():
    body = "r = Relu(k) y, a, b = Attention(q, r, r)"
    check(*case(body, {"q": HEADS, "k": HEADS}, "y a b", opset=23))


@pytest.mark.parametrize(
    ("body", "extra"),
    [
        ("y = Attention(q, k, v)", {}),
        ("y = Attention(q, k, v, m)", {"m": np.tri(6, k=-1, dtype=bool)}),
        (
            """a = Attention<is_causal=1>(q, k, v) t = Transpose<perm=[0,2,1,3]>(a)
            r = Reshape(t, rows) y = MatMul(r, W)""",
            {},
        ),
    ],
)
def test_compiled(body, extra):
    constants = {"rows": np.array([1, 6, 16]), "W": weights(16, 4)}
    check_compiled(*case(body, QKV | extra, opset=23, **constants))


def test_shapes_that_follow_are_those_of_the_result():
    body = """a = Attention<q_num_heads=4, kv_num_heads=2>(q, k, k)
        r = Relu(a) s = Shape(r) y = Reshape(r, s)"""
    check(*case(body, {"q": (1, 3, 16), "k": (1, 5, 8)}, opset=23))


LONG = 600  # A mask of this length is too large to fold.


@pytest.mark.parametrize(
    ("length", "groups", "options", "extra"),
    [
        (16, 4, {}, {}),
        (16, 2, {"softcap": 2.0}, {"mask": (2, 4, 16, 16)}),
        (16, 1, {"is_causal": 1}, {"mask": weights(16, 16) > 0}),
        (16, 2, {"is_causal": 1}, {"lengths": np.array([9, 16])}),
        (LONG, 2, {"is_causal": 1}, {}),
    ],
)
def test_the_fused_kernel_takes_it(length, groups, options, extra):
    keys = (2, groups, length, 16)
    given = {"q": (2, 4, length, 16), "k": keys, "v": keys, **extra}
    model, feeds = case(f"y = {call('Attention', INPUTS, given, **options)}", given, opset=24)
    result = spelt(model)
    outputs, kernels = run_kernels(result, feeds)
    assert_close(outputs, reference(model, feeds))
    assert sum(map(is_attention, kernels)) == 1
    assert {"Expand", "Tile", "Concat"}.isdisjoint(op_types(result))
    assert all(np.prod(each.dims) <= LONG for each in result.graph.initializer)
    assert not any(map(is_copy, kernels))


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"mask": (1, 1, 1, 6, 6)}, "its mask has rank 5"),
        ({"mask": (5, 6)}, "its mask of shape [5, 6] does not fit scores of [1, 2, 6, 6]"),
        ({"q": (1, 3, 6, 8)}, "3 heads cannot share 2 sets of keys"),
        ({"v": (1, 2, 5, 8)}, "its values do not fit its keys"),
        (
            {"past_k": (1, 2, 3, 4), "past_v": HEADS},
            "its inputs and attributes do not fit each other",
        ),
    ],
)
def test_an_invalid_form_is_declined(inputs, reason):
    given = QKV | inputs
    model, _ = case(f"y = {call('Attention', INPUTS, given)}", given, opset=24)
    assert reason_for(model) == reason


def test_a_dynamic_shape_is_left():
    model = make_model("(float[1,2,n,8] x) => (float[1,2,n,8] y)", "y = Attention(x, x, x)", 23)
    assert reason_for(model) is None


@pytest.mark.parametrize("length", [-1, 7])
def test_a_length_out_of_range_is_a_bad_index(length):
    given = {**QKV, "lengths": np.array([length])}
    model, feeds = case(f"y = {call('Attention', INPUTS, given)}", given, opset=24)
    with pytest.raises(Exception, match="out of data bounds"):
        reference(spelt(model), feeds)


@pytest.mark.parametrize("seed", range(20))
def test_tensor_scatter(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, rng.integers(2, 5))
    axis = int(rng.integers(1, len(shape)))
    part = shape.copy()
    part[axis] = rng.integers(1, shape[axis] + 1)
    mode = ["linear", "circular"][seed % 2]
    dtype = [np.float32, np.float16, np.int32][seed % 3]
    given = {"x": 9 * noise(rng, *shape), "new": 9 * noise(rng, *part)}
    given = {name: x.astype(dtype) for name, x in given.items()}
    if seed % 5:
        given["at"] = rng.integers(0, 20 if seed % 2 else shape[axis] - part[axis] + 1, shape[0])
    axis -= len(shape) * int(rng.integers(2))
    body = f"y = {call('TensorScatter', 'x new at', given, axis=axis, mode=mode)}"
    check(*case(body, given, opset=24), tolerance=0)


@pytest.mark.parametrize("start", [-1, 3])
def test_a_write_never_reaches_another_row_of_the_cache(start):
    given = {"x": (2, 4, 3), "new": (2, 2, 3), "at": np.array([start, 0])}
    model, feeds = case("y = TensorScatter(x, new, at)", given, opset=24)
    with pytest.raises(Exception, match="out of data bounds"):
        reference(spelt(model), feeds)
