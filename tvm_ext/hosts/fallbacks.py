"""Turns the nodes that no kernel took into TVM's own code, so that a model is one program."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from ..graph import Editor, dtype_of, is_op, static_shape
from ..graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP, kernel_of
from ..graph.query import subgraphs
from . import current
from .lift.lifted import Lifted, Tensor
from .stock_import import describe, quietly


class NeedsVm(Exception):
    """A node has control flow, a shape that depends on data, or a call into TVM's runtime."""


@dataclass
class Lowering:
    """One node as calls of PrimFuncs. A tensor is a graph's value, an array, or a `Made`."""

    calls: list[tuple[Any, list[Any], list["Made"]]] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    def call(self, function: Any, inputs: list[Any], kind: Any) -> Any:
        """Add a call, and return its tensor or tuple of tensors."""
        kinds: list[Any] = [kind] if isinstance(kind, Tensor) else list(kind)
        if any(k.dims is None or None in k.dims for k in kinds):
            raise NeedsVm("the shape of its result depends on data")
        if "call_packed" in function.script():
            raise NeedsVm("it calls a library in TVM's runtime")
        outputs = [Made(np.dtype(k.dtype), math.prod(k.dims or ())) for k in kinds]
        self.calls.append((function, flattened(inputs), outputs))
        return outputs[0] if isinstance(kind, Tensor) else outputs


@dataclass(eq=False)
class Made:
    dtype: np.dtype
    size: int


def flattened(nest: Any) -> list[Any]:
    return [x for part in nest for x in flattened(part)] if isinstance(nest, list) else [nest]


def replace_leftovers(lifted: Lifted, cpu: Any, stock_kernel: Any) -> None:
    """Leave only Kernel and Reshape nodes, or raise `NeedsVm` with the graph as it was."""
    graph = lifted.graph
    leftovers = [n for n in graph if kernel_of(n) is None and not is_op(n, "Reshape")]
    for node in graph:
        used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        if subgraphs(node) or any(static_shape(v) is None or dtype_of(v) is None for v in used):
            raise NeedsVm(f"{describe(node)} has control flow or a shape that depends on data")
    lowered = [_lowered(node, lifted, cpu) for node in leftovers]
    graph.opset_imports[KERNEL_DOMAIN] = 1
    edit = Editor(graph)
    # From the last node back, so that a lowering's inputs are still the values that it names.
    for node, lowering in zip(reversed(leftovers), reversed(lowered)):
        edit.begin(node)
        _replace(node, lowering, edit, stock_kernel)


def _lowered(node: ir.Node, lifted: Lifted, cpu: Any) -> Lowering:
    lowering = Lowering()
    with quietly(f"compile {describe(node)}", passing=NeedsVm):
        module, inputs = current.adapter().module_of(lifted, node)
        try:
            lowering.results = flattened(current.backend().lower(module, inputs, cpu, lowering))
        except NeedsVm as reason:
            raise NeedsVm(f"{describe(node)} is not static: {reason}") from None
        for index, value in enumerate(node.outputs):
            if value.uses() or value.is_graph_output():
                _require_agreement(value, lowering.results[index])
    return lowering


def _require_agreement(value: ir.Value, result: Any) -> None:
    if isinstance(result, ir.Value):
        got = dtype_of(result), math.prod(static_shape(result) or ())
    else:
        got = result.dtype, result.size
    wanted = dtype_of(value), math.prod(static_shape(value) or ())
    if got != wanted:
        raise ValueError(f"it gives {got[1]} of {got[0]} where ONNX has {wanted[1]} of {wanted[0]}")


def _replace(node: ir.Node, lowering: Lowering, edit: Editor, stock_kernel: Any) -> None:
    made: dict[Made, ir.Value] = {}

    def flat(tensor: Any) -> ir.Value:
        if isinstance(tensor, ir.Value):
            return edit.reshape(tensor, [-1])
        return made[tensor] if isinstance(tensor, Made) else edit.constant(tensor.reshape(-1))

    for function, inputs, outputs in lowering.calls:
        call = edit.node(KERNEL_OP, map(flat, inputs), outputs=len(outputs), domain=KERNEL_DOMAIN)
        call.meta["kernel"] = stock_kernel(function, f"TVM's own {node.op_type}")
        for tensor, value in zip(outputs, call.outputs):
            value.type = ir.TensorType(ir.DataType.from_numpy(tensor.dtype))
            value.shape = ir.Shape([tensor.size])
            made[tensor] = value
    results = [
        edit.op("Reshape", flat(result), np.array(static_shape(value), np.int64), allowzero=1)
        if value.uses() or value.is_graph_output()
        else None
        for value, result in zip(node.outputs, lowering.results)
    ]
    edit.replace(node, *results)
    if node.graph is not None:
        node.graph.remove(node, safe=True)
