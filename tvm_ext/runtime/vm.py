"""A model with control flow or data-dependent shapes, which runs on TVM's virtual machine."""

import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TvmExtError
from ..report import Report
from ..system.installed import HAS_RELAY, HOST_NAME, tvm
from ..targets import Cpu
from . import tvm_pool
from .base import Feeds, Model, TensorSpec, require_runs_here

_FILES = ("library.so", "code")


def _tvm_build() -> str:
    return f"{HOST_NAME} {tvm.__version__}"


class VmModel(Model):
    kind = "vm"

    def __init__(
        self,
        cpu: Cpu,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        report: Report,
        files: dict[str, bytes],
        has_own_pool: bool = True,
    ) -> None:
        super().__init__(cpu, inputs, outputs, report)
        self._files, self._has_own_pool = files, has_own_pool
        self._machine: Any = None
        self._lock = threading.Lock()

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        arrays = self.checked(feeds)
        with self._lock:
            self._machine = self._machine or self._open()
            try:
                if self._has_own_pool:
                    results = self._machine(arrays)
                else:
                    results = tvm_pool.call(self.cpu.threads, self._machine, arrays)
            except (RuntimeError, ValueError, TypeError) as error:
                cause = str(error).strip().rpartition("\n")[2]
                raise TvmExtError(f"The model failed on these inputs: {cause}") from error
        if len(results) != len(self.outputs):
            raise TvmExtError(
                f"TVM gave {len(results)} outputs for the model's {len(self.outputs)}."
            )
        # TVM's importers do not always keep the width of an index.
        return [np.asarray(result, spec.dtype) for result, spec in zip(results, self.outputs)]

    def _open(self) -> Any:
        require_runs_here(self.cpu)
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            for name in self._files.keys() & _FILES:
                (Path(folder) / name).write_bytes(self._files[name])
            return open_vm(Path(folder))

    def contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"tvm": _tvm_build(), "has_own_pool": self._has_own_pool}, self._files

    @classmethod
    def restore(
        cls,
        cpu: Cpu,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        report: Report,
        details: dict[str, Any],
        sections: dict[str, bytes],
    ) -> "VmModel":
        if details["tvm"] != _tvm_build():
            raise TvmExtError(
                f"The model runs on the virtual machine of TVM's {details['tvm']}, but this is "
                f"{_tvm_build()}. Compile it again here."
            )
        return cls(cpu, inputs, outputs, report, sections, details.get("has_own_pool", False))


def open_vm(folder: Path) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    return _open_relay(folder) if HAS_RELAY else _open_relax(folder)


def _open_relay(folder: Path) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    library = tvm.runtime.load_module(str(folder / "library.so"))
    code = bytearray((folder / "code").read_bytes())
    machine = tvm.runtime.vm.VirtualMachine(
        tvm.runtime.vm.Executable.load_exec(code, library), tvm.cpu()
    )

    def arrays(result: Any) -> list[np.ndarray]:
        if isinstance(result, tvm.nd.NDArray):
            return [result.numpy()]
        return [array for part in result for array in arrays(part)]

    return lambda inputs: arrays(machine.invoke("main", *map(tvm.nd.array, inputs)))


def _open_relax(folder: Path) -> Callable[[list[np.ndarray]], list[np.ndarray]]:
    import tvm_ffi
    from tvm import relax

    # TVM's own loader would keep the library, and so its threads, for the life of the process.
    library = tvm_ffi.load_module(folder / "library.so", keep_module_alive=False)
    main = relax.VirtualMachine(library, tvm.cpu())["main"]

    def arrays(result: Any) -> list[np.ndarray]:
        if isinstance(result, tvm.runtime.Tensor):
            return [result.numpy()]
        if isinstance(result, tvm.runtime.ShapeTuple):
            return [np.array(result, np.int64)]
        return [array for part in result for array in arrays(part)]

    return lambda inputs: arrays(main(*map(tvm.runtime.tensor, inputs)))
