"""The child process that speaks TVM's RPC for a `Board`. Each function is one bounded step."""

import math
import os
import re
import socket
import struct
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...errors import TvmExtError, suggest

SAME_TVM = "Install the same TVM release on the board as on this machine."
# The generations encode arguments differently, so the greeting fails with this in its message.
_GARBLED = "pending_request_bytes"
_ELF_MACHINES = {3: "i386", 40: "arm", 62: "x86_64", 164: "hexagon", 183: "aarch64", 243: "riscv64"}
# TVM's affinity mode that prefers the fastest cores.
_BIG_CORES = 1


@dataclass
class Job:
    handle: str
    tvm_threads: int | None  # the size of TVM's pool, for code that has none of its own
    inputs: dict[str, np.ndarray]
    outputs: list[tuple[tuple[int, ...], np.dtype]]  # each one's shape and dtype


class Loaded(Protocol):
    """Code on the board: ours, or a module that stock TVM built."""

    def run(self, job: Job) -> list[np.ndarray]: ...

    def time(self, job: Job, milliseconds: int) -> float: ...


@dataclass
class Client:
    tvm: Any = None
    tracker: Any = None
    session: Any = None
    loaded: dict[str, Loaded] = field(default_factory=dict)  # by their files' names

    @property
    def is_ffi(self) -> bool:
        return self.tvm.get_global_func("ffi.SystemLib", allow_missing=True) is not None

    def tensor(self, array: np.ndarray) -> Any:
        runtime = self.tvm.runtime
        make = runtime.tensor if hasattr(runtime, "tensor") else self.tvm.nd.array
        return make(array, self.session.cpu())

    def load(self, path: Path, wrap: Callable[["Client", Any], Loaded]) -> tuple[str, Any]:
        """Upload a library. Returns its handle and its module."""
        # A new name each time, or the board's loader would hand back the library that it has.
        name = f"model-{os.urandom(8).hex()}.so"
        self.session.upload(str(path), name)
        if self.is_ffi:  # Its server's own loader would keep the library until the session ends.
            place = self.session.get_function("tvm.rpc.server.workpath")(name)
            module = self.session.get_function("ffi.ModuleLoadFromFile")(place)
        else:
            module = self.session.load_module(name)
        self.loaded[name] = wrap(self, module)
        return name, module


def start(client: Client) -> None:
    try:
        import tvm.rpc
    except ImportError as error:
        raise TvmExtError(
            f"TVM's RPC client cannot be imported ({error}). "
            "Install tvm-ext with its `relay` or its `relax` extra."
        ) from error
    client.tvm = tvm


def connect(client: Client, host: str, port: int) -> None:
    try:
        client.session = client.tvm.rpc.connect(host, port)
    except Exception as error:
        if _GARBLED in str(error):
            raise _other_version(client) from error
        raise TvmExtError(
            f"cannot connect ({gist(error)}). Start `python -m tvm.exec.rpc_server` on the "
            "board, or add --key if this is a tracker."
        ) from error


def _other_version(client: Client) -> TvmExtError:
    return TvmExtError(f"its TVM runtime does not match TVM {client.tvm.__version__}. {SAME_TVM}")


def find(client: Client, host: str, port: int, key: str) -> None:
    try:
        # TVM would retry a refused connection for a minute.
        socket.create_connection((host, port)).close()
        client.tracker = client.tvm.rpc.connect_tracker(host, port)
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


def request(client: Client, key: str) -> None:
    try:
        client.session = client.tracker.request(key)
    except RuntimeError as error:
        if _GARBLED in str(error):
            raise _other_version(client) from error
        raise


def check_version(client: Client) -> None:
    """Runtimes do not tell their version, but each generation names its functions its own way."""
    try:
        client.session.get_function("ffi.SystemLib" if client.is_ffi else "runtime.SystemLib")
    except AttributeError as error:
        raise _other_version(client) from error


def architecture(client: Client) -> str | None:
    """From the ELF header of the server's own program; None on a system without /proc."""
    try:
        program = client.session.download("/proc/self/exe")
    except RuntimeError:
        return None
    return _ELF_MACHINES.get(struct.unpack_from("<H", program, 18)[0])


class _Ours:
    """A saved model, whose packed functions are in shared.c."""

    def __init__(self, client: Client, module: Any) -> None:
        self._client, self._module = client, module

    def _call(self, job: Job) -> list[Any]:
        # One spare byte, as a tensor may be empty.
        flat = [np.frombuffer(array.tobytes() + b"\0", np.uint8) for array in job.inputs.values()]
        flat += [np.zeros(math.prod(s) * dtype.itemsize + 1, np.uint8) for s, dtype in job.outputs]
        tensors = [self._client.tensor(array) for array in flat]
        if self._module["tvm_ext_main"](*tensors):
            raise TvmExtError("the board cannot load the weights. Check its free memory.")
        return tensors

    def run(self, job: Job) -> list[np.ndarray]:
        results = self._call(job)[len(job.inputs) :]
        return [
            tensor.numpy()[:-1].view(dtype).reshape(shape)
            for tensor, (shape, dtype) in zip(results, job.outputs)
        ]

    def time(self, job: Job, milliseconds: int) -> float:
        device = self._client.session.cpu()
        timer = self._module.time_evaluator("tvm_ext_main", device, 1, 1, milliseconds)
        return float(timer(*self._call(job)).mean)


def load_ours(client: Client, path: Path) -> tuple[str, str]:
    """The model's handle, and the board's /proc/cpuinfo."""
    handle, module = client.load(path, _Ours)
    text = client.tensor(np.zeros(1 << 14, np.uint8))
    module["tvm_ext_cpuinfo"](text)
    cpuinfo = text.numpy().tobytes().rstrip(b"\0").decode(errors="replace")
    return handle, cpuinfo


def unload(client: Client, handle: str) -> None:
    del client.loaded[handle]
    client.session.remove(handle)


def _size_pool(client: Client, job: Job) -> None:
    if job.tvm_threads:
        client.session.get_function("runtime.config_threadpool")(_BIG_CORES, job.tvm_threads)


def run(client: Client, job: Job) -> list[np.ndarray]:
    _size_pool(client, job)
    return client.loaded[job.handle].run(job)


def time(client: Client, job: Job, milliseconds: int) -> float:
    _size_pool(client, job)
    return client.loaded[job.handle].time(job, milliseconds)


def gist(error: Exception) -> str:
    """TVM's errors hold a stack trace, with the cause on the last line."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return re.sub(r"^.*Check failed: .*(is false|\)) ?: +", "", lines[-1]).strip()[:200]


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
