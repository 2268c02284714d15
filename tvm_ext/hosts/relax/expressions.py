"""Questions about Relax's bindings, types and attributes."""

from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from ..lift.nests import Kind, TensorKind

# What Relay holds in attributes and Relax in arguments, by position.
_ARGUMENTS = {
    "relax.clip": {"a_min": 1, "a_max": 2},
    "relax.strided_slice": {"axes": 1, "begin": 2, "end": 3, "strides": 4},
    "relax.shape_to_tensor": {"shape": 0},
    "relax.arange": {"start": 0, "end": 1, "step": 2},
    "relax.one_hot": {"on_value": 1, "off_value": 2},
    "relax.eye": {"k": 2},
    **{f"relax.{name}": {"k": 1} for name in ("eye_like", "tril", "triu")},
}


def is_op_call(binding: relax.Binding) -> bool:
    value = binding.value
    is_call = isinstance(binding, relax.VarBinding) and isinstance(value, relax.Call)
    return is_call and isinstance(value.op, tvm.ir.Op)


def operands_of(binding: relax.Binding) -> list[relax.Expr]:
    """An operator's arguments, or else the variables that the bound value reads."""
    if is_op_call(binding):
        return list(binding.value.args)
    found = relax.analysis.free_vars(binding.value)
    return [var for var in found if not tvm.ir.is_prim_var(var)]


def is_tensor_constant(expr: relax.Expr) -> bool:
    return isinstance(expr, tvm.ir.GenericConst) and isinstance(expr.value, tvm.runtime.Tensor)


def kind_of(ty: tvm.ir.Type) -> Kind:
    if isinstance(ty, relax.TupleType) and len(ty.fields):
        return tuple(kind_of(field) for field in ty.fields)
    if not isinstance(ty, relax.TensorType) or ty.dtype is None or ty.vdevice is not None:
        return TensorKind()
    if ty.ndim < 0:
        return TensorKind(str(ty.dtype.dtype))
    sizes = None if ty.shape is None else ty.shape.ty.values
    dims = [None] * ty.ndim if sizes is None else plain(sizes)
    return TensorKind(str(ty.dtype.dtype), tuple(dims))


def plain(value: Any) -> Any:
    """An attribute or a literal argument in Python's terms. What is symbolic becomes None."""
    if isinstance(value, relax.Tuple):
        return plain(value.fields)
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return value.value
    if isinstance(value, relax.Expr):
        is_shape = isinstance(value.ty, relax.ShapeType) and value.ty.values is not None
        sizes = plain(value.ty.values) if is_shape else [None]
        return None if None in sizes else sizes
    if isinstance(value, tvm_ffi.Array | tuple | list):
        return [plain(item) for item in value]
    return value


def call_attribute(call: relax.Call, name: str) -> object:
    """A call's attribute by Relay's name for it. "permutation" is that of an index map."""
    position = _ARGUMENTS.get(call.op.name, {}).get(name)
    if position is not None:
        return plain(call.args[position]) if position < len(call.args) else None
    if name == "permutation":
        index_map = call.attrs.index_map
        order = {index: axis for axis, index in enumerate(index_map.initial_indices)}
        perm = [order.get(index, -1) for index in index_map.final_indices]
        return perm if sorted(perm) == list(order.values()) else None
    return plain(getattr(call.attrs, name, None))


def is_one_block(function: relax.Function) -> bool:
    blocks = function.body.blocks
    return len(blocks) == 1 and isinstance(blocks[0], relax.DataflowBlock)


def dataflow_blocks(sequence: relax.SeqExpr) -> Iterator[relax.DataflowBlock]:
    """Every dataflow block, those in branches included."""
    for block in sequence.blocks:
        if isinstance(block, relax.DataflowBlock):
            yield block
            continue
        for binding in block.bindings:
            if isinstance(binding.value, relax.If) and isinstance(binding, relax.VarBinding):
                yield from dataflow_blocks(binding.value.true_branch)
                yield from dataflow_blocks(binding.value.false_branch)
