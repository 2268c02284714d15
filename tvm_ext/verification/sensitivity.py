"""How far the reference's own results can be trusted, found by running it on nearby inputs."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from ..errors import TvmExtError
from . import tolerances
from .closeness import is_as_far
from .error import Allowance
from .inputs import Data, NamedData, is_float, jittered, stepped
from .reference import Run

_POINTS = 4  # of a third difference


def rounding_noise(run: Run, feeds: NamedData, outputs: Sequence[Data]) -> list[Allowance]:
    """For each element of `outputs`, a bound on what the reference's own roundings add to it.

    Third differences along a line of exact inputs cancel the function and leave its roundings.
    An exact step, such as taking off a mean, adds none, however sensitive to its input it is.
    """
    noise: list[Allowance] = [0.0 for _ in outputs]
    latest = deque([outputs], maxlen=_POINTS)
    with suppress(TvmExtError), np.errstate(all="ignore"):
        for moved in stepped(feeds):
            latest.append(run(moved))
            if len(latest) == _POINTS:
                found = map(_third_difference, zip(*latest))
                noise = [np.maximum(old, new) for old, new in zip(noise, found)]
    return [tolerances.NOISE_MARGIN * each for each in noise]


def _third_difference(results: Sequence[Data]) -> Allowance:
    floats = [each.astype(np.float64) for each in results if is_float(each)]
    if len(floats) < _POINTS or any(each.shape != floats[0].shape for each in floats):
        return 0.0
    a, b, c, d = floats
    return np.nan_to_num(np.abs(a - d - 3 * (b - c)), posinf=0).ravel()


def is_as_sensitive(
    run: Run, feeds: NamedData, got: Mapping[int, Data], want: Sequence[Data], tolerance: float
) -> bool:
    """Whether nudging the inputs moves the reference about as far from `want` as `got` is.

    `got` holds the outputs in question, by their index.
    """
    unexplained = dict(got)
    for nudged in jittered(feeds, tolerances.NUDGE_SHARE * tolerance):
        try:
            outputs = run(nudged)
        except TvmExtError:
            continue
        unexplained = {
            index: data
            for index, data in unexplained.items()
            if not is_as_far(outputs[index], data, want[index], tolerance)
        }
        if not unexplained:
            return True
    return False
