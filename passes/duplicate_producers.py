"""DuplicateProducers: keep constant arithmetic off tensors that have other readers.

In order of preference:

1. A copy of the producer that absorbs the constant, while the cost limit allows.
2. With no cost limit, a copy of any other pure producer.
3. The same arithmetic as a BatchNormalization, which the tool takes as a layer of its own.
4. For what that cannot express: a Sub in place of an Add, or else a plain copy.

Only the plain copy equals its original, so only that one can be merged back by CSE.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import (
    Declined,
    Editor,
    GraphPass,
    Rule,
    constant,
    is_op,
    is_pure,
    producer,
    rank_of,
    require,
    rule,
    static_shape,
)
from tvm_ext.graph.cost import flops, total_flops
from tvm_ext.graph.ops import Gemm, Trait, has_trait
from tvm_ext.graph.query import is_constant, operand, optional_operand, subgraphs
from tvm_ext.graph.rules import sweep
from tvm_ext.profiles import ProfileLike, SharedTensor, load

from .drafting import copy_of, dims, float_type, known, reshaped

NAME = "DuplicateProducers"
DEFAULT_MAX_COST = 0.05
# 1 − ε and ε are exact in half precision, so the BatchNormalization divides by exactly 1.
_EPSILON = 2.0**-10
# Beyond this, adding a constant may be meant to round.
_LARGEST_FOLDED = 256
_LONGEST_CHAIN = 8
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


@dataclass
class _Allowance:
    """The work that copies may still add to the model."""

    flops: float

    def spend(self, edit: Editor, copied: Sequence[ir.Node], size: int = 0) -> None:
        costs = [flops(node) for node in copied]
        cost = sum(filter(None, costs))
        require(None not in costs or self.flops == inf, "the cost of a copy is unknown")
        require(cost <= self.flops, f"a copy costs {cost:,} FLOPs, more than max_cost leaves")
        self.flops -= cost
        edit.charge(cost, size)


def duplicate_producers(
    profile: ProfileLike, max_cost: float | None = DEFAULT_MAX_COST
) -> GraphPass:
    """The pass that keeps constant arithmetic off the shared tensors that a profile names.

    `max_cost` is the share of the model's FLOPs that copies may add. None is no limit.
    """
    quirks = load(profile).active(SharedTensor)
    if max_cost is not None and not (isinstance(max_cost, int | float) and max_cost >= 0):
        raise TvmExtError(f"max_cost is {max_cost!r}. Give a share such as 0.05, or None.")
    unlimited = max_cost is None or max_cost == inf
    cheaper = [apply_affine, subtract_negated]
    if unlimited:
        rules = [fold_into_copy, copy_and_apply_affine, copy_producer, *cheaper]
    else:
        rules = [fold_into_copy, *cheaper, copy_producer]

    def run(graph: ir.Graph) -> bool:
        if not quirks:
            return False
        allowance = _Allowance(inf if unlimited else (max_cost or 0) * total_flops(graph))

        def choose(node: ir.Node) -> list[Rule]:
            for quirk in quirks:
                index = quirk.shared_input(node)
                if index is not None:
                    site = _SharedUse(index, operand(node, index), quirks, allowance)
                    return [each.bind(site=site) for each in rules]
            return []

        # A copy reads its original's inputs, so they become shared: go from outputs to inputs.
        changed = False
        for _ in range(_LONGEST_CHAIN):
            if not sweep(graph, NAME, choose, backwards=True):
                break
            changed = True
        return changed

    return GraphPass(NAME, run, tuple(rules))


@dataclass(frozen=True)
class _SharedUse:
    """A consumer's shared input."""

    index: int
    value: ir.Value
    quirks: Sequence[SharedTensor]
    allowance: _Allowance

    def permits(self, op: str) -> bool:
        return not any(quirk.covers(op) for quirk in self.quirks)


@rule()
def fold_into_copy(node: ir.Node, edit: Editor, site: _SharedUse) -> None:
    """Conv(x, W, b) + c  →  Conv(x, W, b + c), beside the original"""
    if not is_op(node, "Add") and not (is_op(node, "Sub") and site.index == 0):
        return
    shift = _scale_and_shift(node, site.index)[1]
    # A host keeps a layer's bias in an Add of its own.
    value = site.value
    biases: list[np.ndarray] = []
    while (step := _constant_add(value)) is not None and len(biases) < _LONGEST_CHAIN:
        value, bias = step
        biases.append(bias)
    head = value.producer()
    if head is None or not (has_trait(head, Trait.LINEAR) or is_op(head, "BatchNormalization")):
        raise Declined("its producer cannot absorb a constant")
    require(len(head.outputs) == 1, "its producer has several outputs")
    require(_keeps_shape(node, value), "the constant makes the tensor larger")
    dtype = float_type(value)
    own = optional_operand(head, 2)
    if own is None:
        weights = known(constant(head.inputs[1]), "the producer's weights")
        total = _sum([shift, *biases], dtype)
        # With no bias to tell the two apart, CSE would merge equal copies. This one is negated.
        copy = edit.like(head, head.inputs[0], -weights)
        result = _affine(edit, copy, np.array(-1.0), total)
        size = weights.nbytes
    else:
        rank = known(rank_of(value), "the rank")
        bias = known(constant(own), "the producer's bias") * Gemm.of(head).beta
        bias = bias if is_op(head, "Gemm") else bias.reshape(-1, *[1] * (rank - 2))
        total = _sum([shift, *biases, bias], dtype)
        if not is_op(head, "Gemm"):
            require(total.size == bias.size, "the constant varies within a channel")
            total = total.reshape(-1)
        require(not np.array_equal(total.ravel(), bias.ravel()), "the copy would not differ")
        result = edit.like(head, *head.inputs[:2], total, *head.inputs[3:], beta=None)
        # The file shares the weights, but the vendor's tool stores them for each layer.
        shared = constant(head.inputs[1])
        size = total.nbytes + (0 if shared is None else shared.nbytes)
    site.allowance.spend(edit, [head], size)
    edit.replace(node, result)


@rule()
def copy_and_apply_affine(node: ir.Node, edit: Editor, site: _SharedUse) -> None:
    """f(x) + c  →  BatchNormalization(f(x)), on a copy of f"""
    if is_op(node, *_ARITHMETIC):
        source = known(site.value.producer(), "the producer")
        result = _as_affine(node, edit, site, _copy(edit, site.value))
        site.allowance.spend(edit, [source])
        edit.replace(node, result)


@rule()
def apply_affine(node: ir.Node, edit: Editor, site: _SharedUse) -> None:
    """t + c  →  BatchNormalization(t), with a scale of 1 and a bias of c"""
    if is_op(node, *_ARITHMETIC):
        edit.replace(node, _as_affine(node, edit, site, site.value))


@rule()
def subtract_negated(node: ir.Node, edit: Editor, site: _SharedUse) -> None:
    """t + c  →  t − (−c)"""
    if is_op(node, "Add") and site.permits("Sub"):
        data = known(constant(node.inputs[1 - site.index]), "the constant")
        edit.replace(node, edit.op("Sub", site.value, np.asarray(np.negative(data))))


@rule()
def copy_producer(node: ir.Node, edit: Editor, site: _SharedUse) -> None:
    """g(f(x), c)  →  the same, on a copy of f"""
    copy = _copy(edit, site.value)
    site.allowance.spend(edit, [known(site.value.producer(), "the producer")])
    edit.rewire(node, site.index, copy)


def _copy(edit: Editor, value: ir.Value) -> ir.Value:
    source = known(value.producer(), "the producer")
    require(is_pure(source), "its producer is random, stateful or unknown")
    require(not subgraphs(source), "its producer holds a subgraph")
    copy = copy_of(edit, source, *source.inputs)[source.outputs.index(value)]
    copy.type = value.type
    copy.shape = value.shape
    return copy


def _constant_add(value: ir.Value) -> tuple[ir.Value, np.ndarray] | None:
    add = producer(value, "Add")
    if add is None or is_constant(add.inputs[0]) == is_constant(add.inputs[1]):
        return None
    index = int(is_constant(add.inputs[0]))
    return operand(add, index), known(constant(add.inputs[1 - index]), "the constant")


def _sum(terms: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    largest = max(np.abs(term).max(initial=0) for term in terms)
    require(largest <= _LARGEST_FOLDED, "the constants are so large that their order matters")
    return np.asarray(sum(term.astype(np.float64) for term in terms), dtype)


def _scale_and_shift(node: ir.Node, index: int) -> tuple[np.ndarray, np.ndarray]:
    dtype = float_type(node.inputs[index])
    data = known(constant(node.inputs[1 - index]), "the constant")
    one, zero = np.ones((), dtype), np.zeros((), dtype)
    if is_op(node, "Div"):
        require(index == 0, "it divides by the tensor")
        with np.errstate(all="ignore"):
            data = one / data
        require((np.abs(data) >= np.finfo(dtype).tiny).all(), "the reciprocal underflows")
    require(np.isfinite(data).all(), "the constant is not finite")
    if is_op(node, "Mul", "Div"):
        return np.asarray(data), zero
    if is_op(node, "Sub"):
        return (one, np.asarray(-data)) if index == 0 else (np.asarray(-one), data)
    return one, data


def _keeps_shape(node: ir.Node, value: ir.Value) -> bool:
    old, new = value.shape, node.outputs[0].shape
    if old is None or new is None or len(old) != len(new):
        return False
    return all(a == b or not (isinstance(a, int) or isinstance(b, int)) for a, b in zip(old, new))


def _as_affine(node: ir.Node, edit: Editor, site: _SharedUse, value: ir.Value) -> ir.Value:
    require(site.permits("BatchNormalization"), "the profile forbids BatchNormalization there too")
    require(_keeps_shape(node, value), "the constant makes the tensor larger")
    edit.charge(prod(static_shape(value) or [0]))
    return _affine(edit, value, *_scale_and_shift(node, site.index))


def _affine(edit: Editor, value: ir.Value, scale: np.ndarray, shift: np.ndarray) -> ir.Value:
    """value · scale + shift as one BatchNormalization, whose channels are the axes that vary."""
    dtype = float_type(value)
    shape = known(value.shape, "the rank")
    spread = np.broadcast_shapes(scale.shape, shift.shape, (1,) * len(shape))
    varying = [axis for axis, size in enumerate(spread) if size != 1]
    if len(shape) > 1 and set(varying) <= {1} and isinstance(channels := shape[1], int):
        spread = (1, channels, *spread[2:])
        layer_input = value
    else:
        fixed = dims(value)
        first, end = (varying[0], varying[-1] + 1) if varying else (0, 0)
        spread = (*spread[:first], *fixed[first:end], *spread[end:])
        view = prod(fixed[:first]), prod(spread), prod(fixed[end:]), 1
        layer_input = edit.reshape(value, view)
    statistics = (scale, shift, np.zeros(()), np.array(1 - _EPSILON))
    vectors = [np.broadcast_to(each, spread).astype(dtype).reshape(-1) for each in statistics]
    edit.charge(size=sum(each.nbytes for each in vectors))
    result = edit.op("BatchNormalization", layer_input, *vectors, epsilon=_EPSILON)
    return result if layer_input is value else reshaped(edit, result, dims(value))
