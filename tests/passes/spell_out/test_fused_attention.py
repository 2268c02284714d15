"""The three attention ops of ONNX Runtime's own domain."""

import numpy as np
import onnx
import pytest

from support import assert_close, reference, weights
from support.kernels import is_attention, run_kernels
from support.spelling import call, case, check, check_compiled, noise, reason_for, spelt

PROJECTED = "x W bias mask past addend"
MULTI_HEAD = "q k v bias mask addend past_k past_v"
GROUPED = "q k v past_k past_v last total cos sin"


def random_mask(rng, batch, queries, keys, has_starts):
    ends = rng.integers(0, keys + 1, batch)
    forms = [
        ends,
        np.concatenate([ends, np.zeros(2 * batch + 2)]),
        rng.integers(0, 2, (batch, keys)),
        rng.integers(0, 2, (batch, queries, keys)),
        *[np.concatenate([ends, rng.integers(0, keys, batch)])] * has_starts,
    ]
    return forms[rng.integers(len(forms))].astype(np.int32)


def random_options(rng, heads):
    # The default filter would round the scores of a row that is all masked.
    options = {"num_heads": heads, "mask_filter_value": float(rng.choice([-30, -3.4028234e38]))}
    return options | ({"scale": 0.3} if rng.integers(2) else {})


def some_of(rng, **arrays):
    return {name: x for name, x in arrays.items() if rng.integers(2)}


@pytest.mark.parametrize("seed", range(50))
def test_attention_with_its_projections(seed):
    rng = np.random.default_rng(seed)
    batch, heads, time, size, value_size, width = map(int, rng.integers(1, 5, 6))
    options = random_options(rng, heads) | {"unidirectional": int(rng.integers(2))}
    given, outputs, keys = {"x": noise(rng, batch, time, width)}, "y", time
    if seed % 2:
        value_size, outputs, keys = size, "y present", time + int(rng.integers(4))
        given["past"] = noise(rng, 2, batch, heads, keys - time, size)
    else:
        options["qkv_hidden_sizes"] = [heads * size, heads * size, heads * value_size]
        given |= some_of(rng, addend=noise(rng, rng.choice([1, batch]), heads, time, keys))
    if seed % 5:
        given["mask"] = random_mask(rng, batch, time, keys, has_starts=True)
    columns = heads * (2 * size + value_size)
    constants = {"W": noise(rng, width, columns) / 2, "bias": noise(rng, columns)}
    text = call("ms.Attention", PROJECTED, given | constants, **options)
    model, feeds = case(f"{outputs.replace(' ', ', ')} = {text}", given, outputs, 12, **constants)
    (check_compiled if seed in (1, 2) else check)(model, feeds)


@pytest.mark.parametrize("seed", range(50))
def test_multi_head_attention(seed):
    rng = np.random.default_rng(seed)
    batch, heads, queries, keys, size, value_size = map(int, rng.integers(1, 5, 6))
    options, outputs = random_options(rng, heads), "y"
    is_cached, has_past = seed % 3 == 0, seed % 3 == 1
    if seed % 2:
        keys, options["unidirectional"] = queries, 1
    if is_cached or has_past:
        value_size = size
    given = {"q": noise(rng, batch, queries, heads * size)}
    for name, width in ("k", size), ("v", value_size):
        shape = (batch, heads, keys, width) if is_cached else (batch, keys, heads * width)
        given[name] = noise(rng, *shape)
    if has_past:
        past = int(rng.integers(1, 4))
        keys, outputs = keys + past, "y new_k new_v"
        given |= {name: noise(rng, batch, heads, past, size) for name in ("past_k", "past_v")}
    given |= some_of(
        rng,
        bias=noise(rng, heads * (2 * size + value_size)),
        mask=random_mask(rng, batch, queries, keys, has_starts=False),
        addend=noise(rng, rng.choice([1, batch]), rng.choice([1, heads]), queries, keys),
    )
    text = call("ms.MultiHeadAttention", MULTI_HEAD, given, **options)
    check(*case(f"{outputs.replace(' ', ', ')} = {text}", given, outputs))


def test_the_logits_of_multi_head_attention():
    given = {"q": (2, 3, 8), "m": np.int32([[1, 1, 0], [1, 0, 0]]), "a": (1, 2, 3, 3)}
    body = 'y, k, v, s = ms.MultiHeadAttention<num_heads=2>(q, q, q, "", m, a)'
    model, feeds = case(body, given, "y k v s")
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    check(model, feeds, tolerance=1e-6)


@pytest.mark.parametrize("inputs", ['qkv, "", "", b', "q, kv"])
def test_packed_inputs(inputs):
    """ONNX Runtime takes these only on a GPU."""
    packed, bias = weights(2, 3, 2, 3, 4), weights(24)
    plain = {name: packed[:, :, :, at].reshape(2, 3, 8) for at, name in enumerate("qkv")}
    body = "y = ms.MultiHeadAttention<num_heads=2>({})"
    unpacked = "q, k, v, b" if inputs.endswith("b") else "q, k, v"
    expected = reference(*case(body.format(unpacked), plain, b=bias))
    given = {"qkv": packed, "q": plain["q"], "kv": packed[:, :, :, 1:].copy()}
    check(*case(body.format(inputs), given, b=bias), expected)


def test_a_mask_for_the_longest_sequence():
    """ONNX Runtime takes this only on a GPU."""
    mask = np.int32(weights(2, 1, 8, 8) > -0.5)
    body = "y, present = ms.Attention<num_heads=2>(x, W, b, m, past)"
    given = {"x": (2, 3, 8), "W": (8, 24), "b": (24,), "past": (2, 2, 2, 2, 4)}
    expected = reference(*case(body, given | {"m": mask[:, 0, 2:5, :5].copy()}))
    check(*case(body, given | {"m": mask}), expected)


def test_projections_keep_constant_weights_and_attention_is_fused():
    constants = {"W": weights(256, 768) / 16, "b": weights(768)}
    given = {"x": (2, 20, 256), "m": np.int32(np.arange(20) < [[20], [7]])}
    body = "y = ms.Attention<num_heads=4, unidirectional=1>(x, W, b, m)"
    model, feeds = case(body, given, **constants)
    result = spelt(model)
    assert [list(each.dims) for each in result.graph.initializer].count([256, 256]) == 3
    outputs, kernels = run_kernels(result, feeds)
    assert_close(outputs, reference(model, feeds))
    assert sum(map(is_attention, kernels)) == 1


@pytest.mark.parametrize("seed", range(36))
def test_group_query_attention(seed):
    rng = np.random.default_rng(seed)
    batch, groups, sharing = map(int, rng.integers(1, 4, 3))
    heads, size, held = groups * sharing, 16, int(rng.integers(1, 7))
    is_prompt, is_token = seed % 3 == 0, seed % 3 == 1
    time = 1 if is_token else int(rng.integers(2, 5))
    if is_prompt:
        held, ends = 0, np.append(time, rng.integers(1, time + 1, batch - 1))
    else:
        ends = time + np.append(held, rng.integers(1, held + 1, (batch - 1) * is_token))
        batch = len(ends)
    if rng.integers(2):
        held += time + int(rng.integers(3))  # The cache has room for what is new.
    options = {"num_heads": heads, "kv_num_heads": groups}
    options |= some_of(rng, scale=0.1, softcap=2.0, local_window_size=2, do_rotary=1)
    if is_prompt and "local_window_size" in options:
        options["softcap"] = 2.0  # ONNX Runtime's kernel for no cap gives padding other values.
    widths = {"q": heads, "k": groups, "v": groups} if seed % 2 else {"q": heads + 2 * groups}
    given = {name: noise(rng, batch, time, count * size) for name, count in widths.items()}
    given["last"] = np.int32(ends - 1)
    if held or rng.integers(2):
        given |= {name: noise(rng, batch, groups, held, size) for name in ("past_k", "past_v")}
    constants = {"total": np.int32(ends.max())}
    if "do_rotary" in options:
        options["rotary_interleaved"] = int(rng.integers(2))
        angles = noise(rng, 12, size // 2)
        constants |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    text = call("ms.GroupQueryAttention", GROUPED, given | constants, **options)
    model, feeds = case(f"y, new_k, new_v = {text}", given, "y new_k new_v", **constants)
    (check_compiled if seed == 1 else check)(model, feeds)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, W)", "it has do_rotary=1"),
        ("Attention<num_heads=3>(x, W)", "8 features do not make 3 heads"),
        ('Attention<num_heads=2>(x, W, "", five)', "its mask has 5 indices"),
        (
            'MultiHeadAttention<num_heads=2>(x, x, x, "", "", "", past, past, n)',
            "its past and its present share a buffer",
        ),
        (
            "MultiHeadAttention<num_heads=2, unidirectional=1>(x, past, past)",
            "it is unidirectional, and has not one new key for each query",
        ),
        (
            'GroupQueryAttention<num_heads=2, kv_num_heads=2>(x, x, x, "", "", last, n)',
            "its total_sequence_length is not constant",
        ),
        (
            "GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, x, x, past, past, last, eight)",
            "its cache does not fit its keys",
        ),
        (
            'GroupQueryAttention<smooth_softmax=1>(x, x, x, "", "", last, n)',
            "it has smooth_softmax=1",
        ),
    ],
)
def test_declined(body, reason):
    numbers = {"n": np.int32([3]), "last": np.int32([2, 2]), "five": np.ones(5, np.int32)}
    given = {"x": (2, 3, 8), "W": (8, 24), "past": (2, 2, 5, 4), **numbers}
    assert reason_for(case(f"y = ms.{body}", given, eight=np.int32(8))[0]) == reason
