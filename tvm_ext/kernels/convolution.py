"""Convolutions and dense layers, as a product of pixels by packed weights.

A task is a block of output rows by a run of weight panels. If the input needs padding or another
number format, the task first stages its rows in scratch memory, so the inner loop has no test.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..dtypes import FLOAT32
from ..targets import Cpu
from . import cost
from .access import Strided, flat_offset, merge_axes
from .base import Blocks, Choice, ceil_div, share
from .dot import FLOAT, Dot
from .epilogue import Pixel
from .gemm import DataRows, Panel, Tap, Tiling, finish_with
from .layer import BIAS, WEIGHTS, Layer, LayerKernel
from .staging import Staging, staged_shape
from .terms import RESULT
from .tir import Builder, IndexLike, Pointer

_CYCLES_TO_FIND_A_PIXEL = 3
_TASK_CYCLES = 40
_SPILLING = 1.25  # how much slower a tile is once its rows' addresses outnumber the registers
_LEAST_STEPS_BY_ROWS = 4


@dataclass(frozen=True)
class Convolution(LayerKernel):
    """The direct algorithm. `block` counts rows of the first axis."""

    ALGORITHM = "Convolution"

    # Whether tiles stay within an output row. Then one address serves a whole tile.
    by_rows: bool = False

    @staticmethod
    def options(cpu: Cpu, layer: Layer, dot: Dot) -> Iterator["Convolution"]:
        # With few channels whole windows are unrolled. LLVM would see that they overlap, and spill
        # the shared values instead of loading them again.
        may_go_by_rows = len(layer.axes) > 1 and layer.channels > _LEAST_STEPS_BY_ROWS * dot.depth
        orders = (False, True) if may_go_by_rows else (False,)
        # The parts of the columns, and the threads.
        splits = sorted({(1, 1), (1, cpu.threads), (cpu.threads, cpu.threads)})
        for tiling in Tiling.options(cpu, dot, layer.pixels // layer.batch, layer.features):
            panels = layer.groups * ceil_div(layer.features, tiling.width)
            blocks = _block_sizes(cpu, layer, tiling)
            for block, (parts, threads), by_rows in itertools.product(blocks, splits, orders):
                if parts <= panels:
                    yield Convolution(
                        cpu,
                        layer,
                        tiling,
                        block=block,
                        column_parts=parts,
                        threads=threads,
                        by_rows=by_rows,
                    )

    @property
    def choice(self) -> Choice:
        return super().choice | {"by_rows": self.by_rows}

    def cycles(self, weight_rate: float) -> float:
        layer, tiling, cpu, costs = self.layer, self.tiling, self.cpu, self.cpu.isa.costs
        tasks = ceil_div(self._tasks, self.workers)
        rows = self.block * self._row_pixels
        part = ceil_div(self._panels, self.column_parts) / self._panels  # a task's, of the columns
        panels = math.ceil(self._panels * part)
        compute = self._group_cycles(weight_rate) * (layer.groups * part)

        # A task's bytes.
        data = math.prod(self._staged_shape) * tiling.dot.data.size
        weights = self.weight_count * tiling.dot.weight.size * part
        results = rows * layer.groups * layer.features * tiling.dot.total.size * part

        tiles = rows // tiling.most_rows(tiling.vectors)
        again = cost.reread(cpu, data / layer.groups, panels - 1)
        again += cost.reread(cpu, weights / panels, tiles * panels)
        if panels > 1:
            again += cost.reread(cpu, results, 1)
        # Splitting the columns makes each core fetch the other's share of the input.
        traffic = data / costs.shared_cache_rate * (2 if self.column_parts > 1 else 1)
        traffic += cost.weight_cycles(cpu, weights, weight_rate, tasks)

        staging = 0.0
        if self._staged:
            staging += data / costs.staging_rate
            if data > cpu.l2_bytes:
                staging += cost.reread(cpu, data, 1)
        if self._gates_weights:
            staging += weights / costs.shared_cache_rate
        task = cost.overlapped(compute, again + traffic)
        return tasks * (task + staging + _TASK_CYCLES) + cost.barrier(cpu, self.workers)

    def _group_cycles(self, weight_rate: float) -> float:
        """The arithmetic for one block of pixels, and all columns of one group."""
        layer, tiling = self.layer, self.tiling
        rows, steps = self.block * self._row_pixels, layer.taps * self._steps
        cycles = tiling.cycles(self._run, layer.features, steps, layer.epilogue.term.cost)
        cycles *= rows / self._run
        if self.by_rows:  # nothing is prefetched
            cycles += self.weight_count * tiling.dot.weight.size / layer.groups / weight_rate
        elif len(layer.axes) > 1:
            cycles += rows * ceil_div(layer.features, tiling.width) * _CYCLES_TO_FIND_A_PIXEL
            if tiling.most_rows(tiling.vectors) > self.cpu.registers // 2:
                cycles *= _SPILLING
        return cycles

    @property
    def weight_count(self) -> int:
        return self.layer.groups * self._depth * self.tiling.padded(self.layer.features)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        layer = self.layer
        grouped = weights.reshape(layer.groups, layer.features, layer.channels, layer.taps)
        return self.tiling.pack(grouped.transpose(0, 3, 2, 1))

    @property
    def description(self) -> str:
        split = "columns" if self.column_parts > 1 else "rows"
        if self.by_rows:
            split += ", row by row"
        return f"conv {self.layer} [{self.tiling}, block {self.block}, {split}]"

    @property
    def _steps(self) -> int:
        return ceil_div(self.layer.channels, self.tiling.dot.depth)

    @property
    def _blocks(self) -> Blocks:
        return Blocks(self.layer.axes[0].output, self.block)

    @property
    def _row_pixels(self) -> int:
        return math.prod(axis.output for axis in self.layer.axes[1:])

    @property
    def _run(self) -> int:
        """The pixels that one sweep of tiles covers."""
        return self.layer.axes[-1].output if self.by_rows else self.block * self._row_pixels

    @property
    def _panels(self) -> int:
        return self.layer.groups * ceil_div(self.layer.features, self.tiling.width)

    @property
    def _tasks(self) -> int:
        return self.layer.batch * self._blocks.count * self.column_parts

    @property
    def _gates_weights(self) -> bool:
        """Whether the gate multiplies a task's weights, as they are fewer than its data."""
        layer = self.layer
        # A gate that is not finite must not meet the padding's zeros.
        padded = any(axis.padded for axis in layer.axes)
        plain = layer.gate and layer.taps == 1 and self.tiling.dot is FLOAT and not padded
        return bool(plain) and layer.features // self.column_parts < self.block * self._row_pixels

    @cached_property
    def _staged(self) -> bool:
        layer, depth = self.layer, self.tiling.dot.depth
        ragged = depth > 1 and (layer.channels % depth > 0 or layer.source.strides[-1] != 1)
        changed = (layer.gate is not None and not self._gates_weights) or layer.read.op != RESULT
        return ragged or changed or any(axis.padded for axis in layer.axes)

    @property
    def _staged_shape(self) -> list[int]:
        return staged_shape(self.layer, self.tiling.dot, self.block)

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        layer, tiling, first = self.layer, self.tiling, self.layer.axes[0]
        tiling.dot.declare(b)
        *spatial, channel = layer.source.strides[1:]
        strides = [*spatial, channel * layer.channels, channel]  # with the groups as an axis
        staging = Staging(b, layer, tiling, self.block) if self._staged else None
        grid = [self.column_parts, layer.batch, self._blocks.count]
        for task in share(b, self._tasks, worker, self.workers):
            part, image, block = b.unravel(task, grid)
            row = self._blocks.start(b, block)
            top = row * first.stride - first.before
            data = Strided(layer.source.at(io, [image, top]), strides)
            gate = None
            if layer.gate:
                gate = Strided(layer.gate.at(io, [image]), layer.gate.strides[1:])
            if staging:
                data = staging.stage(data, top, None if self._gates_weights else gate)
            pixel = (image * first.output + row) * self._row_pixels
            for number in share(b, self._panels, part, self.column_parts):
                group, number = b.unravel(number, [layer.groups, self._panels // layer.groups])
                for panel in tiling.panel_cases(b, number, layer.features):
                    weights = io[WEIGHTS] + self._packed_column(group, panel) * self._depth
                    if gate and self._gates_weights:
                        weights = self._gated(b, weights, panel, gate)
                    source = data.moved(group * data.strides[-2])
                    self._sweep(
                        b, io, panel, group=group, data=source, weights=weights, pixel=pixel
                    )

    @property
    def _depth(self) -> int:
        """Packed weights for each column."""
        return self.layer.taps * self._steps * self.tiling.dot.depth

    def _packed_column(self, group: IndexLike, panel: Panel) -> IndexLike:
        return group * self.tiling.padded(self.layer.features) + panel.first

    def _gated(self, b: Builder, weights: Pointer, panel: Panel, gate: Strided) -> Pointer:
        """A copy of one panel, with each channel's weights multiplied by its gate."""
        lanes = self.tiling.lanes
        pitch = panel.vectors * lanes
        gated = b.scratch(FLOAT32, self._depth * pitch)
        for channel in b.loop(self._depth):
            gain = b.keep(gate.at([channel]).load())
            for offset in range(0, pitch, lanes):
                at = channel * pitch + offset
                (gated + at).store((weights + at).load(lanes) * gain)
        return gated

    def _taps(self, strides: Sequence[int]) -> list[Tap]:
        """The loops over the window and the channels, merged where the data allow."""
        axes = self.layer.axes
        counts = [*(axis.kernel for axis in axes), self._steps]
        moves = [axis.dilation * stride for axis, stride in zip(axes, strides)]
        counts, (moves,) = merge_axes(counts, [[*moves, strides[-1] * self.tiling.dot.depth]])
        return list(map(Tap, counts, moves))

    def _sweep(
        self,
        b: Builder,
        io: Sequence[Pointer],
        panel: Panel,
        *,
        group: IndexLike,
        data: Strided,
        weights: Pointer,
        pixel: IndexLike,
    ) -> None:
        """Multiply the task's pixels, which start at number `pixel`, by one panel."""
        layer, tiling, epilogue, run = self.layer, self.tiling, self.layer.epilogue, self._run
        grid = [self.block, *(axis.output for axis in layer.axes[1:])]
        pitches = [axis.stride * stride for axis, stride in zip(layer.axes, data.strides)]
        taps, channel = self._taps(data.strides), group * layer.features
        fits_l1 = self.weight_count * tiling.dot.weight.size <= self.cpu.l1_bytes
        streams = not fits_l1 and not self._gates_weights
        prefetch = streams and run == math.prod(grid) and tiling.tile_count(run, panel.vectors) > 1
        claims_output = self.workers > 1 and epilogue.output.strides[-1] == 1

        def sweep_run(number: IndexLike) -> None:
            if self.by_rows:
                start = data.start + flat_offset(b, number, grid[:-1], pitches[:-1])
                rows = DataRows.strided(run, start, pitches[-1], taps)
            else:
                rows = DataRows(run, lambda i: data.start + flat_offset(b, i, grid, pitches), taps)

            def locate(row: IndexLike) -> Pixel:
                return epilogue.at_flat(b, io, pixel + number * run + row)

            tiling.sweep(
                b,
                rows,
                panel,
                weights=weights,
                bias=io[BIAS] + self._packed_column(group, panel),
                finish=finish_with(b, epilogue, locate, channel),
                prefetch=prefetch,
                claim=(lambda row: locate(row).output + channel) if claims_output else None,
            )

        for number in b.loop(math.prod(grid) // run):
            sweep_run(number)


def _block_sizes(cpu: Cpu, layer: Layer, tiling: Tiling) -> list[int]:
    """The numbers of output rows in a task that are worth considering."""
    rows = layer.axes[0].output
    row_pixels = layer.pixels // layer.batch // rows
    row_bytes = row_pixels * layer.groups * layer.channels * tiling.dot.data.size
    row_bytes *= math.prod(axis.stride for axis in layer.axes if axis.kernel > 1)
    counts = {1, cpu.threads}
    for budget in (cpu.l1_bytes // 4, cpu.l1_bytes // 2, cpu.l2_bytes // 4, cpu.l2_bytes // 2):
        least = ceil_div(rows, max(1, budget // row_bytes))
        least = ceil_div(least, cpu.threads) * cpu.threads
        counts |= {least + cpu.threads * more for more in range(3)}
    sizes = {ceil_div(rows, count) for count in counts}
    if row_pixels == 1:
        # A block that is a whole number of register tiles wastes nothing.
        whole = tiling.most_rows(tiling.vectors)
        sizes |= {max(whole, size - size % whole) for size in sizes}
    return sorted({min(size, rows) for size in sizes})
