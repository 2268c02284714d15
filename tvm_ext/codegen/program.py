"""A static graph of kernels as a list of calls over planned memory."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..graph.kernel_call import kernel_of
from ..graph.query import dtype_of, is_constant, is_op, operand, static_shape
from ..kernels.base import CFunction, Kernel
from ..kernels.elementwise import Elementwise, byte_copy
from ..kernels.stock import StockKernel
from ..runtime.memory import allocate
from ..targets import Cpu
from .arena import Lifetime, aligned, peak_live_bytes, place, require_arena_fits
from .claims import board_bytes

WEIGHTS, ARENA = -2, -1  # positions among the entry's arguments


class Port(NamedTuple):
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
    argument: int
    offset: int


@dataclass(frozen=True)
class Step:
    label: str  # the name of the node that it computes
    kernel: Kernel | StockKernel
    places: tuple[Place, ...]  # of its inputs, then its outputs
    scratch: tuple[tuple[Place, int], ...]  # worker 0's place, and the distance to the next's


@dataclass(frozen=True)
class Program:
    cpu: Cpu
    inputs: list[Port]
    outputs: list[Port]
    weights: np.ndarray
    arena_bytes: int
    peak_live_bytes: int
    steps: list[Step]
    functions: dict[str, Any]


def plan(graph: ir.Graph, cpu: Cpu, code: dict[str, CFunction] | None = None) -> Program:
    """Lay out a graph that holds only kernels and Reshapes, and generate each kernel's TIR.

    `code` keeps that TIR for other programs.
    """
    overlays = [node for node in graph if _only_overlays(node)]
    storage, without_code = _storage(graph, overlays), set(overlays)
    calls: list[tuple[str, Any, list[ir.Value], list[ir.Value]]] = []
    for node in graph:
        if not is_op(node, "Reshape", "Identity") and node not in without_code:
            kernel = kernel_of(node)
            assert kernel is not None, f"{node.op_type} has no kernel"
            reads, writes = (
                [storage.get(value, value) for value in side if value is not None]
                for side in (node.inputs, node.outputs)
            )
            calls.append((node.name or kernel.name, kernel, reads, writes))

    places = {value: Place(i, 0) for i, value in enumerate(graph.inputs)}
    for position, output in enumerate(graph.outputs, len(graph.inputs)):
        value = storage.get(output, output)
        if value in places or is_constant(value):
            source, value = value, ir.Value()
            if size := Port.of(output).nbytes:
                calls.append((str(output.name), byte_copy(cpu, size), [source], [value]))
        places[value] = Place(position, 0)

    constants = dict.fromkeys(v for _, _, reads, _ in calls for v in reads if is_constant(v))
    weights, offsets = _pack(list(constants))
    places |= {value: Place(WEIGHTS, offset) for value, offset in zip(constants, offsets)}

    code = {} if code is None else code
    lifetimes: dict[ir.Value, Lifetime] = {}
    scratch: list[list[Lifetime]] = []
    for time, (_, kernel, reads, writes) in enumerate(calls):
        if kernel.name not in code:
            stock = isinstance(kernel, StockKernel)
            code[kernel.name] = CFunction(kernel.lowered(cpu), ()) if stock else kernel.c_function()
        scratch.append([Lifetime(size, time, time) for size in code[kernel.name].scratch_bytes])
        for value in writes:
            if value not in places:
                lifetimes.setdefault(value, Lifetime(Port.of(value).nbytes, time, time))
        for value in (*reads, *writes):
            if value in lifetimes:
                lifetimes[value].last = time
    shared, own = list(lifetimes.values()), [each for used in scratch for each in used]
    if cpu.threads == 1:
        shared, own = shared + own, []
    # Each worker's scratch has a region to itself, so that its lines never change cores.
    shared_bytes, worker_bytes = board_bytes(cpu) + place(shared), place(own)
    for each in shared:
        each.offset += board_bytes(cpu)  # the arena starts with it
    for each in own:
        each.offset += shared_bytes
    arena_bytes = shared_bytes + worker_bytes * cpu.threads
    require_arena_fits(arena_bytes, cpu)
    places |= {value: Place(ARENA, each.offset) for value, each in lifetimes.items()}

    steps = [
        Step(
            label,
            kernel,
            tuple(places[value] for value in (*reads, *writes)),
            tuple((Place(ARENA, each.offset), worker_bytes) for each in used),
        )
        for (label, kernel, reads, writes), used in zip(calls, scratch)
    ]
    return Program(
        cpu,
        [Port.of(value) for value in graph.inputs],
        [Port.of(value) for value in graph.outputs],
        weights,
        arena_bytes,
        peak_live_bytes(shared) + peak_live_bytes(own) * cpu.threads,
        steps,
        {step.kernel.name: code[step.kernel.name].function for step in steps},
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
