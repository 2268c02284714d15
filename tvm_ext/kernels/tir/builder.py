"""Statements: loops, branches, memory and registers."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from ...dtypes import (
    BOOL,
    INT32,
    DType,
)
from ...targets import Cpu
from . import compat
from .compat import Buffer, Expr, Stmt, tir
from .index import Index, IndexLike, Symbol, linear
from .value import Value, concatenate, integer, stored_type, type_name

# TVM keeps an allocation on the stack, where LLVM can turn it into registers, only below 1 KiB.
_BANK_BYTES = 1000
_WIDEST_SHUFFLE = 4  # With a longer stride, single loads are quicker than whole vectors.
_SERIAL, _PARALLEL = 0, 1  # kinds of loop
_KEEP_IN_L2, _DATA_CACHE = 2, 1  # arguments of LLVM's prefetch


@dataclass(frozen=True, eq=False)
class Pointer:
    """A place in a flat buffer."""

    builder: "Builder"
    buffer: Buffer
    dtype: DType
    offset: IndexLike = 0

    def __add__(self, offset: IndexLike) -> "Pointer":
        return Pointer(self.builder, self.buffer, self.dtype, self.offset + offset)

    def load(self, lanes: int = 1, stride: int = 1) -> Value:
        """A stride of 0 gives a scalar, which broadcasts where it is used."""
        lanes = lanes if stride else 1
        shuffles = not self.builder.cpu.isa.quirks.whole_registers_only
        if shuffles and stride not in (0, 1) and abs(stride) <= min(_WIDEST_SHUFFLE, lanes // 2):
            return self._picked(lanes, stride)
        stored = tir.BufferLoad(self.buffer, [self.builder.ramp(self.offset, lanes, stride)])
        return Value(stored, stored_type(self.dtype), lanes).cast(self.dtype)

    def _picked(self, lanes: int, stride: int) -> Value:
        """A strided vector, out of whole ones. The last is moved back, to stay in the tensor."""
        wanted = range(0, lanes * stride, stride)
        first, end = min(wanted), max(wanted) + 1
        starts = [*range(first, end - lanes, lanes), end - lanes]
        loaded = [offset for start in starts for offset in range(start, start + lanes)]
        whole = concatenate([(self + start).load(lanes) for start in starts])
        return whole.take([loaded.index(offset) for offset in wanted])

    def gather(self, offsets: Value, lanes: int, stride: int) -> Value:
        """Like `load`, with each lane moved by an offset known only at run time."""
        lanes = max(offsets.lanes, lanes if stride else 1)
        builder = self.builder
        moved = offsets.cast(builder.index_type)
        if offsets.lanes == 1:
            return (self + builder.index(moved)).load(lanes, stride)
        places = [self + lane * stride + builder.index(moved.take([lane])) for lane in range(lanes)]
        return concatenate([place.load() for place in places])

    def store(self, value: Value, stride: int = 1) -> None:
        index = self.builder.ramp(self.offset, value.lanes, stride)
        stored = value.cast(self.dtype).cast(stored_type(self.dtype))
        self.builder.emit(tir.BufferStore(self.buffer, stored.expr, [index]))

    def address(self) -> Expr:
        return tir.address_of(tir.BufferLoad(self.buffer, [self.builder.expr(self.offset)]))

    def prefetch(self, to_write: bool = False) -> None:
        """Ask for a cache line in L2. The address may lie outside the buffer."""
        hints = [integer(hint, INT32) for hint in (int(to_write), _KEEP_IN_L2, _DATA_CACHE)]
        self.builder.call("llvm.prefetch.p0", self.address(), *hints, returns="void")


class Register(Value):
    """A variable. Reading it gives its latest value."""

    __slots__ = ("_builder", "_slot")

    def __init__(
        self, builder: "Builder", bank: Buffer, slot: int, dtype: DType, lanes: int
    ) -> None:
        self._builder = builder
        self._slot = bank, [integer(slot, INT32)]
        super().__init__(tir.BufferLoad(*self._slot), dtype, lanes)

    def set(self, value: Value) -> None:
        bank, slot = self._slot
        self._builder.emit(tir.BufferStore(bank, value.splat(self.lanes).expr, slot))

    def address(self) -> Expr:
        return tir.address_of(self.expr)


class Builder:
    """Collects the body of one function. Python's own loops unroll; `loop` makes a real one."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.index_type = cpu.isa.index_type
        self.scratch_buffers: list[tuple[Buffer, int]] = []  # with their sizes in bytes
        # A block holds statements, and bindings that wrap the statements after them.
        self._blocks: list[list[Stmt]] = [[]]
        self._banks: list[Buffer] = []
        self._free_slots: dict[str, list[tuple[Buffer, int]]] = {}
        self._sums: dict[tuple[tuple[Symbol, int], ...], Expr] = {}
        self._ramps: dict[Hashable, Expr] = {}

    def finish(self) -> Stmt:
        return self._with_banks(_fold(self._blocks.pop()))

    def _with_banks(self, body: Stmt) -> Stmt:
        for bank in self._banks:
            body = compat.allocate(bank, body)
        return body

    def emit(self, statement: Stmt) -> None:
        self._blocks[-1].append(statement)

    def call(self, name: str, *arguments: Expr, returns: str = "int32") -> None:
        self.emit(tir.Evaluate(tir.call_extern(returns, name, *arguments)))

    def result(self, name: str, *arguments: Expr) -> Value:
        """What a function returns. It is called at each use of the value."""
        return Value(tir.call_extern("int32", name, *arguments), INT32)

    def import_llvm(self, text: str) -> None:
        """Link LLVM IR into the module. Its functions are inlined where they are called."""
        self.emit(partial(tir.AttrStmt, "default", "pragma_import_llvm", compat.string(text)))

    # Storage

    def pointer(self, name: str, dtype: DType, size: int) -> Pointer:
        """The start of a new buffer, which the function must take as a parameter."""
        return Pointer(self, compat.flat_buffer(name, type_name(stored_type(dtype)), size), dtype)

    def scratch(self, dtype: DType, size: int) -> Pointer:
        """Memory of this worker's own. It holds garbage when the kernel starts."""
        pointer = self.pointer(f"scratch{len(self.scratch_buffers)}", dtype, size)
        self.scratch_buffers.append((pointer.buffer, dtype.bytes_for(size)))
        return pointer

    def register(self, initial: Value, lanes: int = 1) -> Register:
        # Not a `let`: some builds of TVM cannot generate one of vector type.
        lanes = max(lanes, initial.lanes)
        kind = type_name(initial.dtype, lanes)
        if not self._free_slots.get(kind):
            count = max(1, _BANK_BYTES // (initial.dtype.size * lanes))
            self._banks.append(compat.flat_buffer(f"r{len(self._banks)}", kind, count))
            self._free_slots[kind] = [(self._banks[-1], slot) for slot in reversed(range(count))]
        register = Register(self, *self._free_slots[kind].pop(), initial.dtype, lanes)
        register.set(initial)
        return register

    def keep(self, value: Value) -> Value:
        """Evaluate now and once, for a value that is used more than once."""
        if value.dtype is BOOL:
            return self.register(value.cast(INT32)).cast(BOOL)
        return value if isinstance(value, Register) else self.register(value)

    # Indices

    def symbol(self, name: str, dtype: DType | None = None) -> tuple[Expr, Index]:
        """A new variable, and the index that it stands for."""
        var = tir.Var(name, (dtype or self.index_type).name)
        wide = var if dtype in (None, self.index_type) else tir.Cast(self.index_type.name, var)
        return var, Index({Symbol(wide): 1})

    def expr(self, index: IndexLike) -> Expr:
        if isinstance(index, int):
            return integer(index, self.index_type)
        total = self._sum(tuple(index.terms.items()))
        return tir.Add(total, self.expr(index.offset)) if index.offset else total

    def _sum(self, terms: tuple[tuple[Symbol, int], ...]) -> Expr:
        if terms not in self._sums:
            symbol, coefficient = terms[-1]
            term = symbol.var if coefficient == 1 else tir.Mul(symbol.var, self.expr(coefficient))
            self._sums[terms] = tir.Add(self._sum(terms[:-1]), term) if terms[:-1] else term
        return self._sums[terms]

    def ramp(self, start: IndexLike, lanes: int, stride: int) -> Expr:
        where = start if isinstance(start, int) else (*start.terms.items(), start.offset)
        key = where, lanes, stride
        if key not in self._ramps:
            first = self.expr(start)
            self._ramps[key] = first if lanes == 1 else tir.Ramp(first, self.expr(stride), lanes)
        return self._ramps[key]

    def value(self, index: IndexLike) -> Value:
        return Value(self.expr(index), self.index_type)

    def index(self, value: Value) -> Index:
        """A value of `index_type`, evaluated once, as a term of later offsets."""
        var, index = self.symbol("t")
        self.emit(partial(compat.bind, var, value.expr))
        return index

    def divide(self, index: IndexLike, divisor: int) -> IndexLike:
        """Floor division of an index that is never negative."""
        if isinstance(index, int):
            return index // divisor
        if all(coefficient % divisor == 0 for coefficient in index.terms.values()):
            terms = {symbol: c // divisor for symbol, c in index.terms.items()}
            return linear(terms, index.offset // divisor)
        return self.index(self.value(index) / divisor)

    def unravel(self, flat: IndexLike, extents: Sequence[int]) -> list[IndexLike]:
        """The coordinates of position `flat` in a row-major grid."""
        coordinates: list[IndexLike] = []
        for axis in reversed(range(len(extents))):
            outermost = all(extent == 1 for extent in extents[:axis])
            rest = 0 if outermost else self.divide(flat, extents[axis])
            coordinates.append(0 if extents[axis] == 1 else flat - rest * extents[axis])
            flat = rest
        return coordinates[::-1]

    def min(self, a: IndexLike, b: IndexLike) -> IndexLike:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.index(self.value(a).at_most(self.value(b)))

    def max(self, a: IndexLike, b: IndexLike) -> IndexLike:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.index(self.value(a).at_least(self.value(b)))

    def less(self, a: IndexLike, b: IndexLike) -> Value | bool:
        """Whether a < b, as a plain bool if that is known now."""
        gap = b - a
        return gap > 0 if isinstance(gap, int) else self.value(a) < self.value(b)

    # Control flow

    @contextmanager
    def block(self, wrap: Callable[[Stmt], Stmt]) -> Iterator[None]:
        """Emit `wrap(body)`, where the body is whatever the `with` block emits."""
        self._blocks.append([])
        yield
        body = _fold(self._blocks.pop())
        self.emit(wrap(body))

    @contextmanager
    def out_of_line(self, name: str) -> Iterator[None]:
        """Make the block a function that is never inlined. It may use no register from outside."""

        def wrap(body: Stmt) -> Stmt:
            label = compat.string(name)
            return tir.AttrStmt("default", "compute_scope", label, self._with_banks(body))

        outer = self._banks, self._free_slots
        self._banks, self._free_slots = [], {}
        with self.block(wrap):
            yield
        self._banks, self._free_slots = outer

    def loop(self, count: IndexLike, start: IndexLike = 0) -> Iterator[IndexLike]:
        """Use as `for i in b.loop(n)`. The body runs once in Python, or never if n is 0."""
        if isinstance(count, int) and count <= 1:
            if count == 1:
                yield start
            return
        var, index = self.symbol("i")
        with self.block(partial(tir.For, var, self.expr(0), self.expr(count), _SERIAL)):
            yield index + start

    def loops(self, extents: Sequence[int]) -> Iterator[list[IndexLike]]:
        if not extents:
            yield []
            return
        for first in self.loop(extents[0]):
            for rest in self.loops(extents[1:]):
                yield [first, *rest]

    def parallel(self, count: int) -> Iterator[IndexLike]:
        var, index = self.symbol("worker", INT32)
        bounds = integer(0, INT32), integer(count, INT32)
        with self.block(partial(tir.For, var, *bounds, _PARALLEL)):
            yield index

    def if_(self, condition: Value | bool) -> AbstractContextManager[None]:
        """A branch. With a condition that is known now, the block is kept as it is, or dropped."""
        if condition is True:
            return nullcontext()
        if condition is False:
            return self.block(lambda _: compat.sequence([]))
        return self.block(lambda body: tir.IfThenElse(condition.expr, body, None))

    def while_(self, condition: Value) -> AbstractContextManager[None]:
        return self.block(partial(tir.While, condition.expr))


def _fold(block: list[Stmt]) -> Stmt:
    """One statement, in which each binding wraps what follows it."""
    after: list[Stmt] = []
    for item in reversed(block):
        if isinstance(item, partial):
            after = [item(compat.sequence(after[::-1]))]
        else:
            after.append(item)
    return compat.sequence(after[::-1])
