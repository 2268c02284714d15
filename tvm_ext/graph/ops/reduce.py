"""The axes over which an op takes a sum, an extreme or another statistic."""

from dataclasses import dataclass

import onnx_ir as ir

from ..query import attribute, rank_of
from .settings import axis_of, ints_of, is_flattening_softmax
from .traits import Trait, has_trait
from .window import SPATIAL_START

_MEAN_VARIANCE_AXES = (0, 2, 3)


@dataclass(frozen=True, slots=True)
class Reduce:
    """A Reduce op, a global pool, an ArgMax, a Softmax or a normalization, and their like."""

    # Ascending and not negative. None if they, or the input's rank, are unknown.
    axes: tuple[int, ...] | None
    keepdims: bool
    # The `axes` attribute or input as it is written: empty if absent, None if it is computed.
    stated_axes: tuple[int, ...] | None = ()
    # Whether it is told to reduce no axis. This needs no rank.
    is_idle: bool = False

    @staticmethod
    def of(node: ir.Node) -> "Reduce":
        rank = rank_of(node.inputs[0])
        keepdims = bool(attribute(node, "keepdims", 1))
        stated: tuple[int, ...] | None
        if node.op_type == "MeanVarianceNormalization":
            stated = tuple(attribute(node, "axes", _MEAN_VARIANCE_AXES))
        elif has_trait(node, Trait.REDUCES) and not has_trait(node, Trait.SPANS_IMAGE):
            stated = ints_of(node, "axes", 1)
        else:
            return Reduce(None if rank is None else _implied_axes(node, rank), keepdims)
        is_idle = stated == () and bool(attribute(node, "noop_with_empty_axes"))
        axes: tuple[int, ...] | None
        if rank == 0:
            axes = ()
        elif rank is None or stated is None:
            axes = None
        elif stated or is_idle:
            axes = tuple(sorted({axis % rank for axis in stated}))
        else:
            axes = tuple(range(rank))
        return Reduce(axes, keepdims, stated, is_idle)


def _implied_axes(node: ir.Node, rank: int) -> tuple[int, ...]:
    """The axes of an op that names one axis, or none."""
    if rank == 0 or has_trait(node, Trait.SPANS_IMAGE):
        return tuple(range(SPATIAL_START, rank))
    first = axis_of(node) % rank
    if has_trait(node, Trait.FROM_AXIS) or is_flattening_softmax(node):
        return tuple(range(first, rank))
    return (first,)
