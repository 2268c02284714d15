"""The right answer for a model: ONNX Runtime's, with every optimization off."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from ..formats import onnx_file
from ..graph.evaluate import plain_session
from ..graph.query import static_shape

Feeds = Mapping[str, np.ndarray]
Run = Callable[[Feeds], list[Any]]


def run(model: ir.Model | onnx_file.Source, feeds: Feeds) -> list[Any]:
    """The model's outputs, in its order."""
    return run_each(model, [feeds])[0]


def run_each(model: ir.Model | onnx_file.Source, samples: list[Feeds]) -> list[list[Any]]:
    with opened(model) as run_one:
        return [run_one(feeds) for feeds in samples]


@contextmanager
def opened(model: ir.Model | onnx_file.Source) -> Iterator[Run]:
    """A function that runs the model, for when the next inputs depend on the last results."""
    import onnxruntime as ort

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

    def run_one(feeds: Feeds) -> list[Any]:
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


def seeded_inputs(
    model: ir.Model | onnx_file.Source, seed: int = 0, dynamic_size: int = 1
) -> dict[str, np.ndarray]:
    """Normal floats, and integers that are 0 or 1 so that they are valid as indices and masks.

    An integer input that only indexes a table, as token ids do, ranges over that table.
    Unknown dimensions get `dynamic_size`, but a leading one at most 2.
    """
    graph = (model if isinstance(model, ir.Model) else onnx_file.load(model)).graph
    rng = np.random.default_rng(seed)
    feeds = {}
    named: dict[str, int] = {}
    for value in graph.inputs:
        if value.is_initializer():
            continue
        tensor = isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING
        if not tensor or value.dtype is None or value.shape is None:
            raise TvmExtError(f"Cannot make up input {value.name!r}. Give it with --inputs.")
        shape = []
        for axis, dim in enumerate(value.shape):
            size = dynamic_size if axis else min(dynamic_size, 2)
            if not isinstance(dim, int) and dim.value is not None:
                size = named.setdefault(dim.value, size)
            shape.append(dim if isinstance(dim, int) else size)
        data: Any
        if value.dtype.is_floating_point():
            data = rng.standard_normal(shape, np.float32)
        else:
            data = rng.integers(0, _integer_limit(value), shape)
        feeds[str(value.name)] = np.asarray(data).astype(value.dtype.numpy())
    return feeds


def _integer_limit(value: ir.Value) -> int:
    if value.dtype == ir.DataType.BOOL:
        return 2
    if value.dtype in (ir.DataType.UINT8, ir.DataType.INT8):
        return 128
    tables = []
    for node, index in value.uses():
        shape = static_shape(node.inputs[0])
        if node.op_type == "Gather" and index == 1 and shape:
            tables.append(shape[node.attributes.get_int("axis", 0)])
    return max(min(tables, default=2), 1)
