"""Made-up values for inputs: seeded ones, extreme ones, and ones nudged from others.

This needs only NumPy, so that a saved model can be run on them. samples.py fits them to a graph.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np

Feeds = Mapping[str, np.ndarray]
# One value as ONNX Runtime takes and gives it: a tensor, a sequence, a map or an empty optional.
Data: TypeAlias = "np.ndarray | Sequence[Data] | Mapping[str | int, float] | None"
NamedData = Mapping[str, Data]

_SATURATING = 100
_TINY = 1e-3
# Each turns seeded normal floats into a kind of sample that shows up other faults.
EXTREMES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda data: data * _SATURATING,
    lambda data: data * _TINY,
    np.zeros_like,
    np.ones_like,
)

# Shares by which to scale the inputs. Any one of them may happen to turn no rounding over.
_LAST_BITS = (1e-6, -1e-6, 1e-5, -1e-5)
# Inputs go towards zero in steps of about this share: enough to round even a long sum in another
# way, and so little that any smooth function is a parabola along them.
_STEP = 2.0**-11
_STEP_FROM_ZERO = 2.0**-14
_STEPS = 6
_JITTERED_PAIRS = 2


def is_float(data: object) -> TypeGuard[np.ndarray]:
    return isinstance(data, np.ndarray) and data.dtype.kind == "f"


def floats_of(feeds: NamedData) -> dict[str, np.ndarray]:
    return {name: data for name, data in feeds.items() if is_float(data)}


def seeded_floats(
    rng: np.random.Generator,
    shape: Sequence[int],
    dtype: np.dtype,
    drawn_as: type[np.float32] | type[np.float64],
) -> np.ndarray:
    """Normal values. One seed gives other values when they are drawn as another type."""
    return np.asarray(rng.standard_normal(shape, drawn_as)).astype(dtype)


def seeded_integers(
    rng: np.random.Generator, shape: Sequence[int], dtype: np.dtype, limit: int = 2
) -> np.ndarray:
    """Values from 0 and below `limit`. 0 and 1 are valid both as indices and as masks."""
    return np.asarray(rng.integers(0, limit, shape)).astype(dtype)


def rescaled(feeds: NamedData) -> Iterator[NamedData]:
    """Copies whose floats differ only in their last bits."""
    floats = floats_of(feeds)
    for share in _LAST_BITS:
        yield _with(feeds, {name: data * (1 + share) for name, data in floats.items()})


def stepped(feeds: NamedData) -> Iterator[NamedData]:
    """Copies at even steps along a line, each exactly on it. There are none without floats."""
    floats = floats_of(feeds)
    if not floats:
        return
    rng = np.random.default_rng(0)
    steps = {name: _step(data, rng) for name, data in floats.items()}
    for count in range(1, _STEPS + 1):
        yield _with(feeds, {name: data - count * steps[name] for name, data in floats.items()})


def jittered(feeds: NamedData, share: float) -> Iterator[NamedData]:
    """Copies whose floats move at random, by up to `share` of their size or of 1."""
    floats = floats_of(feeds)
    rng = np.random.default_rng(0)
    for _ in range(_JITTERED_PAIRS):
        moves = {
            name: share * np.fmax(np.abs(data), 1) * rng.uniform(-1, 1, data.shape)
            for name, data in floats.items()
        }
        # In both directions, since a near tie turns over in only one.
        yield _with(feeds, {name: data + moves[name] for name, data in floats.items()})
        yield _with(feeds, {name: data - moves[name] for name, data in floats.items()})


def _step(data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A whole number of last bits for each element, so that every step lands on a float."""
    bits = max(1, int(_STEP / np.finfo(data.dtype).eps))
    with np.errstate(all="ignore"):
        last_bit = np.copysign(np.spacing(np.abs(data)), data)
        last_bit = np.where(data == 0, -_STEP_FROM_ZERO / bits, last_bit)
        step = last_bit * rng.integers(bits, 2 * bits + 1, data.shape)
    return np.where(np.isfinite(step), step, 0).astype(data.dtype)


def _with(feeds: NamedData, moved: Feeds) -> NamedData:
    """`feeds` with new values for its floats, which keep their types."""
    typed = {name: np.asarray(moved[name], old.dtype) for name, old in floats_of(feeds).items()}
    return {**feeds, **typed}
