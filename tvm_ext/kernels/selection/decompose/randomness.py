"""Random ops, as a hash of the seed, the node and each element's number.

The hash is SplitMix64's. No element depends on another, so any number of threads gives the same.
"""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ....dtypes import FLOAT32, FLOAT64, INT32, INT64
from ....graph import Declined, Editor, attribute, dtype_of, require, static_shape
from ....graph.arrays import Array, spells_out
from ....graph.kernel_call import SEED

_GOLDEN = 0x9E3779B97F4A7C15
_MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # a shift and a factor
_LAST_SHIFT = 31
_ROW = 1024  # elements are numbered by row and column, so that no large table is needed
_LOW_HALF = 2**32 - 1


def _shifted(x: Array, bits: int) -> Array:
    return x.op("BitShift", bits, direction="RIGHT")


def _mixed(x: Array) -> Array:
    for bits, factor in _MIXERS:
        x = x.op("BitwiseXor", _shifted(x, bits)) * factor
    return x.op("BitwiseXor", _shifted(x, _LAST_SHIFT))


def _key(node: ir.Node, edit: Editor) -> Array:
    """The start of the node's own stream in this run."""
    graph = edit.graph
    if SEED not in graph.meta:
        graph.meta[SEED] = ir.val(edit.fresh_name("seed"), ir.DataType.UINT64, [1])
        graph.inputs.append(graph.meta[SEED])
    seed, own = Array(edit, graph.meta[SEED]), attribute(node, "seed")
    if own is None:
        return _mixed(_mixed(seed) + zlib.crc32(str(node.outputs[0].name).encode()))
    # The upper half differs from process to process, unless the caller has set it.
    return _mixed(_mixed(seed.op("BitwiseAnd", _LOW_HALF)) + int(np.float64(own).view(np.uint64)))


def _bits(key: Array, size: int) -> Array:
    """At least so many random words, as rows."""
    columns = key.positions(min(size, _ROW), 0, np.uint64) * _GOLDEN
    rows = key.positions(-(-size // _ROW), 1, np.uint64) * (_ROW * _GOLDEN % 2**64)
    return _mixed(key + rows + columns)


def _unit(bits: Array, dtype: np.dtype) -> Array:
    """Even on [0, 1), as float64 if that is `dtype`, and else as float32."""
    whole, real = (INT64, FLOAT64) if dtype == np.float64 else (INT32, FLOAT32)
    digits = np.finfo(real.numpy).nmant + 1
    return _shifted(bits, INT64.bits - digits).cast(whole.numpy).cast(real.numpy) * 2.0**-digits


def _shaped(rows: Array, shape: Sequence[int]) -> Array:
    return rows.reshape(-1).part(0, 0, math.prod(shape)).reshape(*shape)


def _uniform(node: ir.Node, edit: Editor, shape: Sequence[int], dtype: np.dtype) -> Array:
    return _shaped(_unit(_bits(_key(node, edit), math.prod(shape)), dtype), shape)


def _result(node: ir.Node) -> tuple[tuple[int, ...], np.dtype]:
    shape, dtype = static_shape(node.outputs[0]), dtype_of(node.outputs[0])
    if shape is None or dtype is None:
        raise Declined("a shape is not static")
    return shape, dtype


@spells_out("RandomUniform", "RandomUniformLike")
def draw_evenly(node: ir.Node, *_: Array, edit: Editor) -> Array:
    """RandomUniform  →  low + (high − low) · u"""
    shape, dtype = _result(node)
    low, high = attribute(node, "low", 0.0), attribute(node, "high", 1.0)
    drawn = _uniform(node, edit, shape, dtype) * (high - low) + low
    # Rounding must not reach the upper end.
    below = np.nextafter(np.array(high, dtype), np.array(low, dtype))
    return drawn.op("Min", below.astype(drawn.dtype)) if low < high else drawn


@spells_out("RandomNormal", "RandomNormalLike")
def draw_normally(node: ir.Node, *_: Array, edit: Editor) -> Array:
    """RandomNormal  →  mean + scale · √(−2 ln u) · cos(2π v), by Box and Muller"""
    shape, dtype = _result(node)
    bits = _bits(_key(node, edit), math.prod(shape))
    radius = ((1 - _unit(bits, dtype)).op("Log") * -2).op("Sqrt")
    angle = _unit(_mixed(bits), dtype) * (2 * math.pi)
    drawn = radius * angle.op("Cos") * attribute(node, "scale", 1.0) + attribute(node, "mean", 0.0)
    return _shaped(drawn, shape)


@spells_out("Bernoulli")
def draw_bits(node: ir.Node, chances: Array) -> Array:
    """Bernoulli(p)  →  u < p"""
    return _uniform(node, chances.edit, chances.shape, chances.dtype) < chances.wide()


@spells_out("Multinomial")
def draw_classes(node: ir.Node, logits: Array) -> Array:
    """Multinomial  →  how many running sums of the chances a uniform number passes"""
    require(logits.rank == 2, "its input is no matrix")
    batch, classes = logits.shape
    chances = logits.wide().op("Softmax", axis=1).cast(np.float64)
    running = chances.op("CumSum", np.int64(1)).reshape(batch, 1, classes)
    shape = batch, attribute(node, "sample_size", 1), 1
    drawn = _uniform(node, logits.edit, shape, running.dtype) * running.part(
        2, classes - 1, classes
    )
    return (running <= drawn).cast(np.int32).sum(2)


@spells_out("Dropout")
def drop_elements(
    node: ir.Node, x: Array, ratio: Array | None = None, training: Array | None = None
) -> list[Array]:
    """Dropout  →  x, or in training Where(u ≥ ratio, x / (1 − ratio), 0)"""
    if training is None or (training.data is not None and not training.data.any()):
        return [x, x.like(np.ones((), bool)).expand(*x.shape)]
    x = x.wide()
    share = (ratio.reshape().cast(x.dtype) if ratio else x.like(0.5)).where(training.reshape(), 0)
    is_kept = _uniform(node, x.edit, x.shape, x.dtype) >= share
    return [(x * (1 / (1 - share))).where(is_kept, 0), is_kept]


RULES = (draw_evenly, draw_normally, draw_bits, draw_classes, drop_elements)
