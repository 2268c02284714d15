"""Facts about this machine, read from the operating system. Nothing here needs TVM."""

import math
import os
import platform
import re
from functools import cache
from pathlib import Path

import psutil

from .cpu import INSTRUCTION_SETS, KIB, arch_of

_CPUS = Path("/sys/devices/system/cpu")


def _read(path: Path) -> str:
    """The file's text, or nothing where the system or a container hides it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def arch() -> str:
    return arch_of(platform.machine())


def features_in(cpuinfo: str, architecture: str) -> frozenset[str] | None:
    """LLVM's names for the instruction sets in a /proc/cpuinfo, or None if it lists none."""
    line = re.search(r"^(?:flags|Features)\s*:(.*)$", cpuinfo, re.MULTILINE)
    flags = set(line[1].split()) if line else set()
    known = INSTRUCTION_SETS.get(architecture, {})
    return frozenset(name for name, flag in known.items() if flag in flags) or None


@cache
def features() -> frozenset[str] | None:
    return features_in(_read(Path("/proc/cpuinfo")), arch())


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(os.getpid()))
    return list(range(os.cpu_count() or 1))


@cache
def usable_cores() -> int:
    """Physical cores, within this process's affinity mask and its container's CPU quota."""
    siblings = {_read(_CPUS / f"cpu{n}/topology/thread_siblings_list") for n in allowed_cpus()}
    if "" in siblings:
        cores = min(psutil.cpu_count(logical=False) or 1, len(allowed_cpus()))
    else:
        cores = len(siblings)
    quota = _read(Path("/sys/fs/cgroup/cpu.max")).split() or [
        _read(Path(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us")) for name in ("quota", "period")
    ]
    if all(figure.isdecimal() for figure in quota):
        cores = min(cores, math.floor(int(quota[0]) / int(quota[1])))
    return max(cores, 1)


def cache_bytes(level: int, default: int) -> int:
    for folder in sorted(_CPUS.glob(f"cpu{allowed_cpus()[0]}/cache/index*")):
        size = re.fullmatch(r"([1-9]\d*)([KM])", _read(folder / "size"))
        holds_data = _read(folder / "type") != "Instruction"
        if size and holds_data and _read(folder / "level") == str(level):
            return int(size[1]) * (KIB if size[2] == "K" else KIB * KIB)
    return default
