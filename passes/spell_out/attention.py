"""The standard's Attention as ONNX Runtime computes it, and the update of a cache outside it."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import and_

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array, Spelling, concat

from .common import checked_below, defines
from .heads import (
    TIME_AXIS,
    Heads,
    any_key,
    appended,
    capped,
    lowest,
    merge_heads,
    softmax,
    split_heads,
)

_PADS_EVERY_MASK = 24  # Before this opset, a mask of one column broadcasts.
# Before this opset, ONNX Runtime lets one query after a past see all keys, however many are new.
_MASKS_A_LONE_QUERY = 25
_UNBOUNDED = -1


@defines("Attention")
def attention(
    node: ir.Node,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    lengths: Array | None = None,
) -> Spelling:
    """Attention  →  Softmax(mask(cap(scale · Q·Kᵀ)))·V, or 0 where a query sees no key"""
    require(past_key is None or lengths is None, "it has both a past and nonpad_kv_seqlen")
    groups = attribute(node, "kv_num_heads", 0)
    heads = Heads(
        split_heads(query, attribute(node, "q_num_heads", 0)),
        appended(past_key, split_heads(key, groups)),
        appended(past_value, split_heads(value, groups)),
    )
    past = 0 if past_key is None else past_key.shape[TIME_AXIS]
    conditions = list(_position_conditions(node, heads, past, lengths))

    raw = heads.scores(node)
    biased = bounded = capped(raw, node)
    unhidden = []
    if mask is not None:
        mask = heads.fit(_padded(mask, heads.keys))
        if mask.dtype == bool:
            conditions.append(mask)
        else:
            bias = mask.cast(raw.dtype)
            biased = bounded + bias
            # Exporters write the lowest number for minus infinity.
            unhidden.append(~(bias <= lowest(query)))
    logits = shown = biased
    if conditions:
        visible = reduce(and_, conditions)
        logits = biased.where(visible, -math.inf)
        shown = biased.where(visible, lowest(query))
        unhidden.append(visible)
    weights = softmax(logits)
    sums = heads.mix(weights)

    if mask is not None or lengths is not None or _has_left_bound(node):
        # Asking the mask, and not whether a weight is NaN, lets a NaN in the data show.
        sees = any_key(reduce(and_, unhidden))
        sums, weights = sums.where(sees, 0), weights.where(sees, 0)
    stages = raw, bounded, shown, weights
    mode = attribute(node, "qk_matmul_output_mode", 0)
    require(mode in range(len(stages)), f"it has qk_matmul_output_mode={mode}")
    y = heads.ungrouped(sums)
    return [
        merge_heads(y) if query.rank == 3 else y,
        heads.key,
        heads.value.op("Identity"),  # The values may be the keys, and two outputs need two names.
        heads.ungrouped(stages[mode]),
    ]


def _position_conditions(
    node: ir.Node, heads: Heads, past: int, lengths: Array | None
) -> Iterator[Array]:
    """What must hold of the positions of a key and a query, if the query is to see the key."""
    keys = heads.key_positions()
    if lengths is None:
        queries = heads.query_positions(past)
    else:
        ends = heads.by_sample(checked_below(lengths, heads.keys + 1))
        queries = heads.query_positions(ends - heads.queries)
        yield keys < ends
    sees_all = heads.queries == 1 and past > 0 and keys.edit.opset < _MASKS_A_LONE_QUERY
    if attribute(node, "is_causal") and not sees_all:
        yield keys <= queries
    # No distance is greater, and a larger bound might not fit the positions' type.
    farthest = heads.queries + heads.keys
    if _has_left_bound(node):
        yield keys >= queries - min(attribute(node, "left_window_size"), farthest)
    if attribute(node, "right_window_size", _UNBOUNDED) >= 0:
        yield keys <= queries + min(attribute(node, "right_window_size"), farthest)


def _has_left_bound(node: ir.Node) -> bool:
    return bool(attribute(node, "left_window_size", _UNBOUNDED) >= 0)


def _padded(mask: Array, keys: int) -> Array:
    """The mask, hiding the keys that it is too short for."""
    columns = mask.shape[-1] if mask.rank else keys
    if columns >= keys or (columns == 1 and mask.edit.opset < _PADS_EVERY_MASK):
        return mask
    missing = {mask.rank - 1: (0, keys - columns)}
    if mask.dtype == bool:
        return mask.pad(missing, False)
    return (mask.wide() if mask.is_float else mask.cast(np.float32)).pad(missing, -math.inf)


@defines("TensorScatter")
def tensor_scatter(
    node: ir.Node, cache: Array, update: Array, starts: Array | None = None
) -> Array:
    """TensorScatter  →  ScatterND of the cache's rows, or a Concat if it writes from the start"""
    axis = attribute(node, "axis", -2)
    require(0 < abs(axis) < cache.rank == update.rank, f"it has axis={axis}")
    axis %= cache.rank
    capacity, length = cache.shape[axis], update.shape[axis]
    before, after = cache.shape[:axis], cache.shape[axis + 1 :]
    fits = update.shape == (*before, length, *after) and length <= capacity
    require(fits, "its update does not fit its cache")
    if not update.size:
        return cache
    if starts is None:
        return concat([update, cache.part(axis, length, capacity)], axis)

    batch, lanes, width = before[0], math.prod(before[1:]), math.prod(after)
    require(starts.shape == (batch,), "it has not one write index for each sample")
    places = starts.reshape(batch, 1, 1) + starts.positions(length, dtype=starts.dtype)
    if attribute(node, "mode", "linear") == "circular":
        places = places.op("Mod", capacity)
    else:
        places = checked_below(places, capacity).cast(np.int64)
    rows = places + np.arange(batch * lanes, dtype=np.int64).reshape(batch, lanes, 1) * capacity
    table = cache.reshape(-1, width)
    written = table.op("ScatterND", rows.reshape(-1, 1), update.reshape(-1, width))
    return written.reshape(*cache.shape)


RULES = (attention, tensor_scatter)
