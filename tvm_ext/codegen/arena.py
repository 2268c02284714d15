"""Static placement of tensors in one block of memory."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..errors import TvmExtError
from ..graph.limits import ADVICE
from ..runtime.memory import ALIGNMENT
from ..targets import Cpu

_GIB = 1 << 30
_MOST_ARENA_BYTES = {32: 2 * _GIB, 64: 32 * _GIB}  # by the width of a pointer
# Lifetimes are filed under each run of this many steps that they touch, to find neighbours fast.
_BUCKET_STEPS = 16


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Lifetime:
    """A block of memory, and the steps during which it is in use."""

    size: int
    first: int
    last: int  # the last step that reads it
    offset: int = 0


def peak_live_bytes(lifetimes: Sequence[Lifetime]) -> int:
    changes: dict[int, int] = defaultdict(int)
    for each in lifetimes:
        changes[each.first] += each.size
        changes[each.last + 1] -= each.size
    live = peak = 0
    for step in sorted(changes):
        live += changes[step]
        peak = max(peak, live)
    return peak


def place(lifetimes: Sequence[Lifetime]) -> int:
    """Set every offset, so that tensors alive at once do not overlap. Returns the arena's size."""
    orders: list[Callable[[Lifetime], tuple[int, int]]] = [
        lambda each: (-each.size, each.first),
        lambda each: (-each.size * (each.last - each.first + 1), each.first),
        lambda each: (each.first, -each.size),
    ]
    size, offsets = min(
        (_first_fit(sorted(lifetimes, key=order)) for order in orders), key=lambda trial: trial[0]
    )
    for each in lifetimes:
        each.offset = offsets[each]
    return size


def _first_fit(lifetimes: Sequence[Lifetime]) -> tuple[int, dict[Lifetime, int]]:
    offsets: dict[Lifetime, int] = {}
    filed: dict[int, list[Lifetime]] = defaultdict(list)
    size = 0
    for each in lifetimes:
        buckets = range(each.first // _BUCKET_STEPS, each.last // _BUCKET_STEPS + 1)
        taken: list[tuple[int, int]] = []
        for other in {other for bucket in buckets for other in filed[bucket]}:
            if other.first <= each.last and each.first <= other.last:
                bisect.insort(taken, (offsets[other], offsets[other] + aligned(other.size)))
        offset = 0
        for start, end in taken:
            if offset + each.size <= start:
                break
            offset = max(offset, end)
        offsets[each] = offset
        size = max(size, offset + aligned(each.size))
        for bucket in buckets:
            filed[bucket].append(each)
    return size, offsets


def require_arena_fits(size: int, cpu: Cpu) -> None:
    most = _MOST_ARENA_BYTES[cpu.isa.index_type.bits]
    if size > most:
        raise TvmExtError(
            f"The model's intermediate tensors would take {size / _GIB:,.1f} GiB, and the limit "
            f"for {cpu.name} is {most // _GIB} GiB. {ADVICE}"
        )
