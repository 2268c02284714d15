"""The engines that can be timed, and the job that each is given."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]

OURS = "tvm-ext"
SAVED = "saved"  # ours too, loaded from a file as a deployment would load it
PLAIN_BUILD = "pipeline"  # ours too, through TVM's own importer, build and executor
STOCK = "stock"

# Where each `Engine` is, under engines/.
PEERS = {
    STOCK: "stock:ENGINE",
    "onnxruntime": "onnxruntime:ENGINE",
    "openvino": "openvino:FP32",
    "openvino-default": "openvino:DEFAULT",
    PLAIN_BUILD: "pipeline:ENGINE",
}
_ENGINES = {OURS: "ours:ENGINE", SAVED: "saved:ENGINE", **PEERS}
DEFAULT_PEERS = (STOCK, "onnxruntime", "openvino")


@dataclass(frozen=True)
class Job:
    """A model to build. Only our own engines heed `precision` and `db`."""

    path: Path  # an ONNX file of static shapes in a temporary folder, or for SAVED a saved model
    threads: int
    target: str = "host"
    precision: str = "fp32"
    db: Path | None = None


@dataclass(frozen=True)
class Engine:
    """Something that can build a model and run it."""

    version: str
    build: Callable[[Job], Run]


def import_engine(name: str) -> Engine:
    """The engine of this name, with its libraries loaded and no other engine's."""
    return pkgutil.resolve_name(f"{__package__}.engines.{_ENGINES[name]}")


def parse_peers(text: str) -> tuple[str, ...]:
    return tuple(name for name in map(str.strip, text.split(",")) if name not in ("", "none"))
