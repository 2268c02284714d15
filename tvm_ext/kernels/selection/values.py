"""The static values that selection reads, and the flat ones that it makes."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from ...dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from ...graph import dtype_of, static_shape


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    shape = static_shape(value)
    assert shape is not None
    return shape


def declared_type(value: ir.Value | None) -> DType:
    dtype = dtype_of(value)
    assert dtype is not None
    return DType.of(dtype)


def widened(dtype: DType) -> DType:
    """The type in which this one is computed, and stored between kernels."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def working_type(value: ir.Value | None) -> DType:
    return widened(declared_type(value))


def result_name(node: ir.Node) -> str:
    """What a node's kernel is called in reports."""
    return str(node.outputs[0].name or node.name or node.op_type)


def flat_value(dtype: DType, size: int) -> ir.Value:
    return ir.Value(shape=ir.Shape([size]), type=ir.TensorType(ir.DataType.from_numpy(dtype.numpy)))


def flat_constant(data: np.ndarray) -> ir.Value:
    value = flat_value(DType.of(data.dtype), data.size)
    value.const_value = ir.Tensor(np.ascontiguousarray(data).reshape(-1))
    return value


def lazy_constant(dtype: DType, size: int, compute: Callable[[], np.ndarray]) -> ir.Value:
    """A constant that is computed when it is read, so that at most one layer is ever held twice."""
    value = flat_value(dtype, size)
    assert value.dtype is not None and value.shape is not None
    value.const_value = ir.LazyTensor(
        lambda: ir.Tensor(compute().reshape(-1)), value.dtype, value.shape.copy(frozen=True)
    )
    return value
