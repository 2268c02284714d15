"""Before matching: checks for what can go wrong as a model runs, and rewrites that turn ops with
no kernel of their own into ops that have one, or that round less.
"""

import onnx_ir as ir

from ....graph.rules import rewrite, sweep
from ..settings import NAME
from . import (
    checks,
    constants,
    fourier,
    indexing,
    ngrams,
    norms,
    phases,
    pools,
    products,
    quantization,
    randomness,
    resizing,
    sampling,
)

RULES = (
    *constants.RULES,
    *fourier.RULES,
    *indexing.RULES,
    *ngrams.RULES,
    *norms.RULES,
    *phases.RULES,
    *pools.RULES,
    *products.RULES,
    *quantization.RULES,
    *randomness.RULES,
    *resizing.RULES,
    *sampling.RULES,
)
OP_TYPES = frozenset(op_type for each in RULES for op_type in each.op_types)


def decompose(graph: ir.Graph) -> bool:
    """Says whether anything changed. Checks come first, so that they name the model's own nodes."""
    checked = sweep(graph, NAME, checks.rules_for)
    return rewrite(graph, NAME, RULES) or checked
