"""A schedule for any of Relax's own PrimFuncs, which otherwise run as scalar loops.

Each block's outer spatial loops are spread over the cores, and its last spatial loop is cut into
vectors that are moved inside the reduction. A step that TVM refuses is left out.
"""

import math
from contextlib import suppress
from typing import Any

from tvm import s_tir, tirx

# Waking the thread pool costs about as much as this many simple steps.
_LEAST_PARALLEL_WORK = 1 << 14


def scheduled(function: Any, cpu: Any) -> Any:
    try:
        schedule = s_tir.Schedule(function)
        blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    except (s_tir.ScheduleError, ValueError, RuntimeError):
        return function
    for block in [each for each in blocks if not _inlined(schedule, each)]:
        with suppress(s_tir.ScheduleError):
            _spread(schedule, block, cpu)
    return schedule.mod["main"].with_attr("tirx.is_scheduled", True)


def _is_spatial(schedule: Any, block: Any) -> list[bool]:
    return [var.iter_type == tirx.IterVar.DataPar for var in schedule.get(block).iter_vars]


def _inlined(schedule: Any, block: Any) -> bool:
    """Inline an elementwise block, unless a reduction or a second reader would repeat its work."""
    readers = schedule.get_consumers(block)
    if len(readers) == 1 and all(_is_spatial(schedule, block) + _is_spatial(schedule, readers[0])):
        with suppress(s_tir.ScheduleError):
            schedule.compute_inline(block)
            return True
    return False


def _spread(schedule: Any, block: Any, cpu: Any) -> None:
    loops, kinds = schedule.get_loops(block), _is_spatial(schedule, block)
    if len(loops) != len(kinds) or not any(kinds):
        return
    extents: list[Any] = [getattr(schedule.get(loop).extent, "value", None) for loop in loops]
    spatial = [(loop, n) for loop, n, kind in zip(loops, extents, kinds) if kind]
    spatial = [pair for pair in spatial if pair[1] != 1] or spatial
    outer, (last, length) = [loop for loop, _ in spatial[:-1]], spatial[-1]
    lanes = _lanes(schedule.get(block), length, cpu)
    last, vector = schedule.split(last, [None, lanes])
    rest = [loop for loop, kind in zip(loops, kinds) if not kind]
    ones = [
        loop for loop, kind in zip(loops, kinds) if kind and all(loop is not s for s, _ in spatial)
    ]
    schedule.reorder(*ones, *outer, last, *rest, vector)
    if lanes > 1:
        schedule.vectorize(vector)
    if cpu.threads > 1 and (None in extents or math.prod(extents) >= _LEAST_PARALLEL_WORK):
        # The last loop stays out of the fusion if it can, to keep divisions out of the hot loop.
        enough = math.prod(n or 1 for _, n in spatial[:-1]) >= 4 * cpu.threads
        schedule.parallel(schedule.fuse(*outer) if enough else schedule.fuse(*outer, last))


def _lanes(block: Any, length: int | None, cpu: Any) -> int:
    """The widest vector that divides the loop and fits a register."""
    dtypes = {str(region.source.dtype) for region in (*block.reads, *block.writes)}
    if length is None or not cpu.isa.float_vectors or "bool" in dtypes:
        return 1
    most = cpu.vector_bytes // 4
    return max(n for n in range(1, most + 1) if length % n == 0)
