"""One call of a Relay or Relax operator, as the functions that lift it see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import constant, require, static_shape
from ...system.installed import HAS_RELAY

Lift = Callable[["HostCall"], Any]

# By operator name, without Relax's prefix. A function that declines leaves the call opaque.
LIFTS: dict[str, Lift] = {}


def lifts(*names: str) -> Callable[[Lift], Lift]:
    def register(function: Lift) -> Lift:
        LIFTS.update(dict.fromkeys(names, function))
        return function

    return register


def ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def sizes(value: ir.Value) -> tuple[int, ...]:
    shape = static_shape(value)
    require(shape is not None, "the shape is not static")
    return shape or ()


def rank(value: ir.Value) -> int:
    return len(value.shape or ())


@dataclass(slots=True)
class HostCall:
    builder: Any
    name: str
    args: tuple[Any, ...]
    read: Callable[[str], Any]
    kind: Any
    dtype: str  # this and `dims` are of the first result
    dims: tuple[int | None, ...]

    @property
    def is_relay(self) -> bool:
        return HAS_RELAY

    @property
    def x(self) -> ir.Value:
        return self.tensors(1)[0]

    @property
    def shape(self) -> tuple[int, ...]:
        require(None not in self.dims, "the shape is not static")
        return self.dims  # type: ignore[return-value]

    def tensors(self, count: int) -> tuple[ir.Value, ...]:
        found = self.args[:count]
        require(sum(isinstance(x, ir.Value) for x in found) == count, "an operand is no tensor")
        return found

    def attr(self, *spellings: str, default: Any = None) -> Any:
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
        return np.array(number, self.dtype)

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.builder.node(op_type, inputs, 1, **attributes).outputs[0]

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> Any:
        """A helper step on an operand, which is done at once if that is a constant."""
        if static_shape(value) == tuple(shape):
            return value
        data = constant(value)
        if data is not None:
            return self.builder.constant(data.reshape(shape))
        return self.op("Reshape", value, ints(shape))

    def transpose(self, value: ir.Value, perm: Sequence[int]) -> Any:
        """Like `reshape`."""
        if list(perm) == sorted(perm):
            return value
        data = constant(value)
        if data is not None:
            return self.builder.constant(np.ascontiguousarray(data.transpose(perm)))
        return self.op("Transpose", value, perm=list(perm))

    def relayout(self, value: ir.Value, source: str, wanted: str) -> Any:
        require(sorted(source) == sorted(wanted), "the layout splits an axis")
        return self.transpose(value, [source.index(axis) for axis in wanted])

    def along(self, vector: ir.Value, axis: int) -> Any:
        """A vector, shaped to broadcast along one axis of the result."""
        trailing = len(self.dims) - 1 - axis % len(self.dims)
        return self.reshape(vector, [int(np.prod(sizes(vector))), *[1] * trailing])
