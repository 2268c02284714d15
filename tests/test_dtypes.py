import copy
import math
import pickle

import ml_dtypes
import numpy as np
import pytest

from tvm_ext import dtypes
from tvm_ext.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8, UINT4, DType

ALL = [each for each in vars(dtypes).values() if isinstance(each, DType)]


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_each_type_exists_once(dtype):
    assert DType.of(dtype.name) is DType.of(dtype.numpy) is dtype
    assert pickle.loads(pickle.dumps(dtype)) is copy.deepcopy(dtype) is dtype


def test_an_unknown_type_is_not_taken_for_an_integer():
    with pytest.raises(ValueError, match="float8_e5m2"):
        DType.of(ml_dtypes.float8_e5m2)


def test_numbers_round_as_their_type_does():
    assert [each.nearest(0.5) for each in (FLOAT16, BFLOAT16, FLOAT32, INT8)] == [0.5, 0.5, 0.5, 0]
    assert FLOAT16.nearest(0.1) == float(np.float16(0.1))
    assert BFLOAT16.nearest(257) == 256


def test_ranges():
    ranges = [(each.lowest, each.highest) for each in (INT4, UINT4, INT8, FLOAT16)]
    assert ranges == [(-8, 7), (0, 15), (-128, 127), (-math.inf, math.inf)]


def test_a_type_narrower_than_a_byte_has_no_size_of_its_own():
    assert (INT4.bytes_for(5), FLOAT16.bytes_for(5), FLOAT16.size) == (3, 10, 2)
    with pytest.raises(ValueError, match="whole number of bytes"):
        _ = INT4.size
