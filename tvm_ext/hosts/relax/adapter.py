"""Relax's dataflow blocks to shared graphs and back. This module is an `Adapter`."""

from collections.abc import Container
from functools import partial

import onnx_ir as ir
import tvm
import tvm_ffi
from tvm import relax, tirx

from ...errors import TvmExtError
from ..lift.lifted import HostExpr, Lifted
from ..lift.nests import Nest, fields
from ..protocol import LiftedModule
from .expressions import (
    call_attribute,
    dataflow_blocks,
    is_one_block,
    is_op_call,
    is_tensor_constant,
    kind_of,
    operands_of,
    plain,
)
from .topi import recognize
from .writer import RelaxWriter

_FINISHED_FUNCTIONS = ("Primitive", "Codegen", "Composite", "SkipOptimization")


def lift(module: tvm.IRModule) -> LiftedModule:
    return LiftedRelaxModule(module)


def module_of(lifted: Lifted, node: ir.Node | None = None) -> tuple[tvm.IRModule, list[ir.Value]]:
    known = lifted.module.functions if isinstance(lifted, LiftedBlock) else {}
    callees = {var: function for var, function in known.items() if var.name_hint != "main"}
    builder = relax.BlockBuilder(tvm.IRModule(callees))
    writer = RelaxWriter(lifted, builder)
    writer.begin(lifted.static_shapes if isinstance(lifted, LiftedBlock) else ())
    inputs, results = writer.write_apart(node)
    result = builder.emit_output(writer.packed(results))
    body = builder.normalize(relax.SeqExpr([builder._end_block()], result))
    function = relax.Function([writer.native(value) for value in inputs], body)
    builder.add_func(function.with_attr("global_symbol", "main"), "main")
    return builder.get(), inputs


class LiftedBlock(Lifted):
    """One dataflow block. If it is all of `function`, the graph has that function's signature."""

    def __init__(
        self,
        module: tvm.IRModule,
        block: relax.DataflowBlock,
        name: str,
        function: relax.Function | None = None,
    ) -> None:
        super().__init__(name)
        self.module = module
        self.function = function
        self.static_shapes: list[relax.VarBinding] = []
        self._nests: dict[relax.Expr, Nest] = {}
        if function is not None:
            for var in function.params:
                self._nest(var)
        for binding in block.bindings:
            self._nests[binding.var] = self._lift(binding)
        self.exported = [b.var for b in block.bindings if not isinstance(b.var, relax.DataflowVar)]
        exported = tuple(self._nests[var] for var in self.exported)
        self.finish(self._nest(function.body.body) if function else exported)

    def _nest(self, expr: relax.Expr) -> Nest:
        """What stands for an operand. A variable from outside the block becomes an input."""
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

    def _lift(self, binding: relax.Binding) -> Nest:
        if isinstance(binding, relax.VarBinding):
            known = self._without_nodes(binding)
            if known is not None:
                return known
        value = binding.value
        operands = tuple(self._nest(expr) for expr in operands_of(binding))
        kind = kind_of(binding.var.ty)
        if not is_op_call(binding):
            return self.opaque(type(value).__name__, HostExpr(binding, operands, kind))
        call = HostExpr(binding, operands, kind, value.span)
        name = value.op.name.removeprefix("relax.")
        if name == "call_tir" and isinstance(callee := value.args[0], relax.GlobalVar):
            found = recognize(callee.name_hint, self.module[callee], value)
            if found is not None:
                return self.call(found.name, call, found.attributes.get, args=fields(operands[1]))
        return self.call(name, call, partial(call_attribute, value))

    def _without_nodes(self, binding: relax.VarBinding) -> Nest | None:
        """What a binding stands for if it computes nothing: another name, or a static shape."""
        var, value = binding.var, binding.value
        if isinstance(value, relax.TupleGetItem) and isinstance(value.tuple_value, relax.Var):
            return fields(self._nest(value.tuple_value))[value.index]
        if isinstance(value, relax.Var | relax.Tuple) or is_tensor_constant(value):
            nest = self._nest(value)
            if _holds_only_data(nest):
                return nest
        is_shape_of = is_op_call(binding) and value.op.name == "relax.shape_of"
        is_shape = is_shape_of or isinstance(value, relax.ShapeExpr)
        if is_shape and isinstance(var, relax.DataflowVar) and plain(var) is not None:
            self.static_shapes.append(relax.VarBinding(var, relax.ShapeExpr(var.ty.values)))
            return ()
        return None

    def written_block(self, builder: relax.BlockBuilder) -> relax.DataflowBlock:
        """The graph as a block that binds the same outer variables as the lifted one."""
        writer = RelaxWriter(self, builder)
        if writer.new_parameters() is not None:
            raise TvmExtError(
                f"Cannot change the inputs of {self.graph.name!r}, which is more than one dataflow "
                "block. Apply relax.transform.ConvertToDataflow first, or remove its control flow."
            )
        writer.begin(self.static_shapes)
        remaining = iter(writer.write())
        for var, nest in zip(self.exported, fields(self.result)):
            packed = writer.repack(relax.Tuple([]), nest, lambda _: next(remaining))
            value = builder.normalize(packed)
            if var in writer.bound:
                continue
            if tvm_ffi.structural_equal(value.ty, var.ty):
                builder.emit_normalized(relax.VarBinding(var, value))
            else:
                builder.emit_normalized(relax.MatchCast(var, builder.emit(value), var.ty))
        return builder._end_block()

    def written_function(self, old: relax.Function, builder: relax.BlockBuilder) -> relax.Function:
        """The graph as a function to replace `old`, whose only block it was."""
        writer = RelaxWriter(self, builder)
        params = writer.new_parameters()
        builder.begin_scope(params or old.params)
        writer.begin(self.static_shapes)
        result = builder.emit_output(writer.result(old.body.body, writer.write()))
        body = builder.normalize(relax.SeqExpr([builder._end_block()], result, old.body.span))
        builder.end_scope()
        result_type = old.ret_ty if params is None else None
        new = _function_like(old, params or old.params, body, result_type)
        added = len(new.params) - len(old.params)
        if added and "num_input" in old.attrs and old.attrs["num_input"] == len(old.params):
            return new.with_attr("num_input", len(new.params))
        return new


def _function_like(
    old: relax.Function, params: list[relax.Var], body: relax.SeqExpr, result: tvm.ir.Type | None
) -> relax.Function:
    return relax.Function(params, body, result, is_pure=old.is_pure, attrs=old.attrs, span=old.span)


def _holds_only_data(nest: Nest) -> bool:
    return not isinstance(nest, tuple) or (bool(nest) and all(map(_holds_only_data, nest)))


class LiftedRelaxModule:
    """Every dataflow block of a module's Relax functions, those in branches included."""

    def __init__(self, module: tvm.IRModule) -> None:
        self.module = module
        self.main: LiftedBlock | None = None
        self._blocks: dict[relax.DataflowBlock, LiftedBlock] = {}
        self._functions = {
            var.name_hint: function
            for var, function in sorted(module.functions.items(), key=lambda f: f[0].name_hint)
            if isinstance(function, relax.Function)
            and not any(key in function.attrs for key in _FINISHED_FUNCTIONS)
        }
        for name, function in self._functions.items():
            whole = is_one_block(function)
            for block in dataflow_blocks(function.body):
                self._blocks[block] = LiftedBlock(module, block, name, function if whole else None)
                if whole and name == "main":
                    self.main = self._blocks[block]
        self.parts: list[Lifted] = list(self._blocks.values())

    def written(self, changed: Container[Lifted]) -> tvm.IRModule:
        builder = relax.BlockBuilder(self.module)
        for name, old in self._functions.items():
            parts = [self._blocks[block] for block in dataflow_blocks(old.body)]
            if not any(part in changed for part in parts):
                continue
            if parts[0].function is not None:
                new = parts[0].written_function(old, builder)
            else:
                builder.begin_scope(old.params)
                body = self._written_sequence(old.body, changed, builder)
                builder.end_scope()
                new = _function_like(old, old.params, body, old.ret_ty)
            builder.update_func(self.module.get_global_var(name), new)
        return self._without_dead_callees(builder.get())

    def _without_dead_callees(self, module: tvm.IRModule) -> tvm.IRModule:
        """Drop the private PrimFuncs whose last call was rewritten."""

        def callees(module: tvm.IRModule) -> set[str]:
            relaxed = [f for f in module.functions.values() if isinstance(f, relax.Function)]
            return {var.name_hint for f in relaxed for var in relax.analysis.all_global_vars(f)}

        if any(isinstance(f, tirx.PrimFunc) for f in self.module.functions.values()):
            for name in callees(self.module) - callees(module):
                if "global_symbol" not in module[name].attrs:
                    del module[name]
        return module

    def _written_sequence(
        self, sequence: relax.SeqExpr, changed: Container[Lifted], builder: relax.BlockBuilder
    ) -> relax.SeqExpr:
        def written(binding: relax.Binding) -> relax.Binding:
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
