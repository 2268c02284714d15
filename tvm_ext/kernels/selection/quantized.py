"""Constants and activations, seen through the DequantizeLinear that gives them."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph import attribute, constant, dtype_of, producer
from ...graph.ops import axis_of
from ...graph.query import optional_operand


class Quantized(NamedTuple):
    """The input of a DequantizeLinear with fixed parameters, which broadcast against it."""

    value: ir.Value
    scale: np.ndarray
    zero: np.ndarray


def _quantized(value: ir.Value | None) -> Quantized | None:
    node = producer(value, "DequantizeLinear")
    if node is None or attribute(node, "block_size", 0) or node.inputs[0] is None:
        return None
    if not np.issubdtype(dtype_of(node.inputs[0]), np.integer):
        return None
    source, given = node.inputs[0], optional_operand(node, 2)
    scale, zero = constant(node.inputs[1]), np.zeros(()) if given is None else constant(given)
    if scale is None or zero is None or source.shape is None:
        return None
    rank = len(source.shape)
    shape = [-1] + [1] * (rank - 1 - axis_of(node) % max(rank, 1))
    scale, zero = (each.reshape(shape if each.size > 1 else ()) for each in (scale, zero))
    return Quantized(source, scale.astype(np.float32), zero.astype(np.int32))


class FixedTensor(NamedTuple):
    """A constant: floats, or integers with a scale of the same shape (a broadcast view)."""

    data: np.ndarray
    scale: np.ndarray | None = None

    @staticmethod
    def of(value: ir.Value | None) -> "FixedTensor | None":
        source = _quantized(value)
        data = constant(source.value if source else value)
        if data is None:
            return None
        if source is None:
            return FixedTensor(data)
        wide = np.int16 if data.dtype.itemsize == 1 else np.int64
        centered = data.astype(wide) - source.zero.astype(wide)
        return FixedTensor(centered, np.broadcast_to(source.scale, data.shape))

    def transposed(self) -> "FixedTensor":
        return FixedTensor(self.data.T, None if self.scale is None else self.scale.T)

    @property
    def real(self) -> np.ndarray:
        is_double = self.data.dtype == np.float64
        data = self.data if is_double else self.data.astype(np.float32, copy=False)
        return data if self.scale is None else data * self.scale

    @property
    def multiplies_bytes(self) -> bool:
        """Whether these are byte weights with one scale a feature, and no sum can overflow."""
        if self.scale is None or self.data.dtype != np.int16:
            return False
        within_feature = zip(self.scale.strides[1:], self.data.shape[1:])
        varies = any(stride and size > 1 for stride, size in within_feature)
        return not varies and largest_sum(self.data) < 2**31


def byte_source(value: ir.Value | None) -> Quantized | None:
    """An activation that is stored as bytes, with one scale."""
    source = _quantized(value)
    simple = source and source.scale.ndim == source.zero.ndim == 0
    return source if source and simple and dtype_of(source.value) in (np.int8, np.uint8) else None


def largest_sum(weights: np.ndarray) -> float:
    """The most that any feature's products with bytes can add up to."""
    return 255 * float(np.abs(weights).reshape(len(weights), -1).sum(1, dtype=float).max())
