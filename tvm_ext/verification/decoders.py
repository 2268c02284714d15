"""Inputs that agree with each other, for a decoder with a cache of keys and values.

Nothing in a file says how their sizes are tied, so this goes by the names that exporters use.
"""

import re

import numpy as np
import onnx_ir as ir

from .inputs import Feeds

_PAST = re.compile(r"(?!.*(encoder|cross)).*(past|cache)", re.IGNORECASE)
_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds")
_MASKS = ("decoder_attention_mask", "attention_mask")
_POSITIONS = ("position_ids", "cache_position")
_SWITCH = "use_cache_branch"
_LEAST_CACHE_RANK = 3


def has_cache(graph: ir.Graph) -> bool:
    """Whether the graph takes tokens, and the keys and values of earlier ones."""
    return _first_past(graph) is not None and any(v.name in _TOKENS for v in graph.inputs)


def _first_past(graph: ir.Graph) -> ir.Value | None:
    tensors = (v for v in graph.inputs if len(v.shape or ()) >= _LEAST_CACHE_RANK)
    return next((v for v in tensors if _PAST.match(str(v.name)) and not v.is_initializer()), None)


def decoding_step(graph: ir.Graph, seeded: Feeds, tokens: int, cached: bool) -> Feeds:
    """`seeded`, as a step of `tokens` new tokens. A model with a switch takes branch `cached`."""
    feeds = dict(seeded)
    shapes = {str(value.name): value.shape for value in graph.inputs}

    def is_dynamic(name: str, axis: int) -> bool:
        shape = shapes[name]
        return shape is not None and shape.is_dynamic(axis)

    def resize(name: str, axis: int, size: int) -> None:
        if feeds[name].ndim > axis and is_dynamic(name, axis):
            feeds[name] = feeds[name].take(range(size), axis, mode="wrap")

    first = _first_past(graph)
    assert first is not None
    cache = feeds[str(first.name)]
    dynamic = [axis for axis in range(1, cache.ndim) if is_dynamic(str(first.name), axis)]
    past = cache.shape[dynamic[-1] if dynamic else -2]
    if _SWITCH in feeds:
        feeds[_SWITCH] = np.full_like(feeds[_SWITCH], cached)
        past = past if cached else 0

    ids = next(name for name in _TOKENS if name in feeds)
    resize(ids, 1, tokens)
    new = feeds[ids].shape[min(1, feeds[ids].ndim - 1)]
    for name in {"token_type_ids", *_POSITIONS} & feeds.keys():
        resize(name, feeds[name].ndim - 1, new)
        if name in _POSITIONS:
            feeds[name][...] = past + np.arange(feeds[name].shape[-1])
    mask = next((name for name in _MASKS if name in feeds), None)
    if mask is not None:
        feeds[mask] = np.ones_like(feeds[mask])
        resize(mask, feeds[mask].ndim - 1, past + new)
        if feeds[mask].ndim > 2:
            resize(mask, feeds[mask].ndim - 2, new)
        elif past and feeds[mask].ndim == 2:
            feeds[mask][1:, 0] = 0  # Samples after the first are padded.
    return feeds
