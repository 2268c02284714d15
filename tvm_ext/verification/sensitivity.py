"""How far the reference's own results can be trusted, found by running it on nearby inputs."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import TvmExtError
from .closeness import is_as_far, is_float
from .reference import Feeds, Run

# Inputs go towards zero in steps of about this share: enough to round even a long sum in another
# way, and so little that any smooth function is a parabola along them.
_STEP = 2.0**-11
_STEP_FROM_ZERO = 2.0**-14
_STEPS = 6
_NOISE_MARGIN = 4
# Inputs are nudged by this share of the tolerance, times their size or 1 if that is more.
_NUDGE = 0.25
_NUDGED_PAIRS = 2
_SENSITIVITY_MARGIN = 16


def rounding_noise(run: Run, feeds: Feeds, outputs: list[Any]) -> list[Any]:
    """For each element of `outputs`, a bound on what the reference's own roundings add to it.

    Third differences along a line of exact inputs cancel the function and leave its roundings.
    An exact step, such as taking off a mean, adds none, however sensitive to its input it is.
    """
    rng = np.random.default_rng(0)
    steps = {name: _step(data, rng) for name, data in feeds.items() if is_float(data)}
    noise: list[Any] = [0.0] * len(outputs)
    window = deque([outputs], maxlen=4)
    with suppress(TvmExtError), np.errstate(all="ignore"):
        for count in range(1, _STEPS + 1 if steps else 0):
            window.append(run(_moved(feeds, steps, -count)))
            if len(window) == window.maxlen:
                noise = list(map(np.maximum, noise, map(_third_difference, *window)))
    return [_NOISE_MARGIN * each for each in noise]


def _step(data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A whole number of last bits for each element, so that every step lands on a float."""
    bits = max(1, int(_STEP / np.finfo(data.dtype).eps))
    with np.errstate(all="ignore"):
        last_bit = np.copysign(np.spacing(np.abs(data)), data)
        last_bit = np.where(data == 0, -_STEP_FROM_ZERO / bits, last_bit)
        step = last_bit * rng.integers(bits, 2 * bits + 1, data.shape)
    return np.where(np.isfinite(step), step, 0).astype(data.dtype)


def _third_difference(*results: Any) -> Any:
    if not all(is_float(each) and each.shape == results[0].shape for each in results):
        return 0.0
    a, b, c, d = (each.astype(np.float64) for each in results)
    return np.nan_to_num(np.abs(a - d - 3 * (b - c)), posinf=0)


def _moved(feeds: Feeds, steps: Mapping[str, np.ndarray], times: int) -> Feeds:
    moved = {name: feeds[name] + times * step for name, step in steps.items()}
    return {**feeds, **{name: np.asarray(data, feeds[name].dtype) for name, data in moved.items()}}


def is_as_sensitive(
    run: Run, feeds: Feeds, got: Mapping[int, Any], want: list[Any], tolerance: float
) -> bool:
    """Whether nudging the inputs moves the reference about as far from `want` as `got` is.

    `got` holds the outputs in question, by their index.
    """
    rng = np.random.default_rng(0)
    left = dict(got)
    size = _NUDGE * tolerance
    for _ in range(_NUDGED_PAIRS):
        nudges = {
            name: size * np.fmax(np.abs(data), 1) * rng.uniform(-1, 1, data.shape)
            for name, data in feeds.items()
            if is_float(data)
        }
        # In both directions, since a near tie turns over in only one.
        for sign in (1, -1):
            try:
                outputs = run(_moved(feeds, nudges, sign))
            except TvmExtError:
                continue
            for index, data in list(left.items()):
                if is_as_far(outputs[index], data, want[index], tolerance, _SENSITIVITY_MARGIN):
                    del left[index]
            if not left:
                return True
    return False
