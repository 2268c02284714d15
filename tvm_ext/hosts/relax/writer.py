"""Writes a shared graph as Relax bindings, and replays those that did not change."""

from collections.abc import Sequence
from functools import reduce
from types import ModuleType

import numpy as np
import onnx_ir as ir
import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from ...codegen.embedded import Embedded
from ...graph import opset_of, static_shape
from ...graph.query import describe
from ..lift.lifted import Lifted
from ..lift.nests import Nest
from ..stock_import import quietly
from ..write.writer import Find, Writer
from .expressions import is_op_call, is_tensor_constant, operands_of

OPAQUE_PATTERN = 8  # FuseOps leaves a PrimFunc of this pattern alone
_RENAMED = {"transpose": "permute_dims", "concatenate": "concat", "cast": "astype"}


def onnx_frontend() -> ModuleType:
    """Relax's ONNX importer, which is slow to load."""
    from tvm.relax.frontend.onnx import onnx_frontend

    return onnx_frontend


@relax.expr_functor.mutator
class _Substitute(relax.PyExprMutator):
    """Replaces some variables of an expression."""

    def __init__(self, old: list[relax.Expr], new: list[relax.Expr]) -> None:
        super().__init__()
        self.replacements = dict(zip(old, new))

    def visit_var_(self, var: relax.Var) -> relax.Expr:
        return self.replacements.get(var, self.get_var_remap(var) or var)

    visit_dataflow_var_ = visit_var_


class RelaxWriter(Writer):
    """Emits bindings into the open block of a `BlockBuilder`."""

    is_relay = False
    Tuple = relax.Tuple
    TupleGetItem = relax.TupleGetItem

    def __init__(self, lifted: Lifted, builder: relax.BlockBuilder) -> None:
        super().__init__(lifted)
        self.builder = builder
        self.bound: set[relax.Var] = set()
        self._callees: dict[Embedded, relax.GlobalVar] = {}
        self._symbols: dict[str, tirx.Var] = {}

    def begin(self, bindings: Sequence[relax.Binding] = ()) -> None:
        """Open a dataflow block that starts with these bindings."""
        self.builder._begin_dataflow_block()
        for binding in bindings:
            self.builder.emit_normalized(binding)

    def constant(self, data: np.ndarray) -> relax.Expr:
        return relax.const(tvm.runtime.tensor(data), str(data.dtype))

    def op(self, name: str, *args: object, **attributes: object) -> relax.Expr:
        path = _RENAMED.get(name, name).split(".")
        return self._emit(reduce(getattr, path, relax.op)(*args, **attributes))

    def _emit(self, expr: relax.Expr) -> relax.Expr:
        if self.span is not None and isinstance(expr, relax.Call):
            expr = relax.Call(expr.op, expr.args, expr.attrs, expr.ty_args, self.span)
        return self.builder.emit(expr)

    def apart(self, layer: ir.Node) -> dict[str, str]:
        # CSE compares constants by value, but sees a stated out_dtype as another call.
        assert layer.inputs[0] is not None and layer.inputs[0].dtype is not None
        for other in layer.inputs[0].consumers():
            if other is not layer and other.inputs[:2] == layer.inputs[:2]:
                origin = self.lifted.origins.get(other)
                stated = origin and origin.exprs[0].native.value.attrs.out_dtype
                if not stated and (origin or other.outputs[0] in self.natives):
                    return {"out_dtype": str(layer.inputs[0].dtype.numpy())}
        return {}

    def parameter(self, value: ir.Value) -> relax.Expr:
        shape = [dim if isinstance(dim, int) else self._symbol(dim) for dim in value.shape or ()]
        dtype = str(value.dtype and value.dtype.numpy())
        return relax.Var(value.name, relax.TensorType(shape, dtype))

    def _symbol(self, dim: ir.SymbolicDim) -> tirx.Var:
        """One variable for each name, and a new one for each size that has none."""
        if not dim.value:
            return tirx.Var("n", "int64")
        return self._symbols.setdefault(dim.value, tirx.Var(dim.value, "int64"))

    def kernel(
        self, program: Embedded, args: list[relax.Expr], outputs: Sequence[ir.Value]
    ) -> list[relax.Expr]:
        if program not in self._callees:
            self._callees[program] = _add_kernel(self.builder, program)
        call = self._emit(_kernel_call(self._callees[program], args, outputs))
        if len(outputs) == 1:
            return [call]
        # FuseOps would fuse a bare item with its readers, and move them ahead of sizes they need.
        items = (self.item(call, index) for index in range(len(outputs)))
        return [self.builder.match_cast(item, ty) for item, ty in zip(items, call.ty.fields)]

    def is_tensor(self, native: relax.Expr) -> bool:
        return isinstance(self.builder.normalize(native).ty, relax.TensorType)

    def for_importer(self, results: list[relax.Expr]) -> relax.Expr:
        return self.builder.normalize(self.packed(results))

    def stock(self, node: ir.Node) -> Sequence[relax.Expr]:
        importer = onnx_frontend().ONNXGraphImporter({}, "float32")
        importer.bb = self.builder
        opset = importer.opset = opset_of(self.lifted.graph)
        inputs = onnx_frontend().onnx_input()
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

    def replay(
        self, native: relax.Binding | relax.Expr, operands: tuple[Nest, ...], find: Find
    ) -> relax.Expr:
        if is_tensor_constant(native):
            return native
        var, value = native.var, native.value
        old = operands_of(native)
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

    def _keeps_its_name(self, binding: relax.Binding, value: relax.Expr) -> bool:
        # A rule may have given a block's output to another node, which then takes the name.
        is_local = isinstance(binding.var, relax.DataflowVar)
        is_free = is_local or not isinstance(binding.var.ty, relax.TensorType | relax.TupleType)
        return is_free and tvm_ffi.structural_equal(value.ty, binding.var.ty)


def _add_kernel(builder: relax.BlockBuilder, program: Embedded) -> relax.GlobalVar:
    attrs = {"op_pattern": OPAQUE_PATTERN, "tirx.is_scheduled": True}
    func = program.function.with_attr(attrs)
    # The stock build looks into every callee for a reshape, and insists on a root block.
    root = s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "root", func.body))
    func = func.with_body(root)
    return builder.add_func(func, program.name)


def _kernel_call(
    callee: relax.GlobalVar, args: list[relax.Expr], outputs: Sequence[ir.Value]
) -> relax.Expr:
    types = [relax.TensorType(static_shape(x), str(x.dtype and x.dtype.numpy())) for x in outputs]
    return relax.call_tir(callee, relax.Tuple(args), types)
