"""The one error measure, and the nudged inputs that tolerances rest on."""

import ml_dtypes
import numpy as np
import pytest

from tvm_ext.verification import inputs
from tvm_ext.verification.closeness import difference
from tvm_ext.verification.error import error_of, largest_error


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", ml_dtypes.bfloat16])
def test_the_error_is_a_share_of_the_largest_value(dtype):
    assert error_of(np.array([1, 8], dtype), np.array([3, 8], dtype)) == 0.25


def test_builds_and_rewrites_have_the_same_error():
    got, want = np.random.default_rng(0).standard_normal((2, 50), np.float32)
    expected = np.abs(got - want).max() / np.abs(want).max()
    assert largest_error([got], [want]) == difference(got, want, 0).error == pytest.approx(expected)


def test_only_a_build_may_be_near_in_bytes():
    got, want = np.uint8([99]), np.uint8([100])
    assert error_of(got, want) == 0.01 and difference(got, want, tolerance=1).problem


def test_zeros_and_empty_outputs_have_an_error():
    assert error_of(np.float32([0.5]), np.float32([0])) == 0.5
    assert error_of(np.float32([]), np.float32([])) == largest_error([], []) == 0


@pytest.mark.parametrize(
    "nudge", [inputs.rescaled, inputs.stepped, lambda feeds: inputs.jittered(feeds, 1e-3)]
)
def test_a_nudge_moves_floats_a_little_and_nothing_else(nudge):
    feeds = {"x": np.float32([1, -300]), "ids": np.int64([1, 2])}
    nudged = list(nudge(feeds))
    assert len(nudged) >= 4
    for each in nudged:
        assert each["ids"] is feeds["ids"] and each["x"].dtype == np.float32
        assert 0 < error_of(each["x"], feeds["x"]) < 1e-2
