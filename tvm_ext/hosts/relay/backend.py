"""Relay's own importer, lowering and virtual machine, for what our kernels leave."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
import tvm
from tvm import autotvm, relay
from tvm.relay.backend import te_compiler
from tvm.relay.frontend import onnx as frontend

from ...graph import opset_of
from ..fallbacks import Lowering, NeedsVm
from ..lift.lifted import Lifted
from ..stock_import import checked_names, checked_shape, checked_weight, importer_with_kernels
from .adapter import RelayWriter, children, key_of, kind_of, post_order

_TOPHUB = "TOPHUB_LOCATION"
# These reorder constant arithmetic with no regard for overflow or rounding.
_UNSAFE_PASSES = ["SimplifyExpr", "SimplifyExprPostAlterOp", "FoldScaleAxis"]


def importable_ops() -> set[str]:
    return set(frontend._get_convert_map(18))


def opening_passes() -> list[Any]:
    return []


def finishing_passes(cpu: Any) -> list[Any]:
    """`relay.build` has schedules of its own."""
    return []


def signature(module: Any) -> tuple[dict[str, Any], Any]:
    """The kind of each input by name, and that of the result."""
    main = relay.transform.InferType()(module)["main"]
    return {p.name_hint: kind_of(p.checked_type) for p in main.params}, kind_of(main.ret_type)


def bound(module: Any, params: Mapping[str, Any], shapes: Mapping[str, Any]) -> Any:
    """A copy of the module with weights as constants and input shapes fixed."""
    module = relay.transform.InferType()(module)
    main = module["main"]
    by_name = {var.name_hint: var for var in main.params}
    checked_names(params, by_name, "parameter")
    checked_names(shapes, by_name.keys() - params.keys(), "input")
    new = {}
    for name, var in by_name.items():
        kind = kind_of(var.checked_type)
        if name in params:
            new[var] = relay.Constant(tvm.nd.array(checked_weight(name, params[name], *kind)))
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
    # Some schedules download tuning logs whatever the dispatch context is.
    location, os.environ[_TOPHUB] = os.environ.get(_TOPHUB), "NONE"
    # Some builds of LLVM reject the vector lets that TIR's CSE and integer division make.
    config = {"tir.disable_cse_tir": True, "tir.disable_vectorize": not vectorize}
    was_silent, autotvm.GLOBAL_SCOPE.silent = autotvm.GLOBAL_SCOPE.silent, True
    try:
        with tvm.transform.PassContext(opt_level=2, disabled_pass=_UNSAFE_PASSES, config=config):
            yield
    finally:
        autotvm.GLOBAL_SCOPE.silent = was_silent
        os.environ.pop(_TOPHUB, None)
        os.environ.update({} if location is None else {_TOPHUB: location})


def _target(cpu: Any) -> Any:
    keys = {"keys": list(cpu.isa.toolchain.tvm_keys)} if cpu.isa.toolchain.tvm_keys else {}
    # Hexagon's stand-in is an ARM target, so a module's own kernels need to be told.
    model = {"model": cpu.name.replace("-", "")} if cpu.isa.toolchain.stand_in else {}
    return tvm.target.Target({**cpu.tvm_target(), **keys, **model})


def lower(module: Any, inputs: list[ir.Value], cpu: Any, lowering: Lowering) -> Any:
    """Add the module's calls to `lowering`, and return the tensors of its result."""
    target, passes = _target(cpu), relay.transform
    steps = [passes.InferType(), relay.qnn.transform.CanonicalizeOps(), passes.SimplifyInference()]
    steps += [passes.FoldConstant(), passes.DynamicToStatic(), passes.InferType()]
    with _stock_settings(), target:
        main = tvm.transform.Sequential([*steps, passes.FuseOps(), passes.InferType()])(module)[
            "main"
        ]
    tensors: dict[int, Any] = {key_of(var): value for var, value in zip(main.params, inputs)}

    def operands(expr: Any) -> list[Any]:
        return list(expr.args) if isinstance(expr, relay.Call) else children(expr)

    for key, expr, below in post_order(main.body, operands):
        args = [tensors[each] for each in below]
        if isinstance(expr, relay.Constant):
            tensors[key] = expr.data.numpy()
        elif isinstance(expr, relay.Tuple):
            tensors[key] = args
        elif isinstance(expr, relay.TupleGetItem):
            tensors[key] = args[0][expr.index]
        elif isinstance(expr, relay.Call) and isinstance(expr.op, relay.Function):
            if relay.ty.is_dynamic(expr.checked_type):
                raise NeedsVm("the shape of its result depends on data")
            tensors[key] = lowering.call(
                _prim_func(expr.op, target), args, kind_of(expr.checked_type)
            )
        elif key not in tensors:
            raise NeedsVm("it has control flow")
    return tensors[key_of(main.body)]


def _prim_func(function: Any, target: Any) -> Any:
    for vectorize in (True, False):
        with _stock_settings(vectorize), target:
            compiler = te_compiler.get()
            compiler.clear()
            (lowered,) = compiler.lower(function, target).funcs.functions.values()
        if not _has_vector_let(lowered):
            break
    return lowered


def _has_vector_let(function: Any) -> bool:
    found = []

    def visit(node: Any) -> None:
        divides = isinstance(node, tvm.tir.FloorDiv | tvm.tir.FloorMod)
        if divides or isinstance(node, tvm.tir.Let | tvm.tir.LetStmt):
            found.append(tvm.DataType((node if divides else node.var).dtype).lanes > 1)

    tvm.tir.stmt_functor.post_order_visit(function.body, visit)
    return any(found)


def import_graph(graph: ir.Graph) -> Any:
    """A whole ONNX graph, with its kernels and its control flow."""
    writer = RelayWriter(Lifted("main", graph))
    importer, proto = importer_with_kernels(frontend.GraphProto, graph, lambda _: writer)
    with _stock_settings(vectorize=False), importer(None, "float32", True, {}) as reader:
        module, _ = reader.from_onnx(proto, opset_of(graph))
        return relay.transform.DynamicToStatic()(module)


def build_vm(module: Any, cpu: Any, folder: Path, objects: Sequence[Path] = ()) -> None:
    """Write the files that `open_vm` reads. `objects` are linked into the library."""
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
