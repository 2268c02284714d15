"""Relay's own importer, lowering and virtual machine. This module is a `Backend`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import onnx_ir as ir
import tvm
from tvm import autotvm, relay
from tvm.relay.backend import te_compiler
from tvm.relay.frontend import onnx as frontend

from ...formats.onnx_types import Shapes
from ...graph import opset_of
from ...targets import Cpu
from ..arguments import Weights, checked_shape, checked_weight, require_names
from ..lift.lifted import Lifted
from ..lift.nests import Kind, tensor_kind
from ..stock_calls import NeedsVm, Operands, StockCalls, field_of
from ..stock_import import importer_with_kernels
from .expressions import children, key_of, kind_of, post_order
from .writer import RelayWriter

_IMPORTER_OPSET = 18
_TOPHUB = "TOPHUB_LOCATION"
# These reorder constant arithmetic with no regard for overflow or rounding.
_UNSAFE_PASSES = ["SimplifyExpr", "SimplifyExprPostAlterOp", "FoldScaleAxis"]


@cache
def importable_ops() -> set[str]:
    return set(frontend._get_convert_map(_IMPORTER_OPSET))


def opening_passes() -> list[tvm.transform.Pass]:
    return []


def finishing_passes(cpu: Cpu) -> list[tvm.transform.Pass]:
    """None, as `relay.build` has schedules of its own."""
    return []


def signature(module: tvm.IRModule) -> tuple[dict[str, Kind], Kind]:
    main = relay.transform.InferType()(module)["main"]
    return {p.name_hint: kind_of(p.checked_type) for p in main.params}, kind_of(main.ret_type)


def bound(module: tvm.IRModule, params: Weights, shapes: Shapes) -> tvm.IRModule:
    module = relay.transform.InferType()(module)
    main = module["main"]
    by_name = {var.name_hint: var for var in main.params}
    require_names(params, by_name, "parameter")
    require_names(shapes, by_name.keys() - params.keys(), "input")
    new = {}
    for name, var in by_name.items():
        kind = tensor_kind(kind_of(var.checked_type))
        if name in params:
            new[var] = relay.Constant(tvm.nd.array(checked_weight(name, params[name], kind)))
        elif name in shapes:
            shape = checked_shape(name, shapes[name], kind.dims)
            new[var] = relay.var(name, shape=shape, dtype=kind.dtype)
    if not new:
        return module
    inputs = [new.get(var, var) for var in main.params if var.name_hint not in params]
    module["main"] = relay.Function(inputs, relay.bind(main.body, new), attrs=main.attrs)
    module = relay.transform.InferType()(module)
    return relay.transform.DynamicToStatic()(module) if shapes else module


@contextmanager
def _stock_settings(vectorize: bool = True) -> Iterator[None]:
    """The settings under which Relay's own passes and schedules are safe to run."""
    # Some schedules download tuning logs whatever the dispatch context is.
    location = os.environ.get(_TOPHUB)
    os.environ[_TOPHUB] = "NONE"
    # Some builds of LLVM reject the vector lets that TIR's CSE and integer division make.
    config = {"tir.disable_cse_tir": True, "tir.disable_vectorize": not vectorize}
    was_silent = autotvm.GLOBAL_SCOPE.silent
    autotvm.GLOBAL_SCOPE.silent = True
    try:
        with tvm.transform.PassContext(opt_level=2, disabled_pass=_UNSAFE_PASSES, config=config):
            yield
    finally:
        autotvm.GLOBAL_SCOPE.silent = was_silent
        os.environ.pop(_TOPHUB, None)
        if location is not None:
            os.environ[_TOPHUB] = location


def _target(cpu: Cpu) -> tvm.target.Target:
    keys = {"keys": list(cpu.isa.toolchain.tvm_keys)} if cpu.isa.toolchain.tvm_keys else {}
    # Hexagon's stand-in is an ARM target, so a module's own kernels need to be told.
    model = {"model": cpu.name.replace("-", "")} if cpu.isa.toolchain.stand_in else {}
    return tvm.target.Target({**cpu.tvm_target(), **keys, **model})


def lower(module: tvm.IRModule, inputs: list[ir.Value], cpu: Cpu, calls: StockCalls) -> Operands:
    target = _target(cpu)
    steps = [
        relay.transform.InferType(),
        relay.qnn.transform.CanonicalizeOps(),
        relay.transform.SimplifyInference(),
        relay.transform.FoldConstant(),
        relay.transform.DynamicToStatic(),
        relay.transform.InferType(),
        relay.transform.FuseOps(),
        relay.transform.InferType(),
    ]
    with _stock_settings(), target:
        main = tvm.transform.Sequential(steps)(module)["main"]
    tensors: dict[int, Operands] = {key_of(var): value for var, value in zip(main.params, inputs)}

    def operands(expr: relay.Expr) -> list[relay.Expr]:
        return list(expr.args) if isinstance(expr, relay.Call) else children(expr)

    for key, expr, below in post_order(main.body, operands):
        args = [tensors[each] for each in below]
        if isinstance(expr, relay.Constant):
            tensors[key] = expr.data.numpy()
        elif isinstance(expr, relay.Tuple):
            tensors[key] = args
        elif isinstance(expr, relay.TupleGetItem):
            tensors[key] = field_of(args[0], expr.index)
        elif isinstance(expr, relay.Call) and isinstance(expr.op, relay.Function):
            if relay.ty.is_dynamic(expr.checked_type):
                raise NeedsVm("the shape of its result depends on data")
            function = _prim_func(expr.op, target)
            tensors[key] = calls.add(function, args, kind_of(expr.checked_type))
        elif key not in tensors:
            raise NeedsVm("it has control flow")
    return tensors[key_of(main.body)]


def _prim_func(function: relay.Function, target: tvm.target.Target) -> tvm.tir.PrimFunc:
    """A fused function as TIR: with vectors, unless they take a form that LLVM may reject."""
    lowered = _lower_function(function, target, vectorize=True)
    if _has_vector_let(lowered):
        return _lower_function(function, target, vectorize=False)
    return lowered


def _lower_function(
    function: relay.Function, target: tvm.target.Target, vectorize: bool
) -> tvm.tir.PrimFunc:
    with _stock_settings(vectorize), target:
        compiler = te_compiler.get()
        compiler.clear()
        (lowered,) = compiler.lower(function, target).funcs.functions.values()
    return lowered


def _has_vector_let(function: tvm.tir.PrimFunc) -> bool:
    bound_dtypes = []

    def visit(node: tvm.Object) -> None:
        # An integer division is lowered to a let.
        if isinstance(node, tvm.tir.FloorDiv | tvm.tir.FloorMod):
            bound_dtypes.append(node.dtype)
        elif isinstance(node, tvm.tir.Let | tvm.tir.LetStmt):
            bound_dtypes.append(node.var.dtype)

    tvm.tir.stmt_functor.post_order_visit(function.body, visit)
    return any(tvm.DataType(dtype).lanes > 1 for dtype in bound_dtypes)


def import_graph(graph: ir.Graph) -> tvm.IRModule:
    writer = RelayWriter(Lifted("main", graph))
    importer, proto = importer_with_kernels(frontend.GraphProto, graph, lambda _: writer)
    with _stock_settings(vectorize=False), importer(None, "float32", True, {}) as reader:
        module, _ = reader.from_onnx(proto, opset_of(graph))
        return relay.transform.DynamicToStatic()(module)


def build_vm(module: tvm.IRModule, cpu: Cpu, folder: Path, objects: Sequence[Path] = ()) -> None:
    target = _target(cpu)
    try:
        with _stock_settings():
            executable = relay.vm.compile(module, target)
    except tvm.TVMError as error:
        if "LLVM module verification failed" not in str(error):
            raise
        te_compiler.get().clear()
        with _stock_settings(vectorize=False):
            executable = relay.vm.compile(module, target)
    code, library = executable.save()
    (folder / "code").write_bytes(code)
    library.export_library(str(folder / "library.so"), addons=list(map(str, objects)))
