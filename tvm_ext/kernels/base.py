"""What every kernel is: a frozen description that generates its own code."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from ..dtypes import (
    DType,
)
from ..targets import Cpu
from .access import Access
from .tir import Builder, IndexLike, Pointer, compat

# Waking a second core costs about as much as this many vector instructions.
_LEAST_WORK_FOR_A_THREAD = 6000


# What sets one of a layer's options apart from the others, as tuning records store it.
Choice = dict[str, str | int]


class Tensor(NamedTuple):
    """One of a kernel's flat inputs or outputs."""

    dtype: DType
    size: int


class CFunction(NamedTuple):
    """`int name(inputs..., outputs..., scratch..., worker, step)`"""

    function: compat.PrimFunc
    scratch_bytes: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    """A piece of work on flat tensors, and the way to generate its code.

    Fields hold no weights and no names, so equal layers share one kernel.
    """

    ALGORITHM: ClassVar[str] = "Kernel"  # its name in reports and in tuning records

    cpu: Cpu = field(repr=False)
    inputs: tuple[Tensor, ...] = field(default=(), kw_only=True)
    outputs: tuple[Tensor, ...] = field(default=(), kw_only=True)

    @property
    def workers(self) -> int:
        """How many parts the work comes in. They may run at once or one after another."""
        raise NotImplementedError

    @property
    def steps(self) -> int:
        """All workers finish one step before any starts the next."""
        return 1

    @property
    def flops(self) -> int:
        """Operations of the direct algorithm, counting a multiply-add as two."""
        return 0

    @property
    def description(self) -> str:
        return self.ALGORITHM

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        """Write one worker's code. `io` points at the inputs and then the outputs."""
        raise NotImplementedError

    @cached_property
    def name(self) -> str:
        cpu = self.cpu
        machine = cpu.isa.name, sorted(cpu.features), cpu.l1_bytes, cpu.l2_bytes, cpu.threads
        digest = hashlib.sha256(repr((self, machine)).encode()).hexdigest()
        return f"{self.ALGORITHM.lower()}_{digest[:16]}"

    def c_function(self) -> CFunction:
        b = Builder(self.cpu)
        worker_var, worker = b.symbol("worker")
        step_var, step = b.symbol("step")
        tensors = (*self.inputs, *self.outputs)
        io = [b.pointer(f"p{slot}", *tensor) for slot, tensor in enumerate(tensors)]
        self.emit(b, io, worker if self.workers > 1 else 0, step if self.steps > 1 else 0)
        buffers = [pointer.buffer for pointer in io] + [buffer for buffer, _ in b.scratch_buffers]
        function = compat.c_function(self.name, buffers, [worker_var, step_var], b.finish())
        return CFunction(function, tuple(size for _, size in b.scratch_buffers))


@dataclass(frozen=True)
class Tunable(Kernel):
    """One of several ways to compute a layer. The cost model picks, unless a tuner has."""

    def cycles(self, weight_rate: float) -> float:
        """Modelled time, when weights arrive at so many bytes a cycle."""
        raise NotImplementedError

    @property
    def choice(self) -> Choice:
        """This option in tuning records. Its keys and values are part of their format."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class FixedKernel(Kernel):
    """A kernel with no options and no epilogue."""

    reads: tuple[Access, ...] = ()
    writes: tuple[Access, ...] = ()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def workers_for(cpu: Cpu, tasks: int, instructions: int) -> int:
    return max(1, min(cpu.threads, tasks, instructions // _LEAST_WORK_FOR_A_THREAD))


def share(b: Builder, tasks: int, worker: IndexLike, workers: int) -> Iterator[IndexLike]:
    """Loop over one worker's run of consecutive tasks."""
    begin = b.divide(worker * tasks, workers)
    yield from b.loop(b.divide((worker + 1) * tasks, workers) - begin, begin)


@dataclass(frozen=True)
class Blocks:
    """Equal blocks that cover a range. The last overlaps its neighbour, so none needs own code."""

    total: int
    size: int

    @staticmethod
    def of(total: int, count: int) -> "Blocks":
        return Blocks(total, ceil_div(total, max(count, 1)))

    @property
    def count(self) -> int:
        return ceil_div(self.total, self.size)

    def start(self, b: Builder, block: IndexLike) -> IndexLike:
        if self.total % self.size == 0:
            return block * self.size
        return b.min(block * self.size, self.total - self.size)
