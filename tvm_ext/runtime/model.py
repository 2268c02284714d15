"""Opening saved models."""

import numpy as np

from ..report import Event, Report
from ..system.files import PathLike
from ..targets import Cpu
from . import container
from .base import Model, TensorSpec, require_runs_here
from .static import StaticModel

__all__ = ["Model", "is_saved_model", "load", "read"]


def is_saved_model(path: PathLike) -> bool:
    return container.looks_saved(path)


def read(path: PathLike) -> Model:
    """Open a saved model for any target, to send it to a board or an emulator."""
    header, sections = container.read(path)
    cpu = Cpu.from_json(header["cpu"])
    inputs, outputs = (
        [
            TensorSpec(name, None if shape is None else tuple(shape), np.dtype(dtype))
            for name, shape, dtype in header[side]
        ]
        for side in ("inputs", "outputs")
    )
    report = Report([Event(**event) for event in header["events"]])
    parts = (cpu, inputs, outputs, report, header["details"], sections)
    if header["kind"] == "vm":
        from .vm import VmModel

        return VmModel.restore(*parts[:-1], {name: bytes(view) for name, view in sections.items()})
    return StaticModel.restore(*parts)


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` wrote. It holds machine code: load only what you trust."""
    model = read(path)
    require_runs_here(model.cpu, str(path))
    return model
