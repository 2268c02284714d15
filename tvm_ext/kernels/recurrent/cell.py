"""What a recurrent layer computes, and where its tensors lie."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...dtypes import DType
from ..access import Access
from ..terms import Term

WEIGHTS, BIAS, VECTORS = 0, 1, 2  # slots
HIDDEN = "h"  # the state that is also the output


def variable(name: str, dtype: DType) -> Term:
    """A gate, a state or a per-unit constant, in a stage's formulas."""
    return Term.result(dtype, name)


class GateWeights(NamedTuple):
    """The parameters of one gate."""

    of_input: np.ndarray  # [features, hidden]
    of_state: np.ndarray  # [hidden, hidden]
    bias: np.ndarray  # [2, hidden]: the input's and the state's, which add up


@dataclass(frozen=True)
class Stage:
    """One product of a state by weights, and the formulas that follow it."""

    reads: str  # the state that the weights multiply
    gates: tuple[str, ...]
    writes: tuple[tuple[str, Term], ...]  # states, with their new values
    # Gates that need the input alone, such as the new content of a GRU.
    input_gates: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A recurrent layer in one direction."""

    dtype: DType
    length: int
    batch: int
    hidden: int
    features: int  # of the input, or 0 if the source holds the input's product with its weights
    reverse: bool
    stages: tuple[Stage, ...]
    fed: tuple[str, ...]  # the gates that depend on the input
    constants: tuple[str, ...]  # rows of the VECTORS input

    @property
    def states(self) -> list[str]:
        """The matrices in the state output. The hidden state has two, used in turn."""
        written = [name for stage in self.stages for name, _ in stage.writes]
        return [HIDDEN, *dict.fromkeys([HIDDEN, *written])]

    @property
    def gates(self) -> list[str]:
        return [gate for stage in self.stages for gate in (*stage.gates, *stage.input_gates)]

    def final_offset(self, name: str) -> int:
        """Where a state's last value lies in the state output."""
        position = self.length % 2 if name == HIDDEN else self.states.index(name)
        return position * self.batch * self.hidden


@dataclass(frozen=True, kw_only=True)
class CellAccesses:
    """Where a cell finds its tensors."""

    source: Access  # over time, batch and features, or over time, batch, gates and units
    initial: tuple[tuple[str, Access], ...]
    lengths: Access | None
    states: Access  # the state output
    sequence: Access | None  # where every step's hidden state goes
