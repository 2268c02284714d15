"""LSTM, GRU and RNN in one direction, as one loop over time.

A cell is one or two stages. A stage multiplies a state by packed weights, and then evaluates
formulas of those gates and the states. Workers split the batch, and never meet, or split the hidden
units, so that each core's cache holds its own part of the weights, and meet after every stage.
The panels are swept in alternate directions, so a sweep starts on the weights still in cache.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...targets import Cpu
from .. import cost
from ..base import Blocks, Choice, Tunable, ceil_div
from ..dot import plain_dot
from ..gemm import Tiling
from ..tir import Builder, IndexLike, Pointer
from .cell import Cell, CellAccesses, GateWeights
from .worker import CellWorker

_MOST_GATES = 4  # in one stage


@dataclass(frozen=True)
class Recurrent(Tunable):
    """One way to run a cell: its register tile, and how workers split it."""

    ALGORITHM = "Recurrent"

    cell: Cell
    accesses: CellAccesses
    tiling: Tiling
    batch_parts: int
    unit_parts: int

    @staticmethod
    def options(cpu: Cpu, cell: Cell, accesses: CellAccesses) -> Iterator["Recurrent"]:
        dot = plain_dot(cell.dtype)
        # Equal blocks may be fewer than the threads: 6 rows on 4 threads make 3.
        blocks = Blocks.of(cell.batch, cpu.threads).count
        for batch, units in sorted({(1, 1), (blocks, 1), (1, cpu.threads)}):
            if units == 1 or cell.hidden % (units * dot.lanes(cpu)) == 0:
                rows = ceil_div(cell.batch, batch)
                for tiling in Tiling.options(cpu, dot, rows, _MOST_GATES * cell.hidden):
                    yield Recurrent(
                        cpu, cell, accesses, tiling, batch_parts=batch, unit_parts=units
                    )

    @property
    def choice(self) -> Choice:
        return {
            "algorithm": self.ALGORITHM,
            **self.tiling.choice,
            "batch_parts": self.batch_parts,
            "unit_parts": self.unit_parts,
        }

    def cycles(self, weight_rate: float) -> float:
        cell, costs = self.cell, self.cpu.isa.costs
        depth = cell.hidden + cell.features
        compute = 0.0
        for stage in cell.stages:
            _, formula = stage.writes[-1]
            compute += self.tiling.cycles(self._rows, len(stage.gates) * self._units, depth)
            compute += (
                self._rows * self._units / self.tiling.lanes * formula.cost / costs.multiplies
            )
        weights = len(cell.gates) * self._units * depth * cell.dtype.size
        rate = costs.l2_rate if weights <= self.cpu.l2_bytes else costs.shared_cache_rate
        cycles = cost.overlapped(compute, weights / rate)
        if self.unit_parts > 1:
            # After each meeting a core must also fetch the others' part of the state.
            fetching = cell.batch * cell.hidden * cell.dtype.size / costs.core_to_core_rate
            cycles += len(cell.stages) * (2 * costs.barrier_cycles + fetching)
        return cycles

    def pack(self, gates: Mapping[str, GateWeights]) -> np.ndarray:
        """Each worker's panels, stage by stage. The input's rows come before the state's."""

        def stacked(gate: GateWeights) -> np.ndarray:
            return (
                np.vstack([gate.of_input, gate.of_state]) if self.cell.features else gate.of_state
            )

        matrices = []
        for part in range(self.unit_parts):
            for stage in self.cell.stages:
                matrices.append(self._columns([stacked(gates[name]) for name in stage.gates], part))
                if stage.input_gates and self.cell.features:
                    alone = [gates[name].of_input for name in stage.input_gates]
                    matrices.append(self._columns(alone, part))
        return np.concatenate([self.tiling.pack(matrix[None]) for matrix in matrices])

    def pack_bias(self, gates: Mapping[str, GateWeights]) -> np.ndarray:
        """Two rows, which add up."""
        biases = [gates[name].bias for name in self.cell.gates]
        return np.hstack([self._columns(biases, part) for part in range(self.unit_parts)])

    def _columns(self, arrays: Sequence[np.ndarray], part: int) -> np.ndarray:
        """One worker's units of each gate, side by side and padded to whole vectors."""
        units = slice(part * self._units, (part + 1) * self._units)
        margin = [(0, 0)] * (arrays[0].ndim - 1) + [(0, -self._units % self.tiling.lanes)]
        return np.concatenate([np.pad(array[..., units], margin) for array in arrays], -1)

    @property
    def workers(self) -> int:
        return self.batch_parts * self.unit_parts

    @property
    def steps(self) -> int:
        return 1 + self.cell.length * len(self.cell.stages) if self.unit_parts > 1 else 1

    @property
    def flops(self) -> int:
        cell = self.cell
        gates = sum(len(stage.gates) for stage in cell.stages)
        return 2 * cell.length * cell.batch * gates * cell.hidden * (cell.hidden + cell.features)

    @property
    def description(self) -> str:
        cell = self.cell
        choice = f"{self.tiling.vectors} vectors, split {self.batch_parts}x{self.unit_parts}"
        return f"recurrent {cell.length}x{cell.batch}x{cell.hidden} [{choice}]"

    @property
    def _rows(self) -> int:
        return ceil_div(self.cell.batch, self.batch_parts)

    @property
    def _units(self) -> int:
        return self.cell.hidden // self.unit_parts

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        cell = self.cell
        block, part = b.unravel(worker, [self.batch_parts, self.unit_parts])
        run = CellWorker(
            b,
            io,
            cell=cell,
            accesses=self.accesses,
            tiling=self.tiling,
            first_row=Blocks(cell.batch, self._rows).start(b, block),
            rows=self._rows,
            part=part,
            units=self._units,
        )
        stages = range(len(cell.stages))
        if self.unit_parts == 1:
            run.initialize()
            for turn in b.loop(cell.length):
                for stage in stages:
                    run.stage(turn, stage)
            run.publish()
            return
        with b.if_(b.less(step, 1)):
            run.initialize()
        with b.if_(b.less(0, step)):
            turn, current = b.unravel(step - 1, [cell.length, len(stages)])
            for stage in stages:
                with b.if_(b.less(current, stage + 1)), b.if_(b.less(stage - 1, current)):
                    run.stage(turn, stage)
