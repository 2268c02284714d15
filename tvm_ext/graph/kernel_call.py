"""How a graph holds a kernel, or a whole program of them: as one node."""

from typing import Any

import onnx_ir as ir

KERNEL_DOMAIN = "tvm_ext"
KERNEL_OP = "Kernel"
# In the `meta` of a kernel's int32 output: the error of a run in which that is not zero.
FAULT = "fault"
# In the `meta` of a graph that draws random numbers: its last input, which seeds them.
SEED = "seed"


def kernel_of(node: ir.Node) -> Any:
    """The node's `Kernel`, `StockKernel` or `Embedded` program, or None for any other node."""
    return node.meta["kernel"] if node.domain == KERNEL_DOMAIN else None
