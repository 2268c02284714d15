"""Exact rewrites that fit a graph to a vendor's profile."""

from tvm_ext.graph import GraphPass
from tvm_ext.profiles import ProfileLike, load

from .duplicate_producers import DEFAULT_MAX_COST, duplicate_producers
from .insert_reshapes import insert_reshapes
from .legalize import legalize


def repair(profile: ProfileLike, max_cost: float | None = DEFAULT_MAX_COST) -> list[GraphPass]:
    """The passes that fit a graph to a profile: its limits first, then its quirks.

    Run them last, since a simplifier would undo them.
    """
    chosen = load(profile)
    return [legalize(chosen), duplicate_producers(chosen, max_cost), insert_reshapes(chosen)]
