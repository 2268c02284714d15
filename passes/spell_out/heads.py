"""The steps of attention, in the form that the fused kernel takes.

That is a MatMul, pointwise ops, a Softmax over the last axis and another MatMul.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array, concat

HEAD_AXIS, TIME_AXIS = 1, 2  # of [batch, heads, time, size]


def split_heads(x: Array, heads: int) -> Array:
    """[batch, time, heads · size]  →  [batch, heads, time, size], unless it is that already."""
    if x.rank == 4:
        return x
    require(x.rank == 3, f"an input has rank {x.rank}")
    batch, time, width = x.shape
    require(heads > 0 and width % heads == 0, f"{width} features do not make {heads} heads")
    return x.reshape(batch, time, heads, width // heads).transpose(0, 2, 1, 3)


def merge_heads(x: Array) -> Array:
    """[batch, heads, time, size]  →  [batch, time, heads · size]"""
    batch, heads, time, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, time, heads * size)


def appended(past: Array | None, new: Array) -> Array:
    """A cache with new keys or values at its end."""
    return new if past is None or not past.size else concat([past, new], TIME_AXIS)


def lowest(x: Array) -> float:
    """The least finite number of the array's type."""
    return float(ir.DataType.from_numpy(x.dtype).min)


@dataclass(frozen=True)
class Heads:
    """Queries, keys and values of shape [batch, heads, time, size].

    Where several heads share keys, the scores have the shape [batch, groups, heads of a group,
    queries, keys], and the keys broadcast along the third axis.
    """

    query: Array
    key: Array
    value: Array

    def __post_init__(self) -> None:
        batch, heads, _, size = self.query.shape
        groups = self.key.shape[HEAD_AXIS]
        require(groups and heads % groups == 0, f"{heads} heads cannot share {groups} sets of keys")
        require(self.key.shape == (batch, groups, self.keys, size), "its keys do not fit its query")
        require(self.value.shape[:-1] == self.key.shape[:-1], "its values do not fit its keys")
        require(self.query.size and self.key.size, "it has no queries or no keys")

    @property
    def queries(self) -> int:
        return self.query.shape[TIME_AXIS]

    @property
    def keys(self) -> int:
        return self.key.shape[TIME_AXIS]

    def scores(self, node: ir.Node) -> Array:
        """scale · Q·Kᵀ"""
        scale = attribute(node, "scale") or 1 / math.sqrt(self.query.shape[-1])
        query = self._grouped(self.query.wide())
        key = self._grouped(self.key.wide())
        return (query @ key.move(-1, -2)) * scale

    def mix(self, weights: Array) -> Array:
        """The weighted sums of the values, still in groups."""
        return weights @ self._grouped(self.value.cast(weights.dtype))

    def ungrouped(self, x: Array) -> Array:
        """Scores or sums with one axis of heads, in the query's type."""
        return x.cast(self.query.dtype).reshape(*self.query.shape[:-1], x.shape[-1])

    def fit(self, mask: Array) -> Array:
        """What broadcasts to [batch, heads, queries, keys], made to broadcast to the scores."""
        full = (*self.query.shape[:-1], self.keys)
        require(mask.rank <= len(full), f"its mask has rank {mask.rank}")
        shape = (1,) * (len(full) - mask.rank) + mask.shape
        fits = all(size in (1, wanted) for size, wanted in zip(shape, full))
        require(fits, f"its mask of shape {list(mask.shape)} does not fit scores of {list(full)}")
        return self._grouped(mask.reshape(*shape))

    def by_sample(self, numbers: Array) -> Array:
        """One number for each sample of the batch, made to broadcast to the scores."""
        return self.fit(numbers.reshape(numbers.size, 1, 1, 1))

    def key_positions(self) -> Array:
        return self.key.positions(self.keys)

    def query_positions(self, first: Array | int) -> Array:
        """Where each query stands among the keys, as a column."""
        return self.query.positions(self.queries, trailing=1) + first

    def _grouped(self, x: Array) -> Array:
        batch, heads, *matrix = x.shape
        if self.query.shape[HEAD_AXIS] == self.key.shape[HEAD_AXIS]:
            return x
        groups = min(heads, self.key.shape[HEAD_AXIS])
        return x.reshape(batch, groups, heads // groups, *matrix)


def capped(scores: Array, node: ir.Node) -> Array:
    """softcap · tanh(scores / softcap), if the node has a cap."""
    cap = attribute(node, "softcap", 0)
    return (scores / cap).op("Tanh") * cap if cap > 0 else scores


def softmax(scores: Array) -> Array:
    return scores.op("Softmax", axis=-1)


def any_key(visible: Array) -> Array:
    """Whether each query sees a key at all."""
    return visible.cast(np.float32).reduce("ReduceMax", -1, keep=True) > 0
