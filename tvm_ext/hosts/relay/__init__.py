"""TVM with Relay: 0.19 and older."""

from . import adapter, backend

__all__ = ["adapter", "backend"]
