"""The code of one worker of a recurrent kernel."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from ..access import Strided, copy, vectors
from ..base import ceil_div
from ..gemm import CACHE_LINE, Ahead, Panel, Tap, Tiling
from ..terms import INTERLEAVED, evaluate
from ..tir import Builder, IndexLike, Pointer, where
from .cell import BIAS, HIDDEN, VECTORS, WEIGHTS, Cell, CellAccesses, Stage, variable


@dataclass
class CellWorker:
    """Emits the steps of a cell, for some rows of the batch and one part of the hidden units.

    A turn counts steps from 0. In a reversed cell, its time counts down.
    """

    b: Builder
    io: Sequence[Pointer]
    _: KW_ONLY
    cell: Cell
    accesses: CellAccesses
    tiling: Tiling
    first_row: IndexLike
    rows: int
    part: IndexLike
    units: int

    def __post_init__(self) -> None:
        b, cell = self.b, self.cell
        self._first_unit = self.part * self.units
        self._pitch = self.tiling.padded(self.units)  # from one gate's columns to the next's
        self._width = len(cell.gates) * self._pitch
        self._bias = self.io[BIAS] + self.part * self._width
        self._gates = b.scratch(cell.dtype, self.rows * self._width)
        self._states = self.accesses.states.at(self.io, [])
        # A worker that owns whole rows keeps them to itself, clear of other cores' prefetchers.
        if self.units == cell.hidden:
            self._states = b.scratch(cell.dtype, len(cell.states) * self.rows * cell.hidden)

    def initialize(self) -> None:
        for name, access in self.accesses.initial:
            for row in self.b.loop(self.rows):
                start = access.at(self.io, [self.first_row + row, self._first_unit])
                source = Strided(start, access.strides[1:])
                target = Strided(self._state(name, 0, row) + self._first_unit, [1])
                copy(self.b, [self.units], source, target, lanes=self.tiling.lanes)

    def publish(self) -> None:
        """Copy the last states from this worker's scratch to the output."""
        cell, output = self.cell, self.accesses.states.at(self.io, [])
        for name, _ in self.accesses.initial:
            source = Strided(self._state(name, cell.length, 0), [1])
            target = Strided(output + cell.final_offset(name) + self.first_row * cell.hidden, [1])
            copy(self.b, [self.rows * cell.hidden], source, target, lanes=self.tiling.lanes)

    def stage(self, turn: IndexLike, number: int) -> None:
        cell, stage = self.cell, self.cell.stages[number]
        sizes = [self._weight_count(each) for each in cell.stages]
        weights = self.io[WEIGHTS] + self.part * sum(sizes) + sum(sizes[:number])
        if self.units < cell.hidden:
            self._fetch_shared_states(turn, stage)
        self._multiply(turn, weights, stage.gates, stage.reads)
        if stage.input_gates and cell.features:
            weights += len(stage.gates) * self._pitch * (cell.hidden + cell.features)
            self._multiply(turn, weights, stage.input_gates, None)
        for row in self.b.loop(self.rows):
            self._update(turn, stage, row)

    def _weight_count(self, stage: Stage) -> int:
        cell = self.cell
        depth = len(stage.gates) * (cell.hidden + cell.features)
        return (depth + len(stage.input_gates) * cell.features) * self._pitch

    def _time(self, turn: IndexLike) -> IndexLike:
        return self.cell.length - 1 - turn if self.cell.reverse else turn

    def _parity(self, turn: IndexLike) -> IndexLike:
        return turn - self.b.divide(turn, 2) * 2

    def _state(self, name: str, turn: IndexLike, row: IndexLike) -> Pointer:
        position = self._parity(turn) if name == HIDDEN else self.cell.states.index(name)
        return self._states + (position * self.rows + row) * self.cell.hidden

    def _fetch_shared_states(self, turn: IndexLike, stage: Stage) -> None:
        """Ask for all the lines that other cores hold at once, instead of missing one by one."""
        b, line = self.b, CACHE_LINE // self.cell.dtype.size
        for row in b.loop(self.rows):
            old, new = self._state(stage.reads, turn, row), self._state(HIDDEN, turn + 1, row)
            for index in b.loop(ceil_div(self.cell.hidden, line)):
                (old + index * line).prefetch()
            for index in b.loop(self.units // line):
                (new + self._first_unit + index * line).prefetch(to_write=True)

    def _multiply(
        self, turn: IndexLike, weights: Pointer, gates: Sequence[str], reads: str | None
    ) -> None:
        """Compute neighbouring gates from the input, and from the state `reads` if there is one."""
        b, cell, tiling = self.b, self.cell, self.tiling
        first, columns = cell.gates.index(gates[0]) * self._pitch, len(gates) * self._pitch
        panels = ceil_div(columns, tiling.width)
        depth = cell.features + (cell.hidden if reads else 0)
        backwards = self._parity(turn)
        direction = b.value(1 - backwards * 2)
        states = self._state(reads, turn, 0) if reads else None
        for count in b.loop(panels):
            number = b.index(direction * b.value(count)) + backwards * (panels - 1)
            for panel in tiling.panel_cases(b, number, columns):
                at = weights + panel.first * depth
                following = at + b.index(direction * (tiling.width * depth))
                among_gates = panel._replace(first=first + panel.first)
                self._sweep(turn, states, among_gates, weights=at, following=following)

    def _sweep(
        self,
        turn: IndexLike,
        states: Pointer | None,
        panel: Panel,
        *,
        weights: Pointer,
        following: Pointer,
    ) -> None:
        b, cell, tiling, source = self.b, self.cell, self.tiling, self.accesses.source
        tiles = tiling.tile_count(self.rows, panel.vectors)
        for number, first, height in tiling.row_tiles(b, self.rows, panel.vectors):
            tile = tiling.start(b, height, panel.vectors, self._bias + panel.first)
            if cell.features:
                samples = [self.first_row + first + i for i in range(height)]
                rows = [source.at(self.io, [self._time(turn), sample]) for sample in samples]
                taps = [Tap(cell.features, source.strides[2])]
                tiling.multiply(b, tile, rows=rows, taps=taps, weights=weights)
            if states:
                skip = cell.features * panel.width
                tiling.multiply(
                    b,
                    tile,
                    rows=[states + (first + i) * cell.hidden for i in range(height)],
                    taps=[Tap(cell.hidden, 1)],
                    weights=weights + skip,
                    ahead=Ahead(following + skip, number, tiles) if tiles > 1 else None,
                )
            tiling.store(tile, self._gates + first * self._width + panel.first, self._width)

    def _update(self, turn: IndexLike, stage: Stage, row: IndexLike) -> None:
        """Evaluate a stage's formulas for one row, and store the new states."""
        b, io, accesses = self.b, self.io, self.accesses
        time, sample = self._time(turn), self.first_row + row
        old = {name: self._state(name, turn, row) for name in dict.fromkeys(self.cell.states)}
        new = old | {HIDDEN: self._state(HIDDEN, turn + 1, row)}
        length = None
        if accesses.lengths:
            length = accesses.lengths.at(io, [sample]).load().cast(b.index_type)
        lanes = self.tiling.lanes
        if b.cpu.isa.float_vectors:
            lanes *= math.gcd(self.units // lanes, INTERLEAVED)
        for offset, width in vectors(b, self.units, lanes):
            unit = self._first_unit + offset
            loaded = {name: (pointer + unit).load(width) for name, pointer in old.items()}
            for position, name in enumerate(self.cell.constants):
                loaded[name] = (io[VECTORS] + position * self.cell.hidden + unit).load(width)
            for name in (*stage.gates, *stage.input_gates):
                loaded[name] = (self._gate(stage, name, row) + offset).load(width)
                if not self.cell.features and name in self.cell.fed:
                    given = accesses.source.at(io, [time, sample, self.cell.fed.index(name), unit])
                    loaded[name] += given.load(width)
            known = {variable(name, x.dtype): b.keep(x) for name, x in loaded.items()}
            for name, term in stage.writes:
                kept = shown = known[term] = b.keep(evaluate(b, term, None, known))
                if length:
                    # Past its length a sample keeps its state and shows zeros.
                    active = b.value(time) < length
                    shown = where(active, shown, 0)
                    kept = where(
                        active, kept, where(length > 0, known[variable(name, term.dtype)], 0)
                    )
                (new[name] + unit).store(kept)
                if name == HIDDEN and accesses.sequence:
                    accesses.sequence.at(io, [time, sample, unit]).store(shown)

    def _gate(self, stage: Stage, name: str, row: IndexLike) -> Pointer:
        """A gate's totals. One that nothing was multiplied for is just its bias."""
        multiplied = self.cell.features or name in stage.gates
        totals = self._gates + row * self._width if multiplied else self._bias
        return totals + self.cell.gates.index(name) * self._pitch
