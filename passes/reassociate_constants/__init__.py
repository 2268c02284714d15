"""Merges constant arithmetic, and folds it into the weights beside it.

Every rule lowers the number of arithmetic ops, counting a bias as one and a BatchNormalization as
two, or moves a constant into a bias. None makes a constant larger than the largest it replaces.
"""

from functools import partial

from tvm_ext.graph import GraphPass
from tvm_ext.graph.rules import rewrite

from .bias import attach_bias
from .branches import absorb_scale, factor_out_scale, gather_addends, hoist_scale_from_product
from .chains import fold_into_consumer, fold_into_producer, merge_chain

_NAME = "ReassociateConstants"
_RULES = (
    fold_into_producer,
    merge_chain,
    fold_into_consumer,
    absorb_scale,
    gather_addends,
    factor_out_scale,
    hoist_scale_from_product,
    attach_bias,
)
REASSOCIATE_CONSTANTS = GraphPass(
    _NAME, partial(rewrite, name=_NAME, rules=_RULES, far_sighted=True), _RULES
)
