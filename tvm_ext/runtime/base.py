"""What every compiled model offers, wherever it runs."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from ..errors import TvmExtError, suggest
from ..system.files import PathLike
from ..targets import Cpu, machine
from . import container
from .container import JsonObject
from .manifest import Manifest, TensorSpec

Feeds = Mapping[str, npt.ArrayLike]
_HALF_SEED_BITS = 32


@dataclass(frozen=True)
class Contents:
    """What a model's file holds besides its manifest. Each kind of model has its own keys."""

    details: JsonObject
    sections: Mapping[str, memoryview]


class Model(ABC):
    """A compiled model. `run` may be called from several threads at once."""

    kind: ClassVar[str]  # names the class in a saved file

    def __init__(self, manifest: Manifest, needs_tvm_pool: bool = False) -> None:
        self.manifest = manifest
        self.cpu = manifest.cpu
        self.inputs = tuple(manifest.inputs)
        self.outputs = tuple(manifest.outputs)
        self.report = manifest.report
        # Whether its code has no threads of its own: that of format version 1, and stock TVM's.
        self.needs_tvm_pool = needs_tvm_pool
        # The lower half counts the runs. Nodes that have a seed of their own read only that.
        self._seeds = itertools.count(
            random.SystemRandom().getrandbits(_HALF_SEED_BITS) << _HALF_SEED_BITS
        )

    @abstractmethod
    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """New arrays that hold the outputs, in the model's order.

        An index out of range and the like raise `TvmExtError`, and the model stays usable.
        """

    def seed(self, number: int) -> None:
        """Make the random ops of the next runs give the same values whenever `number` is."""
        if not isinstance(number, int | np.integer) or number < 0:
            raise TvmExtError(f"A seed is a whole number of at least 0, not {number!r}.")
        (start,) = np.random.SeedSequence(int(number)).generate_state(1, np.uint64)
        self._seeds = itertools.count(int(start))

    def failure(self, status: int) -> TvmExtError:
        """The error for a status other than 0 from the model's code."""
        return TvmExtError(self.manifest.faults[status - 1])

    def contents(self) -> Contents:
        """What `save` stores besides the manifest."""
        raise TvmExtError("This model runs elsewhere. Save the compiled model that it came from.")

    def save(self, path: PathLike) -> None:
        """Write one self-contained file, which `load` opens."""
        contents = self.contents()
        header = {"kind": self.kind, **self.manifest.to_json(), "details": contents.details}
        container.write(path, header, contents.sections)

    def checked(self, feeds: Feeds) -> list[np.ndarray]:
        """The inputs in order, as contiguous arrays. Only those that are not get copied."""
        if type(feeds) is not dict and not isinstance(feeds, Mapping):
            example = ", ".join(f"{spec.name!r}: array" for spec in self.inputs)
            raise TvmExtError(f"Give the inputs as a dict, like {{{example}}}.")
        if len(feeds) != len(self.inputs):
            raise self._wrong_names(feeds)
        arrays = []
        for spec in self.inputs:
            array = feeds.get(spec.name)
            if array is None:
                raise self._wrong_names(feeds)
            if (
                type(array) is np.ndarray
                and array.shape == spec.shape
                and array.dtype == spec.dtype
                and (flags := array.flags).c_contiguous
                and flags.aligned
            ):
                arrays.append(array)
            else:
                arrays.append(_conform(array, spec))
        return arrays

    def arguments(self, feeds: Feeds) -> list[np.ndarray]:
        """What the model's code reads in one run: the checked inputs, and any seed."""
        arrays = self.checked(feeds)
        if self.manifest.takes_seed:
            arrays.append(np.array([next(self._seeds) % 2**64], np.uint64))
        return arrays

    def _wrong_names(self, feeds: Feeds) -> TvmExtError:
        names = [spec.name for spec in self.inputs]
        for name in feeds:
            if name not in names:
                hint = suggest(str(name), names) if names else "It takes none."
                return TvmExtError(f"The model has no input {name!r}. {hint}")
        spec = next(spec for spec in self.inputs if feeds.get(spec.name) is None)
        return TvmExtError(
            f"Input {spec.name!r} is missing. Give a {spec.dtype} array of shape {spec.shape}."
        )


def _conform(value: npt.ArrayLike, spec: TensorSpec) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TvmExtError(f"Input {spec.name!r} is not an array: {error}") from error
    if array.dtype.newbyteorder("=") != spec.dtype:
        raise TvmExtError(
            f"Input {spec.name!r} is {array.dtype}, but the model takes {spec.dtype}. "
            f"Convert it with .astype({spec.dtype.name!r})."
        )
    if not spec.fits(array.shape):
        raise TvmExtError(
            f"Input {spec.name!r} has shape {array.shape}, but the model was compiled for "
            f"{spec.shape}. Reshape it, or compile for its shape."
        )
    return np.require(array, spec.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def mismatch(cpu: Cpu, arch: str, features: frozenset[str] | None) -> str | None:
    """Why code for `cpu` cannot run on a machine, as the end of a sentence about that machine."""
    if cpu.arch != arch:
        return f"is {arch}, not {cpu.arch}"
    missing = cpu.features - features if features else None
    return f"lacks {', '.join(sorted(missing))}" if missing else None


def require_runs_here(cpu: Cpu, subject: str = "The model") -> None:
    if reason := mismatch(cpu, machine.arch(), machine.features()):
        raise TvmExtError(
            f"{subject} was compiled for {cpu.name} ({cpu.mcpu}), and this machine {reason}. "
            "Compile it for `host`, or use `tvm-ext run` with --emulate or --rpc."
        )
