"""Checks of the weights and shapes that a user gives with a module."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from ..errors import TvmExtError, suggest
from .lift.nests import Dims, HostTensor, TensorKind

Weight = npt.ArrayLike | HostTensor
Weights = Mapping[str, Weight]


def require_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise TvmExtError(f"The model has no {what} {name!r}. {suggest(str(name), known)}")


def checked_shape(name: str, shape: Sequence[int], dims: Dims | None) -> list[int]:
    """`shape`, if it is one that an input of these dims (None for a free one) can have."""
    valid = all(isinstance(size, int | np.integer) and size > 0 for size in shape)
    fits = dims is None or (
        len(shape) == len(dims) and all(dim in (None, size) for dim, size in zip(dims, shape))
    )
    if not valid or not fits:
        raise TvmExtError(
            f"{name!r} cannot have shape {tuple(shape)}: the model has {dims}. "
            "Give positive sizes, and change only those that are free."
        )
    return [int(size) for size in shape]


def checked_weight(name: str, weight: Weight, kind: TensorKind) -> np.ndarray:
    """`weight` as an array, if a parameter of this kind can take it."""
    data = np.asarray(weight.numpy() if hasattr(weight, "numpy") else weight)
    if data.dtype != kind.dtype:
        raise TvmExtError(f"Parameter {name!r} is {data.dtype}, but the model takes {kind.dtype}.")
    if data.size:
        checked_shape(name, data.shape, kind.dims)
    return data
