"""Today's TVM, with Relax."""

from . import adapter, backend

__all__ = ["adapter", "backend"]
