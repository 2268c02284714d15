"""Counts of the n-grams of a row of integers, through hash tables."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, require
from ....graph.arrays import Array, concat, spells_out
from ..internal import unfold

_SLOTS_FOR_A_KEY = 8
_GOLDEN = 0x9E3779B97F4A7C15


def _found(keys: Array, table: np.ndarray) -> Array:
    """Each key's place in a table of distinct numbers, or its length if the key is not there.

    Entries that collide under one hash go on to the next, until each has a slot to itself.
    """
    bits = (_SLOTS_FOR_A_KEY * len(table)).bit_length()
    waiting, factor, place = np.arange(len(table)), 1, keys.like(np.int32(-1))
    while waiting.size:
        factor = factor * _GOLDEN % 2**64
        own = (table[waiting].astype(np.uint64) * np.uint64(factor)) >> np.uint64(64 - bits)
        collides = np.bincount(own.astype(np.int64))[own] > 1
        slots = np.zeros(1 << bits, np.int32)
        slots[own] = np.where(collides, -1, waiting)
        slot = (keys.cast(np.uint64) * factor).op("BitShift", 64 - bits, direction="RIGHT")
        place = keys.like(slots).take(slot.cast(np.int32), 0).where(place < 0, place)
        waiting = waiting[collides]
    return place.where(keys.like(table).take(place, 0).equals(keys), len(table)).cast(np.int64)


def _matches(tokens: Array, grams: np.ndarray, gaps: int) -> tuple[Array, np.ndarray]:
    """A number for the n-gram at each gap and start, and each gram's number. None is the last.

    An n-gram is numbered by the number of its prefix and that of its last token.
    """
    length, words = tokens.shape[1], np.unique(grams)
    own, *later = np.searchsorted(words, grams).T
    prefixes = _found(tokens, words).reshape(-1, 1, length)
    numbered = prefixes.pad({2: (0, gaps * len(later))}, len(words))
    for step, column in enumerate(later, 1):
        table, own = np.unique(own * (len(words) + 1) + column, return_inverse=True)
        following = unfold(numbered.part(2, step, numbered.shape[2]), 2, (gaps, length), (step, 1))
        prefixes = _found(prefixes * (len(words) + 1) + following.reshape(-1, gaps, length), table)
    return prefixes.reshape(tokens.shape[0], -1), own


def _tallied(hits: Array, width: int) -> Array:
    """How often each row names each column."""
    # A miss adds zero. If all did so in one place, each would wait for the one before.
    places = hits.where(hits >= 0, np.arange(hits.shape[1]) % width)
    zeros = hits.like(np.float32(0)).expand(hits.shape[0], width)
    return zeros.op(
        "ScatterElements", places, (hits >= 0).cast(np.float32), axis=1, reduction="add"
    )


@spells_out("TfIdfVectorizer")
def count_ngrams(node: ir.Node, x: Array) -> Array | None:
    """TfIdfVectorizer of integers  →  a ScatterElements that adds 1 for each n-gram of the pool"""
    if x.dtype.kind != "i":
        return None
    pool = np.array(attribute(node, "pool_int64s", []), np.int64)
    columns = np.array(attribute(node, "ngram_indexes"), np.int64)
    width, rows = int(columns.max()) + 1, x.shape[0] if x.rank == 2 else 1
    hits, first = [x.like(np.full((rows, 1), -1))], 0  # each n-gram's column, or -1
    lengths = range(attribute(node, "min_gram_length"), attribute(node, "max_gram_length") + 1)
    for length, part in enumerate(np.split(pool, attribute(node, "ngram_counts")[1:]), 1):
        count = part.size // length
        require(part.size % length == 0 and first + count <= columns.size, "its pool is cut short")
        if count and x.size and length in lengths:
            gaps = min(attribute(node, "max_skip_count") + 1, x.shape[-1]) if length > 1 else 1
            found, own = _matches(x.cast(np.int64).reshape(rows, -1), part.reshape(count, -1), gaps)
            require(own.max() == count - 1, "its pool has an n-gram twice")
            targets = np.append(columns[first : first + count][np.argsort(own)], -1)
            hits.append(x.like(targets).take(found, 0))
        first += count
    counts, mode = _tallied(concat(hits, 1), width), attribute(node, "mode")
    counts = counts.reshape(*x.shape[:-1], width)
    if mode == "TF":
        return counts
    weights, given = np.ones(width, np.float32), attribute(node, "weights")
    if given:
        require(len(given) == len(set(columns)) == columns.size, "its weights do not fit its pool")
        weights[columns] = given
    return (counts.op("Min", 1) if mode == "IDF" else counts) * weights


RULES = (count_ngrams,)
