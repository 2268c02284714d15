"""Maps a graph onto kernels, in three stages. Only the last changes the graph.

1. `match` decides which nodes share a kernel, and gives immutable groups.
2. `layout` decides where each tensor lies in memory, and gives jobs on those views.
3. `emit` picks each job's algorithm and tiles, packs its weights, and adds its kernel.
"""

from functools import partial

import onnx_ir as ir

from ...errors import TvmExtError, suggest
from ...graph import GraphPass, is_op, opset_of
from ...graph.kernel_call import KERNEL_DOMAIN
from ...targets import Cpu
from ..records import Records, RecordsLike, load_records
from . import decompose
from .emit import emit
from .internal import INTERNAL_OPS
from .layout import lay_out
from .match import MATCHED_OPS, TYPES, match_groups, match_nodes
from .settings import NAME, PRECISIONS, Precision, SelectionSettings

__all__ = ["OP_TYPES", "PRECISIONS", "TYPES", "Precision", "select_kernels"]

# The standard ops of which some nodes get a kernel, as they are or once they are decomposed.
OP_TYPES = MATCHED_OPS.difference(INTERNAL_OPS) | decompose.OP_TYPES
_LEAST_OPSET = 18


def select_kernels(
    cpu: Cpu, precision: Precision = "fp32", choices: RecordsLike | None = None
) -> GraphPass:
    """The pass that replaces every node it can by kernels. `choices` are tuning records."""
    if precision not in PRECISIONS:
        raise TvmExtError(f"Unknown precision {precision!r}. {suggest(precision, PRECISIONS)}")
    records = Records() if choices is None else load_records(choices, cpu)
    return GraphPass(NAME, partial(_select, settings=SelectionSettings(cpu, precision, records)))


def _select(graph: ir.Graph, settings: SelectionSettings) -> bool:
    assert opset_of(graph) >= _LEAST_OPSET, "normalize the model first"
    if any(node.domain == KERNEL_DOMAIN for node in graph):
        return False
    changed = decompose.decompose(graph)
    nodes = match_nodes(graph, settings.cpu)
    # With nothing to compute, a reshape is best left as it is.
    if all(is_op(node, "Reshape") for node in nodes):
        return changed
    matched = match_groups(nodes, settings)
    jobs = lay_out(matched, settings.cpu)
    emit(graph, jobs, matched, settings)
    return True
