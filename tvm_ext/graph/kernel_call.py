"""How a graph holds a kernel: as one node whose inputs and outputs are flat tensors."""

from typing import Any, Protocol

import onnx_ir as ir

KERNEL_DOMAIN = "tvm_ext"
KERNEL_OP = "Kernel"


class CallableKernel(Protocol):
    """All that a host adapter knows about a kernel. Equal kernels generate equal code."""

    @property
    def name(self) -> str:
        """A C identifier that holds no text from the model."""

    def prim_func(self) -> Any:
        """A lowered PrimFunc, with one 1-D buffer for each input and then each output."""


def kernel_of(node: ir.Node) -> Any:
    """The node's `CallableKernel`, or None for any other node."""
    return node.meta["kernel"] if node.domain == KERNEL_DOMAIN else None
