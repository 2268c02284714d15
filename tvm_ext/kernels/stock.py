"""An op that TVM lowered itself, in the form of a kernel."""

import hashlib

from ..system.installed import tvm
from ..targets import Cpu
from .tir import compat


class StockKernel:
    """A PrimFunc of TVM's own, whose buffers are its inputs and then its outputs."""

    flops = 0

    def __init__(self, function: compat.PrimFunc, description: str = "TVM's own lowering") -> None:
        self.function = function
        self.description = description
        digest = hashlib.sha256(tvm.ir.save_json(function).encode()).hexdigest()
        self.name = f"stock_{digest[:16]}"

    def lowered(self, cpu: Cpu) -> compat.PrimFunc:
        """`int name(inputs..., outputs...)`. It starts its own threads, if it has any."""
        return compat.lower_to_c_function(self.name, self.function, cpu.tvm_target())
