"""Merges constant arithmetic, and folds it into the weights beside it.

Every rule lowers the number of arithmetic ops, counting a bias as one and a BatchNormalization as
two, or moves a constant into a bias. None makes a constant larger than the largest it replaces.
"""

from .branches import absorb_scale, factor_out_scale, gather_addends, hoist_scale_from_product
from .chains import fold_into_consumer, fold_into_producer, merge_chain

RULES = (
    fold_into_producer,
    merge_chain,
    fold_into_consumer,
    absorb_scale,
    gather_addends,
    factor_out_scale,
    hoist_scale_from_product,
)
