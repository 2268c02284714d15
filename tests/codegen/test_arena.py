"""Placement in the arena."""

import itertools

import numpy as np
import pytest

from tvm_ext import TvmExtError, targets
from tvm_ext.codegen.arena import Lifetime, peak_live_bytes, place, require_arena_fits
from tvm_ext.runtime.memory import ALIGNMENT


@pytest.mark.parametrize("case", range(20))
def test_tensors_that_are_alive_at_once_never_overlap(case):
    rng = np.random.default_rng(case)
    lifetimes = [
        Lifetime(int(rng.integers(1, 5000)), first, first + int(rng.choice([0, 1, 3, 40])))
        for first in rng.integers(0, 70, 60).tolist()
    ]
    size = place(lifetimes)
    assert all(
        each.offset % ALIGNMENT == 0 and each.offset + each.size <= size for each in lifetimes
    )
    for a, b in itertools.combinations(lifetimes, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
    alive = [sum(x.size for x in lifetimes if x.first <= step <= x.last) for step in range(120)]
    assert peak_live_bytes(lifetimes) == max(alive) <= size


def test_a_chain_needs_room_for_two_tensors():
    chain = [Lifetime(1024, step, step + 1) for step in range(100)]
    assert place(chain) == peak_live_bytes(chain) == 2048


def test_nothing_needs_no_room():
    assert place([]) == peak_live_bytes([]) == 0


def test_the_limit_follows_the_width_of_a_pointer():
    require_arena_fits(3 << 30, targets.resolve("cortex-a53"))
    with pytest.raises(TvmExtError, match="limit for hexagon-v66 is 2 GiB"):
        require_arena_fits(3 << 30, targets.resolve("hexagon-v66"))
