"""Running and timing a model on a board, through TVM's RPC server or its tracker.

TVM's client can wait for ever on a silent board, and can abort on a garbled reply. So it runs in
a child process, client.py, which is killed when an answer is late.
"""

import math
import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple

import numpy as np

from ...errors import TvmExtError
from ...report import Report
from ...targets import Cpu, machine
from ..base import Feeds, Model, mismatch
from ..manifest import Manifest
from ..static import require_static
from . import client as rpc_client

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

MOST_SECONDS = 1e6  # that a timeout may be
_START_SECONDS = 120
_CONNECT_SECONDS = 20
_LAST_PORT = 65535
_BUSY = "A server serves one client at a time, so check that it is free, and reachable."


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host.strip("[]") or not port.isdecimal() or not 0 < int(port) <= _LAST_PORT:
        raise TvmExtError(f"Cannot read the address {address!r}. Write it like board:9090.")
    return host.strip("[]"), int(port)


def _stop(process: subprocess.Popen[bytes], pipe: Connection) -> None:
    process.kill()
    process.communicate()
    pipe.close()


class Board:
    """A session with the RPC server at `address`, or with one that a tracker there has as `key`.

    No step takes longer than `timeout` seconds. After a lost connection the session is closed.
    """

    def __init__(self, address: str, key: str | None = None, timeout: float = 120) -> None:
        host, port = parse_address(address)
        if not 0 < timeout < MOST_SECONDS:
            raise TvmExtError(f"The timeout must be from 0 to a million seconds, not {timeout}.")
        self.name = address if key is None else f"{key} through {address}"
        self.timeout = timeout
        self._turn = threading.Lock()
        self.dropped: list[str] = []  # models to unload before the next is loaded
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", rpc_client.__name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        self._pipe = Connection(ours.detach())
        self.close = weakref.finalize(self, _stop, process, self._pipe)
        quick = min(timeout, _CONNECT_SECONDS)
        try:
            self.call("starting TVM's client", rpc_client.start, seconds=_START_SECONDS)
            if key is None:
                self.call("connecting", rpc_client.connect, host, port, seconds=quick, hint=_BUSY)
            else:
                self.call("asking the tracker", rpc_client.find, host, port, key, seconds=quick)
                self.call("waiting for a free board", rpc_client.claim, key)
            self.call("checking its TVM", rpc_client.check_version, hint=rpc_client.SAME_TVM)
            self.arch: str | None = self.call("reading its architecture", rpc_client.architecture)
        except BaseException:
            self.close()
            raise

    @property
    def description(self) -> str:
        return f"{self.arch or 'unknown architecture'} board {self.name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        doing: str,
        function: Callable[[rpc_client.Client, *_Arguments], _Result],
        *arguments: *_Arguments,
        seconds: float | None = None,
        hint: str = "Check that the board is up and its server is running.",
    ) -> _Result:
        """The result of a module-level `function(client, *arguments)` in the child process."""
        seconds = seconds or self.timeout
        with self._turn:
            if not self.close.alive:
                raise TvmExtError(f"The session with {self.name} is closed. Connect again.")
            try:
                self._pipe.send((function, arguments))
                if self._pipe.poll(seconds):
                    outcome, value = self._pipe.recv()
                else:
                    outcome, value = "late", None
            except (EOFError, OSError):
                outcome, value = "lost", "TVM's client stopped"
            except BaseException:
                self.close()  # The answer would be taken for that of the next call.
                raise
        if outcome == "done":
            return value
        if outcome == "refused":
            raise TvmExtError(f"{self.name}: {value}")
        self.close()
        if outcome == "late":
            more = " If it is only slow, raise --timeout." if seconds >= self.timeout else ""
            raise TvmExtError(
                f"No answer from {self.name} in {seconds:g} s while {doing}. {hint}{more}"
            )
        raise TvmExtError(f"Lost {self.name} while {doing} ({value}). {hint}")

    def require_runs(self, cpu: Cpu, features: frozenset[str] | None = None) -> None:
        if reason := mismatch(cpu, self.arch or cpu.arch, features):
            raise TvmExtError(
                f"The model is for {cpu.name}, but the board {self.name} {reason}. "
                "Pass the board's --target; `tvm-ext targets` lists them."
            )

    def load(self, model: Model) -> "RemoteModel":
        """Upload a static model. The result has the same inputs and outputs, and runs there."""
        model = require_static(model, "Running on a board")
        self.require_runs(model.cpu)
        while self.dropped:
            self.call("unloading a model", rpc_client.unload, self.dropped.pop())
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            path = Path(folder) / "model.so"
            model.save(path)
            handle, cpuinfo = self.call("uploading the model", rpc_client.load_ours, path)
        self.require_runs(model.cpu, machine.features_in(cpuinfo, model.cpu.arch))
        manifest = replace(model.manifest, report=Report())
        return RemoteModel(manifest, self, handle, model.needs_tvm_pool)


class RemoteModel(Model):
    """A model that is loaded on a board."""

    def __init__(self, manifest: Manifest, board: Board, handle: str, needs_tvm_pool: bool) -> None:
        super().__init__(manifest, needs_tvm_pool)
        self._board = board
        self._handle = handle
        weakref.finalize(self, board.dropped.append, handle)

    def _request(self, feeds: Feeds) -> rpc_client.Request:
        names = [spec.name for spec in self.inputs]
        inputs = dict(zip([*names, ""], self.arguments(feeds)))
        tvm_threads = self.cpu.threads if self.needs_tvm_pool else None
        return rpc_client.Request(self._handle, tvm_threads, inputs, self.outputs)

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        result = self._board.call("running the model", rpc_client.run, self._request(feeds))
        if isinstance(result, int):
            raise self.failure(result)
        return result

    def time(self, feeds: Feeds, rounds: int = 5, round_seconds: float = 0.2) -> list[float]:
        """The mean seconds of a call in each round, by the board's clock and with no transfers."""
        request = self._request(feeds)
        milliseconds = math.ceil(round_seconds * 1000)
        seconds = self._board.timeout + 2 * round_seconds
        return [
            self._board.call(
                "timing the model", rpc_client.time, request, milliseconds, seconds=seconds
            )
            for _ in range(rounds)
        ]
