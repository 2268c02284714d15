"""When a rewritten model's result counts as the same as the original's.

Its error must be within the tolerance, each element must be near for its own size, and integers
must be equal.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import tolerances
from .error import Allowance, Deviation, is_alike, sizes_of
from .inputs import Data, Feeds, floats_of, is_float

_QUANTILE_SAMPLES = 10_007

_Pair = tuple[np.ndarray, np.ndarray]  # what a model gave, and what it should have


class Difference(NamedTuple):
    """How a result differs from the expected one."""

    error: float  # the largest beyond what is allowed, as a share of the largest value
    problem: str | None = None  # completes "Output 'y' ..."


_UNLIKE = Difference(math.inf, "differs in shape, type, an integer or a NaN")


class Sample(NamedTuple):
    """Inputs, and what the original gives for them."""

    feeds: Feeds
    outputs: Sequence[Data]
    # For inputs that were made to be extreme: the outputs for ordinary ones.
    ordinary: Sequence[Data] | None = None

    @property
    def extreme(self) -> bool:
        return self.ordinary is not None

    @property
    def drift(self) -> float:
        """The share by which a right sum may be off, as extreme inputs make its terms equal."""
        if not self.extreme:
            return 0
        terms = max((data.size for data in floats_of(self.feeds).values()), default=0)
        return min(terms * tolerances.DRIFT_PER_TERM, tolerances.LARGEST_DRIFT)

    def judge(self, index: int, got: Data, tolerance: float) -> tuple[Data, Difference]:
        """An output as it is compared, and how it differs. An extreme sample may overflow."""
        want = self.outputs[index]
        if self.ordinary is None:
            return got, difference(got, want, tolerance)
        got = where_defined(got, want)
        return got, difference(got, want, tolerance, leeway(want, self.drift, self.ordinary[index]))


def difference(
    got: Data, want: Data, tolerance: float, allowed: Allowance = 0.0, unit: float = 1
) -> Difference:
    """Compare against the largest value, and each element against its own.

    `allowed` is how much more each element may be off. Each may be off by a few roundings of
    `unit`, or of the largest value if that is less.
    """
    found = [_of_arrays(pair, tolerance, allowed, unit) for pair in _pairs(got, want)]
    return max(found, key=lambda each: (bool(each.problem), each.error), default=Difference(0))


def _of_arrays(pair: _Pair, tolerance: float, allowed: Allowance, unit: float) -> Difference:
    got, want = pair
    if not is_alike(got, want):
        return _UNLIKE
    if np.array_equal(got, want):
        return Difference(0)
    if want.dtype.kind != "f":
        return _UNLIKE
    deviation, allowed = Deviation.of(got, want), np.ravel(allowed)
    error = deviation.error(allowed)
    if math.isinf(error):
        return _UNLIKE
    if error > tolerance:
        problem = f"differs by {error:.2g} of its largest value, and the tolerance is {tolerance:g}"
        return Difference(error, problem)

    share = tolerances.ELEMENT_TOLERANCES * tolerance
    excess = deviation.errors - allowed
    excess -= share * deviation.sizes
    rounding = _rounding(want.dtype, min(deviation.largest_size, unit))
    if excess.max() <= rounding or excess.max() <= _of_neighbours(deviation, share):
        return Difference(error)
    index = np.unravel_index(excess.argmax(), want.shape)
    place = [int(each) for each in index]
    return Difference(error, f"differs at {place}: it is {got[index]:.6g}, not {want[index]:.6g}")


def _of_neighbours(deviation: Deviation, share: float) -> float:
    """The error that an element which is small by chance may have."""
    nonzero = deviation.sizes > 0
    small = _quantile(deviation.sizes[nonzero], tolerances.SMALL_QUANTILE)
    usual = _quantile(deviation.errors[nonzero], tolerances.USUAL_QUANTILE)
    return min(share * small, tolerances.USUAL_ERRORS * usual)


def is_as_far(other: Data, got: Data, want: Data, tolerance: float) -> bool:
    """Whether `other` is about as far from `want` as `got` is, where that is off."""
    pairs = list(_pairs(got, want))
    others = list(_pairs(other, want))
    if any(a.shape != b.shape for a, b in others) or len(others) != len(pairs):
        return True
    if not all(is_alike(a, b) for a, b in pairs):
        return False
    far = np.concatenate([_relative_errors(a, b, tolerance) for a, b in pairs])
    moved = np.concatenate([_relative_errors(a, b, tolerance) for a, b in others])
    off = far >= min(tolerance, far.max(initial=0))
    return bool(far[off].sum() <= tolerances.SENSITIVITY_MARGIN * moved[off].sum())


def _relative_errors(got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray:
    """Each element's error for its own size. A wrong integer or NaN has 1, and none has more."""
    if want.dtype.kind != "f":
        return np.ravel(got != want).astype(np.float32)
    deviation = Deviation.of(got, want)
    least = _rounding(want.dtype, min(float(deviation.sizes.max(initial=0)), 1)) / tolerance
    with np.errstate(over="ignore"):
        return np.fmin(deviation.errors / (deviation.sizes + least), 1)


def loses_numbers(got: Data, want: Data) -> bool:
    """Whether `got` has an infinity or a NaN, though all of `want` is far from overflowing."""
    return any(
        is_float(a)
        and is_float(b)
        and not np.isfinite(a).all()
        and np.abs(b).max(initial=0) < np.finfo(b.dtype).max / 2
        for a, b in _pairs(got, want)
    )


def has_overflowed(data: Data) -> bool:
    """Whether a 16-bit tensor holds infinity.

    Between nodes ONNX Runtime may keep such a tensor in 32 bits, so what overflows is luck.
    """
    return is_float(data) and data.dtype == np.float16 and bool(np.isposinf(data).any())


def leeway(want: Data, share: float, ordinary: Data = None) -> Allowance:
    """A `share` of each element, and a few roundings of the output's `ordinary` values."""
    if not is_float(want):
        return 0.0
    usual = float(sizes_of(ordinary).max(initial=0)) if is_float(ordinary) else 0
    return share * sizes_of(want) + _rounding(want.dtype, min(usual, 1))


def where_defined(got: Data, want: Data) -> Data:
    """`got`, but equal to `want` wherever that is no number and so no guide."""
    if is_float(got) and is_float(want) and is_alike(got, want):
        return want if has_overflowed(want) else np.where(np.isfinite(want), got, want)
    return got


def _pairs(got: object, want: object) -> Iterator[_Pair]:
    """The tensors of two results side by side, out of any sequences and maps."""
    if isinstance(want, dict) and isinstance(got, dict):
        yield from _pairs([got.get(key) for key in want], list(want.values()))
    elif isinstance(want, list) and isinstance(got, list):
        yield np.asarray(len(got)), np.asarray(len(want))
        for pair in zip(got, want):
            yield from _pairs(*pair)
    else:
        yield np.asarray(got), np.asarray(want)


def _rounding(dtype: np.dtype, size: float) -> float:
    """A few roundings of a value of this size."""
    limits = np.finfo(dtype)
    return max(tolerances.ROUNDINGS * float(limits.eps) * size, float(limits.tiny))


def _quantile(data: np.ndarray, share: float) -> float:
    if len(data) > _QUANTILE_SAMPLES:
        data = np.random.default_rng(0).choice(data, _QUANTILE_SAMPLES)
    return float(np.quantile(data, share, method="lower")) if len(data) else 0
