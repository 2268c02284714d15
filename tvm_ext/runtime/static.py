"""A model with static shapes: one C function, its weights, and an arena for each running call."""

import _ctypes
import ctypes
import tempfile
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TvmExtError
from ..report import Report
from ..system.files import PathLike
from ..targets import Cpu
from . import memory, tvm_pool
from .base import Feeds, Model, TensorSpec, require_runs_here
from .native import headers
from .native.link import Code, link_shared

_addressof = ctypes.addressof
_first_byte: Any = ctypes.c_char.from_buffer


def _address(array: np.ndarray) -> int:
    try:
        return _addressof(_first_byte(array))  # Three times as quick as the general way.
    except (TypeError, ValueError):  # Read-only, empty, or of a type that has no buffer format.
        return array.ctypes.data


@dataclass
class _Library:
    call: Any
    # TVM's handle, through which a file of format version 1 gets TVM's thread pool.
    module: Any


class StaticModel(Model):
    kind = "static"

    def __init__(
        self,
        cpu: Cpu,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        report: Report,
        code: Code,
        weights: np.ndarray,
        shared: bytes | None = None,
    ) -> None:
        super().__init__(cpu, inputs, outputs, report)
        self.code = code
        self.weights = weights
        self._weights_at = self.weights.ctypes.data
        self._shared = shared
        self._library: _Library | None = None
        self._opening = threading.Lock()
        self._idle_arenas: list[tuple[np.ndarray, int]] = []
        self._output_types = [(spec.shape, spec.dtype) for spec in self.outputs]
        self._pointers = ctypes.c_void_p * (len(self.inputs) + len(self.outputs))

    @property
    def arena_bytes(self) -> int:
        return self.code.arena_bytes

    @property
    def peak_live_bytes(self) -> int:
        return self.code.peak_live_bytes

    @property
    def needs_tvm_pool(self) -> bool:
        return self.cpu.threads > self.code.threads

    def shared_library(self) -> bytes:
        if self._shared is None:
            self._shared = link_shared(self.code, self.cpu)
        return self._shared

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        library = self._library or self._open()
        inputs = self.checked(feeds)
        outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
        tensors = self._pointers(*map(_address, inputs + outputs))
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            block = memory.allocate(self.code.arena_bytes)
            arena = block, block.ctypes.data
        if library.module is None:
            library.call(tensors, self._weights_at, arena[1])
        else:
            tvm_pool.call(self.cpu.threads, library.call, tensors, self._weights_at, arena[1])
        self._idle_arenas.append(arena)
        return outputs

    def _open(self) -> _Library:
        require_runs_here(self.cpu)
        with self._opening, tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            if self._library is None:
                # A private copy: the saved file may be replaced while this model still runs.
                path = Path(folder) / "model.so"
                path.write_bytes(self.shared_library())
                self._library = _open_library(str(path), self.needs_tvm_pool)
            return self._library

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. Beside one named like net.so goes a header, for C."""
        super().save(path)
        headers.write_beside(self, path)

    def contents(self) -> tuple[dict[str, Any], dict[str, Any]]:
        details = {key: value for key, value in vars(self.code).items() if key != "objects"}
        objects = {f"object{index}": data for index, data in enumerate(self.code.objects)}
        # The library must be first for a loader to take the file, and shared.c wants weights last.
        return details, {"library": self.shared_library(), **objects, "weights": self.weights}

    @classmethod
    def restore(
        cls,
        cpu: Cpu,
        inputs: Iterable[TensorSpec],
        outputs: Iterable[TensorSpec],
        report: Report,
        details: dict[str, Any],
        sections: dict[str, memoryview],
    ) -> "StaticModel":
        objects = [bytes(view) for name, view in sections.items() if name.startswith("object")]
        code = Code(objects=objects, **details)
        weights = np.frombuffer(sections["weights"], np.uint8)
        return cls(cpu, inputs, outputs, report, code, weights, bytes(sections["library"]))


def _open_library(path: str, needs_tvm_pool: bool) -> _Library:
    try:
        handle = ctypes.CDLL(path)
    except OSError as error:
        raise TvmExtError(
            f"Cannot load the model's code: {error}. Compile it on this machine, and set TMPDIR "
            "to a folder from which programs may run."
        ) from error
    module = None
    if needs_tvm_pool:
        try:
            import tvm
        except ImportError as error:
            raise TvmExtError(
                "This file is of format version 1, whose threads need TVM. Install TVM, or "
                "compile the model again."
            ) from error
        module = tvm.runtime.load_module(path)
    call = handle.tvm_ext_call
    call.argtypes, call.restype = [ctypes.c_void_p] * 3, None
    library = _Library(call, module)
    weakref.finalize(library, _ctypes.dlclose, handle._handle).atexit = False
    return library


def require_static(model: Model, purpose: str) -> StaticModel:
    if not isinstance(model, StaticModel):
        raise TvmExtError(
            f"{purpose} needs a model with static shapes and no control flow, and this one runs "
            "on TVM's virtual machine. Fix its shapes with --shape; --report says what is dynamic."
        )
    return model
