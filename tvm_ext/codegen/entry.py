"""The code that calls a program's kernels in order.

    int tvm_ext_run(void* input0, ..., void* output0, ..., void* weights, void* arena)
    int tvm_ext_status(void* arena, int32_t* status)

After a run, the status is 0, or the number from 1 of the first check that failed. No kernel stops
for one, so no thread is ever left waiting.

The steps come in stretches, each one function. Threads start once for a stretch, and share its
kernels as claims.py describes.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..dtypes import INT32, UINT8
from ..kernels.base import Kernel
from ..kernels.tir import Builder, IndexLike, Pointer, Value, compat, where
from ..system.installed import tvm
from . import claims
from .program import ARENA, Program, Step

ENTRY, STATUS = "tvm_ext_run", "tvm_ext_status"


class _Stretch(NamedTuple):
    """`int name(the entry's arguments..., thread)`"""

    name: str
    steps: list[Step]
    is_shared: bool


def _stretches(program: Program) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    # TVM's own kernels start their own threads, and launches cannot nest.
    for _, run in itertools.groupby(program.steps, lambda step: isinstance(step.kernel, Kernel)):
        steps = list(run)
        is_shared = any(isinstance(s.kernel, Kernel) and s.kernel.workers > 1 for s in steps)
        stretches.append(_Stretch(f"tvm_ext_stretch{len(stretches)}", steps, is_shared))
    return stretches


def modules(program: Program, parts: int = 1, with_entry: bool = True) -> list[tvm.IRModule]:
    """All the code, split so that the parts can be generated at the same time.

    Kernels never share a module with their callers. TVM tells LLVM that no two buffers overlap, so
    once two kernels were inlined side by side, one's reads could move before the other's writes.
    """
    stretches = _stretches(program)
    callers = {each.name: _stretch_function(program, each) for each in stretches}
    if with_entry:
        b, arguments = _new_function(program)
        emit_run(b, program, [argument.address() for argument in arguments])
        callers[ENTRY] = _c_function(ENTRY, b, arguments)
    callees = list(program.functions.items())
    if program.faults:
        callees.append((STATUS, _status_function(program)))
    if any(each.is_shared for each in stretches):
        callees += claims.functions(program.cpu).items()
    count = min(parts, len(callees))
    groups = [*(dict(callees[i::count]) for i in range(count)), callers]
    return [tvm.IRModule(group) for group in groups]


def emit_run(
    b: Builder,
    program: Program,
    addresses: Sequence[compat.Expr],
    symbol: Callable[[str], str] = str,
) -> None:
    """The entry's body. `symbol` gives the name under which a function is linked."""
    for stretch in _stretches(program):
        threads: Iterable[IndexLike] = [0]
        if stretch.is_shared:
            b.call(symbol(claims.CLEAR), addresses[ARENA])
            threads = b.parallel(program.cpu.threads)
        for thread in threads:
            b.call(symbol(stretch.name), *addresses, b.expr(thread))


def _status_function(program: Program) -> compat.PrimFunc:
    b = Builder(program.cpu)
    arena, status = b.pointer("arena", INT32, 1), b.pointer("status", INT32, 1)
    first = b.register(Value.of(0, INT32))
    for number, fault in reversed(list(enumerate(program.faults, 1))):
        is_clear = (arena + fault.offset // INT32.size).load().equals(0)
        first.set(where(is_clear, first, number))
    status.store(first)
    return _c_function(STATUS, b, [arena, status])


def _new_function(program: Program) -> tuple[Builder, list[Pointer]]:
    b, count = Builder(program.cpu), len(program.inputs) + len(program.outputs) + 2
    return b, [b.pointer(f"arg{i}", UINT8, 1) for i in range(count)]


def _c_function(
    name: str, b: Builder, arguments: Sequence[Pointer], *scalars: compat.Expr
) -> compat.PrimFunc:
    buffers = [argument.buffer for argument in arguments]
    return compat.c_function(name, buffers, scalars, b.finish(), restrict=False)


def _stretch_function(program: Program, stretch: _Stretch) -> compat.PrimFunc:
    b, arguments = _new_function(program)
    variable, thread = b.symbol("thread")
    arena, turns_before = arguments[ARENA], 0
    for step in stretch.steps:
        kernel = step.kernel
        tensors = [(arguments[place.argument] + place.offset).address() for place in step.places]
        if not isinstance(kernel, Kernel):
            b.call(kernel.name, *tensors)
            continue
        for turn in b.loop(kernel.steps):
            parts: Iterable[IndexLike] = [0]
            if stretch.is_shared:
                parts = claims.claimed_parts(b, arena, thread, turns_before + turn, kernel.workers)
            for part in parts:
                scratch = _scratch(arena, step, part)
                b.call(kernel.name, *tensors, *scratch, b.expr(part), b.expr(turn))
        turns_before += kernel.steps
    return _c_function(stretch.name, b, arguments, variable)


def _scratch(arena: Pointer, step: Step, part: IndexLike) -> list[compat.Expr]:
    return [(arena + place.offset + part * gap).address() for place, gap in step.scratch]
