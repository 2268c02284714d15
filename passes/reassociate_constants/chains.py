"""Rules on a chain: steps and movements in a row, each read only by the next."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, producer, require, rule, sole_consumer
from tvm_ext.graph.ops import Trait, ops_with
from tvm_ext.graph.query import is_constant

from .affine import (
    LARGEST_OFFSET,
    STEP_OPS,
    Affine,
    is_half,
    largest_mean,
    largest_of,
    maybe_step,
    precision,
    require_fits,
    step_of,
)
from .linear import Linear, along, linear_of
from .movement import carry, is_movement, replay
from .readers import require_no_pole, require_tolerant_readers

# Each step is carried across every movement before it, so an open-ended run would be quadratic.
_MOST_MOVEMENTS = 8
# The mean of 8-bit pixels.
_LARGEST_INPUT_OFFSET = 256
_MOST_COLOURS = 4
# A sum rounds every term, so it loses about this much more to a mean than one addition does.
_SUM_ROUNDINGS = 4
# A bias stays this many times below the size at which a term of 1 would be rounded away.
_BIAS_HEADROOM = 16


class Chain(NamedTuple):
    """Nodes in a row, which compute `end` as one affine map and some movements."""

    affine: Affine
    movements: tuple[ir.Node, ...]
    end: ir.Value
    cost: int  # of the nodes as they stand
    adds_later: bool = False  # whether a step after the first has an addend


def next_node(value: ir.Value, edit: Editor) -> ir.Node | None:
    reader = sole_consumer(value)
    return reader if reader is not None and reader.graph is edit.graph else None


def _extend(chain: Chain, edit: Editor, sink: bool, budget: int = 0) -> Iterator[Chain]:
    """The chain with one more node each time, until it ends or a node cannot join and it declines.

    The affine map applies after the movements if `sink`, and otherwise before them.
    """
    while (node := next_node(chain.end, edit)) is not None:
        affine, movements, _, cost, adds_later = chain
        if is_movement(node) and len(movements) < _MOST_MOVEMENTS:
            affine = carry(affine, node, forward=True, budget=budget) if sink else affine
            chain = Chain(affine, (*movements, node), node.outputs[0], cost, adds_later)
        elif step := step_of(node):
            after = step.affine
            if not sink:
                for movement in reversed(movements):
                    after = carry(after, movement, forward=False, budget=affine.size)
            adds_later = adds_later or after.shift is not None
            cost += step.cost
            chain = Chain(affine.then(after), movements, node.outputs[0], cost, adds_later)
        else:
            return
        yield chain


@rule(*STEP_OPS)
def merge_chain(node: ir.Node, edit: Editor) -> None:
    """((x + a)·b − c) / d …  →  x·s + t, across reshapes and transposes"""
    step = step_of(node)
    if step is None:
        return
    start = Chain(step.affine, (), node.outputs[0], step.cost)
    obstacle = None
    for sink in (False, True):
        best = start
        saving = start.cost - start.affine.cost
        try:
            for chain in _extend(start, edit, sink):
                # (x − m)·a·b is as short, and exact near m, if only the scales merge.
                if step.affine.scale is None and chain.affine.cost == 2 and not chain.adds_later:
                    continue
                if chain.cost - chain.affine.cost > saving:
                    require_tolerant_readers(chain.end, chain.affine.moved)
                    best = chain
                    saving = chain.cost - chain.affine.cost
        except Declined as reason:
            obstacle = obstacle or reason
        if saving:
            if sink:
                result = best.affine.emit(replay(step.x, best.movements, edit), edit)
            else:
                result = replay(best.affine.emit(step.x, edit), best.movements, edit)
            return _replace_end(best, result, edit)
        if obstacle is None:
            return
    if obstacle is not None:
        raise obstacle


@rule(*ops_with(Trait.LINEAR))
def fold_into_producer(node: ir.Node, edit: Editor) -> None:
    """(W∗x + b)·s + t  →  (s·W)∗x + (s·b + t)"""
    reader = next_node(node.outputs[0], edit)
    if reader is None or not (reader.op_type in STEP_OPS or is_movement(reader)):
        return
    linear = linear_of(node)
    if linear is None:
        return
    best = start = Chain(linear.bias, (), node.outputs[0], linear.bias.cost)
    saving = 0
    try:
        for chain in _extend(start, edit, sink=False):
            scale, shift = chain.affine.scale, chain.affine.shift
            if scale is not None:
                linear.require_scalable(scale, linear.output_axis)
            cost_after = 0 if shift is None else 1
            if chain.cost - cost_after > saving:
                require_tolerant_readers(chain.end)
                require_plain_bias(chain.affine)
                # The sum is rounded at the size of its addends anyway, so no later scale matters.
                if chain.affine.moved:
                    require_no_pole(chain.end)
                best = chain
                saving = chain.cost - cost_after
    except Declined:
        if not saving:
            raise
    if saving:
        result = linear.emit(linear.x, edit, best.affine)
        _replace_end(best, replay(result, best.movements, edit), edit)


def require_plain_bias(affine: Affine) -> None:
    """Decline a huge bias. A kernel may add it first, and it would round every partial sum."""
    if affine.shift is not None:
        limit = precision(affine.dtype).large_addend ** 2 / _BIAS_HEADROOM
        require(np.abs(affine.shift).max() < limit, "the addend is too large to be a bias")


@rule(*STEP_OPS)
def fold_into_consumer(node: ir.Node, edit: Editor) -> None:
    """W∗(x·s + t) + b  →  (W·s)∗x + (W∗t + b); with padding, (W·s)∗(x + t/s) + b"""
    linear = _linear_after(node.outputs[0], edit)
    step = None if linear is None else step_of(node)
    if linear is None or step is None or not is_constant(linear.weights):
        return
    start = Chain(step.affine, (), node.outputs[0], step.cost)
    chain = [start, *_extend(start, edit, sink=True, budget=linear.inputs)][-1]
    if chain.end is not linear.x:
        return
    require_outside_gelu(step.x)
    scale, shift = chain.affine.scale, chain.affine.shift
    if scale is not None:
        linear.require_scalable(scale, linear.input_axis)
        _require_no_mean_before(step.x, step.affine)
    require_tolerant_readers(linear.node.outputs[0])
    bias = linear.bias
    left = None
    if shift is not None:
        try:
            bias = _bias_with(linear, shift, scale, edit)
        except Declined:
            if scale is None or chain.cost < 2 or not scale.all() or _may_have_spread(chain):
                raise
            left = np.asarray(shift / scale)
            require_fits(left, linear.dtype)
            require(left.size <= chain.affine.size, "the merged constant would be larger")
            require(
                _is_small(left, linear) and largest_of(shift) <= _LARGEST_INPUT_OFFSET,
                "the addend is too large to move before the scale",
            )
    x = Affine(linear.dtype, None, left).emit(replay(step.x, chain.movements, edit), edit)
    edit.replace(linear.node, linear.emit(x, edit, bias, scale))


def _require_no_mean_before(x: ir.Value, scaling: Affine) -> None:
    """Decline after a large mean: with the scale in the weights, nothing would keep it there."""
    before = maybe_step(x.producer())
    if before is not None and before.affine.shift is not None:
        size = largest_of(before.affine.shift) * largest_of(scaling.scale)
        require(size <= _LARGEST_INPUT_OFFSET, "the scale follows a mean that cancels")


def _may_have_spread(chain: Chain) -> bool:
    """Whether a movement may have spread the constants, which only weights can take for free."""
    return any(node.op_type != "Transpose" for node in chain.movements)


def _is_small(offset: np.ndarray, linear: Linear) -> bool:
    return bool(np.abs(offset).max() <= precision(linear.dtype).large_addend)


def _linear_after(value: ir.Value, edit: Editor) -> Linear | None:
    """The convolution or product at the end of a short chain."""
    for _ in range(_MOST_MOVEMENTS):
        node = next_node(value, edit)
        if node is None or not (node.op_type in STEP_OPS or is_movement(node)):
            return linear_of(node)
        value = node.outputs[0]
    return None


def _bias_with(
    linear: Linear, addend: np.ndarray, scale: np.ndarray | None, edit: Editor
) -> Affine:
    """The bias that stands for adding `addend` to the input, after it was multiplied by `scale`."""
    require(linear.sees_whole_input, "the border is padded with zeros, which take no addend")
    shift = along(addend, linear.input_axis)
    if shift is None:
        raise Declined("the addend varies along more than the channels")
    unit = 1 if scale is None else largest_of(scale)
    is_image = linear.node.op_type == "Conv" and linear.inputs <= _MOST_COLOURS
    limit = min(_LARGEST_INPUT_OFFSET, largest_mean(linear.dtype)) * unit
    require(
        largest_of(shift) <= (limit if is_image else min(limit, LARGEST_OFFSET)),
        "a large addend may cancel against the input, which must happen before the sum",
    )
    # Sums of 16-bit floats are kept in 32 bits.
    roundings = 1 if is_half(linear.dtype) else _SUM_ROUNDINGS
    require_tolerant_readers(linear.node.outputs[0], roundings * linear.cancelled(shift))
    if linear.node.op_type == "MatMul":
        following = maybe_step(next_node(linear.node.outputs[0], edit))
        require(following and following.affine.shift is not None, "the MatMul has no bias")
    return Affine(linear.dtype, None, linear.response(shift)).then(linear.bias)


def require_outside_gelu(value: ir.Value) -> None:
    """Decline to move the 0.5 of a GELU, since vendor tools take Erf only inside a whole one."""
    product = producer(value, "Mul")
    if product is None:
        return
    for factor in product.inputs:
        gate = producer(factor, "Add")
        if gate is not None and any(producer(term, "Erf") for term in gate.inputs):
            raise Declined("the scale belongs to a GELU, which converters match whole")


def _replace_end(chain: Chain, result: ir.Value, edit: Editor) -> None:
    last = chain.end.producer()
    assert last is not None
    edit.replace(last, result)
