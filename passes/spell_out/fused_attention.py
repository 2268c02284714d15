"""ONNX Runtime's own Attention and MultiHeadAttention, as its CPU kernels compute them."""

from collections.abc import Sequence

import onnx_ir as ir

from tvm_ext.graph import attribute, require
from tvm_ext.graph.arrays import Array, Spelling, stack
from tvm_ext.graph.query import is_read

from .common import MICROSOFT, defines, parts, plus, require_defaults
from .heads import TIME_AXIS, Heads, appended, lowest, merge_heads, softmax, split_heads

_DEFAULT_FILTER = -10000.0
_PACKED_AXIS = 3  # of [batch, time, heads, 2 or 3, size]


@defines(MICROSOFT + "Attention")
def projected_attention(
    node: ir.Node,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    addend: Array | None = None,
    past_length: Array | None = None,
) -> Spelling:
    """com.microsoft.Attention  →  three products, and attention of their results"""
    require_defaults(node, do_rotary=0, past_present_share_buffer=0)
    require(x.rank == 3 and weights.rank == 2, "its input or its weights have the wrong rank")
    widths = attribute(node, "qkv_hidden_sizes") or [weights.shape[-1] // 3] * 3
    query, key, value = (
        split_heads(plus(x @ matrix, offset), attribute(node, "num_heads", 0))
        for matrix, offset in zip(parts(weights, widths), _biases(bias, widths))
    )
    past_key, past_value = (None, None) if past is None else past.unstack(0)
    heads = Heads(query, appended(past_key, key), appended(past_value, value))
    y, _ = _attend(node, heads, key, mask, addend)
    has_present = any(map(is_read, node.outputs[1:]))
    return [y, stack([heads.key, heads.value], 0) if has_present else None]


@defines(MICROSOFT + "MultiHeadAttention")
def multi_head_attention(
    node: ir.Node,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    addend: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_length: Array | None = None,
    beams: Array | None = None,
) -> Spelling:
    """com.microsoft.MultiHeadAttention  →  attention of its inputs, unpacked and with their bias"""
    require(past_length is None and beams is None, "its past and its present share a buffer")
    if key is None:
        query, key, value = _unpacked(query)
    elif value is None:
        key, value = _unpacked(key)
    count = attribute(node, "num_heads", 0)
    widths = [x.shape[-1] * (count if x.rank == 4 else 1) for x in (query, key, value)]
    # Keys and values that come in heads are a cache, and have had their bias.
    query, key, value = (
        x if x.rank == 4 else split_heads(plus(x, offset), count)
        for x, offset in zip((query, key, value), _biases(bias, widths))
    )
    heads = Heads(query, appended(past_key, key), appended(past_value, value))
    y, logits = _attend(node, heads, key, mask, addend)
    return [y, heads.key, heads.value.op("Identity"), logits]


def _biases(bias: Array | None, widths: Sequence[int]) -> Sequence[Array | None]:
    return [None] * len(widths) if bias is None else parts(bias, widths)


def _unpacked(packed: Array) -> list[Array]:
    require(packed.rank == 5, f"its packed input has rank {packed.rank}")
    batch, time, heads, _, size = packed.shape
    return [x.reshape(batch, time, heads * size) for x in packed.unstack(_PACKED_AXIS)]


def _attend(
    node: ir.Node, heads: Heads, new_key: Array, mask: Array | None, addend: Array | None
) -> tuple[Array, Array]:
    """The result and the logits. A masked key is made unlikely, so no query is left without one."""
    logits = heads.scores(node)
    if mask is not None and mask.shape[1:] != (1,):  # One column treats all keys alike.
        penalty = logits.like(attribute(node, "mask_filter_value", _DEFAULT_FILTER))
        logits += penalty.where(~heads.fit(_unmasked(heads, mask)), 0)
    if attribute(node, "unidirectional") and heads.queries > 1:
        is_square = new_key.shape[TIME_AXIS] == heads.queries
        require(is_square, "it is unidirectional, and has not one new key for each query")
        is_past = heads.key_positions() <= heads.query_positions(heads.keys - heads.queries)
        logits = logits.where(is_past, lowest(logits))
    logits = plus(logits, addend and heads.fit(addend))
    return merge_heads(heads.ungrouped(heads.mix(softmax(logits)))), heads.ungrouped(logits)


def _unmasked(heads: Heads, mask: Array) -> Array:
    """Which keys count, as an array that broadcasts to [batch, heads, queries, keys]."""
    require(1 <= mask.rank <= 4, f"its mask has rank {mask.rank}")
    if mask.rank == 4:
        # It covers the longest sequence that the model takes.
        rows = mask.part(-2, heads.keys - heads.queries, heads.keys)
        return rows.part(-1, 0, heads.keys) > 0
    if mask.rank > 1:
        return mask.reshape(mask.shape[0], 1, -1, mask.shape[-1]) > 0

    # The end of each sample, then its start, or else offsets that only a GPU needs.
    batch = heads.query.shape[0]
    require(mask.size in (batch, 2 * batch, 3 * batch + 2), f"its mask has {mask.size} indices")
    keys = heads.key_positions().cast(mask.dtype)
    before_end = keys < heads.by_sample(mask.part(0, 0, batch))
    if mask.size != 2 * batch:
        return before_end
    return before_end & (keys >= heads.by_sample(mask.part(0, batch, 2 * batch)))


RULES = (projected_attention, multi_head_attention)
