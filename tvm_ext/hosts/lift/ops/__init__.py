"""What Relay's and Relax's operators mean in ONNX, one file a family.

A call means what a stock build computes, which is not always what its attributes say. They decide
only where the host cannot build the call at all.
"""

from ..call import LIFTS
from . import (  # noqa: F401 (they fill LIFTS)
    elementwise,
    indexing,
    integers,
    lookups,
    norms,
    products,
    reductions,
    sampling,
    sequences,
    shapes,
    windows,
)

__all__ = ["LIFTS"]
