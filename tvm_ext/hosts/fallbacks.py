"""Turns the nodes that no kernel took into TVM's own code, so that a model is one program."""

import math

import numpy as np
import onnx_ir as ir

from ..graph import Editor, dtype_of, is_op, static_shape
from ..graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP, kernel_of
from ..graph.query import describe, is_read, subgraphs
from ..kernels.stock import StockKernel
from ..targets import Cpu
from . import current
from .lift.lifted import Lifted
from .stock_calls import NeedsVm, Operand, StockCalls, Temporary, flattened
from .stock_import import quietly


def replace_leftovers(lifted: Lifted, cpu: Cpu) -> None:
    """Leave only Kernel and Reshape nodes, or raise `NeedsVm` with the graph as it was."""
    graph = lifted.graph
    for node in graph:
        _require_static(node)
    leftovers = [node for node in graph if kernel_of(node) is None and not is_op(node, "Reshape")]
    lowered = [(node, _lowered(node, lifted, cpu)) for node in leftovers]
    graph.opset_imports[KERNEL_DOMAIN] = 1
    edit = Editor(graph)
    # From the last node back, so that the calls' inputs are still the values that they name.
    for node, calls in reversed(lowered):
        edit.begin(node)
        _replace(node, calls, edit)


def _require_static(node: ir.Node) -> None:
    read = filter(is_read, node.outputs)
    if subgraphs(node) or any(static_shape(y) is None or dtype_of(y) is None for y in read):
        raise NeedsVm(f"{describe(node)} has control flow or a shape that depends on data")


def _lowered(node: ir.Node, lifted: Lifted, cpu: Cpu) -> StockCalls:
    calls = StockCalls()
    with quietly(f"compile {describe(node)}", passing=NeedsVm):
        module, inputs = current.adapter.module_of(lifted, node)
        try:
            calls.results = flattened(current.backend.lower(module, inputs, cpu, calls))
        except NeedsVm as reason:
            raise NeedsVm(f"{describe(node)} is not static: {reason}") from None
        for index, value in enumerate(node.outputs):
            if is_read(value):
                _require_agreement(value, calls.results[index])
    return calls


def _dtype_and_size(tensor: Operand) -> tuple[np.dtype | None, int]:
    if isinstance(tensor, ir.Value):
        return dtype_of(tensor), math.prod(static_shape(tensor) or ())
    return tensor.dtype, tensor.size


def _require_agreement(value: ir.Value, result: Operand) -> None:
    dtype, size = _dtype_and_size(result)
    onnx_dtype, onnx_size = _dtype_and_size(value)
    if (dtype, size) != (onnx_dtype, onnx_size):
        raise ValueError(f"it gives {size} of {dtype} where ONNX has {onnx_size} of {onnx_dtype}")


def _replace(node: ir.Node, lowered: StockCalls, edit: Editor) -> None:
    made: dict[Temporary, ir.Value] = {}

    def flat(tensor: Operand) -> ir.Value:
        if isinstance(tensor, ir.Value):
            return edit.reshape(tensor, [-1])
        return made[tensor] if isinstance(tensor, Temporary) else edit.constant(tensor.reshape(-1))

    def shaped_like(value: ir.Value, tensor: Operand) -> ir.Value:
        shape = np.array(static_shape(value), np.int64)
        return edit.op("Reshape", flat(tensor), shape, allowzero=1)

    for call in lowered.calls:
        inputs = map(flat, call.inputs)
        kernel = edit.node(KERNEL_OP, inputs, outputs=len(call.outputs), domain=KERNEL_DOMAIN)
        kernel.meta["kernel"] = StockKernel(call.function, f"TVM's own {node.op_type}")
        for tensor, value in zip(call.outputs, kernel.outputs):
            value.type = ir.TensorType(ir.DataType.from_numpy(tensor.dtype))
            value.shape = ir.Shape([tensor.size])
            made[tensor] = value
    results = [
        shaped_like(value, result) if is_read(value) else None
        for value, result in zip(node.outputs, lowered.results)
    ]
    edit.replace(node, *results)
    if node.graph is not None:
        node.graph.remove(node, safe=True)
