"""A model with static shapes: one C function, its weights, and an arena for each running call."""

import _ctypes
import ctypes
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import TvmExtError
from ..system.files import PathLike
from . import memory
from .base import Contents, Feeds, Model, require_runs_here
from .manifest import Manifest
from .native import headers
from .native.link import Code, link_shared

_addressof = ctypes.addressof
_first_byte: Callable[..., ctypes.c_char] = ctypes.c_char.from_buffer


def _address(array: np.ndarray) -> int:
    try:
        return _addressof(_first_byte(array))  # Three times as quick as the general way.
    except (TypeError, ValueError):  # Read-only, empty, or of a type that has no buffer format.
        return array.ctypes.data


@dataclass
class _Library:
    """A model's code in this process. It is unloaded with this object."""

    call: Callable[..., int]  # takes the tensors' addresses, the weights' and the arena's
    # TVM's handle on the same file, through which the code finds TVM's thread pool.
    tvm_module: object = None


class StaticModel(Model):
    """A model that is one C function. `shared` is its linked library, if that is at hand."""

    kind = "static"

    def __init__(
        self, manifest: Manifest, code: Code, weights: np.ndarray, shared: bytes | None = None
    ) -> None:
        super().__init__(manifest, needs_tvm_pool=manifest.cpu.threads > code.threads)
        self.code = code
        self.weights = weights
        self._weights_at = self.weights.ctypes.data
        self._shared = shared
        self._library: _Library | None = None
        self._opening = threading.Lock()
        self._idle_arenas: list[tuple[np.ndarray, int]] = []
        self._output_types = [(spec.static_shape, spec.dtype) for spec in self.outputs]
        self._pointers = ctypes.c_void_p * (len(code.input_bytes) + len(code.output_bytes))

    @property
    def arena_bytes(self) -> int:
        return self.code.arena_bytes

    @property
    def peak_live_bytes(self) -> int:
        return self.code.peak_live_bytes

    def shared_library(self) -> bytes:
        if self._shared is None:
            self._shared = link_shared(self.code, self.cpu)
        return self._shared

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        library = self._library or self._open()
        inputs = self.arguments(feeds)
        outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
        tensors = self._pointers(*map(_address, inputs + outputs))
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            block = memory.allocate(self.code.arena_bytes)
            arena = block, block.ctypes.data
        status = library.call(tensors, self._weights_at, arena[1])
        self._idle_arenas.append(arena)
        # The code of older files returns nothing.
        if self.code.can_fail and status:
            raise self.failure(status)
        return outputs

    def _open(self) -> _Library:
        require_runs_here(self.cpu)
        with self._opening, tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            if self._library is None:
                # A private copy: the saved file may be replaced while this model still runs.
                path = Path(folder) / "model.so"
                path.write_bytes(self.shared_library())
                library = _open_library(path)
                if self.needs_tvm_pool:
                    _move_to_tvm_pool(library, path, self.cpu.threads)
                self._library = library
            return self._library

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. Beside one named like net.so goes a header, for C."""
        super().save(path)
        headers.write_beside(self, path)

    def contents(self) -> Contents:
        details = {key: value for key, value in vars(self.code).items() if key != "objects"}
        # The library must be first for a loader to take the file, and shared.c wants weights last.
        sections = {"library": memoryview(self.shared_library())}
        for index, data in enumerate(self.code.objects):
            sections[f"object{index}"] = memoryview(data)
        sections["weights"] = self.weights.data
        return Contents(details, sections)

    @classmethod
    def restore(cls, manifest: Manifest, contents: Contents) -> Self:
        sections = contents.sections
        objects = [bytes(view) for name, view in sections.items() if name.startswith("object")]
        code = Code(objects=objects, **contents.details)
        weights = np.frombuffer(sections["weights"], np.uint8)
        return cls(manifest, code, weights, bytes(sections["library"]))


def _open_library(path: Path) -> _Library:
    try:
        handle = ctypes.CDLL(str(path))
    except OSError as error:
        raise TvmExtError(
            f"Cannot load the model's code: {error}. Compile it on this machine, and set TMPDIR "
            "to a folder from which programs may run."
        ) from error
    call = handle.tvm_ext_call
    call.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    call.restype = ctypes.c_int
    library = _Library(call)
    weakref.finalize(library, _ctypes.dlclose, handle._handle).atexit = False
    return library


def _move_to_tvm_pool(library: _Library, path: Path, threads: int) -> None:
    try:
        from . import tvm_pool
    except ImportError as error:
        raise TvmExtError(
            "This file is of format version 1, whose threads need TVM. Install TVM, or "
            "compile the model again."
        ) from error
    library.tvm_module = tvm_pool.attach(path)
    library.call = partial(tvm_pool.call, threads, library.call)


def require_static(model: Model, purpose: str) -> StaticModel:
    if not isinstance(model, StaticModel):
        raise TvmExtError(
            f"{purpose} needs a model with static shapes and no control flow, and this one runs "
            "on TVM's virtual machine. Fix its shapes with --shape; --report says what is dynamic."
        )
    return model
