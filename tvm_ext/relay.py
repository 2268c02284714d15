"""tvm-ext's passes for Relay modules."""

from .compiler.tvm_passes import *  # noqa: F403
from .compiler.tvm_passes import __all__ as _passes
from .report import explain
from .system.installed import require_host

require_host("relay")

__all__ = [*_passes, "explain"]
