"""A model with control flow or data-dependent shapes, which runs on TVM's virtual machine."""

import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import TvmExtError
from ..system.installed import HAS_RELAY, HOST_NAME, tvm
from . import tvm_pool
from .base import Contents, Feeds, Model, require_runs_here
from .manifest import Manifest

# A loaded model, from its inputs in order to its outputs.
_Main = Callable[[list[np.ndarray]], list[np.ndarray]]

_FILES = ("library.so", "code")


def _tvm_build() -> str:
    return f"{HOST_NAME} {tvm.__version__}"


class VmModel(Model):
    """A model that TVM built. `files` holds what the build wrote, by name."""

    kind = "vm"

    def __init__(
        self, manifest: Manifest, files: dict[str, bytes], needs_tvm_pool: bool = False
    ) -> None:
        super().__init__(manifest, needs_tvm_pool)
        self._files = files
        self._main: _Main | None = None
        self._lock = threading.Lock()

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        arrays = self.arguments(feeds)
        with self._lock:
            self._main = self._main or self._open()
            try:
                if self.needs_tvm_pool:
                    results = tvm_pool.call(self.cpu.threads, self._main, arrays)
                else:
                    results = self._main(arrays)
            except (RuntimeError, ValueError, TypeError) as error:
                cause = str(error).strip().rpartition("\n")[2]
                raise TvmExtError(f"The model failed on these inputs: {cause}") from error
        if len(results) != len(self.outputs):
            raise TvmExtError(
                f"TVM gave {len(results)} outputs for the model's {len(self.outputs)}."
            )
        # TVM's importers do not always keep the width of an index.
        return [np.asarray(result, spec.dtype) for result, spec in zip(results, self.outputs)]

    def _open(self) -> _Main:
        require_runs_here(self.cpu)
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            for name in self._files.keys() & _FILES:
                (Path(folder) / name).write_bytes(self._files[name])
            return open_vm(Path(folder))

    def contents(self) -> Contents:
        details = {"tvm": _tvm_build(), "has_own_pool": not self.needs_tvm_pool}
        return Contents(details, {name: memoryview(data) for name, data in self._files.items()})

    @classmethod
    def restore(cls, manifest: Manifest, contents: Contents) -> Self:
        details = contents.details
        if details["tvm"] != _tvm_build():
            raise TvmExtError(
                f"The model runs on the virtual machine of TVM's {details['tvm']}, but this is "
                f"{_tvm_build()}. Compile it again here."
            )
        files = {name: bytes(view) for name, view in contents.sections.items()}
        return cls(manifest, files, needs_tvm_pool=not details.get("has_own_pool", False))


def open_vm(folder: Path) -> _Main:
    """Load the files that this TVM's build for its virtual machine wrote."""
    return _open_relay(folder) if HAS_RELAY else _open_relax(folder)


def _open_relay(folder: Path) -> _Main:
    library = tvm.runtime.load_module(str(folder / "library.so"))
    code = bytearray((folder / "code").read_bytes())
    executable = tvm.runtime.vm.Executable.load_exec(code, library)
    machine = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu())

    def arrays(result: tvm.nd.NDArray | Iterable[object]) -> list[np.ndarray]:
        if isinstance(result, tvm.nd.NDArray):
            return [result.numpy()]
        return [array for part in result for array in arrays(part)]

    return lambda inputs: arrays(machine.invoke("main", *map(tvm.nd.array, inputs)))


def _open_relax(folder: Path) -> _Main:
    import tvm_ffi  # Only a TVM with Relax has it.

    # TVM's own loader would keep the library, and so its threads, for the life of the process.
    library = tvm_ffi.load_module(folder / "library.so", keep_module_alive=False)
    main = tvm.runtime.vm.VirtualMachine(library, tvm.cpu())["main"]

    def arrays(result: tvm.runtime.Tensor | Iterable[object]) -> list[np.ndarray]:
        if isinstance(result, tvm.runtime.Tensor):
            return [result.numpy()]
        if isinstance(result, tvm.runtime.ShapeTuple):
            return [np.array(result, np.int64)]
        return [array for part in result for array in arrays(part)]

    return lambda inputs: arrays(main(*map(tvm.runtime.tensor, inputs)))
