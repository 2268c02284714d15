"""Convolutions and matrix products, seen as one thing: weights between two channel axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    attribute,
    constant,
    dtype_of,
    is_op,
    is_shared,
    rank_of,
    require,
    static_shape,
)
from tvm_ext.graph.padding import explicit_pads
from tvm_ext.graph.query import is_constant, operand, optional_operand

from .affine import Affine, is_float, is_half, require_fits

LINEAR_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_GEMM_BIAS_OPTIONAL_SINCE = 11


@dataclass(frozen=True)
class Linear:
    node: ir.Node
    dtype: np.dtype
    weights_index: int
    # The weights reshape to [groups, outputs, inputs, rest], or with the middle two swapped.
    shape: tuple[int, int, int, int]
    outputs_first: bool
    # Channel axes, counted from the end.
    input_axis: int
    output_axis: int
    bias: Affine

    @property
    def x(self) -> ir.Value:
        return operand(self.node, 1 - self.weights_index)

    @property
    def weights(self) -> ir.Value:
        return operand(self.node, self.weights_index)

    @property
    def outputs(self) -> int:
        return self.shape[0] * self.shape[1 if self.outputs_first else 2]

    @property
    def inputs(self) -> int:
        return self.shape[0] * self.shape[2 if self.outputs_first else 1]

    @property
    def sees_whole_input(self) -> bool:
        """Whether each output meets every weight, so that a constant input gives a constant."""
        if self.node.op_type == "Conv":
            pads = explicit_pads(self.node)
            return pads is not None and not any(pads)
        return self.node.op_type != "ConvTranspose"

    def require_scalable(self, scale: np.ndarray, axis: int) -> None:
        require(along(scale, axis) is not None, "the scale varies along more than the channels")
        require(is_constant(self.weights), "the weights are not constant")
        require(not is_shared(self.weights), "the weights are shared, and would have to be copied")

    def response(self, shift: np.ndarray) -> np.ndarray:
        """What adding `shift`, one number an input channel, adds to the output."""
        weights: Any = constant(self.weights)
        totals = weights.reshape(self.shape).sum(axis=3, dtype=np.float64)
        return self.on_output(self._weigh(totals, shift) * attribute(self.node, "alpha", 1.0))

    def cancelled(self, shift: np.ndarray) -> float:
        """The size, at an output, of the terms that `shift` adds to the sum."""
        weights: Any = constant(self.weights)
        squares = np.square(weights.reshape(self.shape).astype(np.float64)).sum(axis=3)
        added = self._weigh(squares, np.square(shift))
        return float(np.sqrt(added.max())) * abs(attribute(self.node, "alpha", 1.0))

    def _weigh(self, matrices: np.ndarray, vector: np.ndarray) -> np.ndarray:
        by_group = np.broadcast_to(vector, self.inputs).reshape(self.shape[0], -1)
        return np.einsum("goi,gi->go" if self.outputs_first else "gio,gi->go", matrices, by_group)

    def on_output(self, vector: np.ndarray) -> np.ndarray:
        return vector.reshape((-1,) + (1,) * (-1 - self.output_axis))

    def emit(
        self, x: ir.Value, edit: Editor, after: Affine, input_scale: np.ndarray | None = None
    ) -> ir.Value:
        """The op on `x·input_scale`, with `after` in place of its bias."""
        weights: Any = self.weights
        if after.scale is not None:
            weights = self._scaled(along(after.scale, self.output_axis), self.outputs_first)
        elif input_scale is not None:
            weights = self._scaled(along(input_scale, self.input_axis), not self.outputs_first)
        inputs: list[Any] = [x, weights] if self.weights_index else [weights, x]
        bias = None if after.shift is None else along(after.shift, self.output_axis)
        if bias is not None and self.node.op_type != "MatMul":
            inputs.append(np.broadcast_to(bias, self.outputs).astype(self.dtype))
            return edit.like(self.node, *inputs, beta=None)
        if self.node.op_type == "Gemm" and edit.opset < _GEMM_BIAS_OPTIONAL_SINCE:
            inputs.append(np.zeros(self.outputs, self.dtype))
        product = edit.like(self.node, *inputs, beta=None)
        return Affine(self.dtype, None, after.shift).emit(product, edit)

    def _scaled(self, scale: Any, on_first: bool) -> np.ndarray:
        weights: Any = constant(self.weights)
        if scale.size > 1:
            groups = self.shape[0]
            scale = scale.reshape((groups, -1, 1, 1) if on_first else (groups, 1, -1, 1))
        wide = np.promote_types(np.float32, self.dtype) if self.dtype.kind == "f" else np.float32
        with np.errstate(all="ignore"):
            scaled = weights.reshape(self.shape).astype(wide, copy=False) * scale.astype(wide)
        if is_half(self.dtype):
            require_fits(np.abs(scaled).max(axis=(2 if on_first else 1, 3)), self.dtype)
        else:
            require_fits(np.array([scaled.min(), scaled.max()]), self.dtype)
        return scaled.astype(self.dtype, copy=False).reshape(weights.shape)


def along(data: np.ndarray, axis: int) -> np.ndarray | None:
    """A broadcast constant as a vector along `axis`, or None if it varies along another."""
    if data.size == 1 or (data.ndim >= -axis and data.shape[axis] == data.size):
        return data.reshape(-1)
    line = data[tuple(slice(None if i == axis else 1) for i in range(-data.ndim, 0))]
    return line.reshape(-1) if (data == line).all() else None


def linear_of(node: ir.Node | None) -> Linear | None:
    """The node as a `Linear`, if it works on floats and any bias it has is constant."""
    if node is None or not is_op(node, *LINEAR_OPS):
        return None
    index = 0 if node.op_type == "MatMul" and is_constant(node.inputs[0]) else 1
    dtype, dims = dtype_of(node.inputs[index]), static_shape(node.inputs[index])
    given = optional_operand(node, 2)
    if dtype is None or not is_float(dtype) or dims is None or 0 in dims:
        return None
    if given is not None and not is_constant(given):
        return None
    groups = attribute(node, "group", 1)
    if node.op_type == "MatMul":
        if len(dims) != 2 or (index == 0 and (rank_of(node.inputs[1]) or 0) < 2):
            return None
        outputs_first, axes = index == 0, (-2, -2) if index == 0 else (-1, -1)
    elif node.op_type == "Gemm":
        outputs_first = bool(attribute(node, "transB", 0))
        axes = (-2 if attribute(node, "transA", 0) else -1, -1)
    else:
        outputs_first, axes = node.op_type == "Conv", (1 - len(dims), 1 - len(dims))
    if len(dims) < 2 or groups < 1 or dims[0] % groups:
        return None
    bias: Any = constant(given)
    if bias is not None:
        bias = np.asarray(bias.astype(np.float64) * attribute(node, "beta", 1.0))
        bias = bias if node.op_type == "Gemm" else bias.reshape((-1,) + (1,) * (len(dims) - 2))
    shape = (groups, dims[0] // groups, dims[1], int(np.prod(dims[2:])))
    return Linear(node, dtype, index, shape, outputs_first, *axes, Affine(dtype, None, bias))
