"""The largest or smallest elements along an axis, in order.

Each element gets an integer key that rises with its rank. A heap holds the best k so far, with the
worst of them at its root, and whole vectors of elements that cannot beat the root are passed over.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..dtypes import INT32, INT64, UINT32, DType
from .access import across_lanes
from .base import FixedKernel, share, workers_for
from .functions import is_nan
from .tir import Builder, IndexLike, Pointer, Value, where

# A key and a position, as words to compare in turn. A 32-bit key shares one with its position.
_Entry = list[Value]
_CHILDREN = 4  # Fewer levels make a shorter chain of loads.
_LAST_POSITION = 2**31 - 1
_INSTRUCTIONS_A_LEVEL = 20


@dataclass(frozen=True, kw_only=True)
class TopK(FixedKernel):
    """Picks along the middle axis of [outer, length, inner]. Of equal ones the first wins."""

    ALGORITHM = "TopK"

    shape: tuple[int, int, int]
    count: int
    largest: bool

    @property
    def workers(self) -> int:
        outer, length, inner = self.shape
        each = length + self.count * self.count.bit_length() * _INSTRUCTIONS_A_LEVEL
        return workers_for(self.cpu, outer * inner, outer * inner * each)

    @property
    def description(self) -> str:
        return f"top {self.count} of {'x'.join(map(str, self.shape))}"

    def emit(self, b: Builder, io: Sequence[Pointer], worker: IndexLike, step: IndexLike) -> None:
        (source,), (values, indices) = self.reads, self.writes
        outer, _, inner = self.shape
        stride = source.strides[1]
        heap = _Heap(b, self.count, _key_type(self.outputs[0].dtype))
        for task in share(b, outer * inner, worker, self.workers):
            row, column = b.unravel(task, [outer, inner])
            line = source.at(io, [row, 0, column])
            self._select(b, heap, line, stride)
            for turn in b.loop(self.count):
                rank = self.count - 1 - turn
                position = b.index(heap.pop(rank).cast(b.index_type))
                values.at(io, [row, rank, column]).store((line + position * stride).load())
                indices.at(io, [row, rank, column]).store(b.value(position))

    def _select(self, b: Builder, heap: "_Heap", line: Pointer, stride: int) -> None:
        """Leave the best elements of a line in the heap."""

        def key(position: IndexLike, lanes: int = 1) -> Value:
            element = (line + position * stride).load(lanes, stride)
            rising = _key(b, b.keep(element.cast(self.outputs[0].dtype)))
            return b.keep(rising if self.largest else -1 - rising)

        def offer(start: IndexLike, count: int) -> None:
            for position in b.loop(count, start):
                found = key(position)
                with b.if_(found > threshold):
                    heap.sink(heap.entry(found, position), 0, self.count)
                    threshold.set(heap.worst_key())

        for beyond in range(_CHILDREN - 1):
            heap.store(self.count + beyond, heap.unbeatable)
        for turn in b.loop(self.count):
            position = self.count - 1 - turn
            heap.sink(heap.entry(key(position), position), position, self.count)
        threshold = b.register(heap.worst_key())
        lanes = self.cpu.lanes(self.outputs[0].dtype) if stride == 1 else 1
        if self.cpu.isa.quirks.whole_registers_only:
            lanes = 1
        blocks, rest = divmod(self.shape[1] - self.count, lanes)
        for block in b.loop(blocks):
            start = self.count + block * lanes
            with b.if_(across_lanes(b, Value.at_least, [key(start, lanes)]) > threshold):
                offer(start, lanes)
        offer(self.shape[1] - rest, rest)


def _key_type(dtype: DType) -> DType:
    return INT64 if dtype.bits > INT32.bits else INT32


def _key(b: Builder, x: Value) -> Value:
    """A signed integer that has the order of x. A NaN is above all, and the zeros are equal."""
    key_type = _key_type(x.dtype)
    if x.dtype.is_float:
        bits = b.keep(x.bitcast(key_type))
        signed = where(bits < 0, key_type.lowest - bits, bits)
        return where(is_nan(b, x), bits.like(key_type.highest), signed)
    if x.dtype.is_unsigned and x.dtype.bits == key_type.bits:
        return x.bitcast(key_type).apply("bitwise_xor", key_type.lowest)
    return x.cast(key_type)


class _Heap:
    """Entries in scratch memory, each worse than its children. Some that none beats end it."""

    def __init__(self, b: Builder, size: int, key_type: DType) -> None:
        self._b, self._key_type = b, key_type
        self._words = [
            b.scratch(INT64, size + _CHILDREN - 1) for _ in range(key_type.bits // INT32.bits)
        ]
        self.unbeatable = [Value.of(INT64.highest, INT64) for _ in self._words]

    def entry(self, key: Value, position: IndexLike) -> _Entry:
        earliness = _LAST_POSITION - self._b.value(position).cast(INT64)
        if self._key_type is INT64:
            return [key, self._b.keep(earliness)]
        return [self._b.keep((key.cast(INT64) << INT32.bits) | earliness)]

    def load(self, slot: IndexLike) -> _Entry:
        return [self._b.register((word + slot).load()) for word in self._words]

    def store(self, slot: IndexLike, entry: _Entry) -> None:
        for word, value in zip(self._words, entry):
            (word + slot).store(value)

    def worst_key(self) -> Value:
        first = self._words[0].load()
        return first if self._key_type is INT64 else (first >> INT32.bits).cast(INT32)

    def pop(self, last: IndexLike) -> Value:
        """Take the worst entry out of a heap that ends at slot `last`. Gives its position."""
        worst, moved = self.load(0), self.load(last)
        self.store(last, self.unbeatable)
        self.sink(moved, 0, last)
        return _LAST_POSITION - worst[-1].cast(UINT32).cast(INT64)

    def sink(self, entry: _Entry, slot: IndexLike, size: IndexLike) -> None:
        """Put an entry in an empty slot, or as far below it as it belongs."""
        b = self._b
        hole, end = b.register(b.value(slot)), b.register(b.value(size))
        with b.while_(hole * _CHILDREN + 1 < end):
            child, place = self._worst_of(b.index(hole * _CHILDREN + 1), _CHILDREN)
            moves_up = b.keep(_is_worse(child, entry))
            with b.if_(moves_up):
                self.store(b.index(hole), child)
                hole.set(place)
            with b.if_(~moves_up):
                end.set(end.like(0))
        self.store(b.index(hole), entry)

    def _worst_of(self, first: IndexLike, count: int) -> tuple[_Entry, Value]:
        """The worst entry of so many slots, and its slot."""
        b, half = self._b, count // 2
        if count == 1:
            return self.load(first), b.value(first)
        (left, at_left), (right, at_right) = (self._worst_of(first + i, half) for i in (0, half))
        goes_right = b.keep(_is_worse(right, left))
        worst = [b.keep(where(goes_right, *pair)) for pair in zip(right, left)]
        # As arithmetic, since LLVM would turn a second choice into a branch that is hard to guess.
        return worst, b.keep(at_left + ((at_right - at_left) & -goes_right.cast(b.index_type)))


def _is_worse(a: _Entry, b: _Entry) -> Value:
    if len(a) == 1:
        return a[0] < b[0]
    return (a[0] < b[0]) | (a[0].equals(b[0]) & _is_worse(a[1:], b[1:]))
