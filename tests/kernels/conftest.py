import os

import numpy as np
import pytest

from support.kernels import shuffle_options, some_cpu

# For a longer search: TVM_EXT_SEEDS=200 pytest tests/kernels
SEEDS = int(os.environ.get("TVM_EXT_SEEDS", "5"))


@pytest.fixture(params=range(SEEDS))
def seed(request, monkeypatch):
    shuffle_options(monkeypatch, request.param)
    return request.param


@pytest.fixture
def rng(seed, request):
    return np.random.default_rng([seed, len(request.node.originalname)])


@pytest.fixture
def cpu(seed):
    return some_cpu(seed)
