"""ONNX Runtime's GroupQueryAttention, whose cache has a length for each sample."""

import math

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, attribute, require
from tvm_ext.graph.arrays import Array, Spelling

from .common import MICROSOFT, checked_below, defines, parts, require_defaults, rows_at
from .heads import HEAD_AXIS, TIME_AXIS, Heads, capped, merge_heads, softmax, split_heads
from .rotary import rotated


@defines(MICROSOFT + "GroupQueryAttention")
def group_query_attention(
    node: ir.Node,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last: Array,
    total: Array,
    cos: Array | None = None,
    sin: Array | None = None,
    *others: Array | None,
) -> Spelling:
    """com.microsoft.GroupQueryAttention  →  an update of each sample's cache, and attention"""
    require_defaults(node, causal=1, kv_cache_bit_width=0, qk_output=0, sliding_window_cache=0)
    require(attribute(node, "smooth_softmax") != 1, "it has smooth_softmax=1")
    require(not any(others), "it has an input after sin_cache")
    count, groups = attribute(node, "num_heads", 0), attribute(node, "kv_num_heads", 0)
    require(query.rank == 3 and count > 0 and groups > 0, "it has no heads")
    if key is None or value is None:
        size = query.shape[-1] // (count + 2 * groups)
        query, key, value = parts(query, [count * size, groups * size, groups * size])
    query, key, value = map(split_heads, (query, key, value), (count, groups, groups))
    batch, _, length, _ = query.shape
    longest = total.fixed("total_sequence_length").item()
    require(all(x.rank == 4 for x in (past_key, past_value) if x), "its cache has not rank 4")
    capacity = max(longest, 0 if past_key is None else past_key.shape[TIME_AXIS])
    require(last.size == batch and length <= longest, "its lengths do not fit its query")

    # A prompt is padded on the right, and later tokens follow what each cache holds.
    ends = checked_below(last.reshape(batch, 1), capacity) + 1
    starts = ends.like(np.zeros((1, 1), ends.dtype))
    if length < longest:
        starts = checked_below(ends - length, capacity)
    if attribute(node, "do_rotary"):
        if cos is None or sin is None:
            raise Declined("its rotary caches are missing")
        positions = starts + starts.positions(length)
        cos, sin = rows_at(cos, positions), rows_at(sin, positions)
        interleaved = attribute(node, "rotary_interleaved", 0)
        query, key = (rotated(x, cos, sin, interleaved, HEAD_AXIS) for x in (query, key))
    starts = starts.reshape(-1, 1, 1, 1)
    key = _written(past_key, key, starts, capacity)
    value = _written(past_value, value, starts, capacity)

    heads = Heads(query, key, value)
    keys = heads.key_positions()
    # A query that is padding sees what the last real one does.
    queries = heads.query_positions(heads.fit(starts)).op("Min", heads.by_sample(ends) - 1)
    visible = keys <= queries
    window = attribute(node, "local_window_size", -1)
    require(window != 0, "it has local_window_size=0")
    if window > 0:
        visible &= keys > queries - min(window, capacity)
    sums = heads.mix(softmax(capped(heads.scores(node), node).where(visible, -math.inf)))
    return [merge_heads(heads.ungrouped(sums)), key, value]


def _written(past: Array | None, new: Array, starts: Array, capacity: int) -> Array:
    """A cache with each sample's past before its start, then the new rows, then zeros."""
    batch, groups, length, size = new.shape
    places = new.positions(capacity, trailing=1)
    firsts = np.arange(batch * groups, dtype=np.int32).reshape(batch, groups, 1, 1) * length
    rows = (places - starts).clip(0, length - 1) + firsts
    cache = new.reshape(-1, size).take(rows.reshape(batch, groups, capacity), axis=0)
    cache = cache.where(places < starts + length, 0)
    if past is None or not past.size:
        return cache
    fits = past.shape == (batch, groups, past.shape[TIME_AXIS], size) and past.dtype == new.dtype
    require(fits, "its cache does not fit its keys")
    padded = past.pad({TIME_AXIS: (0, capacity - past.shape[TIME_AXIS])})
    return padded.where(places < starts, cache)


RULES = (group_query_attention,)
