"""When two results count as the same."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

# A share of each output's largest value, by the width of the narrowest float in the model.
_TOLERANCES = {16: 2e-2, 32: 1e-4, 64: 1e-4}
# An element may be off by this many tolerances of its own size.
_ELEMENT_TOLERANCES = 10
# An element that is small by chance has the error of its neighbours. It is judged as if it were as
# large as this quantile of them, if its error is within a multiple of the usual one.
_SMALL_QUANTILE = 0.1
_USUAL_QUANTILE = 0.9
_USUAL_ERRORS = 32
_QUANTILE_SAMPLES = 10_007
# Two right formulas, such as those of a GELU's tail, differ by a few roundings of 1.
_ROUNDINGS = 8
# Equal terms all round the same way, so a long sum of them drifts by a share that grows with it.
_DRIFT_PER_TERM = 2.0**-28
_LARGEST_DRIFT = 5e-3


class Difference(NamedTuple):
    error: float  # the largest beyond the noise, as a share of the largest value
    problem: str | None = None  # completes "Output 'y' ..."


_UNLIKE = Difference(math.inf, "differs in shape, type, an integer or a NaN")


def default_tolerance(graph: ir.Graph) -> float:
    types = {value.dtype for node in graph for value in node.outputs if value.dtype}
    widths = [each.bitwidth for each in types if each.is_floating_point()]
    return _TOLERANCES[max(min(widths, default=32), 16)]


def is_float(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def difference(
    got: Any, want: Any, tolerance: float, noise: Any = 0.0, unit: float = 1
) -> Difference:
    """Compare against the largest value, and each element against its own.

    `noise` is how much more each element may be off. Any may be off by a few roundings of `unit`,
    or of the largest value if that is less.
    """
    found = [_of_arrays(*pair, tolerance, noise, unit) for pair in _arrays(got, want)]
    return max(found, key=lambda each: (bool(each.problem), each.error), default=Difference(0))


def _of_arrays(
    got: np.ndarray, want: np.ndarray, tolerance: float, noise: Any, unit: float
) -> Difference:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return _UNLIKE
    if np.array_equal(got, want):
        return Difference(0)
    if not is_float(want):
        return _UNLIKE
    errors, sizes = _errors_and_sizes(got, want)
    if not np.isfinite(errors).all():
        return _UNLIKE
    largest = float(sizes.max()) or 1
    excess = errors - np.ravel(noise)
    error = max(float(excess.max()), 0) / largest
    if error > tolerance:
        problem = f"differs by {error:.2g} of its largest value, and the tolerance is {tolerance:g}"
        return Difference(error, problem)

    share = _ELEMENT_TOLERANCES * tolerance
    excess -= share * sizes
    least = _rounding(want.dtype, min(largest, unit))
    if excess.max() > least:
        nonzero = sizes > 0
        small = _quantile(sizes[nonzero], _SMALL_QUANTILE)
        usual = _quantile(errors[nonzero], _USUAL_QUANTILE)
        least = max(least, min(share * small, _USUAL_ERRORS * usual))
    if excess.max() <= least:
        return Difference(error)
    index = np.unravel_index(excess.argmax(), want.shape)
    place = [int(each) for each in index]
    return Difference(error, f"differs at {place}: it is {got[index]:.6g}, not {want[index]:.6g}")


def is_as_far(other: Any, got: Any, want: Any, tolerance: float, margin: float) -> bool:
    """Whether `other`, times `margin`, is as far from `want` as `got`, where that is off."""
    pairs = list(_arrays(got, want))
    others = list(_arrays(other, want))
    if any(a.shape != b.shape for a, b in others) or len(others) != len(pairs):
        return True
    if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return False
    far, moved = (
        np.concatenate([_relative_errors(*pair, tolerance) for pair in each])
        for each in (pairs, others)
    )
    off = far >= min(tolerance, far.max(initial=0))
    return bool(far[off].sum() <= margin * moved[off].sum())


def _relative_errors(got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray:
    """Flat, and at most 1, which is the error of a wrong integer or NaN."""
    if not is_float(want):
        return np.ravel(got != want).astype(np.float32)
    errors, sizes = _errors_and_sizes(got, want)
    least = _rounding(want.dtype, min(float(sizes.max(initial=0)), 1)) / tolerance
    with np.errstate(over="ignore"):
        return np.fmin(errors / (sizes + least), 1)


def loses_numbers(got: Any, want: Any) -> bool:
    """Whether `got` has an infinity or a NaN, though all of `want` is far from overflowing."""
    return any(
        is_float(a)
        and is_float(b)
        and not np.isfinite(a).all()
        and np.abs(b).max(initial=0) < np.finfo(b.dtype).max / 2
        for a, b in _arrays(got, want)
    )


def has_overflowed(data: Any) -> bool:
    """Between nodes ONNX Runtime may hold a 16-bit value in 32 bits, so what overflows is luck."""
    return is_float(data) and data.itemsize == 2 and bool(np.isposinf(data).any())


def drift(feeds: Mapping[str, Any]) -> float:
    """The share by which a right sum may be off, if inputs of this size make its terms equal."""
    terms = max((data.size for data in feeds.values() if is_float(data)), default=0)
    return min(terms * _DRIFT_PER_TERM, _LARGEST_DRIFT)


def leeway(want: Any, share: float, ordinary: Any = None) -> Any:
    """A `share` of each element, and a few roundings of the output's `ordinary` values."""
    if not is_float(want):
        return 0.0
    usual = float(_sizes(ordinary).max(initial=0)) if is_float(ordinary) else 0
    return share * _sizes(want) + _rounding(want.dtype, min(usual, 1))


def where_defined(got: Any, want: Any) -> Any:
    """`got`, but equal to `want` wherever that is no number and so no guide."""
    if is_float(got) and is_float(want) and (got.shape, got.dtype) == (want.shape, want.dtype):
        return want if has_overflowed(want) else np.where(np.isfinite(want), got, want)
    return got


def _arrays(got: Any, want: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The tensors of two results side by side, out of any sequences and maps."""
    if isinstance(want, dict) and isinstance(got, dict):
        yield from _arrays([*map(got.get, want)], [*want.values()])
    elif isinstance(want, list) and isinstance(got, list):
        yield np.asarray(len(got)), np.asarray(len(want))
        for pair in zip(got, want):
            yield from _arrays(*pair)
    else:
        yield np.asarray(got), np.asarray(want)


def _errors_and_sizes(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both flat. An infinity or a NaN has no size, and no error if it is matched."""
    wide = np.promote_types(want.dtype, np.float32)
    got, want = (each.astype(wide, copy=False).ravel() for each in (got, want))
    with np.errstate(all="ignore"):
        errors = np.abs(got - want)
    errors[(got == want) | (np.isnan(got) & np.isnan(want))] = 0
    return errors, _sizes(want)


def _sizes(data: np.ndarray) -> np.ndarray:
    sizes = np.abs(data.ravel(), dtype=np.promote_types(data.dtype, np.float32))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def _rounding(dtype: np.dtype, size: float) -> float:
    limits = np.finfo(dtype)
    return max(_ROUNDINGS * float(limits.eps) * size, float(limits.tiny))


def _quantile(data: np.ndarray, share: float) -> float:
    if len(data) > _QUANTILE_SAMPLES:
        data = np.random.default_rng(0).choice(data, _QUANTILE_SAMPLES)
    return float(np.quantile(data, share, method="lower")) if len(data) else 0
