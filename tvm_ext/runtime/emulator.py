"""Running a model's standalone form under QEMU. It shows values, and never speed."""

import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import TvmExtError
from ..targets import Cpu, toolchain
from . import standalone
from .base import Feeds, Model
from .native.link import copy_sources
from .static import require_static

_STACK_BYTES = 64 << 20
_LONGEST_QUOTE = 400  # characters of QEMU's own message
_ENTRY = "int call_model(void* const* tensors) { return run(tensors); }\n"


def qemu_command(cpu: Cpu) -> list[str]:
    """The words that go before a program for `cpu`. Raises if nothing here can emulate it."""
    if "avx512f" in cpu.features:
        raise TvmExtError("QEMU has no AVX-512. Use --rpc with a machine that has it.")
    qemu = shutil.which(f"qemu-{cpu.arch}") or shutil.which(f"qemu-{cpu.arch}-static")
    if qemu is None:
        raise TvmExtError(
            f"Emulation needs qemu-{cpu.arch}, which is not on the PATH. Install it with "
            "`sudo apt install qemu-user` or `sudo dnf install qemu-user`."
        )
    command = [qemu, "-s", str(_STACK_BYTES)]
    if cpu.isa.toolchain.qemu_takes_cpu:
        # The very core where QEMU has it, so that an instruction which it lacks is caught.
        known = subprocess.run([qemu, "-cpu", "help"], capture_output=True, text=True).stdout
        is_stock = cpu.mcpu in known.split() and all(
            name == "+neon" or name.startswith("-") for name in cpu.mattr
        )
        command += ["-cpu", cpu.mcpu if is_stock else "max"]
    return command


def link_runner(cpu: Cpu, folder: Path, objects: Sequence[str], libc: bool = False) -> Path:
    """A program around objects that define `call_model`. `folder` must hold their sizes.h."""
    copy_sources(folder, "runner.c", "bare.c")
    objects = [toolchain.compile_object(cpu, folder, "runner.c"), *objects]
    if not libc and cpu.isa.toolchain.starts_bare and not toolchain.is_native(cpu):
        bare = toolchain.compile_object(cpu, folder, "bare.c")
        if program := toolchain.link_bare(cpu, folder, [bare, *objects]):
            return program
    return toolchain.link_executable(cpu, folder, objects)


class EmulatedProgram(Model):
    """A program made by `link_runner`, with the interface of `like`."""

    def __init__(self, like: Model, program: Path, timeout: float) -> None:
        super().__init__(like.manifest)
        self._qemu = qemu_command(like.cpu)
        self._timeout = timeout
        self._folder = tempfile.TemporaryDirectory(prefix="tvm-ext-")
        self._program = shutil.copy(program, self._folder.name)

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self.outputs_in(self.execute(feeds).stdout)

    def outputs_in(self, data: bytes) -> list[np.ndarray]:
        """The arrays in what the program wrote."""
        outputs = []
        offset = 0
        for spec in self.outputs:
            flat = np.frombuffer(data[offset : offset + spec.nbytes], spec.dtype)
            outputs.append(flat.reshape(spec.static_shape).copy())
            offset += spec.nbytes
        if status := int.from_bytes(data[offset:], "little"):
            raise self.failure(status)
        return outputs

    def execute(
        self, feeds: Feeds, calls: int = 1, qemu_options: Sequence[str] = ()
    ) -> subprocess.CompletedProcess[bytes]:
        """Run the program, which reads the inputs, calls the model and writes the outputs."""
        given = bytes([calls]) + b"".join(array.tobytes() for array in self.arguments(feeds))
        try:
            done = subprocess.run(
                [*self._qemu, *qemu_options, self._program],
                input=given,
                capture_output=True,
                timeout=self._timeout,
                cwd=self._folder.name,  # Where QEMU drops a core file.
            )
        except subprocess.TimeoutExpired:
            raise TvmExtError(
                f"The emulator did not finish in {self._timeout:g} s. Raise --timeout."
            ) from None
        if done.returncode:
            code = done.returncode
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            said = done.stderr.decode(errors="replace").strip()[-_LONGEST_QUOTE:]
            raise TvmExtError(
                f"The emulator stopped ({cause}). It may be too old for {self.cpu.mcpu}. {said}"
            )
        return done


def emulate(model: Model, timeout: float = 600, libc: bool = False) -> EmulatedProgram:
    """The model, run by `qemu-user`. With `libc`, a whole C library is linked even if unneeded."""
    model = require_static(model, "Emulation")
    qemu_command(model.cpu)
    with standalone.built(model, "call_model", _ENTRY) as (folder, objects):
        return EmulatedProgram(model, link_runner(model.cpu, folder, objects, libc), timeout)
