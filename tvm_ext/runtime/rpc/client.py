"""The child process that speaks TVM's RPC for a `Board`. Each function is one bounded step."""

from __future__ import annotations

import os
import re
import socket
import struct
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ...errors import TvmExtError, suggest
from ..manifest import TensorSpec

if TYPE_CHECKING:  # The parent imports this module too, and need not have TVM loaded.
    import tvm

SAME_TVM = "Install the same TVM release on the board as on this machine."
# The generations encode arguments differently, so the greeting fails with this in its message.
_GARBLED = "pending_request_bytes"
_ELF_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 164: "hexagon", 183: "aarch64", 243: "riscv64"}
# TVM's affinity mode that prefers the fastest cores.
_BIG_CORES = 1
_ELF_MACHINE_AT = 18
_CPUINFO_BYTES = 1 << 14
_LONGEST_GIST = 200


@dataclass
class Request:
    """One call of a model that is loaded on the board."""

    handle: str
    tvm_threads: int | None  # the size of TVM's pool, for code that has none of its own
    inputs: dict[str, np.ndarray]  # a seed has the empty name
    outputs: Sequence[TensorSpec]


class Loaded(Protocol):
    """Code on the board: ours, or a module that stock TVM built."""

    def run(self, request: Request) -> list[np.ndarray] | int:
        """The outputs, or the number of a check that failed."""

    def time(self, request: Request, milliseconds: int) -> float:
        """The mean seconds of a call, over at least this long."""


class Client:
    """The child's state. The steps below set its attributes, in this order."""

    package: ModuleType  # TVM
    tracker: tvm.rpc.TrackerSession
    session: tvm.rpc.RPCSession

    def __init__(self) -> None:
        self.loaded: dict[str, Loaded] = {}  # by their files' names

    @property
    def is_ffi(self) -> bool:
        return self.package.get_global_func("ffi.SystemLib", allow_missing=True) is not None

    def tensor(self, array: np.ndarray) -> tvm.runtime.Tensor:
        """A copy on the board."""
        runtime = self.package.runtime
        make = runtime.tensor if hasattr(runtime, "tensor") else self.package.nd.array
        return make(array, self.session.cpu())

    def upload(self, path: Path) -> tuple[str, tvm.runtime.Module]:
        """Load a library on the board. Gives a handle for it, and its module."""
        # A new name each time, or the board's loader would hand back the library that it has.
        name = f"model-{os.urandom(8).hex()}.so"
        self.session.upload(str(path), name)
        if self.is_ffi:  # Its server's own loader would keep the library until the session ends.
            place = self.session.get_function("tvm.rpc.server.workpath")(name)
            module = self.session.get_function("ffi.ModuleLoadFromFile")(place)
        else:
            module = self.session.load_module(name)
        return name, module


def start(client: Client) -> None:
    try:
        import tvm.rpc
    except ImportError as error:
        raise TvmExtError(
            f"TVM's RPC client cannot be imported ({error}). "
            "Install tvm-ext with its `relay` or its `relax` extra."
        ) from error
    client.package = tvm


def connect(client: Client, host: str, port: int) -> None:
    try:
        client.session = client.package.rpc.connect(host, port)
    except Exception as error:
        if _GARBLED in str(error):
            raise _other_version(client) from error
        raise TvmExtError(
            f"cannot connect ({gist(error)}). Start `python -m tvm.exec.rpc_server` on the "
            "board, or add --key if this is a tracker."
        ) from error


def _other_version(client: Client) -> TvmExtError:
    return TvmExtError(
        f"its TVM runtime does not match TVM {client.package.__version__}. {SAME_TVM}"
    )


def find(client: Client, host: str, port: int, key: str) -> None:
    try:
        # TVM would retry a refused connection for a minute.
        socket.create_connection((host, port)).close()
        client.tracker = client.package.rpc.connect_tracker(host, port)
        summary = client.tracker.summary()
    except (OSError, RuntimeError) as error:
        raise TvmExtError(
            f"cannot reach a tracker ({gist(error)}). Start `python -m tvm.exec.rpc_tracker`, "
            "or leave out --key if this is a board."
        ) from error
    keys = {server["key"].partition(":")[2] for server in summary["server_info"]}
    if key not in keys:
        hint = suggest(key, keys) if keys else "Start a board's server with --tracker and --key."
        raise TvmExtError(f"the tracker has no board with the key {key!r}. {hint}")


def claim(client: Client, key: str) -> None:
    try:
        client.session = client.tracker.request(key)
    except RuntimeError as error:
        if _GARBLED in str(error):
            raise _other_version(client) from error
        raise


def check_version(client: Client) -> None:
    """Refuse a board with the other generation of TVM.

    Runtimes do not tell their version, but each generation names its functions its own way.
    """
    try:
        client.session.get_function("ffi.SystemLib" if client.is_ffi else "runtime.SystemLib")
    except AttributeError as error:
        raise _other_version(client) from error


def architecture(client: Client) -> str | None:
    """The board's architecture, by the server's own program. None on a system without /proc."""
    try:
        program = client.session.download("/proc/self/exe")
    except RuntimeError:
        return None
    return _ELF_MACHINES.get(struct.unpack_from("<H", program, _ELF_MACHINE_AT)[0])


class _Ours:
    """A saved model, whose packed functions are in shared.c."""

    def __init__(self, client: Client, module: tvm.runtime.Module) -> None:
        self._client = client
        self._module = module

    def _call(self, request: Request) -> tuple[list[tvm.runtime.Tensor], int]:
        """All tensors, and the model's status."""
        # One spare byte, as a tensor may be empty.
        flat = [np.frombuffer(each.tobytes() + b"\0", np.uint8) for each in request.inputs.values()]
        flat += [np.zeros(spec.nbytes + 1, np.uint8) for spec in request.outputs]
        tensors = [self._client.tensor(array) for array in flat]
        status = self._module["tvm_ext_main"](*tensors)
        if status > 0:
            raise TvmExtError("the board cannot load the weights. Check its free memory.")
        return tensors, -status

    def run(self, request: Request) -> list[np.ndarray] | int:
        tensors, status = self._call(request)
        results = tensors[len(request.inputs) :]
        return status or [
            tensor.numpy()[:-1].view(spec.dtype).reshape(spec.shape)
            for tensor, spec in zip(results, request.outputs)
        ]

    def time(self, request: Request, milliseconds: int) -> float:
        timer = self._module.time_evaluator(
            "tvm_ext_main",
            self._client.session.cpu(),
            number=1,
            repeat=1,
            min_repeat_ms=milliseconds,
        )
        return float(timer(*self._call(request)[0]).mean)


def load_ours(client: Client, path: Path) -> tuple[str, str]:
    """The model's handle, and the board's /proc/cpuinfo."""
    handle, module = client.upload(path)
    client.loaded[handle] = _Ours(client, module)
    text = client.tensor(np.zeros(_CPUINFO_BYTES, np.uint8))
    module["tvm_ext_cpuinfo"](text)
    cpuinfo = text.numpy().tobytes().rstrip(b"\0").decode(errors="replace")
    return handle, cpuinfo


def unload(client: Client, handle: str) -> None:
    del client.loaded[handle]
    client.session.remove(handle)


def _size_pool(client: Client, request: Request) -> None:
    if request.tvm_threads:
        client.session.get_function("runtime.config_threadpool")(_BIG_CORES, request.tvm_threads)


def run(client: Client, request: Request) -> list[np.ndarray] | int:
    _size_pool(client, request)
    return client.loaded[request.handle].run(request)


def time(client: Client, request: Request, milliseconds: int) -> float:
    _size_pool(client, request)
    return client.loaded[request.handle].time(request, milliseconds)


def gist(error: Exception) -> str:
    """The cause of an error. TVM's hold a stack trace, and have it on the last line."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return re.sub(r"^.*Check failed: .*(is false|\)) ?: +", "", lines[-1]).strip()[:_LONGEST_GIST]


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


def _serve(pipe: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    client = Client()
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send(("done", function(client, *arguments)))
        except TvmExtError as error:
            pipe.send(("refused", str(error)))
        except Exception as error:
            pipe.send(("lost", gist(error)))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
