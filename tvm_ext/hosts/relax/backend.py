"""Relax's own importer, lowering and virtual machine. This module is a `Backend`."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import onnx_ir as ir
import tvm
from tvm import relax, tirx

from ...formats.onnx_types import Shapes
from ...graph import opset_of
from ...targets import Cpu
from ..arguments import Weights, checked_shape, checked_weight, require_names
from ..lift.lifted import Lifted
from ..lift.nests import Kind, tensor_kind
from ..stock_calls import NeedsVm, Operands, StockCalls, field_of
from ..stock_import import importer_with_kernels
from .expressions import kind_of
from .schedule import scheduled
from .writer import OPAQUE_PATTERN, RelaxWriter, onnx_frontend

# The PrimFuncs that Relax's ONNX importer makes instead of calling an operator.
_IMPORTERS_OWN = re.compile(r"(einsum|flip|m..imum|(\w+_)?pad|(dyn_)?tile|resize\dd(_dyn)?)\d*")
# FuseTIR loses the function that computes this operator's shape.
_NOT_FUSIBLE = ["relax.dynamic_strided_slice"]


@cache
def importable_ops() -> set[str]:
    return {"If", "Constant", *onnx_frontend()._get_convert_map()}


def opening_passes() -> list[tvm.transform.Pass]:
    """Make dataflow blocks: only those are lifted, and not every front end makes them."""
    return [relax.transform.ConvertToDataflow(min_size=1)]


def finishing_passes(cpu: Cpu) -> list[tvm.transform.Pass]:
    def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        # The stock build makes a view of a reshape, which beats any loop.
        return _legalized(module, cpu, skipped=["relax.reshape"])

    return [tvm.transform.module_pass(run, opt_level=0, name="ScheduleFallbacks")]


def _legalized(module: tvm.IRModule, cpu: Cpu, skipped: list[str]) -> tvm.IRModule:
    """Lower, fuse and schedule operators. The user's PrimFuncs and our kernels are untouched."""
    own = {
        var.name_hint: function
        for var, function in module.functions.items()
        if isinstance(function, tirx.PrimFunc)
        and ("tirx.is_scheduled" in function.attrs or not _IMPORTERS_OWN.fullmatch(var.name_hint))
    }
    module = module.clone()
    for name, function in own.items():
        module[name] = function.with_attr("op_pattern", OPAQUE_PATTERN)
    steps = [
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(skip_ops=[*skipped, *_NOT_FUSIBLE]),
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
    ]
    with tvm.target.Target(cpu.tvm_target()):
        module = tvm.transform.Sequential(steps)(module)
    for var, function in list(module.functions.items()):
        if var.name_hint in own:
            module[var] = own[var.name_hint]
        elif isinstance(function, tirx.PrimFunc):
            is_view = skipped and relax.analysis.has_reshape_pattern(function)
            module[var] = function if is_view else scheduled(function, cpu)
    return module


def signature(module: tvm.IRModule) -> tuple[dict[str, Kind], Kind]:
    main = module["main"]
    return {var.name: kind_of(var.ty) for var in main.params}, kind_of(main.ret_ty)


def bound(module: tvm.IRModule, params: Weights, shapes: Shapes) -> tvm.IRModule:
    main = module["main"]
    by_name = {var.name: var for var in main.params}
    if "params" in main.attrs and "num_input" in main.attrs:
        # Front ends that keep weights as inputs attach their values like this.
        attached = zip(list(by_name)[int(main.attrs["num_input"]) :], main.attrs["params"])
        params = {**dict(attached), **params}
        main = main.without_attr("params")
    require_names(params, by_name, "parameter")
    require_names(shapes, by_name.keys() - params.keys(), "input")
    sizes: dict[tirx.Var, int] = {}
    for name, shape in shapes.items():
        ty = by_name[name].ty
        shape = checked_shape(name, shape, tensor_kind(kind_of(ty)).dims)
        dims = () if ty.shape is None else ty.shape.values
        sizes |= {dim: size for dim, size in zip(dims, shape) if tvm.ir.is_prim_var(dim)}
    weights = {}
    for name, weight in params.items():
        var = by_name[name]
        data = checked_weight(name, weight, tensor_kind(kind_of(var.ty)))
        weights[var] = tvm.runtime.tensor(data)
    main = main.bind_params(weights) if weights else main
    module = module.clone()
    module["main"] = main.bind_symbolic_vars(sizes) if sizes else main
    return module


def lower(module: tvm.IRModule, inputs: list[ir.Value], cpu: Cpu, calls: StockCalls) -> Operands:
    steps = [
        relax.transform.CanonicalizeBindings(),
        relax.transform.FoldConstant(),
        relax.transform.DeadCodeElimination(),
    ]
    module = _legalized(tvm.transform.Sequential(steps)(module), cpu, skipped=[])
    main = module["main"]
    tensors: dict[relax.Var, Operands] = dict(zip(main.params, inputs))

    def tensor(expr: relax.Expr) -> Operands:
        if isinstance(expr, relax.Var) and expr in tensors:
            return tensors[expr]
        if isinstance(expr, tvm.ir.GenericConst):
            return expr.value.numpy()
        if isinstance(expr, relax.Tuple):
            return [tensor(field) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return field_of(tensor(expr.tuple_value), expr.index)
        if isinstance(expr, relax.Call) and getattr(expr.op, "name", "") == "relax.call_tir":
            function = _without_offsets(module[expr.args[0]])
            return calls.add(function, tensor(expr.args[1]), kind_of(expr.ty))
        raise NeedsVm("Relax computes it as the model runs")

    for block in main.body.blocks:
        for binding in block.bindings:
            tensors[binding.var] = tensor(binding.value)
    return tensor(main.body.body)


def _without_offsets(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """The function on bare pointers. Extern ops take each buffer's offset from the caller."""
    offsets = [buffer.elem_offset for buffer in function.params]
    if not any(map(tvm.ir.is_prim_var, offsets)):
        return function
    plain = {b: tirx.decl_buffer(b.shape, b.dtype, b.name) for b in function.params}
    return function.specialize(plain)


def import_graph(graph: ir.Graph) -> tvm.IRModule:
    importer, proto = importer_with_kernels(
        onnx_frontend().ONNXGraphImporter,
        graph,
        new_writer=lambda reader: RelaxWriter(Lifted("main", graph), reader.bb),
    )
    return importer({}, "float32").from_onnx(proto, opset_of(graph))


def build_vm(module: tvm.IRModule, cpu: Cpu, folder: Path, objects: Sequence[Path] = ()) -> None:
    steps = [*opening_passes(), relax.transform.DecomposeOpsForInference(), *finishing_passes(cpu)]
    target = tvm.target.Target(cpu.tvm_target())
    executable = tvm.compile(tvm.transform.Sequential(steps)(module), target)
    executable.export_library(str(folder / "library.so"), addons=list(map(str, objects)))
