"""The number format of a layer: float, bfloat16, or integers where the model is quantized."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph import attribute, constant, dtype_of, producer
from ...graph.query import optional_operand
from ..dot import BFLOAT, FLOAT, Dot, bfloat_dots, integer_dots
from ..terms import RESULT, Term
from .lowering import Lowering
from .view import View


class Quantized(NamedTuple):
    """The input of a DequantizeLinear with fixed parameters, which broadcast against it."""

    value: ir.Value
    scale: np.ndarray
    zero: np.ndarray


def quantized(value: ir.Value | None) -> Quantized | None:
    node = producer(value, "DequantizeLinear")
    if node is None or attribute(node, "block_size", 0) or node.inputs[0] is None:
        return None
    source, given = node.inputs[0], optional_operand(node, 2)
    scale, zero = constant(node.inputs[1]), np.zeros(()) if given is None else constant(given)
    if scale is None or zero is None or source.shape is None:
        return None
    rank = len(source.shape)
    shape = [-1] + [1] * (rank - 1 - attribute(node, "axis", 1) % max(rank, 1))
    scale, zero = (each.reshape(shape if each.size > 1 else ()) for each in (scale, zero))
    return Quantized(source, scale.astype(np.float32), zero.astype(np.int32))


class Fixed(NamedTuple):
    """A constant: floats, or integers with a scale of the same shape (a broadcast view)."""

    data: np.ndarray
    scale: np.ndarray | None = None

    @staticmethod
    def of(value: ir.Value | None) -> "Fixed | None":
        source = quantized(value)
        data = constant(source.value if source else value)
        if data is None or source is None:
            return None if data is None else Fixed(data)
        wide = np.int16 if data.dtype.itemsize == 1 else np.int64
        return Fixed(
            data.astype(wide) - source.zero.astype(wide), np.broadcast_to(source.scale, data.shape)
        )

    def transposed(self) -> "Fixed":
        return Fixed(self.data.T, None if self.scale is None else self.scale.T)

    @property
    def real(self) -> np.ndarray:
        data = self.data.astype(np.float32, copy=False)
        return data if self.scale is None else data * self.scale


def byte_source(value: ir.Value | None) -> Quantized | None:
    """An activation that is stored as bytes, with one scale."""
    source = quantized(value)
    simple = source and source.scale.ndim == source.zero.ndim == 0
    return source if source and simple and dtype_of(source.value) in (np.int8, np.uint8) else None


def _largest_sum(weights: np.ndarray) -> float:
    """Of any feature's products with bytes."""
    return 255 * float(np.abs(weights).reshape(len(weights), -1).sum(1, dtype=float).max())


@dataclass(frozen=True)
class Numbers:
    """A layer's operands. Its real result is `total × gain + offset`, for each feature."""

    source: View
    weights: np.ndarray  # features first
    bias: np.ndarray  # starts the total
    zero: int = 0
    gain: np.ndarray | None = None
    offset: np.ndarray | None = None

    @staticmethod
    def of(
        lowering: Lowering, data: ir.Value, weights: Fixed, bias: np.ndarray | None
    ) -> "Numbers":
        features = len(weights.data)
        bias = np.zeros(features, np.float32) if bias is None else bias
        source = byte_source(data)
        if source and weights.scale is not None and Numbers.takes_integers(weights):
            gain = weights.scale.flat[:: weights.scale.size // features] * source.scale
            view, start = lowering.view(source.value), np.zeros(features, np.int32)
            return Numbers(view, weights.data, start, int(source.zero), gain, bias)
        return Numbers(lowering.view(data), weights.real, bias)

    @staticmethod
    def takes_integers(weights: Fixed) -> bool:
        """Whether the weights are bytes with one scale a feature, and no sum can overflow."""
        if weights.scale is None or weights.data.dtype != np.int16:
            return False
        varies = any(np.multiply(weights.scale.strides, np.subtract(weights.data.shape, 1))[1:])
        return not varies and _largest_sum(weights.data) < 2**31

    @property
    def largest_total(self) -> float:
        return _largest_sum(self.weights) if self.source.dtype in ("int8", "uint8") else math.inf

    @property
    def total(self) -> str:
        return self.bias.dtype.name

    def dots(self, lowering: Lowering) -> list[Dot]:
        if self.gain is None:
            return bfloat_dots(lowering.cpu) if lowering.precision == "bf16" else [FLOAT]
        return integer_dots(lowering.cpu, self.weights.min() >= -128 and self.weights.max() <= 127)

    def _shift(self, dtype: str) -> int:
        """What is added to each element, so that it fits `dtype`."""
        if dtype in ("int8", "uint8"):
            return int(np.iinfo(dtype).min) - int(np.iinfo(self.source.dtype).min)
        return -self.zero

    def read(self, dtype: str) -> Term:
        element = Term(RESULT, (), self.source.dtype)
        if dtype == BFLOAT:
            return element.cast("float32").apply("to_bfloat", dtype=BFLOAT)
        if dtype in ("int8", "uint8") and self._shift(dtype):
            return (element.cast("int32") + self._shift(dtype)).cast(dtype)
        return element.cast(dtype) + self._shift(dtype)

    def padding(self, dtype: str) -> int:
        """A real zero, once it is read."""
        return self.zero + self._shift(dtype)

    def start(self, dtype: str) -> np.ndarray:
        """The bias, less what the padding value adds to every sum."""
        if not self.padding(dtype):
            return self.bias
        sums = self.weights.reshape(len(self.weights), -1).sum(1, dtype=np.int64)
        return (self.bias - self.padding(dtype) * sums).astype(np.int32)
