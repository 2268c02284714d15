"""Opening saved models."""

from ..system.files import PathLike
from . import container
from .base import Contents, Model, require_runs_here
from .manifest import Manifest
from .static import StaticModel


def read(path: PathLike) -> Model:
    """Open a saved model for any target, to send it to a board or an emulator."""
    header, sections = container.read(path)
    manifest = Manifest.from_json(header)
    contents = Contents(header["details"], sections)
    if header["kind"] == StaticModel.kind:
        return StaticModel.restore(manifest, contents)
    from .vm import VmModel  # It needs TVM, which static models run without.

    return VmModel.restore(manifest, contents)


def load(path: PathLike) -> Model:
    """Open a model that `Model.save` wrote. It holds machine code: load only what you trust."""
    model = read(path)
    require_runs_here(model.cpu, str(path))
    return model
