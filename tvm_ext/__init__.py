"""Graph repairs and fast CPU kernels for Apache TVM. Importing this package needs no TVM."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import TvmExtError
from .report import explain

if TYPE_CHECKING:
    from .compiler.driver import compile
    from .runtime.base import Model
    from .runtime.model import load

__all__ = ["Model", "TvmExtError", "compile", "explain", "load"]

# These load on first use, as they import NumPy, onnx or TVM.
_HOMES = {
    "compile": "compiler.driver",
    "load": "runtime.model",
    "Model": "runtime.base",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("onnx", "relay", "relax"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
