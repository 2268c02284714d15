"""What every compiled model offers, wherever it runs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes  # noqa: F401  (it teaches NumPy names such as "bfloat16")
import numpy as np

from ..errors import TvmExtError, suggest
from ..report import Report
from ..system.files import PathLike
from ..targets import Cpu, machine
from . import container

Feeds = Mapping[str, Any]


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dimension that is no int is dynamic; a shape of None has any rank."""

    name: str
    shape: Any
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(
            want == got or not isinstance(want, int) for want, got in pairs
        )


class Model(ABC):
    """A compiled model. `run` may be called from several threads at once."""

    kind: ClassVar[str]

    def __init__(
        self,
        cpu: Cpu,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        report: Report,
    ) -> None:
        self.cpu = cpu
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.report = report

    @abstractmethod
    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """New arrays that hold the outputs, in the model's order."""

    def contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What `save` stores besides the interface: JSON details, and sections of bytes."""
        raise TvmExtError("This model runs elsewhere. Save the compiled model that it came from.")

    def save(self, path: PathLike) -> None:
        """Write one self-contained file, which `load` opens."""
        details, sections = self.contents()
        header = {
            "kind": self.kind,
            "cpu": self.cpu.to_json(),
            "inputs": [[spec.name, spec.shape, spec.dtype.name] for spec in self.inputs],
            "outputs": [[spec.name, spec.shape, spec.dtype.name] for spec in self.outputs],
            "events": [vars(event) for event in self.report.events],
            "details": details,
        }
        container.write(path, header, sections)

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
            is_ready = (
                type(array) is np.ndarray
                and array.shape == spec.shape
                and array.dtype == spec.dtype
                and (flags := array.flags).c_contiguous
                and flags.aligned
            )
            arrays.append(array if is_ready else _conform(array, spec))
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


def _conform(value: Any, spec: TensorSpec) -> np.ndarray:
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
