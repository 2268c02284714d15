"""CPUs and DSPs: vector width, registers, caches and toolchains."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

from ..errors import TvmExtError
from . import llvm, machine
from .cores import default_threads
from .cpu import Cpu
from .named import CATALOGUE, NAMED

__all__ = ["CATALOGUE", "MAX_THREADS", "NAMED", "Cpu", "TargetLike", "resolve"]

MAX_THREADS = 256


class _ExportsTarget(Protocol):
    """A `tvm.target.Target`, named without importing TVM."""

    def export(self) -> Mapping[str, object]: ...


TargetLike = str | Cpu | Mapping[str, object] | _ExportsTarget | None


def resolve(target: TargetLike = "host", threads: int | None = None) -> Cpu:
    """Describe `target`: "host", a named target, a `Cpu`, or any TVM target for a CPU."""
    name = target.strip().lower() if isinstance(target, str) else None
    if isinstance(target, Cpu):
        cpu = target
    elif target is None or name == "host":
        cpu = llvm.host()
    elif name == "":
        raise TvmExtError("The target is empty. `tvm-ext targets` lists the names.")
    elif name in NAMED:
        cpu = NAMED[name]
        if cpu.arch == machine.arch() == "x86_64":
            # These name an instruction set and not a chip, so they imply no number of cores.
            cpu = replace(cpu, threads=default_threads())
    else:
        cpu = llvm.from_tvm(target.strip() if isinstance(target, str) else target)
    if threads is None:
        return replace(cpu, threads=min(cpu.threads, MAX_THREADS))
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise TvmExtError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
    if threads > 1 and not cpu.isa.toolchain.has_threads:
        raise TvmExtError(f"Code for {cpu.name} runs on one thread. Leave out threads.")
    return replace(cpu, threads=threads)
