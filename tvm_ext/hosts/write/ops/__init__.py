"""ONNX ops in Relay or Relax, one file a family. The host's importer converts all others.

An op is listed because it is common and the importer is slow, because the importer is wrong for
it, or so that it lifts to the same node again.
"""

from ..builder import WRITES
from . import (  # noqa: F401 (they fill WRITES)
    elementwise,
    lookups,
    movement,
    products,
    reductions,
    sampling,
    sequences,
    windows,
)

__all__ = ["WRITES"]
