"""tvm-ext's passes for Relax modules."""

from .compat import require_host
from .graph import explain
from .tvm_passes import *  # noqa: F403
from .tvm_passes import __all__ as _passes

require_host("relax")

__all__ = [*_passes, "explain"]
