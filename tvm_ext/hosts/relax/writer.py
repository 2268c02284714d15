"""Writes a shared graph as Relax bindings, and replays those that did not change."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from ...graph import opset_of, static_shape
from ..lift.lifted import Lifted, Nest
from ..stock_import import describe, quietly
from ..write.writer import Writer

OPAQUE_PATTERN = 8  # FuseOps leaves a PrimFunc of this pattern alone
_RENAMED = {"transpose": "permute_dims", "concatenate": "concat", "cast": "astype"}


def is_op_call(binding: Any) -> bool:
    value = binding.value
    is_call = isinstance(binding, relax.VarBinding) and isinstance(value, relax.Call)
    return is_call and isinstance(value.op, tvm.ir.Op)


def operands_of(binding: Any) -> list[Any]:
    if is_op_call(binding):
        return list(binding.value.args)
    found = relax.analysis.free_vars(binding.value)
    return [var for var in found if not tvm.ir.is_prim_var(var)]


def is_tensor_constant(expr: Any) -> bool:
    return isinstance(expr, tvm.ir.GenericConst) and isinstance(expr.value, tvm.runtime.Tensor)


@relax.expr_functor.mutator
class _Substitute(relax.PyExprMutator):
    def __init__(self, old: list[Any], new: list[Any]) -> None:
        super().__init__()
        self.replacements = dict(zip(old, new))

    def visit_var_(self, var: Any) -> Any:
        return self.replacements.get(var, self.get_var_remap(var) or var)

    visit_dataflow_var_ = visit_var_


class RelaxWriter(Writer):
    is_relay = False
    Tuple = relax.Tuple
    TupleGetItem = relax.TupleGetItem

    def __init__(self, lifted: Lifted, builder: Any) -> None:
        super().__init__(lifted)
        self.builder = builder
        self.bound: set[Any] = set()
        self._callees: dict[Any, Any] = {}
        self._symbols: dict[Any, Any] = {}

    def begin(self, bindings: Sequence[Any] = ()) -> None:
        self.builder._begin_dataflow_block()
        for binding in bindings:
            self.builder.emit_normalized(binding)

    def constant(self, data: np.ndarray) -> Any:
        return relax.const(tvm.runtime.tensor(data), str(data.dtype))

    def op(self, name: str, *args: Any, **attributes: Any) -> Any:
        path = _RENAMED.get(name, name).split(".")
        return self._emit(reduce(getattr, path, relax.op)(*args, **attributes))

    def _emit(self, expr: Any) -> Any:
        if self.span is not None and isinstance(expr, relax.Call):
            expr = relax.Call(expr.op, expr.args, expr.attrs, expr.ty_args, self.span)
        return self.builder.emit(expr)

    def apart(self, layer: ir.Node) -> dict[str, Any]:
        # CSE compares constants by value, but sees a stated out_dtype as another call.
        assert layer.inputs[0] is not None and layer.inputs[0].dtype is not None
        for other in layer.inputs[0].consumers():
            if other is not layer and other.inputs[:2] == layer.inputs[:2]:
                origin = self.lifted.origins.get(other)
                stated = origin and origin.steps[0].native.value.attrs.out_dtype
                if not stated and (origin or other.outputs[0] in self.natives):
                    return {"out_dtype": str(layer.inputs[0].dtype.numpy())}
        return {}

    def parameter(self, value: ir.Value) -> Any:
        def size(dim: Any) -> Any:
            if isinstance(dim, int):
                return dim
            return self._symbols.setdefault(
                dim.value or object(), tirx.Var(dim.value or "n", "int64")
            )

        dtype = str(value.dtype and value.dtype.numpy())
        return relax.Var(value.name, relax.TensorType([size(d) for d in value.shape or ()], dtype))

    def kernel(self, kernel: Any, args: list[Any], outputs: Sequence[ir.Value]) -> Any:
        if kernel not in self._callees:
            self._callees[kernel] = _add_kernel(self.builder, kernel)
        call = self._emit(_kernel_call(self._callees[kernel], args, outputs))
        if len(outputs) == 1:
            return [call]
        # FuseOps would fuse a bare item with its readers, and move them ahead of sizes they need.
        items = (self.item(call, index) for index in range(len(outputs)))
        return [self.builder.match_cast(item, ty) for item, ty in zip(items, call.ty.fields)]

    def is_tensor(self, native: Any) -> bool:
        return isinstance(self.builder.normalize(native).ty, relax.TensorType)

    def for_importer(self, results: list[Any]) -> Any:
        return self.builder.normalize(relax.Tuple(results) if results[1:] else results[0])

    def stock(self, node: ir.Node) -> Sequence[Any]:
        from tvm.relax.frontend.onnx import onnx_frontend

        importer = onnx_frontend.ONNXGraphImporter({}, "float32")
        importer.bb = self.builder
        opset = importer.opset = opset_of(self.lifted.graph)
        inputs = onnx_frontend.onnx_input()
        for value in node.inputs:
            inputs.append(None if value is None else self.builder.normalize(self.native(value)))
        with quietly(f"import {describe(node)}"):
            attributes = importer._parse_attr(ir.serde.serialize_node(node).attribute)
            attributes["tvm_custom"] = {"name": node.name, "num_outputs": len(node.outputs)}
            result = importer._convert_operator(node.op_type, inputs, attributes, opset)
            if isinstance(result.ty, relax.ShapeType):
                result = relax.op.shape_to_tensor(result)
            result = self._emit(result)
        if not isinstance(result.ty, relax.TupleType):
            return [result]
        return [self.item(result, index) for index in range(len(result.ty.fields))]

    def replay(self, native: Any, operands: tuple[Nest, ...], find: Callable[..., Any]) -> Any:
        if is_tensor_constant(native):
            return native
        var, value, old = native.var, native.value, operands_of(native)
        new = [self.repack(expr, nest, find) for expr, nest in zip(old, operands)]
        if not all(now.same_as(then) for now, then in zip(new, old)):
            if is_op_call(native):
                value = relax.Call(value.op, new, value.attrs, value.ty_args, value.span)
            else:
                named = [e if isinstance(e, relax.Var) else self.builder.emit(e) for e in new]
                value = _Substitute(old, named).visit_expr(value)
            value = self.builder.normalize(value)
        if isinstance(native, relax.MatchCast):
            binding = relax.MatchCast(var, value, native.ty, native.span)
        elif self._keeps_its_name(native, value):
            binding = relax.VarBinding(var, value, native.span)
        else:
            return self.builder.emit(value)
        self.builder.emit_normalized(binding)
        self.bound.add(var)
        return var

    def _keeps_its_name(self, binding: Any, value: Any) -> bool:
        # A rule may have given a block's output to another node, which then takes the name.
        is_local = isinstance(binding.var, relax.DataflowVar)
        is_free = is_local or not isinstance(binding.var.ty, relax.TensorType | relax.TupleType)
        return is_free and tvm_ffi.structural_equal(value.ty, binding.var.ty)


def _add_kernel(builder: Any, kernel: Any) -> Any:
    attrs = {"op_pattern": OPAQUE_PATTERN, "tirx.is_scheduled": True}
    func = kernel.function.with_attr(attrs)
    # The stock build looks into every callee for a reshape, and insists on a root block.
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", func.body))
    func = func.with_body(root)
    return builder.add_func(func, kernel.name)


def _kernel_call(callee: Any, args: list[Any], outputs: Sequence[ir.Value]) -> Any:
    types = [relax.TensorType(static_shape(x), str(x.dtype and x.dtype.numpy())) for x in outputs]
    return relax.call_tir(callee, relax.Tuple(args), types)
