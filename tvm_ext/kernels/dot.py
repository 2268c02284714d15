"""The multiply-accumulate step of a matrix product, for each kind of number and of processor.

A step multiplies `depth` consecutive data values by `depth` weights in every 32-bit lane, and adds
the products to that lane. No form here saturates.
"""

from dataclasses import dataclass, replace
from functools import cache

from ..dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, DType
from ..targets import Cpu
from ..targets.isa import DotInstruction
from .tir import Builder, Pointer, Value
from .tir.value import intrinsic


@dataclass(frozen=True)
class Dot:
    """One step: the types of its operands and its total, and the instruction that does it."""

    data: DType
    weight: DType  # as stored, which may be narrower than the instruction takes
    total: DType
    instruction: DotInstruction | None = None  # with none, the step is written out
    depth: int = 1

    @staticmethod
    def by(instruction: DotInstruction) -> "Dot":
        return Dot(
            data=instruction.data,
            weight=instruction.weight,
            total=instruction.total,
            instruction=instruction,
            depth=instruction.depth,
        )

    @property
    def spare_registers(self) -> int:
        """An instruction that does not take the total needs a register for its products."""
        return 1 if self.instruction and not self.instruction.accumulates else 0

    def lanes(self, cpu: Cpu) -> int:
        return cpu.lanes(self.total)

    def declare(self, b: Builder) -> None:
        """Prepare a kernel's module for `step`."""
        if self.instruction:
            b.import_llvm(_wrapper(self.instruction, self.lanes(b.cpu)))

    def load_data(self, source: Pointer, lanes: int) -> Value:
        """One step's data, the same in every lane."""
        if self.depth == 1:
            return source.load().splat(lanes)
        words = source.load(self.depth).bitcast(INT32).splat(lanes)
        return words if self.instruction else words.bitcast(self.data)

    def load_weights(self, source: Pointer, lanes: int) -> Value:
        weights = source.load(lanes * self.depth)
        if not self.instruction:
            return weights
        if self.weight.bits < self.data.bits:
            weights = weights.cast(self.data)
        return weights.bitcast(INT32)

    def step(self, total: Value, data: Value, weights: Value) -> Value:
        """The new total."""
        if self.instruction:
            name = _wrapper_name(self.instruction)
            return intrinsic(name, self.total, total.lanes, total, data, weights)
        for first in range(self.depth):
            picks = range(first, data.lanes, self.depth)
            total = data.take(picks).cast(self.total) * weights.take(picks).cast(self.total) + total
        return total


@cache
def plain_dot(dtype: DType) -> Dot:
    """The step that multiplies and adds in one type."""
    return Dot(dtype, dtype, dtype)


FLOAT = plain_dot(FLOAT32)


def bfloat_dots(cpu: Cpu) -> list[Dot]:
    """The steps for a layer that may round to bfloat16.

    fp32 stays on offer: Winograd saves more than bfloat16 does, and needs the precision.
    """
    # With no instruction, narrow weights still pay where a layer waits for memory.
    return [FLOAT, _by_instruction(cpu, BFLOAT16) or Dot(FLOAT32, BFLOAT16, FLOAT32)]


def integer_dots(cpu: Cpu, byte_weights: bool) -> list[Dot]:
    """The steps for a quantized layer.

    `byte_weights` says whether the weights fit int8 once their zero point is subtracted.
    """
    if byte_weights and (dot := _by_instruction(cpu, INT8)):
        return [dot]
    wide = _by_instruction(cpu, INT16) or Dot(INT16, INT16, INT32)
    # Storing the weights as bytes halves their traffic, and costs an instruction to widen them.
    return [wide, replace(wide, weight=INT8)] if byte_weights else [wide]


def _by_instruction(cpu: Cpu, weight: DType) -> Dot | None:
    return next((Dot.by(each) for each in cpu.dots if each.weight is weight), None)


def _wrapper_name(instruction: DotInstruction) -> str:
    return instruction.intrinsic.replace(".", "_")


def _llvm_vector(dtype: DType, lanes: int) -> str:
    """LLVM's type for so many 32-bit lanes, seen as `dtype`."""
    element = {FLOAT32: "float", BFLOAT16: "bfloat"}.get(dtype, f"i{dtype.bits}")
    return f"<{lanes * 32 // dtype.bits} x {element}>"


def _wrapper(instruction: DotInstruction, lanes: int) -> str:
    """LLVM IR that calls the intrinsic. TIR lacks its types, and LLVM upgrades old IR text."""
    words = _llvm_vector(INT32, lanes)
    total = _llvm_vector(instruction.total, lanes)
    operand = _llvm_vector(instruction.operand, lanes)
    callee = f"{total} @{instruction.intrinsic}"
    if instruction.accumulates:
        parameters = f"{total}, {operand}, {operand}"
        body = f"%sum = call {callee}({total} %total, {operand} %a, {operand} %b)"
    else:
        parameters = f"{operand}, {operand}"
        body = f"""%step = call {callee}({operand} %a, {operand} %b)
          %sum = add {total} %total, %step"""
    name = _wrapper_name(instruction)
    return f"""
        declare {callee}({parameters})
        define {total} @{name}({total} %total, {words} %data, {words} %weights) {{
          %a = bitcast {words} %data to {operand}
          %b = bitcast {words} %weights to {operand}
          {body}
          ret {total} %sum
        }}"""
