"""Lifts Relax's dataflow blocks to shared graphs, and puts the rewritten blocks in their place."""

from collections.abc import Container, Iterator
from functools import partial
from typing import Any

import onnx_ir as ir
import tvm
import tvm_ffi
from tvm import relax, tirx

from ...errors import TvmExtError
from ..lift.lifted import Lifted, Nest, Tensor
from .topi import recognize
from .writer import RelaxWriter, is_op_call, is_tensor_constant, operands_of

_FINISHED_FUNCTIONS = ("Primitive", "Codegen", "Composite", "SkipOptimization")
# What Relay holds in attributes and Relax in arguments, by position.
_ARGUMENTS = {
    "relax.clip": {"a_min": 1, "a_max": 2},
    "relax.strided_slice": {"axes": 1, "begin": 2, "end": 3, "strides": 4},
    "relax.shape_to_tensor": {"shape": 0},
}


def kind_of(ty: Any) -> Any:
    if isinstance(ty, relax.TupleType) and len(ty.fields):
        return tuple(kind_of(field) for field in ty.fields)
    if not isinstance(ty, relax.TensorType) or ty.dtype is None or ty.vdevice is not None:
        return Tensor()
    if ty.ndim < 0:
        return Tensor(str(ty.dtype.dtype))
    sizes = None if ty.shape is None else ty.shape.ty.values
    dims = [None] * ty.ndim if sizes is None else _plain(sizes)
    return Tensor(str(ty.dtype.dtype), tuple(dims))


def _plain(value: Any) -> Any:
    """An attribute or a literal argument in Python's terms. What is symbolic becomes None."""
    if isinstance(value, relax.Tuple):
        return _plain(value.fields)
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return value.value
    if isinstance(value, relax.Expr):
        is_shape = isinstance(value.ty, relax.ShapeType) and value.ty.values is not None
        sizes = _plain(value.ty.values) if is_shape else [None]
        return None if None in sizes else sizes
    if isinstance(value, tvm_ffi.Array | tuple | list):
        return [_plain(item) for item in value]
    return value


def _attribute(call: Any, name: str) -> Any:
    position = _ARGUMENTS.get(call.op.name, {}).get(name)
    if position is not None:
        return _plain(call.args[position]) if position < len(call.args) else None
    if name == "permutation":
        index_map = call.attrs.index_map
        order = {index: axis for axis, index in enumerate(index_map.initial_indices)}
        perm = [order.get(index, -1) for index in index_map.final_indices]
        return perm if sorted(perm) == list(order.values()) else None
    return _plain(getattr(call.attrs, name, None))


class LiftedBlock(Lifted):
    """One dataflow block. If it is all of `function`, the graph has that function's signature."""

    def __init__(self, module: Any, block: Any, name: str, function: Any = None) -> None:
        super().__init__(name)
        self.module = module
        self.function = function
        self.static_shapes: list[Any] = []
        self._nests: dict[Any, Nest] = {}
        for var in function.params if function else ():
            self._nest(var)
        for binding in block.bindings:
            self._nests[binding.var] = self._lift(binding)
        self.exported = [b.var for b in block.bindings if not isinstance(b.var, relax.DataflowVar)]
        exported = tuple(self._nests[var] for var in self.exported)
        self.finish(self._nest(function.body.body) if function else exported)

    def _nest(self, expr: Any) -> Nest:
        if isinstance(expr, relax.Tuple):
            return tuple(self._nest(field) for field in expr.fields)
        if expr not in self._nests:
            if is_tensor_constant(expr):
                self._nests[expr] = self.tensor(expr.value, expr)
            elif isinstance(expr, relax.Var) and (self.function or not tvm.ir.is_prim_var(expr)):
                kind = kind_of(expr.ty)
                self._nests[expr] = self.parameter(expr.name, kind, expr, relax.TupleGetItem)
            else:
                return ()
        return self._nests[expr]

    def _lift(self, binding: Any) -> Nest:
        var, value = binding.var, binding.value
        if isinstance(binding, relax.VarBinding):
            if isinstance(value, relax.TupleGetItem) and isinstance(value.tuple_value, relax.Var):
                return self._nest(value.tuple_value)[value.index]
            is_name = isinstance(value, relax.Var | relax.Tuple) or is_tensor_constant(value)
            if is_name and _holds_only_data(nest := self._nest(value)):
                return nest
            is_shape_of = is_op_call(binding) and value.op.name == "relax.shape_of"
            is_shape = is_shape_of or isinstance(value, relax.ShapeExpr)
            if is_shape and isinstance(var, relax.DataflowVar) and _plain(var) is not None:
                self.static_shapes.append(relax.VarBinding(var, relax.ShapeExpr(var.ty.values)))
                return ()
        operands, kind = tuple(self._nest(expr) for expr in operands_of(binding)), kind_of(var.ty)
        if not is_op_call(binding):
            return self.opaque(type(value).__name__, binding, operands, kind)
        name = value.op.name.removeprefix("relax.")
        if name == "call_tir" and isinstance(callee := value.args[0], relax.GlobalVar):
            found = recognize(callee.name_hint, self.module[callee], value)
            if found is not None:
                read = found[1].get
                return self.call(found[0], binding, operands, read, kind, value.span, operands[1])
        return self.call(name, binding, operands, partial(_attribute, value), kind, value.span)

    def written_block(self, builder: Any) -> Any:
        writer = RelaxWriter(self, builder)
        if writer.new_parameters() is not None:
            raise TvmExtError(
                f"Cannot change the inputs of {self.graph.name!r}, which is more than one dataflow "
                "block. Apply relax.transform.ConvertToDataflow first, or remove its control flow."
            )
        writer.begin(self.static_shapes)
        remaining = iter(writer.write())
        for var, nest in zip(self.exported, self.result):
            value = builder.normalize(
                writer.repack(relax.Tuple([]), nest, lambda _: next(remaining))
            )
            if var in writer.bound:
                continue
            if tvm_ffi.structural_equal(value.ty, var.ty):
                builder.emit_normalized(relax.VarBinding(var, value))
            else:
                builder.emit_normalized(relax.MatchCast(var, builder.emit(value), var.ty))
        return builder._end_block()

    def written_function(self, builder: Any) -> Any:
        old, writer = self.function, RelaxWriter(self, builder)
        params = writer.new_parameters()
        builder.begin_scope(params or old.params)
        writer.begin(self.static_shapes)
        result = builder.emit_output(writer.result(old.body.body, writer.write()))
        body = builder.normalize(relax.SeqExpr([builder._end_block()], result, old.body.span))
        builder.end_scope()
        result_type = old.ret_ty if params is None else None
        new = relax.Function(
            params or old.params, body, result_type, old.is_pure, old.attrs, old.span
        )
        added = len(new.params) - len(old.params)
        if added and "num_input" in old.attrs and old.attrs["num_input"] == len(old.params):
            return new.with_attr("num_input", len(new.params))
        return new


def _holds_only_data(nest: Nest) -> bool:
    return not isinstance(nest, tuple) or (bool(nest) and all(map(_holds_only_data, nest)))


def module_of(lifted: Lifted, node: ir.Node | None = None) -> tuple[Any, list[ir.Value]]:
    """A new module of the graph or of one node, and the values that are its parameters."""
    known = lifted.module.functions if isinstance(lifted, LiftedBlock) else {}
    callees = {var: function for var, function in known.items() if var.name_hint != "main"}
    builder = relax.BlockBuilder(tvm.IRModule(callees))
    writer = RelaxWriter(lifted, builder)
    writer.begin(getattr(lifted, "static_shapes", ()))
    inputs, results = writer.write_apart(node)
    result = builder.emit_output(results[0] if len(results) == 1 else relax.Tuple(results))
    body = builder.normalize(relax.SeqExpr([builder._end_block()], result))
    function = relax.Function([writer.native(value) for value in inputs], body)
    builder.add_func(function.with_attr("global_symbol", "main"), "main")
    return builder.get(), inputs


class LiftedModule:
    """Every dataflow block of a module's Relax functions, those in branches included."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.main: LiftedBlock | None = None
        self._blocks: dict[Any, LiftedBlock] = {}
        self._functions = {
            var.name_hint: function
            for var, function in sorted(module.functions.items(), key=lambda f: f[0].name_hint)
            if isinstance(function, relax.Function)
            and not any(key in function.attrs for key in _FINISHED_FUNCTIONS)
        }
        for name, function in self._functions.items():
            whole = _is_one_block(function)
            for block in _dataflow_blocks(function.body):
                self._blocks[block] = LiftedBlock(module, block, name, function if whole else None)
                self.main = self._blocks[block] if whole and name == "main" else self.main
        self.parts: list[Lifted] = list(self._blocks.values())

    def written(self, changed: Container[Lifted]) -> Any:
        builder = relax.BlockBuilder(self.module)
        for name, old in self._functions.items():
            parts = [self._blocks[block] for block in _dataflow_blocks(old.body)]
            if not any(part in changed for part in parts):
                continue
            if parts[0].function is not None:
                new = parts[0].written_function(builder)
            else:
                builder.begin_scope(old.params)
                body = self._written_sequence(old.body, changed, builder)
                builder.end_scope()
                new = relax.Function(old.params, body, old.ret_ty, old.is_pure, old.attrs, old.span)
            builder.update_func(self.module.get_global_var(name), new)
        return self._without_dead_callees(builder.get())

    def _without_dead_callees(self, module: Any) -> Any:
        """Drop the private PrimFuncs whose last call was rewritten."""

        def callees(functions: Any) -> set[str]:
            relaxed = [f for f in functions.values() if isinstance(f, relax.Function)]
            return {var.name_hint for f in relaxed for var in relax.analysis.all_global_vars(f)}

        if any(isinstance(f, tirx.PrimFunc) for f in self.module.functions.values()):
            for name in callees(self.module.functions) - callees(module.functions):
                if "global_symbol" not in module[name].attrs:
                    del module[name]
        return module

    def _written_sequence(self, sequence: Any, changed: Container[Lifted], builder: Any) -> Any:
        def written(binding: Any) -> Any:
            branch = binding.value
            if not isinstance(branch, relax.If) or not isinstance(binding, relax.VarBinding):
                return binding
            arms = (branch.true_branch, branch.false_branch)
            new = [self._written_sequence(arm, changed, builder) for arm in arms]
            value = builder.normalize(relax.If(branch.cond, *new, branch.span))
            return relax.VarBinding(binding.var, value, binding.span)

        blocks = []
        for block in sequence.blocks:
            if not isinstance(block, relax.DataflowBlock):
                block = relax.BindingBlock([written(b) for b in block.bindings], block.span)
            elif self._blocks[block] in changed:
                block = self._blocks[block].written_block(builder)
            blocks.append(block)
        return builder.normalize(relax.SeqExpr(blocks, sequence.body, sequence.span))


def _is_one_block(function: Any) -> bool:
    blocks = function.body.blocks
    return len(blocks) == 1 and isinstance(blocks[0], relax.DataflowBlock)


def _dataflow_blocks(sequence: Any) -> Iterator[Any]:
    for block in sequence.blocks:
        if isinstance(block, relax.DataflowBlock):
            yield block
            continue
        for binding in block.bindings:
            if isinstance(binding.value, relax.If) and isinstance(binding, relax.VarBinding):
                yield from _dataflow_blocks(binding.value.true_branch)
                yield from _dataflow_blocks(binding.value.false_branch)
