"""The engines that are timed. Each does its imports, then returns how to build a model."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import TvmExtError

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]

OURS = "tvm-ext"
PLAIN_BUILD = "pipeline"  # ours too, through TVM's own importer, build and executor


@dataclass(frozen=True)
class Job:
    path: Path  # an ONNX file of static shapes, in a temporary folder
    threads: int
    target: str = "host"
    precision: str = "fp32"
    db: Path | None = None

    def compile(self) -> Any:
        from ..compiler.driver import compile

        options: dict[str, Any] = {"precision": self.precision, "db": self.db, "cache": False}
        return compile(self.path, self.target, threads=self.threads, **options)


@dataclass(frozen=True)
class Engine:
    version: str
    build: Callable[[Job], Run]


def ours() -> Engine:
    from ..compiler import driver  # noqa: F401 (imports are no part of the compile time)
    from ..system.installed import tvm

    return Engine(f"TVM {tvm.__version__}", lambda job: job.compile().run)


def ours_saved() -> Engine:
    """For a job whose path is a saved model, as a deployment would load it."""
    from ..runtime.model import load

    return Engine("saved model", lambda job: load(job.path).run)


def tvm_build(with_our_passes: bool) -> Engine:
    from ..system.installed import HOST_NAME, tvm
    from .tvm_build import build

    version = f"{HOST_NAME} {tvm.__version__}"
    return Engine(version, partial(build, with_our_passes=with_our_passes))


def onnxruntime() -> Engine:
    import onnxruntime as ort

    def build(job: Job) -> Run:
        options = ort.SessionOptions()
        options.intra_op_num_threads = job.threads
        session = ort.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
        return partial(session.run, None)

    return Engine(ort.__version__, build)


def import_openvino() -> Any:
    # Importing OpenVINO reports usage to Intel, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise TvmExtError("OpenVINO is not installed: pip install openvino") from error
    return openvino


def openvino(fp32: bool) -> Engine:
    library = import_openvino()

    def build(job: Job) -> Run:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": job.threads}
        if fp32:
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        request = library.Core().compile_model(job.path, "CPU", settings).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())

    return Engine(library.__version__.partition("-")[0], build)


PEERS: dict[str, Callable[[], Engine]] = {
    "stock": partial(tvm_build, with_our_passes=False),
    "onnxruntime": onnxruntime,
    "openvino": partial(openvino, fp32=True),
    "openvino-default": partial(openvino, fp32=False),
    PLAIN_BUILD: partial(tvm_build, with_our_passes=True),
}
DEFAULT_PEERS = ("stock", "onnxruntime", "openvino")
ENGINES = {OURS: ours, "saved": ours_saved, **PEERS}


def parse_peers(text: str) -> tuple[str, ...]:
    return tuple(name for name in map(str.strip, text.split(",")) if name not in ("", "none"))
