"""The ops that selection adds to ONNX's own, so that many of those can be said with few kernels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...graph.arrays import Array

CHECK = "Check"
UNFOLD = "Unfold"
RESAMPLE = "Resample"
# Bytes by constant int16 weights, with int32 results and no zero points.
BYTE_CONV, BYTE_MATMUL = "ConvInteger", "MatMulInteger"
ROI_POOL = "RoiPool"  # MaxRoiPool, with the inputs of RoiAlign
INTERNAL_OPS = (CHECK, UNFOLD, RESAMPLE, BYTE_CONV, BYTE_MATMUL, ROI_POOL)


def check(is_wrong: Array, message: str) -> Array:
    """Makes a run fail with this message if any element is true. Nothing reads the result."""
    flags = is_wrong if is_wrong.rank else is_wrong.reshape(1)
    flag = flags.cast(np.int32).reduce("ReduceMax", range(flags.rank), keep=True)
    return flag.internal(CHECK, shape=(), message=message)


def unfold(x: Array, axis: int, sizes: Sequence[int], steps: Sequence[int]) -> Array:
    """A view with several axes in place of one. It may repeat elements, and leave some out."""
    last = sum((size - 1) * step for size, step in zip(sizes, steps))
    assert min(steps) >= 0 and last < x.shape[axis], "the view overhangs"
    shape = [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]]
    return x.internal(UNFOLD, shape=shape, axis=axis, sizes=list(sizes), steps=list(steps))


def windows(x: Array, axis: int, count: int, taps: int, stride: int = 1, gap: int = 1) -> Array:
    """A view of so many windows along an axis. Their taps, `gap` apart, are a new last axis."""
    return unfold(x, axis, (count, taps), (stride, gap)).move(axis + 1, -1)


class Taps(NamedTuple):
    """What each result reads along one axis. Both are [taps, ...], and broadcast against it."""

    positions: Array  # of int32
    weights: Array | None = None


def resample(x: Array, tables: Mapping[int, Taps], holes: bool = False) -> Array:
    """For each axis in turn, the weighted sum of the elements at some positions along it.

    With `holes`, a negative position stands for a zero. No position reads outside x.
    """
    shape = list(x.shape)
    for axis, table in tables.items():
        shape[axis] = table.positions.shape[axis - x.rank]
    inputs = [each for table in tables.values() for each in table]
    return x.internal(RESAMPLE, *inputs, shape=shape, axes=list(tables), holes=int(holes))
