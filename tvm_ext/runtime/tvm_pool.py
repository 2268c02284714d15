"""TVM's thread pool, which plain builds and files of format version 1 run on.

TVM makes a pool for each calling thread, and up to 0.19 it never frees one.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import tvm

from ..targets import machine

# TVM's affinity mode in which every worker may run on any of the listed CPUs.
SHARE_LISTED_CPUS = -3

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class _Pool(threading.local):
    """What is known of the calling thread's pool. Sizes of 0 stand for none."""

    asked = 0
    granted = 0
    is_orphaned = False


_pool = _Pool()


@cache
def _stand_in() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "tvm-ext")


def _after_fork() -> None:
    """A child inherits the pool but not its workers, and would wait for them for ever."""
    _pool.is_orphaned = bool(_pool.asked)
    _stand_in.cache_clear()


os.register_at_fork(after_in_child=_after_fork)


def attach(library: Path) -> tvm.runtime.Module:
    """Point a library's parallel loops at TVM's pool. Keep the result while its code runs."""
    return tvm.runtime.load_module(str(library))


def use(threads: int) -> bool:
    """Give the calling thread's pool `threads` workers, or one per CPU if there are fewer CPUs.

    False means that other TVM code has made a smaller pool here, or that a fork has broken it.
    """
    if _pool.is_orphaned:
        return False
    if _pool.asked != threads:
        # Left alone, TVM takes half the CPUs on x86 and pins the caller to those.
        cpus = machine.allowed_cpus()
        wanted = min(threads, len(cpus))
        configure = tvm.get_global_func("runtime.config_threadpool")
        configure(SHARE_LISTED_CPUS, wanted, [str(cpu) for cpu in cpus])
        _pool.asked = threads
        _pool.granted = threads if tvm.runtime.num_threads() == wanted else 0
    return _pool.granted == threads


def call(
    threads: int, function: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result:
    """Call `function` on a thread whose pool has `threads` workers.

    That is the main thread or one stand-in, so that there are never more than two pools.
    """
    if threading.current_thread() is threading.main_thread() and use(threads):
        return function(*arguments)

    def sized() -> _Result:
        use(threads)
        return function(*arguments)

    result = _stand_in().submit(sized)
    try:
        return result.result()
    finally:
        # Even after Ctrl-C, the caller's arrays must outlive the call.
        result.exception()
