"""Graph repairs and fast CPU kernels for Apache TVM. Importing this package needs no TVM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import TvmExtError

if TYPE_CHECKING:
    from .compiler import compile
    from .graph import explain
    from .runtime.model import Model, load

__all__ = ["Model", "TvmExtError", "compile", "explain", "load"]

_HOMES = {
    "compile": "compiler",
    "explain": "graph",
    "load": "runtime.model",
    "Model": "runtime.model",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("onnx", "relay", "relax"):
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
