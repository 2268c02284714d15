"""The language that kernels are written in: small functions, compiled and run against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from support.kernels import described, run_body
from tvm_ext.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64
from tvm_ext.kernels.terms import Term, evaluate
from tvm_ext.kernels.tir import Builder, Value, where


def test_offsets_stay_linear_forms():
    b = Builder(described())
    (_, i), (_, j) = b.symbol("i"), b.symbol("j")
    assert (i * 3 + 2) - i * 3 == 2
    half = b.divide(i * 4 + j * 2 + 7, 2)
    assert half - (i * 2 + j) == 3
    assert b.unravel(17, [2, 3, 4]) == [1, 1, 1]
    assert (b.less(i, i + 1), b.less(i + 1, i), b.min(2, 5)) == (True, False, 2)


@pytest.mark.parametrize("extents", [(2, 3, 4), (1, 5, 1), (7,), (1, 1)])
def test_unravel_gives_row_major_coordinates(extents):
    size = int(np.prod(extents))

    def body(b, out):
        for flat in b.loop(size):
            for axis, coordinate in enumerate(b.unravel(flat, extents)):
                (out + axis * size + flat).store(b.value(coordinate))

    expected = np.unravel_index(np.arange(size), extents)
    np.testing.assert_array_equal(run_body(body, INT64, size * len(extents)), np.ravel(expected))


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_loop_runs_so_many_times_from_its_start(count):
    def body(b, out):
        total = b.register(Value.of(0, INT64))
        for i in b.loop(count, 10):
            total.set(total + b.value(i))
        out.store(total)

    assert run_body(body, INT64, 1) == sum(range(10, 10 + count))


def test_branches_on_conditions_known_now_and_later():
    def body(b, out):
        for i in b.loop(6):
            (out + i).store(Value.of(0, INT32))
            for bit, condition in ((1, b.less(i, 2)), (2, b.less(i, i + 1)), (4, b.less(3, 3))):
                with b.if_(condition):
                    (out + i).store((out + i).load() + bit)

    assert run_body(body, INT32, 6).tolist() == [3, 3, 2, 2, 2, 2]


def test_a_while_loop_reads_its_register_anew():
    def body(b, out):
        power = b.register(Value.of(1, INT32))
        with b.while_(power < 100):
            power.set(power * 3)
        out.store(power)

    assert run_body(body, INT32, 1) == 243


def test_a_kept_value_is_evaluated_once_and_a_plain_one_at_each_use():
    def body(b, out):
        out.store(Value.of(1))
        plain, kept = out.load(), b.keep(out.load())
        out.store(Value.of(2))
        (out + 1).store(plain)
        (out + 2).store(kept)

    assert run_body(body, FLOAT32, 3).tolist() == [2, 2, 1]


def test_strided_gathered_and_shuffled_vectors():
    x, places = np.arange(20, dtype=np.float32), np.array([9, 0, 4, 4], np.int32)

    def body(b, x, places, out):
        out.store(x.load(4, stride=3))
        (out + 4).store((x + 5).load(4, stride=0).splat(4))
        (out + 8).store(x.gather(b.keep(places.load(4)), 4, 1))
        (out + 15).store(x.load(8).take([7, 0, 0, 2]), stride=-1)

    expected = [*x[:12:3], *[5] * 4, *(places + np.arange(4)), 2, 0, 0, 7]
    assert run_body(body, FLOAT32, 16, x, places).tolist() == expected


def test_truth_values_are_stored_as_bytes():
    x = np.array([-1, 0, 2, np.nan], np.float32)
    found = run_body(lambda b, x, out: out.store(x.load(4) > 0), BOOL, 4, x)
    assert found.tolist() == [False, False, True, False]
    picked = run_body(
        lambda b, c, out: out.store(where(c.load(4), Value.of(5), 7)), FLOAT32, 4, found
    )
    assert picked.tolist() == [7, 7, 5, 7]


def test_bfloat16_rounds_to_even_and_keeps_nan():
    x = np.array([1, 257, 259, 3.1e38, -np.inf, 1e-40, -0.3, np.nan], np.float32)
    x.view(np.uint32)[-1] = 0xFFFFFFFF

    def body(b, x, out):
        out.store(b.keep(x.load(8).cast(BFLOAT16)).cast(FLOAT32))
        (out + 8).store(Value.of(0.3, BFLOAT16).cast(FLOAT32))

    expected = np.append(x, 0.3).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(run_body(body, FLOAT32, 9, x), expected)


def test_a_constant_of_any_float_type_keeps_its_fraction():
    term = Term.operand(0, FLOAT32) * Term.of(0.5, FLOAT16).cast(FLOAT32)

    def body(b, x, out):
        out.store(evaluate(b, term, lambda position, offset: x.load(), {}))

    assert run_body(body, FLOAT32, 1, np.float32([3])) == 1.5
