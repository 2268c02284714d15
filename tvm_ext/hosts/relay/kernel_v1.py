"""Builds the `tvm_ext.kernel` calls of modules that were saved in format version 1.

Such a call holds one kernel as TIR, which Relay's own passes would change:

    for step: parallel for worker: allocate scratch...: the kernel's body

The body is taken out, and goes the way of every other kernel.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import onnx_ir as ir
import tvm
from tvm import tir

from ...codegen.embedded import embed_on
from ...codegen.program import plan
from ...dtypes import DType
from ...graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP
from ...kernels.base import CFunction, Kernel
from ...kernels.selection.values import flat_value
from ...kernels.tir import compat
from ...targets import Cpu, retarget


@dataclass(frozen=True, eq=False)
class _SavedKernel(Kernel):
    function: tir.PrimFunc = field(repr=False)

    @cached_property
    def _loops(self) -> dict[int, tir.For]:
        """The loops around the body, by kind. One of a single turn was left out."""
        loops = {}
        statement = self.function.body
        while isinstance(statement, tir.For):
            loops[int(statement.kind)] = statement
            statement = statement.body
        return loops

    def _extent(self, kind: int) -> int:
        return int(self._loops[kind].extent) if kind in self._loops else 1

    @property
    def workers(self) -> int:
        return self._extent(tir.ForKind.PARALLEL)

    @property
    def steps(self) -> int:
        return self._extent(tir.ForKind.SERIAL)

    @cached_property
    def name(self) -> str:
        return f"saved_{hashlib.sha256(tvm.ir.save_json(self.function).encode()).hexdigest()[:16]}"

    def c_function(self) -> CFunction:
        body = self.function.body
        for _ in self._loops:
            body = body.body
        buffers = compat.buffers_of(self.function)
        scratch_bytes = []
        while isinstance(body, tir.Allocate) and body.buffer_var.name.startswith("scratch"):
            buffers.append(tir.decl_buffer(body.extents, body.dtype, data=body.buffer_var))
            scratch_bytes.append(int(body.extents[0]) * DType.of(str(body.dtype)).size)
            body = body.body
        scalars = [tir.Var(name, self.cpu.isa.index_type.name) for name in ("worker", "step")]
        for scalar, kind in zip(scalars, (tir.ForKind.PARALLEL, tir.ForKind.SERIAL)):
            if kind in self._loops:
                variable = self._loops[kind].loop_var
                body = compat.bind(variable, scalar.astype(variable.dtype), body)
        return CFunction(compat.c_function(self.name, buffers, scalars, body), tuple(scratch_bytes))


def upgraded(function: tir.PrimFunc, input_count: int, cpu: Cpu) -> tir.PrimFunc:
    """A PrimFunc of the same buffers, whose kernel is finished code for `cpu`."""
    kernel = _SavedKernel(cpu, function)
    buffers = compat.buffers_of(function)
    cpu = replace(cpu, threads=kernel.workers)
    values = [flat_value(DType.of(str(buffer.dtype)), int(buffer.shape[0])) for buffer in buffers]
    inputs, outputs = values[:input_count], values[input_count:]
    node = ir.Node(KERNEL_DOMAIN, KERNEL_OP, inputs, outputs=outputs)
    node.meta["kernel"] = kernel
    program = plan(ir.Graph(inputs, outputs, nodes=[node]), retarget.for_tvm(cpu))
    # Its weights are inputs, so any buffer will do for the program's own.
    return embed_on(program, cpu, buffers, [*buffers, buffers[0]]).function
