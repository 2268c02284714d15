"""ONNX ops that reduce along some axes, as formulas."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ....dtypes import (
    BOOL,
    INT32,
    INT64,
)
from ....graph import attribute, require
from ....graph.ops import Reduce, Trait, epsilon_of, has_trait, ops_with
from ...terms import Term
from ..values import shape_of, working_type
from .formula import TRANSLATIONS, Formula, translates
from .pointwise import as_float

_SEARCHES = ops_with(Trait.SEARCHES)
_COMBINING_OPS = _SEARCHES.union(*map(ops_with, (Trait.REDUCES, Trait.SOFTMAX, Trait.NORMALIZES)))
MEANS = ("ReduceMean", "GlobalAveragePool")


def _sum(x: Term) -> Term:
    return x.apply("sum")


def _log_sum_exp(x: Term) -> Term:
    # An infinite maximum would turn the differences into NaN.
    limit = float(np.finfo(x.dtype.numpy).max)
    largest = x.apply("largest").clip(-limit, limit)
    return _sum((x - largest).apply("exp")).apply("log") + largest


_REDUCERS: dict[str, Callable[[Term], Term]] = {
    "ReduceSum": _sum,
    "ReduceProd": lambda x: x.apply("product"),
    "ReduceMax": lambda x: x.apply("largest"),
    "GlobalMaxPool": lambda x: x.apply("largest"),
    "ReduceMin": lambda x: x.apply("smallest"),
    "ReduceSumSquare": lambda x: _sum(x * x),
    "ReduceL1": lambda x: _sum(x if x.dtype.is_unsigned else x.apply("abs")),
    "ReduceL2": lambda x: _sum(x * x).apply("sqrt"),
    "ReduceLogSum": lambda x: _sum(x).apply("log"),
    "ReduceLogSumExp": _log_sum_exp,
}
_ON_INTEGERS = (
    "ReduceSum",
    "ReduceProd",
    "ReduceMax",
    "ReduceMin",
    "ReduceSumSquare",
    "ReduceL1",
    *_SEARCHES,
)


def is_reduction(node: ir.Node) -> bool:
    """Whether the node's formula combines elements along some axes."""
    return node.op_type in TRANSLATIONS and node.op_type in _COMBINING_OPS


def reduced_axes(node: ir.Node) -> tuple[int, ...]:
    require(shape_of(node.inputs[0]), "it reduces a scalar")
    axes = Reduce.of(node).axes
    require(axes is not None, "its axes are not constant")
    return axes or ()


def _input(f: Formula, node: ir.Node) -> Term:
    """The term of what is reduced, in a type that can be. It declines unknown axes."""
    reduced_axes(node)
    x = f.term(node.inputs[0])
    if x.dtype is BOOL:
        return x.cast(INT32)
    return x if node.op_type in _ON_INTEGERS else as_float(x)


def _mean(node: ir.Node, x: Term) -> Term:
    shape = shape_of(node.inputs[0])
    return _sum(x) / math.prod(shape[axis] for axis in reduced_axes(node))


@translates(*_REDUCERS)
def _reduce(f: Formula, node: ir.Node) -> Term:
    return _REDUCERS[node.op_type](_input(f, node)).cast(working_type(node.outputs[0]))


@translates(*MEANS)
def _reduce_mean(f: Formula, node: ir.Node) -> Term:
    return _mean(node, _input(f, node)).cast(working_type(node.outputs[0]))


@translates(*_SEARCHES)
def _search(f: Formula, node: ir.Node) -> Term:
    x, shape = _input(f, node), shape_of(node.inputs[0])
    (axis,) = reduced_axes(node)
    extreme = x.apply("largest" if node.op_type == "ArgMax" else "smallest")
    found = x.apply("equal", extreme, dtype=BOOL)
    count = shape[axis]
    positions = f.array(np.arange(count, dtype=np.int32).reshape(-1, *[1] * len(shape[axis + 1 :])))
    if attribute(node, "select_last_index", 0):
        return found.choose(positions, 0).apply("largest").cast(INT64)
    return found.choose(positions, count - 1).apply("smallest").cast(INT64)


@translates("Softmax", "LogSoftmax")
def _softmax(f: Formula, node: ir.Node) -> Term:
    x = _input(f, node)
    shifted = x - x.apply("largest")
    powers = shifted.apply("exp_nonpositive")
    if node.op_type == "LogSoftmax":
        return shifted - _sum(powers).apply("log")
    return powers * (x.like(1) / _sum(powers))


@translates("GlobalLpPool")
def _lp_norm(f: Formula, node: ir.Node) -> Term:
    power = attribute(node, "p", 2)
    x = _input(f, node)
    if power in (1, 2):
        return _REDUCERS[f"ReduceL{power}"](x)
    return _sum(x.apply("abs").apply("power", power)).apply("power", 1 / power)


@translates("LpNormalization")
def _lp_normalization(f: Formula, node: ir.Node) -> Term:
    x, norm = _input(f, node), _lp_norm(f, node)
    return norm.apply("equal", 0, dtype=BOOL).choose(x.like(0), x / norm)


@translates("LayerNormalization", "RMSNormalization", "InstanceNormalization")
def _standardize(f: Formula, node: ir.Node) -> Term:
    x, rank = _input(f, node), len(shape_of(node.inputs[0]))
    centered = x if node.op_type == "RMSNormalization" else x - _mean(node, x)
    variance = _mean(node, centered * centered) + epsilon_of(node)
    scale, *bias = (
        f.term(value) if has_trait(node, Trait.FROM_AXIS) else f.along(value, 1, rank)
        for value in node.inputs[1:]
        if value is not None
    )
    standard = centered * (x.like(1) / variance.apply("sqrt"))
    return sum(bias, standard.cast(scale.dtype) * scale)
