"""Facts about this machine, read from the operating system. Nothing here needs TVM."""

import os
import platform
import re
from functools import cache
from pathlib import Path

from .cpu import KIB, arch_of
from .instruction_sets import instruction_set

_CPUS = Path("/sys/devices/system/cpu")


def read(path: Path) -> str:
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
    known = instruction_set(architecture).known_features
    return frozenset(name for name, flag in known.items() if flag in flags) or None


@cache
def features() -> frozenset[str] | None:
    return features_in(read(Path("/proc/cpuinfo")), arch())


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(os.getpid()))
    return list(range(os.cpu_count() or 1))


def cache_bytes(level: int, default: int) -> int:
    for folder in sorted(_CPUS.glob(f"cpu{allowed_cpus()[0]}/cache/index*")):
        size = re.fullmatch(r"([1-9]\d*)([KM])", read(folder / "size"))
        holds_data = read(folder / "type") != "Instruction"
        if size and holds_data and read(folder / "level") == str(level):
            return int(size[1]) * (KIB if size[2] == "K" else KIB * KIB)
    return default
