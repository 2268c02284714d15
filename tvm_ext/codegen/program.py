"""A static graph of kernels as a list of calls over planned memory."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.kernel_call import FAULT, SEED, kernel_of
from ..graph.query import dtype_of, is_constant, is_op, operand, static_shape
from ..kernels.base import CFunction, Kernel
from ..kernels.elementwise import Elementwise, byte_copy
from ..kernels.stock import StockKernel
from ..kernels.tir.compat import PrimFunc
from ..runtime.memory import allocate
from ..targets import Cpu
from .arena import Lifetime, aligned, peak_live_bytes, place, require_arena_fits
from .claims import board_bytes

WEIGHTS, ARENA = -2, -1  # positions among the entry's arguments


class Port(NamedTuple):
    """An input or an output of a program."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @staticmethod
    def of(value: ir.Value) -> "Port":
        shape, dtype = static_shape(value), dtype_of(value)
        assert shape is not None and dtype is not None, f"{value.name} is not static"
        return Port(str(value.name), shape, dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Place(NamedTuple):
    """An address: one of the entry's arguments, and an offset in bytes."""

    argument: int
    offset: int


class Fault(NamedTuple):
    """A way in which a run can fail. Each run sets or clears its flag, an int32 in the arena."""

    message: str
    offset: int


@dataclass(frozen=True)
class Step:
    """One call of a kernel."""

    label: str  # the name of the node that it computes
    kernel: Kernel | StockKernel
    places: tuple[Place, ...]  # of its inputs, then its outputs
    scratch: tuple[tuple[Place, int], ...]  # worker 0's place, and the distance to the next's


@dataclass(frozen=True)
class Program:
    """All that it takes to generate a model's code, and to run it."""

    cpu: Cpu
    inputs: list[Port]
    outputs: list[Port]
    weights: np.ndarray
    arena_bytes: int
    peak_live_bytes: int
    steps: list[Step]
    functions: dict[str, PrimFunc]
    faults: list[Fault]  # in the order of their checks
    takes_seed: bool  # as its last input


class _KernelCall(NamedTuple):
    """A step before its tensors have places."""

    label: str
    kernel: Kernel | StockKernel
    reads: list[ir.Value]
    writes: list[ir.Value]


class _Arena(NamedTuple):
    """The planned memory: the claims' board, the tensors, and then each worker's scratch."""

    places: dict[ir.Value, Place]
    scratch: list[tuple[tuple[Place, int], ...]]  # for each call, as in `Step`
    size: int
    peak_live_bytes: int


def plan(graph: ir.Graph, cpu: Cpu, code: dict[str, CFunction] | None = None) -> Program:
    """Lay out a graph that holds only kernels and Reshapes, and generate each kernel's TIR.

    `code` keeps that TIR for other programs.
    """
    calls, places = _calls(graph, cpu)
    constants = list(dict.fromkeys(v for call in calls for v in call.reads if is_constant(v)))
    weights, offsets = _pack(constants)
    places |= {value: Place(WEIGHTS, offset) for value, offset in zip(constants, offsets)}

    code = {} if code is None else code
    for _, kernel, _, _ in calls:
        if kernel.name in code:
            continue
        if isinstance(kernel, StockKernel):
            code[kernel.name] = CFunction(kernel.lowered(cpu), ())
        else:
            code[kernel.name] = kernel.c_function()
    arena = _plan_arena(calls, [code[call.kernel.name] for call in calls], places, cpu)
    require_arena_fits(arena.size, cpu)
    places |= arena.places

    steps = [
        Step(
            call.label, call.kernel, tuple(places[v] for v in (*call.reads, *call.writes)), scratch
        )
        for call, scratch in zip(calls, arena.scratch)
    ]
    return Program(
        cpu=cpu,
        inputs=[Port.of(value) for value in graph.inputs],
        outputs=[Port.of(value) for value in graph.outputs],
        weights=weights,
        arena_bytes=arena.size,
        peak_live_bytes=arena.peak_live_bytes,
        steps=steps,
        functions={step.kernel.name: code[step.kernel.name].function for step in steps},
        faults=[
            Fault(v.meta[FAULT], at.offset) for v, at in arena.places.items() if FAULT in v.meta
        ],
        takes_seed=SEED in graph.meta,
    )


def _calls(graph: ir.Graph, cpu: Cpu) -> tuple[list[_KernelCall], dict[ir.Value, Place]]:
    """The calls in order, and the places of the values that lie in the caller's memory."""
    overlays = [node for node in graph if _only_overlays(node)]
    storage, without_code = _storage(graph, overlays), set(overlays)
    calls = []
    for node in graph:
        if not is_op(node, "Reshape", "Identity") and node not in without_code:
            kernel = kernel_of(node)
            assert isinstance(kernel, Kernel | StockKernel), f"{node.op_type} has no kernel"
            reads = [storage.get(value, value) for value in node.inputs if value is not None]
            writes = [storage.get(value, value) for value in node.outputs]
            calls.append(_KernelCall(node.name or kernel.name, kernel, reads, writes))

    places = {value: Place(i, 0) for i, value in enumerate(graph.inputs)}
    for position, output in enumerate(graph.outputs, len(graph.inputs)):
        value = storage.get(output, output)
        # An input, a constant or an earlier output has its memory elsewhere.
        if value in places or is_constant(value):
            source, value = value, ir.Value()
            if size := Port.of(output).nbytes:
                calls.append(_KernelCall(str(output.name), byte_copy(cpu, size), [source], [value]))
        places[value] = Place(position, 0)
    return calls, places


def _plan_arena(
    calls: Sequence[_KernelCall],
    functions: Sequence[CFunction],
    placed: Collection[ir.Value],
    cpu: Cpu,
) -> _Arena:
    """Find room for all scratch, and for every result that is not `placed` already."""
    lifetimes: dict[ir.Value, Lifetime] = {}
    scratch: list[list[Lifetime]] = []
    for time, (call, function) in enumerate(zip(calls, functions)):
        scratch.append([Lifetime(size, time, time) for size in function.scratch_bytes])
        for value in call.writes:
            if value not in placed:
                lifetimes.setdefault(value, Lifetime(Port.of(value).nbytes, time, time))
        for value in (*call.reads, *call.writes):
            if value in lifetimes:
                lifetimes[value].last = len(calls) if FAULT in value.meta else time

    # Each worker's scratch has a region to itself, so that its lines never change cores.
    shared, own = list(lifetimes.values()), [each for used in scratch for each in used]
    if cpu.threads == 1:
        shared, own = shared + own, []
    shared_bytes, worker_bytes = board_bytes(cpu) + place(shared), place(own)
    for each in shared:
        each.offset += board_bytes(cpu)
    for each in own:
        each.offset += shared_bytes
    return _Arena(
        places={value: Place(ARENA, each.offset) for value, each in lifetimes.items()},
        scratch=[tuple((Place(ARENA, x.offset), worker_bytes) for x in used) for used in scratch],
        size=shared_bytes + worker_bytes * cpu.threads,
        peak_live_bytes=peak_live_bytes(shared) + peak_live_bytes(own) * cpu.threads,
    )


def _only_overlays(node: ir.Node) -> bool:
    """Whether it joins parts that their own kernels can write in place."""
    kernel = kernel_of(node)
    if not (isinstance(kernel, Elementwise) and kernel.only_overlays):
        return False
    return all(part and part.producer() and not part.is_graph_output() for part in node.inputs)


def _storage(graph: ir.Graph, overlays: Sequence[ir.Node]) -> dict[ir.Value, ir.Value]:
    """For each value that has no memory of its own, the one whose memory it uses."""
    storage = {part: node.outputs[0] for node in overlays for part in filter(None, node.inputs)}
    for node in graph:
        if is_op(node, "Reshape", "Identity"):
            storage[node.outputs[0]] = storage.get(operand(node, 0), operand(node, 0))
    return storage


def _pack(constants: Sequence[ir.Value]) -> tuple[np.ndarray, list[int]]:
    """Constants in the order of their use, so that reading them is one sweep through memory."""
    sizes = [Port.of(value).nbytes for value in constants]
    *offsets, total = itertools.accumulate(map(aligned, sizes), initial=0)
    weights = allocate(total)
    for value, offset, size in zip(constants, offsets, sizes):
        assert value.const_value is not None
        data = np.ascontiguousarray(value.const_value.numpy())
        weights[offset : offset + size] = data.reshape(-1).view(np.uint8)
    return weights, offsets
