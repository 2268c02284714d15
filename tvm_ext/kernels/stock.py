"""An op that TVM lowered itself, in the form of a kernel."""

import hashlib
import math
from typing import Any

from ..system.installed import tvm
from ..targets import Cpu
from .base import Tensor
from .tir import compat


class StockKernel:
    """Wraps a PrimFunc whose buffers are its inputs and then its outputs."""

    flops = 0

    def __init__(self, function: Any, description: str = "TVM's own lowering") -> None:
        self.function = function
        self.description = description
        digest = hashlib.sha256(tvm.ir.save_json(function).encode()).hexdigest()
        self.name = f"stock_{digest[:16]}"

    @property
    def tensors(self) -> list[Tensor]:
        return [
            Tensor(str(buffer.dtype), math.prod(int(extent) for extent in buffer.shape))
            for buffer in compat.buffers_of(self.function)
        ]

    def lowered(self, cpu: Cpu) -> Any:
        """`int name(inputs..., outputs...)`. It starts its own threads, if it has any."""
        return compat.lower_to_c_function(self.name, self.function, cpu.tvm_target())
