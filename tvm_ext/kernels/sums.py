"""Loops for sums that would drift.

Each addition rounds to the size of the running total. With addends that are alike the errors do not
cancel, and n of them are off by up to n × 3e-8 of the sum. So a long sum goes in blocks, and in
blocks of blocks, each of which starts from zero. A short one gets plain loops.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .base import ceil_div
from .tir import Builder, IndexLike, Register


class SumLimits(NamedTuple):
    """The most additions to one register."""

    plain: int  # in a sum that needs no blocks
    block: int


# A mean's error is magnified when it is subtracted, so reductions have short blocks. A product's
# totals fill the registers, and cost more to set aside; ResNet's deepest is 3 × 3 × 512.
REDUCTION = SumLimits(plain=1024, block=128)
PRODUCT = SumLimits(plain=4608, block=1024)


class Sum:
    """The loops in which each of `totals` gets `addends` additions."""

    def __init__(
        self, b: Builder, totals: Sequence[Register], addends: int, limits: SumLimits = REDUCTION
    ) -> None:
        self.b, self.block = b, limits.block
        drifts = addends > limits.plain
        self.totals = [total for total in totals if drifts and total.dtype.is_float]

    def loops(self, extents: Sequence[int], each: int = 1) -> Iterator[list[IndexLike]]:
        """Like `Builder.loops`, for a body that adds `each` times."""
        if not extents:
            yield []
            return
        for first in self.loop(extents[0], extents[0], each * math.prod(extents[1:])):
            for rest in self.loops(extents[1:], each):
                yield [first, *rest]

    def loop(
        self, count: IndexLike, most: int, each: int = 1, start: IndexLike = 0
    ) -> Iterator[IndexLike]:
        """Like `Builder.loop`, for a count that is never above `most`."""
        b = self.b
        if not self.totals or most <= 1 or most * each <= self.block:
            yield from b.loop(count, start)
            return
        size = max(self.block // each, ceil_div(most, self.block))
        for number in b.loop(b.divide(count + (size - 1), size)):
            whole = size == 1 or (isinstance(count, int) and count % size == 0)
            length = size if whole else b.min(size, count - number * size)
            with self._from_zero():
                yield from self.loop(length, size, each, start + number * size)

    @contextmanager
    def _from_zero(self) -> Iterator[None]:
        earlier = [self.b.register(total) for total in self.totals]
        for total in self.totals:
            total.set(total.like(0))
        yield
        for total, before in zip(self.totals, earlier):
            total.set(total + before)
