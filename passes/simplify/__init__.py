"""The target-independent passes, and the rules that each one runs."""

from collections.abc import Iterable
from functools import partial

import onnx_ir as ir

from tvm_ext.graph import GraphPass, Rule, rule_pass
from tvm_ext.graph.rules import rewrite

from ..reassociate_constants import REASSOCIATE_CONSTANTS
from ..reassociate_constants.bias import attach_bias
from . import absorption, dynamic_shapes, folding, layout, no_ops
from .common_subexpressions import Seen, merge_duplicates


def _rewrite_and_merge(graph: ir.Graph, name: str, rules: tuple[Rule, ...]) -> bool:
    """Apply the rules and merge duplicates in turn. Merging needs a sweep of its own, in order."""
    changed = rewrite(graph, name, rules)
    while rewrite(graph, name, [merge_duplicates.bind(seen=Seen())]):
        changed = True
        if not rewrite(graph, name, rules):
            break
    return changed


def _merging_pass(name: str, rules: Iterable[Rule]) -> GraphPass:
    listed = tuple(rules)
    run = partial(_rewrite_and_merge, name=name, rules=listed)
    return GraphPass(name, run, (*listed, merge_duplicates))


_TIDYING = (*no_ops.RULES, *layout.RULES)

# Tidying comes along with folding because each uncovers work for the other.
FOLD_CONSTANTS = _merging_pass(
    "FoldConstants", (*folding.RULES, *dynamic_shapes.RULES, *_TIDYING, *absorption.PADDING_RULES)
)
FUSE_OPERATORS = _merging_pass("FuseOperators", (*_TIDYING, *absorption.PADDING_RULES, attach_bias))
FLATTEN_PRODUCTS = rule_pass("FlattenProducts", (absorption.flatten_product, *_TIDYING))
SIMPLIFY = (FOLD_CONSTANTS, REASSOCIATE_CONSTANTS, FUSE_OPERATORS)
