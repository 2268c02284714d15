"""The target-independent passes, and the rules that each one runs."""

from collections.abc import Iterable
from functools import partial

import onnx_ir as ir

from tvm_ext.graph import GraphPass, Rule
from tvm_ext.graph.rules import rewrite

from . import folding, reassociate
from .duplicates import Seen, merge_duplicates


def _rewrite_and_merge(graph: ir.Graph, name: str, rules: tuple[Rule, ...]) -> bool:
    """Merging needs a sweep of its own, in order, and may leave more for the rules to do."""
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


FOLD_CONSTANTS = _merging_pass("FoldConstants", folding.RULES)
REASSOCIATE_CONSTANTS = GraphPass(
    "ReassociateConstants",
    partial(rewrite, name="ReassociateConstants", rules=reassociate.RULES, far_sighted=True),
    reassociate.RULES,
)
SIMPLIFY = (FOLD_CONSTANTS, REASSOCIATE_CONSTANTS)
