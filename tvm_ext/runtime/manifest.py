"""What a compiled model says of itself, and the form in which its file stores that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import ml_dtypes  # noqa: F401  (it teaches NumPy names such as "bfloat16")
import numpy as np

from ..report import Event, Report
from ..targets import Cpu
from .container import JsonObject


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dimension of None is dynamic; a shape of None has any rank."""

    name: str
    shape: tuple[int | None, ...] | None
    dtype: np.dtype

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        """The shape of a tensor that is known to be static."""
        assert self.is_static, f"{self.name} has a dynamic shape"
        return tuple(dim for dim in self.shape or () if dim is not None)

    @property
    def nbytes(self) -> int:
        return math.prod(self.static_shape) * self.dtype.itemsize

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape)
        return len(shape) == len(self.shape) and all(
            want == got or not isinstance(want, int) for want, got in pairs
        )


@dataclass(frozen=True)
class Manifest:
    """A model apart from its code: its processor, its tensors and how it was compiled."""

    cpu: Cpu
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    report: Report = field(default_factory=Report)
    faults: Sequence[str] = ()  # the error for each status from 1 on
    takes_seed: bool = False  # whether its code has a uint64 after the inputs

    def to_json(self) -> JsonObject:
        return {
            "cpu": self.cpu.to_json(),
            "inputs": [[spec.name, spec.shape, spec.dtype.name] for spec in self.inputs],
            "outputs": [[spec.name, spec.shape, spec.dtype.name] for spec in self.outputs],
            "events": [vars(event) for event in self.report.events],
            "faults": list(self.faults),
            "takes_seed": self.takes_seed,
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        return cls(
            cpu=Cpu.from_json(stored["cpu"]),
            inputs=[_read_spec(*each) for each in stored["inputs"]],
            outputs=[_read_spec(*each) for each in stored["outputs"]],
            report=Report([Event(**event) for event in stored["events"]]),
            faults=stored.get("faults", ()),
            takes_seed=stored.get("takes_seed", False),
        )


def _read_spec(name: str, shape: list[int | None] | None, dtype: str) -> TensorSpec:
    return TensorSpec(name, None if shape is None else tuple(shape), np.dtype(dtype))
