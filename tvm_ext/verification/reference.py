"""The right answer for a model: ONNX Runtime's, with every optimization off."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from ..formats import onnx_file
from ..graph.evaluate import plain_session
from .inputs import Data, NamedData

# A model that is ready to run, from its inputs by name to its outputs in order.
Run = Callable[[NamedData], Sequence[Data]]


class Unverifiable(Exception):
    """There is no right answer to compare with. The message says why."""


def run(model: ir.Model | onnx_file.Source, feeds: NamedData) -> Sequence[Data]:
    """The model's outputs, in its order."""
    with opened(model) as run_once:
        return run_once(feeds)


@contextmanager
def opened(model: ir.Model | onnx_file.Source) -> Iterator[Run]:
    """A function that runs the model, loaded once for many samples."""
    import onnxruntime as ort  # Slow to load and large, and not needed with verification off.

    if isinstance(model, ir.Model):
        # Through a file, which holds any size and spares protobuf's copies.
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            onnx_file.save(model, Path(folder) / "model.onnx")
            with opened(Path(folder) / "model.onnx") as run_file:
                yield run_file
        return
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else os.fspath(model)
    options = plain_session()
    options.add_session_config_entry("session.disable_prepacking", "1")
    with _as_our_error():
        ort.set_seed(0)
        session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])

    def run_one(feeds: NamedData) -> Sequence[Data]:
        with _as_our_error():
            return session.run(None, dict(feeds))

    try:
        yield run_one
    finally:
        # The caller's name for `run_one` outlives its block, and must not keep the weights.
        session = None


@contextmanager
def _as_our_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no base class.
        cause = " ".join(str(error).split())
        raise TvmExtError(f"ONNX Runtime cannot run the model: {cause}") from error
