"""What a host's own lowering makes of one node: calls of PrimFuncs on flat tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from ..system.installed import tvm
from .lift.nests import Kind, TensorKind, tensors_of


class NeedsVm(Exception):
    """A node has control flow, a shape that depends on data, or a call into TVM's runtime."""


@dataclass(eq=False)
class Temporary:
    """A tensor that a call makes."""

    dtype: np.dtype
    size: int


# What a call reads: a value of the graph, a constant, or the result of an earlier call.
Operand: TypeAlias = ir.Value | np.ndarray | Temporary
Operands: TypeAlias = Operand | list["Operands"]


def flattened(operands: Operands) -> list[Operand]:
    if isinstance(operands, list):
        return [operand for part in operands for operand in flattened(part)]
    return [operands]


def field_of(operands: Operands, index: int) -> Operands:
    assert isinstance(operands, list), "only a tuple has fields"
    return operands[index]


@dataclass(frozen=True)
class StockCall:
    function: tvm.ir.BaseFunc
    inputs: Sequence[Operand]
    outputs: Sequence[Temporary]


@dataclass
class StockCalls:
    """The calls that compute one node, and what stands for each of its outputs."""

    calls: list[StockCall] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)

    def add(self, function: tvm.ir.BaseFunc, inputs: Operands, kind: Kind) -> Operands:
        """Add a call whose result is of this kind, and return that result."""
        outputs = [_temporary(tensor) for tensor in tensors_of(kind)]
        if "call_packed" in function.script():
            raise NeedsVm("it calls a library in TVM's runtime")
        self.calls.append(StockCall(function, flattened(inputs), outputs))
        return outputs[0] if isinstance(kind, TensorKind) else [*outputs]


def _temporary(kind: TensorKind) -> Temporary:
    if kind.dims is None or None in kind.dims:
        raise NeedsVm("the shape of its result depends on data")
    return Temporary(np.dtype(kind.dtype), math.prod(dim or 0 for dim in kind.dims))
