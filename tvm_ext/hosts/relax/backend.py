"""Relax's own importer, lowering and virtual machine, for what our kernels leave."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import tvm
from tvm import relax, tirx

from ...graph import opset_of
from ..fallbacks import Lowering, NeedsVm
from ..lift.lifted import Lifted
from ..stock_import import checked_names, checked_shape, checked_weight, importer_with_kernels
from .adapter import kind_of
from .schedule import scheduled
from .writer import OPAQUE_PATTERN, RelaxWriter

# The PrimFuncs that Relax's ONNX importer makes instead of calling an operator.
_IMPORTERS_OWN = re.compile(r"(einsum|flip|m..imum|(\w+_)?pad|(dyn_)?tile|resize\dd(_dyn)?)\d*")
# FuseTIR loses the function that computes this operator's shape.
_NOT_FUSIBLE = ["relax.dynamic_strided_slice"]


def _frontend() -> Any:
    from tvm.relax.frontend.onnx import onnx_frontend

    return onnx_frontend


def importable_ops() -> set[str]:
    return {"If", "Constant", *_frontend()._get_convert_map()}


def opening_passes() -> list[Any]:
    """Only dataflow blocks are lifted, and not every front end makes them."""
    return [relax.transform.ConvertToDataflow(min_size=1)]


def finishing_passes(cpu: Any) -> list[Any]:
    def run(module: Any, _: Any) -> Any:
        # The stock build makes a view of a reshape, which beats any loop.
        return _legalized(module, cpu, skipped=["relax.reshape"])

    return [tvm.transform.module_pass(run, opt_level=0, name="ScheduleFallbacks")]


def _legalized(module: Any, cpu: Any, skipped: list[str]) -> Any:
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
    passes = relax.transform
    steps = [relax.backend.DispatchSampling(), relax.backend.DispatchSortScan()]
    steps += [passes.LegalizeOps(skip_ops=[*skipped, *_NOT_FUSIBLE]), passes.AnnotateTIROpPattern()]
    with tvm.target.Target(cpu.tvm_target()):
        module = tvm.transform.Sequential([*steps, passes.FuseOps(), passes.FuseTIR()])(module)
    for var, function in list(module.functions.items()):
        if var.name_hint in own:
            module[var] = own[var.name_hint]
        elif isinstance(function, tirx.PrimFunc):
            is_view = skipped and relax.analysis.has_reshape_pattern(function)
            module[var] = function if is_view else scheduled(function, cpu)
    return module


def signature(module: Any) -> tuple[dict[str, Any], Any]:
    """The kind of each input by name, and that of the result."""
    main = module["main"]
    return {var.name: kind_of(var.ty) for var in main.params}, kind_of(main.ret_ty)


def bound(module: Any, params: Mapping[str, Any], shapes: Mapping[str, Any]) -> Any:
    """A copy of the module with weights as constants and input shapes fixed."""
    main = module["main"]
    by_name = {var.name: var for var in main.params}
    if "params" in main.attrs and "num_input" in main.attrs:
        # Front ends that keep weights as inputs attach their values like this.
        attached = zip(list(by_name)[int(main.attrs["num_input"]) :], main.attrs["params"])
        params, main = {**dict(attached), **params}, main.without_attr("params")
    checked_names(params, by_name, "parameter")
    checked_names(shapes, by_name.keys() - params.keys(), "input")
    sizes: dict[Any, int] = {}
    for name, shape in shapes.items():
        ty = by_name[name].ty
        shape = checked_shape(name, shape, kind_of(ty).dims)
        dims = () if ty.shape is None else ty.shape.values
        sizes |= {dim: size for dim, size in zip(dims, shape) if tvm.ir.is_prim_var(dim)}
    weights = {
        by_name[name]: tvm.runtime.tensor(checked_weight(name, weight, *kind_of(by_name[name].ty)))
        for name, weight in params.items()
    }
    main = main.bind_params(weights) if weights else main
    module = module.clone()
    module["main"] = main.bind_symbolic_vars(sizes) if sizes else main
    return module


def lower(module: Any, inputs: list[ir.Value], cpu: Any, lowering: Lowering) -> Any:
    """Add the module's calls to `lowering`, and return the tensors of its result."""
    passes = relax.transform
    steps = [passes.CanonicalizeBindings(), passes.FoldConstant(), passes.DeadCodeElimination()]
    module = _legalized(tvm.transform.Sequential(steps)(module), cpu, skipped=[])
    main = module["main"]
    tensors: dict[Any, Any] = dict(zip(main.params, inputs))

    def tensor(expr: Any) -> Any:
        if isinstance(expr, relax.Var) and expr in tensors:
            return tensors[expr]
        if isinstance(expr, tvm.ir.GenericConst):
            return expr.value.numpy()
        if isinstance(expr, relax.Tuple):
            return [tensor(field) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return tensor(expr.tuple_value)[expr.index]
        if isinstance(expr, relax.Call) and getattr(expr.op, "name", "") == "relax.call_tir":
            return lowering.call(
                _without_offsets(module[expr.args[0]]), tensor(expr.args[1]), kind_of(expr.ty)
            )
        raise NeedsVm("Relax computes it as the model runs")

    for block in main.body.blocks:
        for binding in block.bindings:
            tensors[binding.var] = tensor(binding.value)
    return tensor(main.body.body)


def _without_offsets(function: Any) -> Any:
    """Extern ops take each buffer's offset from the caller, and ours pass bare pointers."""
    offsets = [buffer.elem_offset for buffer in function.params]
    if not any(map(tvm.ir.is_prim_var, offsets)):
        return function
    plain = {b: tirx.decl_buffer(b.shape, b.dtype, b.name) for b in function.params}
    return function.specialize(plain)


def import_graph(graph: ir.Graph) -> Any:
    """A whole ONNX graph, with its kernels and its control flow."""

    def new_writer(reader: Any) -> RelaxWriter:
        return RelaxWriter(Lifted("main", graph), reader.bb)

    importer, proto = importer_with_kernels(_frontend().ONNXGraphImporter, graph, new_writer)
    return importer({}, "float32").from_onnx(proto, opset_of(graph))


def build_vm(module: Any, cpu: Any, folder: Path, objects: Sequence[Path] = ()) -> None:
    """Write the files that `open_vm` reads. `objects` are linked into the library."""
    steps = [*opening_passes(), relax.transform.DecomposeOpsForInference(), *finishing_passes(cpu)]
    target = tvm.target.Target(cpu.tvm_target())
    executable = tvm.compile(tvm.transform.Sequential(steps)(module), target)
    executable.export_library(str(folder / "library.so"), addons=list(map(str, objects)))
