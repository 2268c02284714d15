"""The error of an output: its largest difference, as a share of the largest expected value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .inputs import Data

# How far each element of a flattened tensor may be off, or one figure for all.
Allowance = np.ndarray | float


@dataclass(frozen=True)
class Deviation:
    """How far each element of a tensor is from the expected one. Both arrays are flat.

    An expected infinity or NaN has no size, and no error if it is matched.
    """

    errors: np.ndarray
    sizes: np.ndarray  # of the expected elements

    @classmethod
    def of(cls, got: np.ndarray, want: np.ndarray) -> Self:
        got = got.astype(_wide(want), copy=False).ravel()
        want = want.astype(_wide(want), copy=False).ravel()
        with np.errstate(all="ignore"):
            errors = np.abs(got - want)
        errors[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
        return cls(errors, sizes_of(want))

    @property
    def largest_size(self) -> float:
        """What errors are a share of. For all zeros that is 1."""
        return float(self.sizes.max(initial=0)) or 1

    def error(self, allowed: Allowance = 0.0) -> float:
        """The largest error beyond what is allowed. Infinite for an unmatched infinity or NaN."""
        if not np.isfinite(self.errors).all():
            return math.inf
        return float((self.errors - allowed).max(initial=0)) / self.largest_size


def _wide(data: np.ndarray) -> type[np.floating]:
    return np.float64 if data.itemsize > np.dtype(np.float32).itemsize else np.float32


def sizes_of(data: np.ndarray) -> np.ndarray:
    """The flat absolute values, with 0 for an infinity or a NaN."""
    sizes = np.abs(data.ravel(), dtype=_wide(data))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def is_alike(got: np.ndarray, want: np.ndarray) -> bool:
    return got.shape == want.shape and got.dtype == want.dtype


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    """The error of one tensor. It is infinite for another shape or type, or a wrong index."""
    if not is_alike(got, want):
        return math.inf
    if want.dtype.kind in "biu" and want.dtype not in (np.int8, np.uint8):
        # Indices and masks are right or wrong; only quantized values can be near.
        return 0.0 if np.array_equal(got, want) else math.inf
    return Deviation.of(got, want).error()


def errors_of(got: Sequence[Data], want: Sequence[Data]) -> list[float]:
    """The error of each output of a model."""
    return [error_of(np.asarray(a), np.asarray(b)) for a, b in zip(got, want, strict=True)]


def largest_error(got: Sequence[Data], want: Sequence[Data]) -> float:
    """The error of a model's worst output."""
    return max(errors_of(got, want), default=0.0)
