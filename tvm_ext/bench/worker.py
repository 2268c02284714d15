"""One engine in a process of its own, so that its threads, affinity and memory are its alone.

A process can also be ended when a build takes too long, and may crash without ending the run.
"""

import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar, TypeVarTuple

import numpy as np

from ..errors import TvmExtError
from .peers import Feeds, Job, import_engine

_WARM_UP_SHARE = 0.2
_IDLE_POLL_SECONDS = 0.01
_IDLE_POLLS = 200
_IDLE_SHARE = 0.1  # of one CPU
_LONGEST_QUOTE = 200

_Arguments = TypeVarTuple("_Arguments")
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Built:
    """An engine's version, the time of its build, and the outputs of its first call."""

    version: str
    seconds: float
    outputs: list[np.ndarray]


class Worker:
    """The caller's side. Each method raises TvmExtError if the engine fails, dies or is late."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        near, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                # -P keeps the caller's folder, which may hold an onnx.py, off the module path.
                [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve({far.fileno()})"],
                pass_fds=[far.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        self._connection = Connection(near.detach())

    def build(self, engine: str, job: Job, feeds: Feeds) -> Built:
        return self._ask(self._timeout, _Server.build, engine, job, feeds)

    def time(self, seconds: float) -> float:
        """The median seconds of a call, over a round of this length."""
        return self._ask(self._timeout + 2 * seconds, _Server.time, seconds)

    def peak_bytes(self) -> int | None:
        """The most resident memory so far, where the system says."""
        status = Path(f"/proc/{self._process.pid}/status")
        found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
        return int(found[1]) * 1024 if found else None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def _ask(
        self,
        timeout: float,
        method: Callable[["_Server", *_Arguments], _Answer],
        *arguments: *_Arguments,
    ) -> _Answer:
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(timeout):
                self._process.kill()
                raise TvmExtError(f"no result within {timeout:g} s; raise --timeout to wait longer")
            answer = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise TvmExtError(f"its process ended with status {status}. {last}".strip()) from None
        if isinstance(answer, TvmExtError):
            raise answer
        return answer


class _Server:
    """The process's own side."""

    def build(self, name: str, job: Job, feeds: Feeds) -> Built:
        engine = import_engine(name)
        start = time.perf_counter()
        self._run = engine.build(job)
        self._feeds = feeds
        # Some engines finish compiling in their first call, so it is timed and a second deducted.
        outputs = [np.array(output) for output in self._run(feeds)]
        seconds = time.perf_counter() - start
        self._latest = self._calls(0)[0]
        return Built(engine.version, max(seconds - self._latest, 0), outputs)

    def time(self, seconds: float) -> float:
        if self._latest < seconds:
            self._calls(seconds * _WARM_UP_SHARE)
        self._latest = statistics.median(self._calls(seconds))
        return self._latest

    def _calls(self, seconds: float) -> list[float]:
        """The time of each call in so many seconds, and of one at least."""
        run, feeds, clock = self._run, self._feeds, time.perf_counter
        stamps = [clock()]
        end = stamps[0] + seconds
        while stamps[-1] <= end:
            run(feeds)
            stamps.append(clock())
        return np.diff(stamps).tolist()


def _wait_until_idle() -> None:
    """Wait for thread pools to stop spinning, which would slow the next engine's round."""
    for _ in range(_IDLE_POLLS):
        used = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - used < _IDLE_SHARE * _IDLE_POLL_SECONDS:
            return


def serve(descriptor: int) -> None:
    """Answer a Worker on this socket, until it ends the process."""
    connection = Connection(descriptor)
    server = _Server()
    while True:
        method, arguments = connection.recv()
        try:
            answer = method(server, *arguments)
        except TvmExtError as error:
            answer = TvmExtError(str(error))
        except Exception as error:  # The engines' errors share no base class.
            last = str(error).strip().rpartition("\n")[2].strip()
            answer = TvmExtError(f"{type(error).__name__}: {last[:_LONGEST_QUOTE]}")
        _wait_until_idle()
        connection.send(answer)
