"""Our build and stock TVM's on a board, to be timed there."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from ..errors import TvmExtError
from ..runtime.manifest import Manifest, TensorSpec
from ..runtime.rpc.board import Board, RemoteModel
from ..runtime.rpc.client import Client, Request, gist
from ..targets import Cpu, resolve, toolchain
from . import tvm_build
from .engines.ours import compile_job
from .peers import OURS, Feeds, Job
from .worker import Built


class BoardWorker:
    """A Worker's methods, for an engine that runs on a board."""

    def __init__(self, board: Board) -> None:
        self._board = board

    def build(self, engine: str, job: Job, feeds: Feeds) -> Built:
        start = time.perf_counter()
        if engine == OURS:
            self._model = self._board.load(compile_job(job))
        else:
            cpu = resolve(job.target, job.threads)
            self._model = load_stock(self._board, onnx.load(job.path), cpu)
        self._feeds = feeds
        return Built("", time.perf_counter() - start, self._model.run(feeds))

    def time(self, seconds: float) -> float:
        return self._model.time(self._feeds, rounds=1, round_seconds=seconds)[0]

    def peak_bytes(self) -> None:
        return None

    def close(self) -> None:
        """Does nothing: the board frees its models when the session ends."""


def load_stock(board: Board, source: onnx.ModelProto, cpu: Cpu) -> RemoteModel:
    """Build a model of static shapes with none of our passes or kernels, and load it."""
    board.require_runs(cpu)
    inputs, outputs = tvm_build.interface(source)
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        library = Path(folder) / "model.so"

        def link(output: str, objects: list[str], **_: object) -> None:
            toolchain.link_shared(cpu, Path(folder), objects).rename(output)

        try:
            built = tvm_build.build_stock(source, cpu.tvm_target())
            built.export_library(str(library), fcompile=link)
        except TvmExtError:
            raise
        except Exception as error:  # TVM's importers raise errors of every kind.
            raise TvmExtError(f"Stock TVM cannot build the model: {gist(error)}") from error
        handle = board.call("uploading stock TVM's build", _load, library, inputs)
    return RemoteModel(Manifest(cpu, inputs, outputs), board, handle, needs_tvm_pool=True)


class _LoadedStock:
    """Stock TVM's build on the board, as the RPC client's process holds it."""

    def __init__(self, executor: tvm_build.Executor) -> None:
        self._executor = executor

    def run(self, request: Request) -> list[np.ndarray]:
        return self._executor.run_remotely(request.inputs)

    def time(self, request: Request, milliseconds: int) -> float:
        return self._executor.time(request.inputs, milliseconds)


def _load(client: Client, library: Path, inputs: Sequence[TensorSpec]) -> str:
    handle, module = client.upload(library)
    client.loaded[handle] = _LoadedStock(tvm_build.executor(module, client.session.cpu(), inputs))
    return handle
