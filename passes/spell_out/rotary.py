"""Rotary position embeddings: each pair of features turns by an angle that its position gives."""

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array, concat

from .common import MICROSOFT, defines, require_defaults, rows_at
from .heads import HEAD_AXIS, TIME_AXIS


@defines("RotaryEmbedding")
def rotary_embedding(
    node: ir.Node, x: Array, cos: Array, sin: Array, positions: Array | None = None
) -> Array:
    """RotaryEmbedding  →  (a·cos − b·sin, a·sin + b·cos) for each pair (a, b) of features"""
    if pairs := attribute(node, "rotary_embedding_dim", 0) // 2:
        # In onnx 1.18 the caches cover the whole head, and their first columns are used.
        cos, sin = (each.part(-1, 0, pairs) for each in (cos, sin))
    if positions is not None:
        cos, sin = rows_at(cos, positions), rows_at(sin, positions)
    return _embedded(node, x, attribute(node, "num_heads", 0), cos, sin)


@defines(MICROSOFT + "RotaryEmbedding")
def microsoft_rotary_embedding(
    node: ir.Node, x: Array, positions: Array, cos: Array, sin: Array
) -> Array:
    """com.microsoft.RotaryEmbedding  →  the same, where a single position is that of the first"""
    require_defaults(node, is_packed_batching=0, scale=1)
    require(x.rank > 2 and cos.rank == 2 and cos.size, "its input or its cache has the wrong rank")
    if positions.rank < 2:
        require(positions.size == 1, "its positions are a vector")
        positions = positions.reshape(1, 1) + x.positions(x.shape[-2], dtype=positions.dtype)
    if attribute(node, "rotary_embedding_dim"):
        heads = attribute(node, "num_heads", 0)
    else:
        heads = x.shape[-1] // (2 * cos.shape[-1])
    return _embedded(node, x, heads, rows_at(cos, positions), rows_at(sin, positions))


def _embedded(node: ir.Node, x: Array, heads: int, cos: Array, sin: Array) -> Array:
    """`x` is [batch, heads, time, size] or [batch, time, heads · size]."""
    require(x.rank in (3, 4), f"its input has rank {x.rank}")
    split, head_axis = x, HEAD_AXIS
    if x.rank == 3:
        batch, time, width = x.shape
        require(heads > 0 and width % heads == 0, f"{width} features do not make {heads} heads")
        # The heads stay where they are, which saves two transposes.
        split, head_axis = x.reshape(batch, time, heads, width // heads), TIME_AXIS
    turned = attribute(node, "rotary_embedding_dim") or split.shape[-1]
    require(cos.rank == 3 and cos.shape[-1] * 2 == turned, "its caches do not fit its heads")
    interleaved = attribute(node, "interleaved", 0)
    return rotated(split, cos, sin, interleaved, head_axis).reshape(*x.shape)


def rotated(x: Array, cos: Array, sin: Array, interleaved: bool, head_axis: int) -> Array:
    """Heads whose first features are turned. The angles have the shape [batch, time, pairs]."""
    *outer, size = x.shape
    pairs = cos.shape[-1]
    require(sin.shape == cos.shape and 2 * pairs <= size, "its caches do not fit its heads")
    # The two of a pair lie along an axis of their own.
    inner, axis = ((pairs, 2), -1) if interleaved else ((2, pairs), -2)
    paired = x.part(-1, 0, 2 * pairs).wide().reshape(*outer, *inner)

    shape = [*cos.shape[:-1], *((pairs, 1) if interleaved else (1, pairs))]
    shape.insert(head_axis, 1)
    cos, sin = (each.cast(paired.dtype).reshape(*shape) for each in (cos, sin))
    signs = np.array([-1, 1], paired.dtype).reshape(2, *[1] * (-1 - axis))
    turned = paired * cos + paired.flip(axis) * (sin * signs)
    require(turned.shape == paired.shape, "its caches do not fit its input")
    front = turned.cast(x.dtype).reshape(*outer, 2 * pairs)
    return front if 2 * pairs == size else concat([front, x.part(-1, 2 * pairs, size)], -1)


RULES = (rotary_embedding, microsoft_rotary_embedding)
