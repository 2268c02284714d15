"""Graph repairs and fast CPU kernels for Apache TVM. Importing this package needs no TVM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import TvmExtError

if TYPE_CHECKING:
    from .compiler.driver import compile
    from .report import explain
    from .runtime.base import Model
    from .runtime.model import load

__all__ = ["Model", "TvmExtError", "compile", "explain", "load"]

_HOMES = {
    "compile": "compiler.driver",
    "explain": "report",
    "load": "runtime.model",
    "Model": "runtime.base",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("onnx", "relay", "relax"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
