"""Weights that are known only as the model runs.

Packing only moves weights around and pads them with zeros. So packing their positions instead
gives a table, through which a kernel can gather the real ones.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..dtypes import DType

POSITION = np.dtype(np.uint32)  # which no weight has


def positions(shape: Sequence[int]) -> np.ndarray:
    """Stands for a row-major tensor. They count from 1, so that 0 stays zero."""
    return np.arange(1, math.prod(shape) + 1, dtype=POSITION).reshape(shape)


def stored_as(weights: np.ndarray, dtype: DType) -> np.ndarray:
    """Weights in the type that a kernel loads. Positions stay what they are."""
    return weights if weights.dtype == POSITION else weights.astype(dtype.numpy, copy=False)


def as_loops(table: np.ndarray) -> tuple[list[int], list[int]] | None:
    """The extents and strides of loops that count a table's entries from its first, if any do."""
    extents: list[int] = []
    strides: list[int] = []
    while table.size > 1:
        steps = np.diff(table)
        run = 1 + int(np.argmax(np.append(steps != steps[0], True)))
        if table.size % run or (np.diff(table.reshape(-1, run)) != steps[0]).any():
            return None
        extents.insert(0, run)
        strides.insert(0, int(steps[0]))
        table = table[::run]
    return extents, strides
