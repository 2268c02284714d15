"""Stage 1: which nodes get a kernel, and which of them share one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from .... import dtypes
from ....graph import Declined, dtype_of, is_op, require, static_shape
from ....graph.limits import MOST_ELEMENTS
from ....graph.query import INTERNAL_DOMAIN, is_constant, is_read
from ....report import Event, record
from ....targets import Cpu
from ...records import Key
from ..formulas import TRANSLATIONS, Formula, Unplaced
from ..internal import CHECK, INTERNAL_OPS
from ..settings import NAME, SelectionSettings
from ..values import result_name
from . import fixed, indexing, layers, movement, recurrence  # noqa: F401 (they fill the table of anchors)
from .anchors import ANCHORS
from .dataflow import Dataflow
from .fusions import Fuser
from .grouping import group_nodes
from .groups import AnchorGroup, Group

MATCHED_OPS = frozenset((*ANCHORS, *TRANSLATIONS))

_SIGNED = (dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64)
_UNSIGNED = (dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64)
_FLOATS = (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32, dtypes.FLOAT64)
TYPES = frozenset(each.numpy for each in (dtypes.BOOL, *_FLOATS, *_SIGNED, *_UNSIGNED))

# The nodes that get a kernel, in order: each anchor with its group, and each other one with None.
MatchedNodes = Mapping[ir.Node, AnchorGroup | None]


@dataclass(frozen=True)
class Matched:
    """All that stage 1 decides."""

    nodes: Sequence[ir.Node]  # that kernels will replace
    groups: Sequence[Group]  # in the order of their last nodes
    dataflow: Dataflow
    # For the tuner: the fusions that a node could be part of, whether or not it is.
    fusions: Mapping[ir.Node, Sequence[Key]]


def match_nodes(graph: ir.Graph, cpu: Cpu) -> MatchedNodes:
    """Try each node alone. The report says why any is left to TVM."""
    matched = {}
    for node in graph:
        if is_op(node, "Identity") and 0 in (static_shape(node.outputs[0]) or ()):
            continue  # An empty output has nothing to compute.
        try:
            matched[node] = _match(node, cpu)
        except Declined as reason:
            record(Event(NAME, node.op_type, result_name(node), "fallback", str(reason)))
    return matched


def match_groups(nodes: MatchedNodes, settings: SelectionSettings) -> Matched:
    dataflow = Dataflow(nodes.keys())
    fuser = Fuser(dataflow, settings)
    computed = {node: anchor for node, anchor in nodes.items() if node not in dataflow.inlined}
    groups = fuser.fuse(group_nodes(computed, dataflow))
    return Matched(list(nodes), groups, dataflow, dict(fuser.keys))


def _match(node: ir.Node, cpu: Cpu) -> AnchorGroup | None:
    domain = INTERNAL_DOMAIN if node.op_type in INTERNAL_OPS else ""
    is_known = node.domain == domain and node.op_type in MATCHED_OPS
    require(is_known, "there is no kernel for this op")
    read = [value for value in node.outputs if is_read(value)]
    require(read or node.op_type == CHECK, "nothing reads it")
    for value in (*node.inputs, *read):
        if value is not None:
            _require_plain_tensor(value)
    if node.op_type in ANCHORS:
        return ANCHORS[node.op_type](node, cpu)
    require(read == [node.outputs[0]], "its further outputs are read")
    Formula(Unplaced()).translate([node])
    return None


def _require_plain_tensor(value: ir.Value) -> None:
    shape = static_shape(value)
    if shape is None:
        raise Declined("a shape is not static")
    # An empty list of settings, such as a Resize's unused scales, is never loaded.
    is_setting = is_constant(value) and len(shape) == 1
    require(math.prod(shape) > 0 or is_setting, "a tensor is empty")
    require(math.prod(shape) <= MOST_ELEMENTS, "a tensor has over 2^31 elements")
    require(dtype_of(value) in TYPES, f"there is no kernel for {dtype_of(value)}")
