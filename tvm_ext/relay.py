"""tvm-ext's passes for Relay modules."""

from .compiler.tvm_passes import (
    DuplicateProducers,
    InsertReshapes,
    ReassociateConstants,
    Rebatch,
    check,
    pipeline,
    simplify,
    tvm_pass,
)
from .report import explain
from .system.installed import require_host

__all__ = [
    "DuplicateProducers",
    "InsertReshapes",
    "ReassociateConstants",
    "Rebatch",
    "check",
    "explain",
    "pipeline",
    "simplify",
    "tvm_pass",
]

require_host("relay")
