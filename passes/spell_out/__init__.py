"""Ops that stand for several standard ones. `compile` spells them out as it reads an ONNX model."""

import onnx_ir as ir

from tvm_ext.graph import GraphPass, Rule
from tvm_ext.graph.query import full_op_type
from tvm_ext.graph.rules import rewrite

from ..simplify import folding
from . import (
    attention,
    fused_attention,
    fused_layers,
    fused_norms,
    grouped_attention,
    rotary,
    sequences,
)
from .softmax import unflatten_softmax

NAME = "SpellOut"
RULES: tuple[Rule, ...] = (
    *attention.RULES,
    *rotary.RULES,
    *fused_attention.RULES,
    *grouped_attention.RULES,
    *fused_norms.RULES,
    *fused_layers.RULES,
    *sequences.RULES,
)
OP_TYPES = frozenset(op_type for each in RULES for op_type in each.op_types)


def _spell_out(graph: ir.Graph) -> bool:
    if OP_TYPES.isdisjoint(map(full_op_type, graph.all_nodes())):
        return False
    # These rules need static shapes, and each one's results may let more shapes be folded.
    return rewrite(graph, NAME, (*RULES, *folding.RULES, unflatten_softmax))


SPELL_OUT = GraphPass(NAME, _spell_out, (*RULES, unflatten_softmax))
