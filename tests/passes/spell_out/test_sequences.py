"""Sequences of known length, and optionals."""

import numpy as np
import pytest

from support import make_model, op_types, weights
from support.spelling import case, check, check_compiled, reason_for, spelt
from tvm_ext.passes.spell_out import sequences

GIVEN = {"a": (2, 3), "b": weights(2, 3, seed=1), "c": (5, 3), "i": np.array(-2)}
NUMBERS = {f"n{number}".replace("-", "_"): np.int64(number) for number in range(-9, 10)}
CONSTANTS = {**NUMBERS, "sizes": np.array([1, 0, 4]), "k": weights(3)}


def model_for(body):
    return case(body, GIVEN, **CONSTANTS)


@pytest.mark.parametrize(
    "body",
    [
        "s = SequenceConstruct(a, c) y = SequenceAt(s, n_1)",
        "s = SequenceConstruct(a, b, a) y = SequenceAt(s, i)",
        "s = SequenceEmpty() y = SequenceLength(s)",
        "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis=-1, new_axis=1>(s)",
        "s = SequenceConstruct(a, c) n = SequenceLength(s) j = Sub(n, n1) y = SequenceAt(s, j)",
        "s = SplitToSequence(c) y = ConcatFromSequence<axis=1>(s)",
        "s = SplitToSequence<axis=-1, keepdims=0>(c) y = SequenceAt(s, i)",
        "s = SplitToSequence(c, n2) y = SequenceAt(s, n2)",
        "s = SplitToSequence<keepdims=0>(c, n1) y = SequenceAt(s, n2)",
        "s = SplitToSequence(c, sizes) t = SequenceErase(s, n0) y = ConcatFromSequence<axis=0>(t)",
        """s = SequenceConstruct(a, c) t = SequenceConstruct(b, c) r = Neg(k)
        u, v = SequenceMap(s, t, k) <body = f (float[?,3] p, float[?,3] q, float[3] w)
            => (float[?,3] m, float[?,3] o) <float two = {2.0}> {
            d = Mul(p, two) e = Add(d, w) m = Sub(e, q) o = Mul(q, r) }>
        first = SequenceAt(v, n0) all = SequenceInsert(u, first)
        y = ConcatFromSequence<axis=0>(all)""",
        "o = Optional(a) y = OptionalGetElement(o)",
        "o = Optional(a) p = Identity(o) y = OptionalHasElement(p)",
        "y = OptionalHasElement(a)",
        "y = OptionalHasElement()",
        "y = OptionalGetElement(a)",
        """s = SequenceConstruct(a, c) o = Optional(s)
        t = OptionalGetElement(o) y = SequenceAt(t, n1)""",
        """o = Optional<type=float[2,3]>() has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[2,3] p) { p = OptionalGetElement(o) },
            else_branch = e () => (float[2,3] q) { q = Neg(a) }>""",
    ],
)
def test_only_tensors_are_left(body):
    check(*model_for(body))


@pytest.mark.parametrize("seed", range(30))
def test_random_edits_of_any_earlier_sequence(seed):
    rng = np.random.default_rng(seed)
    lines, lengths = ["s0 = SequenceEmpty()"], [0]
    outputs = []
    for step in range(1, 9):
        source = int(rng.integers(max(step - 2, 0), step))
        count = lengths[source]
        inserts = count < 2 or rng.integers(3) > 0
        position = f", n{rng.integers(-count, count + inserts)}".replace("-", "_")
        op = f"Insert(s{source}, e{step}" if inserts else f"Erase(s{source}"
        lines.append(f"e{step} = Add(a, k{step})")
        lines.append(f"s{step} = Sequence{op}{position * int(rng.integers(2))})")
        lengths.append(count + (1 if inserts else -1))
        outputs.append(f"y{step}")
        lines.append(f"y{step} = ConcatFromSequence<axis=0>(s{rng.integers(1, step + 1)})")
    addends = {f"k{step}": np.float32(step) for step in range(9)}
    check(*case("\n".join(lines), {"a": (1, 2)}, " ".join(outputs), **NUMBERS, **addends))


def test_a_long_chain_is_replayed_once(monkeypatch):
    steps = 1500
    lines = ["s0 = SequenceConstruct(a)"]
    for step in range(steps):
        lines.append(f"e{step} = SequenceAt(s{step}, n_1) f{step} = Neg(e{step})")
        lines.append(f"s{step + 1} = SequenceInsert(s{step}, f{step})")
    lines.append(f"y = ConcatFromSequence<axis=0>(s{steps})")
    calls, position = [], sequences._position
    monkeypatch.setattr(sequences, "_position", lambda *given: calls.append(0) or position(*given))
    result = spelt(model_for("\n".join(lines))[0])
    assert op_types(result) == ["Neg"] * steps + ["Concat"]
    assert len(calls) == 2 * steps


def test_compiled():
    body = """s = SplitToSequence<keepdims=0>(c) e = SequenceAt(s, i) r = Relu(e)
        t = SequenceInsert(s, r, n1) y = ConcatFromSequence<axis=1, new_axis=1>(t)"""
    check_compiled(*model_for(body))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = SequenceAt(s, i)", "its position is not constant, and its elements differ in shape"),
        ("y = SequenceAt(s, n2)", "a sequence of 2 has no position 2"),
        (
            "t = SequenceErase(s, i) y = SequenceAt(t, n0)",
            "a position in its sequence is not constant",
        ),
        ("t = SplitToSequence(c, i) y = SequenceLength(t)", "its split is not constant"),
        ("o = Optional<type=float[2]>() y = OptionalGetElement(o)", "its input holds nothing"),
    ],
)
def test_declined(body, reason):
    assert reason_for(model_for(f"s = SequenceConstruct(a, c) {body}")[0]) == reason


@pytest.mark.parametrize(
    ("signature", "op", "reason"),
    [
        ("(seq(float[2]) x) => (int64 y)", "SequenceLength", "what its sequence holds"),
        ("(optional(float[2]) x) => (bool y)", "OptionalHasElement", "whether its input holds"),
    ],
)
def test_what_the_caller_gives_is_not_known(signature, op, reason):
    assert reason_for(make_model(signature, f"y = {op}(x)", 18)).startswith(reason)
