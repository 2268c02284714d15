"""Maps a graph onto kernels: fusion, memory layout, and each layer's tiles and algorithm."""

from functools import partial
from typing import Literal, get_args

from ...errors import TvmExtError, suggest
from ...graph import GraphPass
from ...system.files import PathLike
from ...targets import Cpu
from ..records import RecordsLike, load_choices
from .driver import NAME, select

Precision = Literal["fp32", "bf16"]
PRECISIONS = get_args(Precision)


def select_kernels(
    cpu: Cpu, precision: str = "fp32", choices: RecordsLike | None = None
) -> GraphPass:
    """`choices` is a folder of tuning records."""
    if precision not in PRECISIONS:
        raise TvmExtError(f"Unknown precision {precision!r}. {suggest(precision, PRECISIONS)}")
    tuned = {} if choices is None else load_choices(choices, cpu)
    return GraphPass(NAME, partial(select, cpu=cpu, precision=precision, tuned=tuned))
