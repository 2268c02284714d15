"""What makes a run fail. Kernels stay inside their tensors whatever they are given, and a check
beside each one says whether its result means anything.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ....errors import TvmExtError
from ....graph import Editor, Rule, attribute, constant, is_op, producer, rule, static_shape
from ....graph.arrays import Array, operands
from ....graph.ops import Clip, Recurrence, Trait, axis_of, ops_with
from ....graph.query import describe, is_read
from ..internal import check

# Where an operand is wrong, and what the node then has. None if nothing can be.
_Finding = tuple[Array, str] | None
_FINDERS: dict[str, Callable[..., _Finding]] = {}


def _checks(*op_types: str) -> Callable[[Callable[..., _Finding]], Callable[..., _Finding]]:
    def register(finder: Callable[..., _Finding]) -> Callable[..., _Finding]:
        _FINDERS.update(dict.fromkeys(op_types, finder))
        return finder

    return register


def _outside(x: Array, low: int, high: int) -> Array:
    return (x < low) | (x > high)


@_checks("Gather", "GatherElements", "ScatterElements")
def _index(node: ir.Node, x: Array, indices: Array, *_: Array) -> _Finding:
    size = x.shape[axis_of(node)]
    if _is_confined(indices.value, size):
        return None
    return _outside(indices, -size, size - 1), f"an index outside its axis of {size}"


def _is_confined(indices: ir.Value, size: int) -> bool:
    """Whether the indices come clipped or wrapped, as those of a host's `take` do."""
    source = producer(indices, "Clip", "Mod")
    if source is None:
        return False
    if is_op(source, "Mod"):
        divisor = constant(source.inputs[1])
        return divisor is not None and bool((np.abs(divisor) <= size).all())
    clip = Clip.of(source)
    return clip.low is not None and clip.high is not None and -size <= clip.low <= clip.high < size


@_checks("GatherND", "ScatterND")
def _coordinates(node: ir.Node, x: Array, indices: Array, *_: Array) -> _Finding:
    sizes = np.array(
        x.shape[attribute(node, "batch_dims", 0) :][: indices.shape[-1]], indices.dtype
    )
    return (indices < -sizes) | (indices >= sizes), f"an index outside its axes of {sizes.tolist()}"


@_checks("MaxUnpool")
def _unpooled(node: ir.Node, x: Array, indices: Array, *_: Array) -> _Finding:
    shape = static_shape(node.outputs[0])
    if shape is None:
        return None
    size = math.prod(shape)
    return _outside(indices, 0, size - 1), f"an index outside its result of {size}"


@_checks("Div", "Mod")
def _divisor(node: ir.Node, x: Array, y: Array) -> _Finding:
    return None if y.is_float else (y.equals(0), "an integer division by zero")


@_checks(*ops_with(Trait.RECURRENT))
def _sequence_lengths(node: ir.Node, x: Array, *others: Array | None) -> _Finding:
    lengths = others[3] if len(others) > 3 else None
    return None if lengths is None else _lengths(lengths, x.shape[Recurrence.of(node).time_axis])


@_checks("ReverseSequence")
def _reversed_lengths(node: ir.Node, x: Array, lengths: Array) -> _Finding:
    return _lengths(lengths, x.shape[attribute(node, "time_axis", 0)])


def _lengths(lengths: Array, most: int) -> _Finding:
    return _outside(lengths, 0, most), f"a sequence length outside 0 to {most}"


@_checks("RoiAlign")
def _aligned_boxes(node: ir.Node, x: Array, boxes: Array, owners: Array) -> _Finding:
    return _outside(owners, 0, x.shape[0] - 1), f"a box outside its batch of {x.shape[0]}"


@_checks("MaxRoiPool")
def _pooled_boxes(node: ir.Node, x: Array, boxes: Array) -> _Finding:
    owners = boxes.part(1, 0, 1).wide()
    return ~((owners > -1) & (owners < x.shape[0])), f"a box outside its batch of {x.shape[0]}"


@rule(*_FINDERS)
def add_check(node: ir.Node, edit: Editor) -> None:
    """an op with indices, lengths or an integer divisor  →  the same, and a check of them"""
    arrays = operands(node, edit)
    if arrays is None or not any(map(is_read, node.outputs)):
        return
    finding = _FINDERS[node.op_type](node, *arrays)
    if finding is None or not finding[0].size:
        return
    is_wrong, what = finding
    message = f"{describe(node)} has {what}."
    if is_wrong.data is None:
        edit.keep(check(is_wrong, message).value)
    elif is_wrong.data.any():
        raise TvmExtError(f"{message} Check the input shapes against those it was exported for.")


def rules_for(node: ir.Node) -> list[Rule]:
    return [add_check] if is_op(node, *_FINDERS) else []
