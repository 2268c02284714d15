"""LSTM, GRU and RNN in one direction, as one loop over time.

A cell is one or two stages. A stage multiplies a state by packed weights, and then evaluates
formulas of those gates and the states. Workers split the batch, and never meet, or split the hidden
units, so that each core's cache holds its own part of the weights, and meet after every stage.
The panels are swept in alternate directions, so a sweep starts on the weights still in cache.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..targets import Cpu
from . import cost
from .access import Access, copy, vectors
from .base import Blocks, Tunable, ceil_div
from .dot import FLOAT
from .gemm import CACHE_LINE, Ahead, Panel, Tap, Tiling
from .terms import INTERLEAVED, RESULT, Term, evaluate
from .tir import Builder, IndexLike, Pointer, Value, where

WEIGHTS, BIAS, VECTORS = 0, 1, 2
HIDDEN = "h"  # the state that is also the output


def variable(name: str) -> Term:
    """A gate, a state or a per-unit constant, in a stage's formulas."""
    return Term(RESULT, (), "float32", name)


@dataclass(frozen=True)
class Stage:
    reads: str  # the state that the weights multiply
    gates: tuple[str, ...]
    writes: tuple[tuple[str, Term], ...]
    # Gates that need the input alone, such as the new content of a GRU.
    input_gates: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cell:
    length: int
    batch: int
    hidden: int
    features: int  # of the input, or 0 if `source` holds the input's product with its weights
    reverse: bool
    stages: tuple[Stage, ...]
    source: Access  # over time, batch and features, or over time, batch, gates and units
    fed: tuple[str, ...]  # the gates that depend on the input
    initial: tuple[tuple[str, Access], ...]
    constants: tuple[str, ...]  # rows of the VECTORS input
    lengths: Access | None
    sequence: Access | None  # where every step's hidden state goes

    @property
    def states(self) -> list[str]:
        """The matrices in the state output. The hidden state has two, used in turn."""
        return [HIDDEN, *dict.fromkeys([HIDDEN, *(n for s in self.stages for n, _ in s.writes)])]

    @property
    def gates(self) -> list[str]:
        return [gate for stage in self.stages for gate in (*stage.gates, *stage.input_gates)]

    def final_offset(self, name: str) -> int:
        position = self.length % 2 if name == HIDDEN else self.states.index(name)
        return position * self.batch * self.hidden


@dataclass(frozen=True)
class Recurrent(Tunable):
    cell: Cell
    tiling: Tiling
    batch_parts: int
    unit_parts: int

    @staticmethod
    def options(cpu: Cpu, cell: Cell) -> Iterator["Recurrent"]:
        # Equal blocks may be fewer than the threads: 6 rows on 4 threads make 3.
        blocks = Blocks.of(cell.batch, cpu.threads).count
        for batch, units in sorted({(1, 1), (blocks, 1), (1, cpu.threads)}):
            if units == 1 or cell.hidden % (units * FLOAT.lanes(cpu)) == 0:
                for tiling in Tiling.options(
                    cpu, FLOAT, ceil_div(cell.batch, batch), 4 * cell.hidden
                ):
                    yield Recurrent(cpu, cell, tiling, batch, units)

    def cycles(self, weight_rate: float) -> float:
        cell, total = self.cell, 0.0
        weights = len(cell.gates) * self._units * (cell.hidden + cell.features) * 4
        for stage in cell.stages:
            columns = len(stage.gates) * self._units
            total += self.tiling.cycles(self._rows, columns, cell.hidden + cell.features)
            total += self._rows * self._units / self.tiling.lanes * stage.writes[-1][1].cost / 2
        rate = cost.L2_RATE if weights <= self.cpu.l2_bytes else cost.SHARED_RATE
        # After each meeting a core must also fetch the others' part of the state.
        meeting = 2 * cost.BARRIER_CYCLES + cell.batch * cell.hidden * 4 / cost.CORE_TO_CORE_RATE
        meetings = len(cell.stages) * (self.unit_parts > 1)
        return cost.overlapped(total, weights / rate) + meetings * meeting

    def pack(self, matrices: dict[str, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Each gate's (input, recurrent) weights are [features, hidden] and [hidden, hidden]."""
        parts = []
        for part in range(self.unit_parts):
            for stage in self.cell.stages:
                both = {g: np.vstack(matrices[g][not self.cell.features :]) for g in stage.gates}
                parts.append(self.tiling.pack(self._columns(both, stage.gates, part)[None]))
                if stage.input_gates and self.cell.features:
                    alone = {gate: matrices[gate][0] for gate in stage.input_gates}
                    parts.append(
                        self.tiling.pack(self._columns(alone, stage.input_gates, part)[None])
                    )
        return np.concatenate(parts)

    def pack_bias(self, biases: dict[str, np.ndarray]) -> np.ndarray:
        parts = range(self.unit_parts)
        return np.concatenate([self._columns(biases, self.cell.gates, part) for part in parts])

    def _columns(
        self, arrays: dict[str, np.ndarray], gates: Sequence[str], part: int
    ) -> np.ndarray:
        blocks = [arrays[gate][..., part * self._units :][..., : self._units] for gate in gates]
        margin = [(0, 0)] * (blocks[0].ndim - 1) + [(0, self._pitch - self._units)]
        return np.concatenate([np.pad(block, margin) for block in blocks], -1)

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

    @property
    def _pitch(self) -> int:
        return self.tiling.padded(self._units)

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        run = _Run(b, io, self, worker)
        stages = range(len(self.cell.stages))
        if self.unit_parts == 1:
            run.initialize()
            for turn in b.loop(self.cell.length):
                for stage in stages:
                    run.stage(turn, stage)
            run.publish()
            return
        for _ in b.when(step, 1):
            run.initialize()
        for _ in b.when(0, step):
            turn, current = b.unravel(step - 1, [self.cell.length, len(stages)])
            for stage in stages:
                for _ in b.when(current, stage + 1):
                    for _ in b.when(stage - 1, current):
                        run.stage(turn, stage)


class _Run:
    """One worker's rows and units."""

    def __init__(self, b: Builder, io: Sequence[Pointer], kernel: Recurrent, worker: IndexLike):
        self.b, self.io, self.kernel, self.cell = b, io, kernel, kernel.cell
        self.tiling, self.rows, self.units = kernel.tiling, kernel._rows, kernel._units
        block, self.part = b.unravel(worker, [kernel.batch_parts, kernel.unit_parts])
        self.first = Blocks(self.cell.batch, self.rows).start(b, block)
        self.unit = self.part * self.units
        self.width = len(self.cell.gates) * kernel._pitch
        self.bias = io[BIAS] + self.part * self.width
        self.gates = b.scratch("float32", self.rows * self.width)
        # A worker that owns whole rows keeps them to itself, clear of other cores' prefetchers.
        self.results = self.states = io[len(kernel.inputs)]
        if kernel.unit_parts == 1:
            self.states = b.scratch("float32", len(self.cell.states) * self.rows * self.cell.hidden)

    def state(self, name: str, turn: IndexLike, row: IndexLike) -> Pointer:
        cell = self.cell
        position = turn - self.b.divide(turn, 2) * 2 if name == HIDDEN else cell.states.index(name)
        return self.states + (position * self.rows + row) * cell.hidden

    def publish(self) -> None:
        cell, size = self.cell, self.rows * self.cell.hidden
        for name, _ in cell.initial:
            target = self.results + cell.final_offset(name) + self.first * cell.hidden
            copy(
                self.b,
                [size],
                (self.state(name, cell.length, 0), [1]),
                (target, [1]),
                self.tiling.lanes,
            )

    def initialize(self) -> None:
        for name, access in self.cell.initial:
            for row in self.b.loop(self.rows):
                source = access.at(self.io, [self.first + row, self.unit]), access.strides[1:]
                target = self.state(name, 0, row) + self.unit, [1]
                copy(self.b, [self.units], source, target, self.tiling.lanes)

    def stage(self, turn: IndexLike, number: int) -> None:
        cell, pitch, stage = self.cell, self.kernel._pitch, self.cell.stages[number]
        time = cell.length - 1 - turn if cell.reverse else turn
        sizes = [
            (len(s.gates) * (cell.hidden + cell.features) + len(s.input_gates) * cell.features)
            * pitch
            for s in cell.stages
        ]
        weights = self.io[WEIGHTS] + self.part * sum(sizes) + sum(sizes[:number])
        first = cell.gates.index(stage.gates[0]) * pitch
        columns = len(stage.gates) * pitch
        if self.kernel.unit_parts > 1:
            self._fetch_shared_states(turn, stage)
        self._multiply(turn, time, weights, (first, columns), stage.reads)
        if stage.input_gates and cell.features:
            weights += columns * (cell.hidden + cell.features)
            self._multiply(
                turn, time, weights, (first + columns, len(stage.input_gates) * pitch), None
            )
        for row in self.b.loop(self.rows):
            self._update(turn, time, stage, row)

    def _fetch_shared_states(self, turn: IndexLike, stage: Stage) -> None:
        """Ask for all the lines that other cores hold at once, instead of missing one by one."""
        b, line = self.b, CACHE_LINE // 4
        for row in b.loop(self.rows):
            old, new = self.state(stage.reads, turn, row), self.state(HIDDEN, turn + 1, row)
            for index in b.loop(ceil_div(self.cell.hidden, line)):
                (old + index * line).prefetch()
            for index in b.loop(self.units // line):
                (new + self.unit + index * line).prefetch(to_write=True)

    def _multiply(
        self,
        turn: IndexLike,
        time: IndexLike,
        weights: Pointer,
        span: tuple[int, int],
        reads: str | None,
    ) -> None:
        b, cell, tiling, (first, columns) = self.b, self.cell, self.tiling, span
        panels = ceil_div(columns, tiling.width)
        depth = cell.features + (cell.hidden if reads else 0)
        odd = turn - b.divide(turn, 2) * 2
        direction = b.value(1 - odd * 2)
        states = self.state(reads, turn, 0) if reads else None
        for count in b.loop(panels):
            number = b.index(direction * b.value(count)) + odd * (panels - 1)
            for panel in tiling.panel(b, number, columns):
                at = weights + panel.first * depth
                following = at + b.index(direction * (tiling.width * depth))
                self._sweep(time, states, (at, following), Panel(first + panel.first, *panel[1:]))

    def _sweep(
        self,
        time: IndexLike,
        states: Pointer | None,
        weights: tuple[Pointer, Pointer],
        panel: Panel,
    ) -> None:
        b, cell, tiling = self.b, self.cell, self.tiling
        tiles = tiling.tile_count(self.rows, panel.vectors)
        for number, first, height in tiling.row_tiles(b, self.rows, panel.vectors):
            tile = tiling.start(b, height, panel.vectors, self.bias + panel.first)
            if cell.features:
                rows = [
                    cell.source.at(self.io, [time, self.first + first + i]) for i in range(height)
                ]
                tiling.multiply(
                    b, tile, rows, weights[0], [Tap(cell.features, cell.source.strides[2])]
                )
            if states:
                rows = [states + (first + i) * cell.hidden for i in range(height)]
                skip = cell.features * panel.width
                ahead = Ahead(weights[1] + skip, number, tiles) if tiles > 1 else None
                tiling.multiply(b, tile, rows, weights[0] + skip, [Tap(cell.hidden, 1)], ahead)
            tiling.store(tile, self.gates + first * self.width + panel.first, self.width)

    def _update(self, turn: IndexLike, time: IndexLike, stage: Stage, row: IndexLike) -> None:
        b, io, cell, sample = self.b, self.io, self.cell, self.first + row
        old = {name: self.state(name, turn, row) for name in dict.fromkeys(cell.states)}
        new = old | {HIDDEN: self.state(HIDDEN, turn + 1, row)}
        length = cell.lengths.at(io, [sample]).load().cast(b.index_type) if cell.lengths else None
        lanes = math.gcd(self.units // self.tiling.lanes, INTERLEAVED) * self.tiling.lanes
        for offset, width in vectors(b, self.units, lanes if b.cpu.isa.float_vectors else 1):
            unit = self.unit + offset
            loaded = {name: (pointer + unit).load(width) for name, pointer in old.items()}
            for position, name in enumerate(cell.constants):
                loaded[name] = (io[VECTORS] + position * cell.hidden + unit).load(width)
            for name in (*stage.gates, *stage.input_gates):
                column = cell.gates.index(name) * self.kernel._pitch + offset
                multiplied = cell.features or name in stage.gates
                at = self.gates + row * self.width if multiplied else self.bias
                loaded[name] = (at + column).load(width)
                if not cell.features and name in cell.fed:
                    given = cell.source.at(io, [time, sample, cell.fed.index(name), unit])
                    loaded[name] += given.load(width)
            known = {variable(name): b.keep(value) for name, value in loaded.items()}
            for name, term in stage.writes:
                known[term] = value = b.keep(evaluate(b, term, _no_operands, known))
                shown = value
                if length:
                    # Past its length a sample keeps its state and shows zeros.
                    active = b.value(time) < length
                    shown = where(active, value, 0)
                    value = where(active, value, where(length > 0, known[variable(name)], 0))
                (new[name] + unit).store(value)
                if name == HIDDEN and cell.sequence:
                    cell.sequence.at(io, [time, sample, unit]).store(shown)


def _no_operands(position: int, offset: Value | None) -> Value:
    raise AssertionError("a stage's formulas read only variables")
