"""What selection is told besides the graph."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from ...targets import Cpu
from ..records import Records

NAME = "SelectKernels"  # of the pass, in reports

Precision = Literal["fp32", "bf16"]
PRECISIONS = get_args(Precision)


@dataclass(frozen=True)
class SelectionSettings:
    """The processor, the arithmetic that it may use, and what a tuner found best on it."""

    cpu: Cpu
    precision: Precision = "fp32"
    records: Records = field(default_factory=Records)
