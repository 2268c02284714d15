"""Code for a processor that TVM's own LLVM may have no backend for, such as Hexagon.

TVM writes unoptimized LLVM IR for the instruction set's stand-in. With every mention of that
removed, Zig's LLVM optimizes and compiles it for the real processor.
Both TVMs take this route, so they give the same code.
"""

import re
from dataclasses import replace

from .cpu import Cpu

_TARGET_LINE = re.compile(
    r'^(?:target (?:triple|datalayout) = .*|module asm ".arm")$', re.MULTILINE
)
_TARGET_ATTRIBUTE = re.compile(r'"(?:target-cpu|target-features)"="[^"]*"')


def for_tvm(cpu: Cpu) -> Cpu:
    """`cpu` itself, or a copy that differs only in its `tvm_target()`."""
    stand_in = cpu.isa.toolchain.stand_in
    if stand_in is None:
        return cpu
    return replace(cpu, triple=stand_in.triple, mcpu=stand_in.mcpu, mattr=())


def without_target(llvm_ir: str) -> str:
    # An attribute group may not be empty, so something harmless takes their place.
    return _TARGET_ATTRIBUTE.sub("nounwind", _TARGET_LINE.sub("", llvm_ir))
