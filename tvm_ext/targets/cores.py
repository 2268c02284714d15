"""How many threads suit this process, by what the operating system says."""

import math
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

from ..errors import TvmExtError
from .machine import allowed_cpus, read

_THREADS_VARIABLE = "TVM_NUM_THREADS"
# Kernels are cut into equal parts, so a much slower core would hold the others back.
_LEAST_SHARE_OF_FASTEST = 2 / 3


def default_threads() -> int:
    """`TVM_NUM_THREADS`, or else the usable cores."""
    setting = os.environ.get(_THREADS_VARIABLE, "").strip()
    if setting and not setting.isdecimal():
        raise TvmExtError(f"{_THREADS_VARIABLE} must be a whole number, not {setting!r}.")
    return max(int(setting), 1) if setting else usable_cores()


@cache
def usable_cores(root: Path = Path("/")) -> int:
    """Big physical cores, within the affinity mask and every CPU quota above the process."""
    cpus = _big(allowed_cpus(), root / "sys/devices")
    folder = root / "sys/devices/system/cpu"
    siblings = {read(folder / f"cpu{n}/topology/thread_siblings_list") for n in cpus}
    if "" in siblings:  # The system hides which CPUs share a core.
        cores = min(psutil.cpu_count(logical=False) or 1, len(cpus))
    else:
        cores = len(siblings)
    return max(min([cores, *map(math.floor, _quotas(root))]), 1)


def _big(cpus: list[int], devices: Path) -> list[int]:
    """The fast ones among `cpus`. Linux rates each core on Arm, and lists Intel's small ones."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", read(devices / "cpu_atom/cpus"))
    small = {n for first, last in ranges for n in range(int(first), int(last or first) + 1)}
    cpus = [n for n in cpus if n not in small] or cpus
    speeds = [int(read(devices / f"system/cpu/cpu{n}/cpu_capacity") or 1) for n in cpus]
    return [n for n, speed in zip(cpus, speeds) if speed >= _LEAST_SHARE_OF_FASTEST * max(speeds)]


def _quotas(root: Path) -> Iterator[float]:
    """The quotas in cores of the process's control groups and their parents, version 2 or 1."""
    mount = root / "sys/fs/cgroup"
    for line in read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                figures = read(mount / folder / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                files = (f"cpu.cfs_{name}_us" for name in ("quota", "period"))
                figures = [read(mount / "cpu" / folder / file) for file in files]
            else:
                break
            if figures and all(figure.isdecimal() for figure in figures):
                yield int(figures[0]) / int(figures[1])
