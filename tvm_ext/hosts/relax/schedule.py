"""A schedule for any of Relax's own PrimFuncs, which otherwise run as scalar loops.

Each block's outer spatial loops are spread over the cores, and its last spatial loop is cut into
vectors that are moved inside the reduction. A step that TVM refuses is left out.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

from ...targets import Cpu

# Waking the thread pool costs about as much as this many simple steps.
_LEAST_PARALLEL_WORK = 1 << 14
_TASKS_PER_THREAD = 4
_LANE_BYTES = 4
# TVM marks these as vectorizable, and then has no code for a vector of them.
_SCALAR_ONLY = ("sinh", "cosh")


@dataclass(eq=False)
class _Loop:
    handle: LoopRV
    extent: int | None  # None if it is symbolic


def scheduled(function: tirx.PrimFunc, cpu: Cpu) -> tirx.PrimFunc:
    try:
        schedule = s_tir.Schedule(function)
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    except (s_tir.ScheduleError, ValueError, RuntimeError):
        return function
    for block in [each for each in blocks if not _inlined(schedule, each)]:
        with suppress(s_tir.ScheduleError):
            _spread(schedule, block, cpu)
    return schedule.mod["main"].with_attr("tirx.is_scheduled", True)


def _is_spatial(schedule: s_tir.Schedule, block: SBlockRV) -> list[bool]:
    return [var.iter_type == tirx.IterVar.DataPar for var in schedule.get(block).iter_vars]


def _inlined(schedule: s_tir.Schedule, block: SBlockRV) -> bool:
    """Inline an elementwise block, unless a reduction or a second reader would repeat its work."""
    readers = schedule.get_consumers(block)
    if len(readers) == 1 and all(_is_spatial(schedule, block) + _is_spatial(schedule, readers[0])):
        with suppress(s_tir.ScheduleError):
            schedule.compute_inline(block)
            return True
    return False


def _spread(schedule: s_tir.Schedule, block: SBlockRV, cpu: Cpu) -> None:
    is_spatial = _is_spatial(schedule, block)
    handles = schedule.get_loops(block)
    if len(handles) != len(is_spatial) or not any(is_spatial):
        return
    loops = [_Loop(each, getattr(schedule.get(each).extent, "value", None)) for each in handles]
    spatial = [loop for loop, kind in zip(loops, is_spatial) if kind]
    reducing = [loop.handle for loop, kind in zip(loops, is_spatial) if not kind]
    long = [loop for loop in spatial if loop.extent != 1] or spatial
    ones = [loop.handle for loop in spatial if loop not in long]
    outer = [loop.handle for loop in long[:-1]]

    lanes = _lanes(schedule.get(block), long[-1].extent, cpu)
    last, vector = schedule.split(long[-1].handle, [None, lanes])
    schedule.reorder(*ones, *outer, last, *reducing, vector)
    if lanes > 1:
        schedule.vectorize(vector)
    is_dynamic = any(loop.extent is None for loop in loops)
    if cpu.threads > 1 and (is_dynamic or _turns(loops) >= _LEAST_PARALLEL_WORK):
        # The last loop stays out of the fusion if it can, to keep divisions out of the hot loop.
        enough = _turns(long[:-1], least=1) >= _TASKS_PER_THREAD * cpu.threads
        schedule.parallel(schedule.fuse(*outer) if enough else schedule.fuse(*outer, last))


def _turns(loops: list[_Loop], least: int = 0) -> int:
    """How often a nest of these loops runs its body, if each runs at least `least` times."""
    return math.prod(loop.extent or least for loop in loops)


def _lanes(block: s_tir.SBlock, length: int | None, cpu: Cpu) -> int:
    """The widest vector that divides the loop and fits a register."""
    dtypes = {str(region.source.dtype) for region in (*block.reads, *block.writes)}
    if length is None or not cpu.isa.float_vectors or "bool" in dtypes:
        return 1
    if any(f"T.{name}(" in block.script() for name in _SCALAR_ONLY):
        return 1
    most = cpu.vector_bytes // _LANE_BYTES
    return max(n for n in range(1, most + 1) if length % n == 0)
