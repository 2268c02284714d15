"""Both RotaryEmbedding ops."""

import numpy as np
import pytest

import tvm_ext
from support import assert_close, reference
from support.spelling import call, case, check, check_compiled, noise, reason_for, spelt

POSITIONS = 9


def random_rotary(seed, is_standard):
    rng = np.random.default_rng(seed)
    batch, heads, time, pairs = map(int, rng.integers(1, 5, 4))
    rest = 2 * int(rng.integers(2))
    size = 2 * pairs + rest
    dtype = np.float16 if seed % 4 == 0 else np.float32
    is_flat = rng.integers(2)
    options = {"interleaved": int(rng.integers(2))}
    if rest:
        options["rotary_embedding_dim"] = 2 * pairs
    if rest or (is_flat and is_standard):
        options["num_heads"] = heads
    shape = (batch, time, heads * size) if is_flat else (batch, heads, time, size)
    given = {"x": noise(rng, *shape, dtype=dtype), "at": rng.integers(0, POSITIONS, (batch, time))}
    table = (POSITIONS, pairs)
    if seed % 3 == 0 and is_standard:
        table = (*given.pop("at").shape, pairs)
    elif seed % 3 == 0:
        given["at"] = rng.integers(0, POSITIONS - time, 1)
    angles = rng.uniform(0, 7, table)
    given |= {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    op, names = ("", "x cos sin at") if is_standard else ("ms.", "x at cos sin")
    body = f"y = {call(op + 'RotaryEmbedding', names, given, **options)}"
    return case(body, given, opset=23 if is_standard else 14)


@pytest.mark.parametrize("is_standard", [True, False])
@pytest.mark.parametrize("seed", range(24))
def test_random_forms(seed, is_standard):
    (check_compiled if seed < 2 else check)(*random_rotary(seed, is_standard))


def test_caches_for_the_whole_head_give_their_first_columns():
    rng, body = np.random.default_rng(0), "y = RotaryEmbedding<rotary_embedding_dim=4>(x, c, s)"
    x, cos, sin = noise(rng, 1, 2, 3, 8), noise(rng, 1, 3, 4), noise(rng, 1, 3, 4)
    model, feeds = case(body, {"x": x, "c": cos, "s": sin}, opset=23)
    narrow = case(body, {"x": x, "c": cos[..., :2].copy(), "s": sin[..., :2].copy()}, opset=23)
    assert_close(tvm_ext.compile(model).run(feeds), reference(*narrow))


def test_a_negative_position_is_a_bad_index():
    given = {"x": (1, 1, 2, 4), "c": (5, 2), "at": np.array([[0, -1]])}
    model, feeds = case("y = RotaryEmbedding(x, c, c, at)", given, opset=23)
    with pytest.raises(Exception, match="out of data bounds"):
        reference(spelt(model), feeds)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("ms.RotaryEmbedding<is_packed_batching=1>(x, at, c, c)", "it has is_packed_batching=1"),
        ("ms.RotaryEmbedding<scale=2.0>(x, at, c, c)", "it has scale=2.0"),
        ("ms.RotaryEmbedding(x, at, c)", "it has 3 inputs"),
        ('ms.RotaryEmbedding(x, "", c, c)', "it has no positions"),
        ("RotaryEmbedding<num_heads=1>(x, c, c, at)", "its caches do not fit its heads"),
    ],
)
def test_declined(body, reason):
    given = {"x": (1, 2, 8), "c": (5, 2), "at": np.array([[0, 1]])}
    assert reason_for(case(f"y = {body}", given, opset=23)[0]) == reason
