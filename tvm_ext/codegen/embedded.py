"""A program inside a PrimFunc, for TVM's own build.

The PrimFunc only allocates the arena and starts the threads. The kernels come with it as finished
assembly, in the `module asm` of imported LLVM. So no pass of the host can change them, and they go
wherever the host's code goes: into its JIT, or into an exported library.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..dtypes import INT32
from ..kernels.base import ceil_div
from ..kernels.tir import Builder, Value, compat
from ..targets import Cpu
from . import claims, entry
from .build import generate
from .program import Port, Program

# Weights and arenas are counted in wide words, as TVM keeps some sizes in 32 bits.
WORD = np.dtype(np.int64)

_DEBUG_SECTION = re.compile(
    r"^\t\.section\t\.debug_.*\n(?:(?!\t\.(?:section|text|data|bss)\b).*\n)*", re.MULTILINE
)
# Debugging information, attributes of the whole file, and whatever would export a symbol.
_UNWANTED_LINE = re.compile(
    r"^\t\.(?:file|loc|cfi_sections|ident|addrsig\w*|globl|weak|hidden|protected)\b.*\n",
    re.MULTILINE,
)
_INSTRUCTION = re.compile(r"^\t[a-z].*", re.MULTILINE)
_LABEL = re.compile(r"^(\w+):", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Embedded:
    """What a host calls: a function of the inputs, the weights and the outputs."""

    name: str
    cpu: Cpu
    function: compat.PrimFunc


def weight_words(program: Program) -> np.ndarray:
    """The program's weights as the PrimFunc takes them. No host likes an empty tensor."""
    return program.weights.view(WORD) if program.weights.size else np.zeros(1, WORD)


def embed(program: Program, cpu: Cpu) -> Embedded:
    """The program as a PrimFunc. It must have been planned for `retarget.for_tvm(cpu)`."""
    weights = Port("weights", weight_words(program).shape, WORD)
    ports = [*program.inputs, weights, *program.outputs]
    buffers = [compat.buffer(f"p{i}", port.dtype.name, port.shape) for i, port in enumerate(ports)]
    *inputs, packed = buffers[: len(program.inputs) + 1]
    return embed_on(program, cpu, buffers, [*inputs, *buffers[len(inputs) + 1 :], packed])


def embed_on(
    program: Program, cpu: Cpu, buffers: Sequence[compat.Buffer], passed: Sequence[compat.Buffer]
) -> Embedded:
    """A function of `buffers`, which runs the program on `passed` and an arena."""
    name, assembly = _assembly(program, cpu)
    b = Builder(cpu)
    arena = compat.flat_buffer("arena", WORD.name, ceil_div(program.arena_bytes, WORD.itemsize) + 1)
    b.import_llvm(_as_llvm(assembly))
    # Given the address of an element instead, Relax would shrink the arena to that element.
    addresses = [buffer.data for buffer in (*passed, arena)]
    status = b.register(Value.of(0, INT32)) if program.faults else None
    # The arena is given back before an error is raised.
    with b.block(partial(compat.allocate_in_scope, arena)):
        entry.emit_run(b, program, addresses, lambda symbol: f"{name}_{symbol}")
        if status:
            b.call(f"{name}_{entry.STATUS}", arena.data, status.address())
    if status:
        for number, fault in enumerate(program.faults, 1):
            b.emit(compat.assertion((~status.equals(number)).expr, fault.message))
    return Embedded(name, cpu, compat.buffer_function(buffers, b.finish()))


def _assembly(program: Program, cpu: Cpu) -> tuple[str, str]:
    """A name for the code, and its text. Every symbol in it is local and starts with that name."""
    texts, functions = [], set()
    for module, data in generate(program, cpu, "s", with_entry=False):
        texts.append(_UNWANTED_LINE.sub("", _DEBUG_SECTION.sub("", data.decode())))
        functions |= {var.name_hint for var in module.get_global_vars()}
    name = f"tvm_ext_{hashlib.sha256(''.join(texts).encode()).hexdigest()[:16]}"
    parts = []
    for number, text in enumerate(texts):
        # Each part has labels and helper routines of its own, under the same names as the others'.
        names = {label: f"{name}_{number}_{label}" for label in _LABEL.findall(text)}
        names |= {function: f"{name}_{function}" for function in functions}
        names[claims.YIELD] = "sched_yield"
        parts.append(_renamed(text, names).replace(".L", f".L{name}_{number}_"))
    # An assembler for another architecture stops at the first instruction, and prints its line.
    advice = f"/* Code for {cpu.arch}: give the pipeline and the build the same target. */"
    code = _INSTRUCTION.sub(rf"\g<0> {advice}", "".join(parts), count=1)
    # A module may hold the same code twice, for other weights.
    return name, f".ifndef .L{name}\n.set .L{name}, 1\n{code}\t.text\n.endif\n"


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"\b[a-z]*_\w+", lambda word: names.get(word[0], word[0]), text)


def _as_llvm(assembly: str) -> str:
    escaped = assembly.replace("\\", r"\5C").replace('"', r"\22")
    return f'module asm "{escaped}"\n'
