"""Convolutions and matrix products, seen as one thing: weights between two channel axes."""

from dataclasses import dataclass
from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Editor,
    constant,
    dtype_of,
    is_shared,
    rank_of,
    require,
    static_shape,
)
from tvm_ext.graph.editor import Operand
from tvm_ext.graph.ops import Gemm, Trait, Window, has_trait
from tvm_ext.graph.query import is_constant, operand, optional_operand

from .affine import Affine, is_float, is_half, require_fits

_GEMM_BIAS_OPTIONAL_SINCE = 11


@dataclass(frozen=True)
class Linear:
    """A node that computes weights ∗ x + bias."""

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
    def _grouped_weights(self) -> np.ndarray:
        """The weights, which must be constant, in `shape`."""
        data = constant(self.weights)
        assert data is not None
        return data.reshape(self.shape)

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
            pads = Window.of(self.node).pads
            return pads is not None and not any(pads)
        return self.node.op_type != "ConvTranspose"

    def require_scalable(self, scale: np.ndarray, axis: int) -> None:
        require(along(scale, axis) is not None, "the scale varies along more than the channels")
        require(is_constant(self.weights), "the weights are not constant")
        require(not is_shared(self.weights), "the weights are shared, and would have to be copied")

    def response(self, shift: np.ndarray) -> np.ndarray:
        """What adding `shift`, one number an input channel, adds to the output."""
        totals = self._grouped_weights.sum(axis=3, dtype=np.float64)
        return self.on_output(self._weigh(totals, shift) * Gemm.of(self.node).alpha)

    def cancelled(self, shift: np.ndarray) -> float:
        """The size, at an output, of the terms that `shift` adds to the sum."""
        squares = np.square(self._grouped_weights.astype(np.float64)).sum(axis=3)
        added = self._weigh(squares, np.square(shift))
        return float(np.sqrt(added.max())) * abs(Gemm.of(self.node).alpha)

    def _weigh(self, matrices: np.ndarray, vector: np.ndarray) -> np.ndarray:
        by_group = np.broadcast_to(vector, self.inputs).reshape(self.shape[0], -1)
        return np.einsum("goi,gi->go" if self.outputs_first else "gio,gi->go", matrices, by_group)

    def on_output(self, vector: np.ndarray) -> np.ndarray:
        return vector.reshape((-1,) + (1,) * (-1 - self.output_axis))

    def emit(
        self, x: ir.Value, edit: Editor, after: Affine, input_scale: np.ndarray | None = None
    ) -> ir.Value:
        """The op on `x·input_scale`, with `after` in place of its bias."""
        weights: Operand = self.weights
        if after.scale is not None:
            weights = self._scaled(after.scale, self.output_axis, self.outputs_first)
        elif input_scale is not None:
            weights = self._scaled(input_scale, self.input_axis, not self.outputs_first)
        inputs: list[Operand] = [x, weights] if self.weights_index else [weights, x]
        bias = None if after.shift is None else along(after.shift, self.output_axis)
        if bias is not None and self.node.op_type != "MatMul":
            inputs.append(np.broadcast_to(bias, self.outputs).astype(self.dtype))
            return edit.like(self.node, *inputs, beta=None)
        if self.node.op_type == "Gemm" and edit.opset < _GEMM_BIAS_OPTIONAL_SINCE:
            inputs.append(np.zeros(self.outputs, self.dtype))
        product = edit.like(self.node, *inputs, beta=None)
        return Affine(self.dtype, None, after.shift).emit(product, edit)

    def _scaled(self, factor: np.ndarray, axis: int, on_first: bool) -> np.ndarray:
        """The weights times a factor that varies along one channel axis, their first or second."""
        scale = along(factor, axis)
        assert scale is not None
        if scale.size > 1:
            groups = self.shape[0]
            scale = scale.reshape((groups, -1, 1, 1) if on_first else (groups, 1, -1, 1))
        wide = np.promote_types(np.float32, self.dtype) if self.dtype.kind == "f" else np.float32
        with np.errstate(all="ignore"):
            scaled = self._grouped_weights.astype(wide, copy=False) * scale.astype(wide)
        if is_half(self.dtype):
            require_fits(np.abs(scaled).max(axis=(2 if on_first else 1, 3)), self.dtype)
        else:
            require_fits(np.array([scaled.min(), scaled.max()]), self.dtype)
        return scaled.astype(self.dtype, copy=False).reshape(static_shape(self.weights) or ())


def along(data: np.ndarray, axis: int) -> np.ndarray | None:
    """A broadcast constant as a vector along `axis`, or None if it varies along another."""
    if data.size == 1 or (data.ndim >= -axis and data.shape[axis] == data.size):
        return data.reshape(-1)
    line = data[tuple(slice(None if i == axis else 1) for i in range(-data.ndim, 0))]
    return line.reshape(-1) if (data == line).all() else None


def linear_of(node: ir.Node | None) -> Linear | None:
    """The node as a `Linear`, if it works on floats and any bias it has is constant."""
    if node is None or not has_trait(node, Trait.LINEAR):
        return None
    index = 0 if node.op_type == "MatMul" and is_constant(node.inputs[0]) else 1
    dtype = dtype_of(node.inputs[index])
    dims = static_shape(node.inputs[index])
    given = optional_operand(node, 2)
    if dtype is None or not is_float(dtype) or dims is None or 0 in dims:
        return None
    if given is not None and not is_constant(given):
        return None
    gemm = Gemm.of(node)
    groups = 1
    if node.op_type == "MatMul":
        if len(dims) != 2 or (index == 0 and (rank_of(node.inputs[1]) or 0) < 2):
            return None
        outputs_first = index == 0
        input_axis = output_axis = -2 if outputs_first else -1
    elif node.op_type == "Gemm":
        outputs_first = gemm.transposes[1]
        input_axis = -2 if gemm.transposes[0] else -1
        output_axis = -1
    else:
        groups = Window.of(node).group
        outputs_first = node.op_type == "Conv"
        input_axis = output_axis = 1 - len(dims)
    if len(dims) < 2 or groups < 1 or dims[0] % groups:
        return None
    bias = constant(given)
    if bias is not None:
        bias = np.asarray(bias.astype(np.float64) * gemm.beta)
        bias = bias if node.op_type == "Gemm" else bias.reshape((-1,) + (1,) * (len(dims) - 2))
    return Linear(
        node=node,
        dtype=dtype,
        weights_index=index,
        shape=(groups, dims[0] // groups, dims[1], prod(dims[2:])),
        outputs_first=outputs_first,
        input_axis=input_axis,
        output_axis=output_axis,
        bias=Affine(dtype, None, bias),
    )
