"""Each kernel's time inside the running model, where caches are as warm or cold as they will be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..dtypes import FLOAT32, INT32, INT64
from ..kernels.base import Kernel, Tensor
from ..kernels.tir import Builder, IndexLike, Pointer, Value
from ..report import Report
from ..runtime.base import Model
from ..targets import Cpu, retarget
from .build import from_program
from .program import ARENA, Place, Port, Program, Step, plan

_CLOCK_MONOTONIC = 1
_PEAK_TURNS = 20_000
_SPARE_REGISTERS = 4
_STAMP = Tensor(INT64, 2)  # a timespec
_STAMP_BYTES = INT64.bytes_for(_STAMP.size)
_FEWEST_RUNS, _MOST_RUNS = 5, 2000


class KernelTime(NamedTuple):
    """One row of a model's profile."""

    name: str
    description: str
    seconds: float
    flops: int
    share_of_peak: float  # of the direct algorithm, so Winograd can exceed 1


@dataclass(frozen=True)
class _Clock(Kernel):
    """Writes the time."""

    ALGORITHM = "Clock"
    workers = 1

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        b.call("clock_gettime", Value.of(_CLOCK_MONOTONIC, INT32).expr, io[0].address())


@dataclass(frozen=True)
class _Peak(Kernel):
    """Nothing but independent multiply-adds, on every thread."""

    ALGORITHM = "Peak"

    @property
    def workers(self) -> int:
        return self.cpu.threads

    @property
    def flops(self) -> int:
        return (
            2
            * _PEAK_TURNS
            * (self.cpu.registers - _SPARE_REGISTERS)
            * self.cpu.lanes(FLOAT32)
            * self.workers
        )

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        # The numbers come from memory and go back to it, so that LLVM must really compute them.
        lanes = self.cpu.lanes(FLOAT32)
        seeds = io[0] + worker * lanes
        half = b.keep(seeds.load(lanes).at_least(0.25).at_most(0.5))
        totals = [b.register(half + i) for i in range(self.cpu.registers - _SPARE_REGISTERS)]
        for _ in b.loop(_PEAK_TURNS):
            for total in totals:
                total.set(total * half + half)
        seeds.store(sum(totals, half))


class Timed:
    """A model built with a clock between its kernels."""

    def __init__(self, graph: ir.Graph, cpu: Cpu) -> None:
        program = plan(graph, retarget.for_tvm(cpu))
        self.program, self.steps = _with_clocks(program)
        self.model: Model = from_program(self.program, cpu, Report())

    def run(self, feeds: Mapping[str, np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
        """The model's outputs, and the seconds of each step."""
        *outputs, stamps = self.model.run(feeds)
        return outputs, np.diff(stamps @ np.array([10**9, 1])) / 1e9


def _with_clocks(program: Program) -> tuple[Program, list[Step]]:
    cpu = program.cpu
    seeds = Tensor(FLOAT32, cpu.threads * cpu.lanes(FLOAT32))
    clock, peak = _Clock(cpu, outputs=(_STAMP,)), _Peak(cpu, outputs=(seeds,))
    argument = len(program.inputs) + len(program.outputs)
    # The peak comes first, where it also takes the time that the threads need to start.
    timed = [Step("peak", peak, (Place(ARENA, program.arena_bytes),), ()), *program.steps]
    stamps = [
        Step("clock", clock, (Place(argument, _STAMP_BYTES * i),), ())
        for i in range(len(timed) + 1)
    ]
    changed = replace(
        program,
        outputs=[*program.outputs, Port("stamps", (len(stamps), 2), np.dtype(np.int64))],
        arena_bytes=program.arena_bytes + FLOAT32.bytes_for(seeds.size),
        steps=[stamps[0], *(step for pair in zip(timed, stamps[1:]) for step in pair)],
        functions=program.functions | {k.name: k.c_function().function for k in (clock, peak)},
    )
    return changed, timed


def profile(
    graph: ir.Graph, cpu: Cpu, feeds: Mapping[str, np.ndarray], seconds: float = 1.0
) -> list[KernelTime]:
    """Median times over about so many seconds of runs."""
    timed = Timed(graph, cpu)
    *_, warm = [timed.run(feeds)[1] for _ in range(3)]
    count = int(np.clip(seconds / warm.sum(), _FEWEST_RUNS, _MOST_RUNS))
    runs = [timed.run(feeds)[1] for _ in range(count)]
    times = np.maximum(np.median(runs, axis=0), 1e-9)
    peak = timed.steps[0].kernel.flops / np.min(runs, axis=0)[0]
    rows = []
    for step, time in zip(timed.steps[1:], times[1:].tolist()):
        flops = step.kernel.flops
        rows.append(
            KernelTime(step.label, step.kernel.description, time, flops, flops / time / peak)
        )
    return rows
