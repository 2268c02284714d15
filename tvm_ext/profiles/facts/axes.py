"""Facts about the axes that an op works along."""

from collections.abc import Iterable
from math import prod

import onnx_ir as ir

from ...graph import is_op, rank_of, static_shape
from ...graph.ops import Pad, Reduce, Slice, Trait, attribute_or_default, has_trait, ints_of
from .registry import fact


@fact
def axes(node: ir.Node) -> tuple[int, ...] | None:
    """The axes that the op works along, counted from the end: −1 is the width."""
    count = rank_of(node.inputs[0])
    if not count:
        return None
    found = _working_axes(node)
    return None if found is None else tuple(each % count - count for each in found)


def _working_axes(node: ir.Node) -> Iterable[int] | None:
    if any(has_trait(node, each) for each in (Trait.REDUCES, Trait.SOFTMAX, Trait.FROM_AXIS)):
        return Reduce.of(node).axes
    if is_op(node, "Slice"):
        return Slice.of(node).ranges
    if is_op(node, "Pad"):
        widths = Pad.of(node).widths
        return None if widths is None else [axis for axis, pair in enumerate(widths) if any(pair)]
    if has_trait(node, Trait.RESIZES):
        old, new = static_shape(node.inputs[0]), static_shape(node.outputs[0])
        if old is None or new is None:
            return None
        return [axis for axis, (before, after) in enumerate(zip(old, new)) if before != after]
    if is_op(node, "CumSum"):
        return ints_of(node, "axis", 1)
    axis = attribute_or_default(node, "axis")
    return None if axis is None else [axis]


@fact
def axis_count(node: ir.Node) -> int | None:
    """How many `axes` there are."""
    found = axes(node)
    return None if found is None else len(found)


@fact
def outer_size(node: ir.Node) -> int | None:
    """The product of the axes before the first of `axes`."""
    shape = static_shape(node.inputs[0])
    found = axes(node)
    return prod(shape[: found[0]]) if shape and found else None


@fact
def steps(node: ir.Node) -> tuple[int, ...] | None:
    """A Slice's steps."""
    return ints_of(node, "steps", 4)
