"""How threads share the parts of a kernel, on any thread pool and with no barrier.

Every thread walks through all the steps. At each it claims its own part, then any that nobody has
started, and then waits until all are done. So one thread alone does everything, and a thread that
comes late passes over what is finished.

The board has a word for each part, in a cache line of its own. It only ever rises: to a step's
stamp when that step's part is claimed, and to one more when it is done.
"""

from collections.abc import Iterator

from ..dtypes import INT32
from ..kernels.tir import Builder, IndexLike, Pointer, Value, compat
from ..runtime.memory import ALIGNMENT
from ..targets import Cpu

CLEAR, NEXT_PART = "tvm_ext_clear_board", "tvm_ext_next_part"
YIELD = "tvm_ext_yield"  # the runtime's: it lets another thread have this core

_NO_PART = -1
# Tens of microseconds. After so long, the awaited thread may be one that needs this core.
_POLLS_BEFORE_YIELDING = 4000
# TIR has no atomic operations on a CPU.
_ATOMICS = """
define i32 @tvm_ext_read(ptr %word) {
  %stamp = load atomic i32, ptr %word acquire, align 4
  ret i32 %stamp
}
define i32 @tvm_ext_write(ptr %word, i32 %stamp) {
  store atomic i32 %stamp, ptr %word release, align 4
  ret i32 0
}
define i32 @tvm_ext_raise(ptr %word, i32 %stamp) {
  %before = atomicrmw max ptr %word, i32 %stamp acquire
  ret i32 %before
}
"""


def board_bytes(cpu: Cpu) -> int:
    return cpu.threads * ALIGNMENT if cpu.threads > 1 else 0


def claimed_parts(
    b: Builder, board: Pointer, thread: IndexLike, turn: IndexLike, parts: int
) -> Iterator[IndexLike]:
    """Loop over the parts that this thread gets. Turns count from 0 since the board was cleared."""
    held = b.register(Value.of(_NO_PART, INT32))
    numbers = [b.expr(2 * turn + 1), b.expr(parts), b.expr(thread)]
    b.call(NEXT_PART, board.address(), held.address(), *numbers)
    with b.while_(held > _NO_PART):
        yield b.index(held.cast(b.index_type))
        b.call(NEXT_PART, board.address(), held.address(), *numbers)


def functions(cpu: Cpu) -> dict[str, compat.PrimFunc]:
    return {CLEAR: _clear(cpu), NEXT_PART: _next_part(cpu)}


def _word(board: Pointer, part: IndexLike) -> Pointer:
    return board + part * (ALIGNMENT // INT32.size)


def _clear(cpu: Cpu) -> compat.PrimFunc:
    b = Builder(cpu)
    board = b.pointer("board", INT32, 1)
    for part in b.loop(cpu.threads):
        _word(board, part).store(Value.of(0, INT32))
    return compat.c_function(CLEAR, [board.buffer], [], b.finish())


def _next_part(cpu: Cpu) -> compat.PrimFunc:
    """Mark the held part as done, and claim another. With none left, wait for the step's end."""
    b = Builder(cpu)
    board, held = b.pointer("board", INT32, 1), b.pointer("held", INT32, 1)
    variables, (wide_stamp, parts, thread) = zip(*map(b.symbol, ("stamp", "parts", "thread")))
    stamp = b.value(wide_stamp).cast(INT32)
    b.import_llvm(_ATOMICS + _pause(cpu))

    with b.if_(held.load() > _NO_PART):
        done = _word(board, b.index(held.load().cast(b.index_type)))
        b.call("tvm_ext_write", done.address(), (stamp + 1).expr)
        held.store(stamp.like(_NO_PART))

    # A thread with no part of its own takes none, so that a lone part stays in one core's caches.
    with b.if_(b.less(thread, parts)):
        for distance in b.loop(parts):
            part = b.index(b.value(thread + distance).apply("Mod", b.value(parts)))
            word = _word(board, part).address()
            with (
                b.if_(held.load().equals(_NO_PART)),
                b.if_(b.result("tvm_ext_read", word) < stamp),
                b.if_(b.result("tvm_ext_raise", word, stamp.expr) < stamp),
            ):
                held.store(b.value(part))

    with b.if_(held.load().equals(_NO_PART)):
        for awaited in b.loop(parts):
            _await_more_than(b, _word(board, awaited), stamp)
    buffers = [board.buffer, held.buffer]
    return compat.c_function(NEXT_PART, buffers, variables, b.finish(), restrict=False)


def _await_more_than(b: Builder, word: Pointer, stamp: Value) -> None:
    polls = b.register(Value.of(0, INT32))
    with b.while_(b.result("tvm_ext_read", word.address()) <= stamp):
        b.call("tvm_ext_pause")
        polls.set(polls + 1)
        with b.if_(polls > _POLLS_BEFORE_YIELDING):
            b.call(YIELD)
            polls.set(polls.like(0))


def _pause(cpu: Cpu) -> str:
    """Tells the core that this is a wait, where it has an instruction for that."""
    name, hint = cpu.isa.pause
    types, arguments = ("", "") if hint is None else ("i32", f"i32 {hint}")
    return f"""
declare void @{name}({types})
define i32 @tvm_ext_pause() {{
  call void @{name}({arguments})
  ret i32 0
}}
"""
