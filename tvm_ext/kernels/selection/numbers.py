"""The number format of a layer: float, bfloat16, or integers where the model is quantized."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...dtypes import BFLOAT16, FLOAT32, INT8, INT32, UINT8, DType
from ..dot import Dot, bfloat_dots, integer_dots, plain_dot
from ..terms import Term
from .formulas import Formula, Tensors
from .quantized import FixedTensor, byte_source, largest_sum
from .settings import SelectionSettings
from .values import working_type
from .view import View

BYTES = (INT8, UINT8)


@dataclass(frozen=True, eq=False)
class Numbers:
    """A layer's operands. With integers, a feature's real result is `total × gain + offset`."""

    source: View
    weights: np.ndarray  # features first
    bias: np.ndarray  # starts the total
    zero: int = 0
    gain: np.ndarray | None = None
    offset: np.ndarray | None = None
    computed: ir.Value | None = None  # the buffer in which `weights` are positions, if they are

    @staticmethod
    def of(
        tensors: Tensors, data: ir.Value, weights: FixedTensor, bias: np.ndarray | None
    ) -> "Numbers":
        features = len(weights.data)
        if working_type(data) in BYTES:
            return Numbers(tensors.view(data), weights.data, np.zeros(features, np.int32))
        bias = np.zeros(features, working_type(data).numpy) if bias is None else bias
        source = byte_source(data)
        if not (source and weights.scale is not None and weights.multiplies_bytes):
            return Numbers(tensors.view(data), weights.real, bias)
        return Numbers(
            source=tensors.view(source.value),
            weights=weights.data,
            bias=np.zeros(features, np.int32),
            zero=int(source.zero),
            gain=weights.scale.flat[:: weights.scale.size // features] * source.scale,
            offset=bias,
        )

    @property
    def total(self) -> DType:
        return DType.of(self.bias.dtype)

    @property
    def largest_total(self) -> float:
        return largest_sum(self.weights) if self.source.dtype in BYTES else math.inf

    def real_result(self, formula: Formula, inner_axes: int) -> Term:
        """The layer's result as a float, in a tensor with so many axes after its features."""
        total = Term.result(self.total)
        if self.gain is None or self.offset is None:
            return total
        shape = [-1] + [1] * inner_axes
        gain = formula.array(self.gain.reshape(shape))
        return total.cast(FLOAT32) * gain + formula.array(self.offset.reshape(shape))

    def dots(self, settings: SelectionSettings) -> list[Dot]:
        """The steps that could multiply these numbers."""
        if self.total is INT32:
            fits = INT8.lowest <= self.weights.min() <= self.weights.max() <= INT8.highest
            return integer_dots(settings.cpu, byte_weights=fits)
        may_round = settings.precision == "bf16" and self.total is FLOAT32 and not self.computed
        return bfloat_dots(settings.cpu) if may_round else [plain_dot(self.total)]

    def read(self, dtype: DType) -> Term:
        """The formula that turns an element of the source into `dtype`."""
        element = Term.result(self.source.dtype)
        if dtype is BFLOAT16:
            return element.cast(FLOAT32).apply("to_bfloat", dtype=BFLOAT16)
        if dtype in BYTES and self._shift(dtype):
            return (element.cast(INT32) + self._shift(dtype)).cast(dtype)
        return element.cast(dtype) + self._shift(dtype)

    def padding(self, dtype: DType) -> int:
        """A real zero, once it is read."""
        return self.zero + self._shift(dtype)

    def start(self, dtype: DType) -> np.ndarray:
        """The bias, less what the padding value adds to every sum."""
        if not self.padding(dtype):
            return self.bias
        sums = self.weights.reshape(len(self.weights), -1).sum(1, dtype=np.int64)
        return (self.bias - self.padding(dtype) * sums).astype(np.int32)

    def _shift(self, dtype: DType) -> int:
        """What is added to each element, so that it fits `dtype`."""
        return int(dtype.lowest - self.source.dtype.lowest) if dtype in BYTES else -self.zero
