"""A static graph of kernels as one C function over planned memory.

    int tvm_ext_run(void* input0, ..., void* output0, ..., void* weights, void* arena)

Threads start once for a run of kernels, and meet at a barrier between them.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from .. import compat
from ..compat import tir
from ..graph.kernel_call import kernel_of
from ..graph.query import dtype_of, is_constant, is_op, operand, static_shape
from ..kernels.base import CFunction, Kernel
from ..kernels.elementwise import Elementwise, byte_copy
from ..kernels.stock import StockKernel
from ..kernels.tir import Builder, IndexLike, Pointer
from ..targets import Cpu
from .arena import Lifetime, aligned, peak_live_bytes, place
from .memory import allocate

ENTRY = "tvm_ext_run"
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

    def modules(self, parts: int = 1) -> list[Any]:
        """The code, split so that the parts can be generated at the same time."""
        functions = [*self.functions.items(), (ENTRY, self.entry(ENTRY, self.steps))]
        count = min(parts, len(functions))
        return [compat.tvm.IRModule(dict(functions[i::count])) for i in range(count)]

    def entry(self, name: str, steps: Sequence[Step]) -> Any:
        """A function that takes the entry's arguments and runs only these steps."""
        b = Builder(self.cpu)
        count = len(self.inputs) + len(self.outputs) + 2
        buffers = [compat.flat_buffer(f"arg{i}", "uint8", 1) for i in range(count)]
        arguments = [Pointer(b, buffer, "uint8") for buffer in buffers]

        def call(step: Step, worker: IndexLike = 0, turn: IndexLike = 0) -> None:
            pointers = [arguments[p.argument] + p.offset for p in step.places]
            pointers += [arguments[ARENA] + p.offset + worker * gap for p, gap in step.scratch]
            scalars = [b.expr(worker), b.expr(turn)] if isinstance(step.kernel, Kernel) else []
            b.call(step.kernel.name, *(pointer.address() for pointer in pointers), *scalars)

        # TVM's own kernels start their own threads, and launches cannot nest.
        for ours, run in itertools.groupby(steps, lambda step: isinstance(step.kernel, Kernel)):
            group: list[Any] = list(run)
            if ours and any(step.kernel.workers > 1 for step in group):
                _call_in_parallel(b, group, call)
            else:
                for step in group:
                    for turn in b.loop(step.kernel.steps if ours else 1):
                        call(step, 0, turn)
        return compat.c_function(name, buffers, [], b.finish(), restrict=False)


def _call_in_parallel(b: Builder, steps: list[Any], call: Any) -> None:
    def pragma(key: str) -> Any:
        return b.block(partial(tir.AttrStmt, "default", key, tir.IntImm("int32", 1)))

    with pragma("pragma_parallel_launch_point"):
        for alone, run in itertools.groupby(steps, lambda step: step.kernel.workers == 1):
            if alone:
                with pragma("pragma_parallel_barrier_when_finish"):
                    for _ in b.parallel(1):
                        for step in run:
                            for turn in b.loop(step.kernel.steps):
                                call(step, 0, turn)
                continue
            for step in run:
                for turn in b.loop(step.kernel.steps):
                    with pragma("pragma_parallel_barrier_when_finish"):
                        for worker in b.parallel(step.kernel.workers):
                            call(step, worker, turn)


def plan(graph: ir.Graph, cpu: Cpu) -> Program:
    """Lay out a graph that holds only kernels and Reshapes, and generate each kernel's TIR."""
    storage = _storage(graph)
    calls: list[tuple[str, Any, list[ir.Value], list[ir.Value]]] = []
    for node in graph:
        if not is_op(node, "Reshape", "Identity") and not _only_overlays(node):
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

    code: dict[str, CFunction] = {}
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
    shared_bytes, worker_bytes = place(shared), place(own)
    for each in own:
        each.offset += shared_bytes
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
        shared_bytes + worker_bytes * cpu.threads,
        peak_live_bytes(shared) + peak_live_bytes(own) * cpu.threads,
        steps,
        {name: each.function for name, each in code.items()},
    )


def _only_overlays(node: ir.Node) -> bool:
    kernel = kernel_of(node)
    return isinstance(kernel, Elementwise) and kernel.only_overlays


def _storage(graph: ir.Graph) -> dict[ir.Value, ir.Value]:
    """For each value that has no memory of its own, the one whose memory it uses."""
    storage = {
        part: node.outputs[0]
        for node in filter(_only_overlays, graph)
        for part in filter(None, node.inputs)
    }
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
