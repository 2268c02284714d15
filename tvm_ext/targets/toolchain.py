"""Compiling C and linking: the system's compiler for this machine, and Zig for every other."""

import importlib.util
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from ..errors import TvmExtError
from . import machine
from .cpu import Cpu

Form = Literal["o", "s"]  # an object file, or assembly

# Debian 10's, so that a library loads on any board with that system or a later one.
_OLDEST_GLIBC = "2.28"
# How much of a tool's complaint goes into ours.
_QUOTED_LINES = 12
_QUOTED_COLUMNS = 300


def _zig() -> str:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise TvmExtError(
            "Building for another machine needs the cross toolchain. "
            "Install it with the `boards` extra: `pip install '.[boards]'` in the clone."
        )
    return str(Path(spec.origin).with_name("zig"))


def _zig_cc(cpu: Cpu, static: bool) -> list[str]:
    float_abi = ""
    if cpu.arch == "arm":
        float_abi = "eabihf" if cpu.triple.endswith("hf") else "eabi"
    if static or "musl" in cpu.triple:
        libc = f"musl{float_abi}"
    elif "linux" in cpu.triple and "android" not in cpu.triple:
        libc = f"gnu{float_abi}.{_OLDEST_GLIBC}"
    else:
        raise TvmExtError(
            f"Shared libraries and threads need Linux with glibc or musl, not {cpu.triple}. Use "
            "--standalone without --threads, and link that library with the system's own tools."
        )
    mcpu = cpu.isa.toolchain.baseline_mcpu
    return [_zig(), "cc", "-target", f"{cpu.arch}-linux-{libc}", f"-mcpu={mcpu}"]


def _native_cc() -> list[str]:
    command = shlex.split(os.environ.get("CC") or "cc")
    if not command or not shutil.which(command[0]):
        raise TvmExtError(
            f"Linking needs a C compiler, and {shlex.join(command)!r} was not found. "
            "Install one (`apt install gcc`), or name it in CC."
        )
    return command


def is_native(cpu: Cpu) -> bool:
    return cpu.arch == machine.arch()


def _run(command: Sequence[str], folder: Path) -> None:
    # Only the C library belongs in Zig's lasting cache, not every model.
    environment = {**os.environ, "ZIG_LOCAL_CACHE_DIR": str(folder / "zig-cache")}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise TvmExtError(f"Cannot start {command[0]}: {error.strerror}.") from error
    if done.returncode:
        lines = done.stderr.strip().splitlines()[:_QUOTED_LINES]
        reason = "\n".join(line[:_QUOTED_COLUMNS] for line in lines)
        raise TvmExtError(f"{Path(command[0]).name} failed with code {done.returncode}:\n{reason}")


def _hosted_cc(cpu: Cpu, static: bool = False) -> list[str]:
    """A compiler that has the target's C library."""
    return _native_cc() if is_native(cpu) else _zig_cc(cpu, static)


def _freestanding_cc(cpu: Cpu) -> list[str]:
    """A compiler that may have no C library, and so serves any system."""
    if is_native(cpu):
        return _native_cc()
    headers = Path(_zig()).with_name("lib") / "include"
    flags = [flag.format(mcpu=cpu.mcpu) for flag in cpu.isa.toolchain.clang_flags]
    return [_zig(), "clang", f"--target={cpu.triple}", "-isystem", str(headers), *flags]


def compile_object(
    cpu: Cpu, folder: Path, source: str, *flags: str, form: Form = "o", threaded: bool = False
) -> str:
    """Compile C, or LLVM IR for another machine. Gives the new file's name.

    The C is freestanding unless it is `threaded`, when it may use the C library and its threads.
    """
    if threaded:
        compiler = [*_hosted_cc(cpu), "-g0", "-pthread"]
    else:
        compiler = [*_freestanding_cc(cpu), "-ffreestanding"]
    stage = "-c" if form == "o" else "-S"
    output = f"{Path(source).stem}.{form}"
    _run([*compiler, "-O2", "-fPIC", *flags, stage, source, "-o", output], folder)
    return output


def link_shared(cpu: Cpu, folder: Path, files: Sequence[str]) -> Path:
    compiler = _hosted_cc(cpu)
    # -Bsymbolic: every model has the same function names, and each must call its own.
    flags = ["-O2", "-fPIC", "-shared", "-s", "-Wl,-Bsymbolic", "-Wl,-z,noexecstack"]
    _run([*compiler, *flags, *files, "-lm", "-ldl", "-pthread", "-o", "model.so"], folder)
    return folder / "model.so"


def link_executable(cpu: Cpu, folder: Path, files: Sequence[str]) -> Path:
    """A program that needs no other file, so that an emulator needs no system image."""
    compiler = _hosted_cc(cpu, static=True)
    _run([*compiler, "-O2", "-s", *files, "-lm", "-o", "program"], folder)
    return folder / "program"


def archive(cpu: Cpu, folder: Path, objects: Sequence[str]) -> Path:
    archiver = ["ar"] if is_native(cpu) else [_zig(), "ar"]
    _run([*archiver, "rcsD", "model.a", *objects], folder)
    return folder / "model.a"


def link_bare(cpu: Cpu, folder: Path, objects: Sequence[str]) -> Path | None:
    """A program with no C library, or None if the objects call one."""
    try:
        _run([_zig(), "ld.lld", "-s", *objects, "-o", "program"], folder)
    except TvmExtError as error:
        if "undefined symbol" in str(error):
            return None
        raise
    return folder / "program"
