"""One call of a Relay or Relax operator, as the functions that lift it see it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from ...graph import constant, require, static_shape
from ...system.installed import HAS_RELAY
from .drafts import Drafts, NodeAttribute, NodeInput
from .nests import Dims, Kind, Nest

# Gives a call's attribute by name, as a number, a string or a list. None if absent or symbolic.
ReadAttribute = Callable[[str], Any]
Lift = Callable[["HostCall"], Nest]
_OneLift = TypeVar("_OneLift", bound=Lift)

NUMBERS = ("float", "int", "uint")  # for `HostCall.needs`

# By operator name, without Relax's prefix. A function that declines leaves the call opaque.
LIFTS: dict[str, Lift] = {}


def lifts(*names: str) -> Callable[[_OneLift], _OneLift]:
    """Register a function that spells these operators in ONNX."""

    def register(function: _OneLift) -> _OneLift:
        LIFTS.update(dict.fromkeys(names, function))
        return function

    return register


def ints(values: Iterable[int]) -> np.ndarray:
    return np.array(values, np.int64)


def sizes(value: ir.Value) -> tuple[int, ...]:
    """The value's shape. Declines unless it is static."""
    shape = static_shape(value)
    require(shape is not None, "the shape is not static")
    return shape or ()


def static(dims: Dims | None) -> tuple[int, ...]:
    """A host's dims as a shape. Declines unless they are static."""
    require(dims is not None and None not in dims, "the shape is not static")
    return tuple(dim for dim in dims or () if dim is not None)


def rank(value: ir.Value) -> int:
    return len(value.shape or ())


@dataclass(slots=True, kw_only=True)
class HostCall:
    """An operator's name, operands, attributes and result type, and the means to make nodes."""

    name: str
    args: tuple[Nest, ...]
    read: ReadAttribute
    kind: Kind
    dtype: str  # this and `dims` are of the first result
    dims: Dims
    drafts: Drafts

    @property
    def is_relay(self) -> bool:
        return HAS_RELAY

    @property
    def x(self) -> ir.Value:
        """The first operand."""
        return self.tensors(1)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The first result's shape. Declines unless it is static."""
        return static(self.dims)

    def tensors(self, count: int) -> list[ir.Value]:
        """The first operands. Declines unless they are tensors."""
        found = [arg for arg in self.args[:count] if isinstance(arg, ir.Value)]
        require(len(found) == count, "an operand is no tensor")
        return found

    def attr(self, *spellings: str, default: object = None) -> Any:
        """An attribute, under whichever of these names the host has for it."""
        for name in spellings:
            value = self.read(name)
            if value is not None and value != "":
                return value
        return default

    def needs(self, *kinds: str) -> None:
        """Decline unless the result and the first operand share a dtype of one of these kinds."""
        require(self.dtype.startswith(kinds), "ONNX has no such op for this dtype")
        require(self.x.dtype is not None and self.x.dtype.numpy() == self.dtype, "mixed dtypes")

    def scalar(self, number: float) -> np.ndarray:
        """A number in the result's dtype."""
        return np.array(number, self.dtype)

    def constant(self, data: np.ndarray) -> ir.Value:
        return self.drafts.constant(data)

    def op(self, op_type: str, *inputs: NodeInput, **attributes: NodeAttribute) -> ir.Value:
        """The output of a new ONNX node."""
        return self.drafts.node(op_type, inputs, 1, **attributes).outputs[0]

    def cast(self, value: ir.Value, dtype: str) -> ir.Value:
        """The value in another dtype. A constant is converted at once."""
        wanted = ir.DataType.from_numpy(np.dtype(dtype))
        if value.dtype == wanted:
            return value
        data = constant(value)
        if data is not None:
            return self.constant(data.astype(dtype))
        result = self.op("Cast", value, to=int(wanted))
        result.dtype, result.shape = wanted, value.shape
        return result

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        """The value in another shape. A constant is reshaped at once."""
        if static_shape(value) == tuple(shape):
            return value
        data = constant(value)
        if data is not None:
            return self.constant(data.reshape(shape))
        return self.op("Reshape", value, ints(shape))

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> ir.Value:
        """The value with its axes in another order. A constant is transposed at once."""
        if list(perm) == sorted(perm):
            return value
        data = constant(value)
        if data is not None:
            return self.constant(np.ascontiguousarray(data.transpose(perm)))
        return self.op("Transpose", value, perm=list(perm))

    def relayout(self, value: ir.Value, source: str, wanted: str) -> ir.Value:
        """The value in another layout, such as from "NHWC" to "NCHW"."""
        require(sorted(source) == sorted(wanted), "the layout splits an axis")
        return self.transpose(value, [source.index(axis) for axis in wanted])

    def along(self, vector: ir.Value, axis: int) -> ir.Value:
        """A vector, shaped to broadcast along one axis of the result."""
        trailing = len(self.dims) - 1 - axis % len(self.dims)
        return self.reshape(vector, [math.prod(sizes(vector)), *[1] * trailing])
