"""A view picks the same elements as NumPy does for the same moves."""

import numpy as np
import pytest

from tvm_ext.dtypes import FLOAT32
from tvm_ext.kernels.selection.view import View


def positions(view):
    """The place in the buffer of each element."""
    return view.offset + np.tensordot(view.strides, np.indices(view.shape), 1).astype(int)


def other_shape(rng, size):
    shape = []
    while size > 1:
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return shape or [1]


def moved(rng, view, array):
    move, rank = rng.integers(3), array.ndim
    if move == 0:
        perm = rng.permutation(rank).tolist()
        return view.transpose(perm), array.transpose(perm)
    if move == 1:
        axis = int(rng.integers(rank))
        kept = range(array.shape[axis])[rng.integers(array.shape[axis]) :: rng.choice([1, 2, -1])]
        return view.slice(axis, kept), array.take(kept, axis)
    shape = [2, *(3 if size == 1 else size for size in array.shape)]
    return view.broadcast(shape), np.broadcast_to(array, shape)


@pytest.mark.parametrize("case", range(60))
def test_random_moves(case):
    rng = np.random.default_rng(case)
    shape = rng.integers(1, 5, rng.integers(1, 5)).tolist()
    view, array = View.new(FLOAT32, shape), np.arange(np.prod(shape)).reshape(shape)
    for _ in range(3):
        view, array = moved(rng, view, array)
        np.testing.assert_array_equal(positions(view), array)
        assert view.distinct_elements == len(np.unique(array))
        assert view.is_row_major == np.array_equal(array.ravel(), np.arange(array.size))

        new = other_shape(rng, array.size)
        if reshaped := view.try_reshape(new):
            np.testing.assert_array_equal(positions(reshaped), array.reshape(new))
        copy = View.new(FLOAT32, view.shape, view.order_for_reshape(new))
        np.testing.assert_array_equal(positions(copy.reshape(new)), positions(copy).reshape(new))


def test_a_reshape_across_a_transpose_needs_a_copy():
    channels_last = View.new(FLOAT32, [2, 3, 4, 5], order=[0, 2, 3, 1])
    assert channels_last.order == [0, 2, 3, 1]
    assert channels_last.try_reshape([2, 3, 20]).strides == (60, 1, 3)
    assert channels_last.try_reshape([2, 60]) is None
    assert channels_last.move_last(1).is_row_major
