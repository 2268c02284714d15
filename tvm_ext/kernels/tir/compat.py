"""The differences in TIR between TVM with Relay (0.19 and older) and today's TVM."""

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from ...system.installed import HAS_TIRX, tvm
from ...targets.cpu import TvmTarget

_TIR_PREFIX = "tirx" if HAS_TIRX else "tir"
tir = importlib.import_module(f"tvm.{_TIR_PREFIX}")

# TIR's nodes. Their classes differ between the two TVMs, in name and in module.
Expr: TypeAlias = Any
Stmt: TypeAlias = Any
Buffer: TypeAlias = Any
PrimFunc: TypeAlias = Any


def buffer(name: str, dtype: str, shape: Sequence[int]) -> Buffer:
    if HAS_TIRX:
        return tir.decl_buffer(tuple(shape), dtype, name, layout=None)
    return tir.decl_buffer(tuple(shape), dtype, name)


def flat_buffer(name: str, dtype: str, size: int) -> Buffer:
    return buffer(name, dtype, [size])


def string(text: str) -> Expr:
    return (tvm.ir if HAS_TIRX else tir).StringImm(text)


def sequence(statements: Sequence[Stmt]) -> Stmt:
    if len(statements) > 1:
        return tir.stmt_seq(*statements) if HAS_TIRX else tir.SeqStmt(statements)
    return statements[0] if statements else tir.Evaluate(0)


def bind(var: Expr, value: Expr, body: Stmt) -> Stmt:
    return sequence([tir.Bind(var, value), body]) if HAS_TIRX else tir.LetStmt(var, value, body)


def allocate(buffer: Buffer, body: Stmt) -> Stmt:
    if HAS_TIRX:
        return sequence([tir.AllocBuffer(buffer), body])
    return tir.Allocate(buffer.data, buffer.dtype, buffer.shape, tir.const(True), body)


def allocate_in_scope(buffer: Buffer, body: Stmt) -> Stmt:
    """`allocate`, for a buffer that is freed as soon as `body` ends."""
    return tir.AttrStmt("default", "tvm_ext_scope", tir.IntImm("int32", 0), allocate(buffer, body))


def assertion(condition: Expr, message: str) -> Stmt:
    """Ends a function of tensors with an error, unless the condition holds."""
    if HAS_TIRX:
        # The condition comes first, whatever the Python class calls its parameters.
        return tir.AssertStmt(condition, string("RuntimeError"), [string(message)])
    return tir.AssertStmt(condition, string(message), tir.Evaluate(0))


def buffer_function(buffers: Sequence[Buffer], body: Stmt) -> PrimFunc:
    """A function of tensors, as Relay and Relax call them."""
    return tir.PrimFunc(list(buffers), body).with_attr(f"{_TIR_PREFIX}.noalias", True)


def c_function(
    name: str, buffers: Sequence[Buffer], scalars: Sequence[Expr], body: Stmt, restrict: bool = True
) -> PrimFunc:
    """`int name(pointer for each buffer..., scalars...)`, with no checks and no TVM runtime."""
    if HAS_TIRX:
        pointers = [tir.Var(b.name, tir.buffer_data_pointer_type(b)) for b in buffers]
        body = sequence([*(tir.DeclBuffer(b, data=p) for b, p in zip(buffers, pointers)), body])
    else:
        pointers = [buffer.data for buffer in buffers]
    function = tir.PrimFunc([*pointers, *scalars], body, tvm.ir.PrimType("int32"))
    return function.with_attr("global_symbol", name).with_attr(f"{_TIR_PREFIX}.noalias", restrict)


def buffers_of(function: PrimFunc) -> list[Buffer]:
    return [p if HAS_TIRX else function.buffer_map[p] for p in function.params]


def lower_to_c_function(name: str, function: PrimFunc, target: TvmTarget) -> PrimFunc:
    """Take one of TVM's own PrimFuncs through its lowering, to the form of `c_function`."""
    built_for = tvm.target.Target(target, host=target)
    module = tvm.IRModule({name: function.with_attr("global_symbol", name)})
    bind_target = tir.transform.BindTarget(built_for)
    # TIR's CSE makes vector lets, which some builds of LLVM reject. LLVM does its own CSE.
    skipped = ("MakePackedAPI", "FP8StorageLegalize", "BF16StorageLegalize", "AnnotateEntryFunc")
    with tvm.transform.PassContext(
        disabled_pass=[f"{_TIR_PREFIX}.{each}" for each in skipped],
        config={f"{_TIR_PREFIX}.disable_cse_tir": True},
    ):
        if HAS_TIRX:
            module = tir.get_tir_pipeline("default")[0](bind_target(module))
        else:
            module = tvm.lower(module)
    body = module[name].body
    for buffer in buffers_of(module[name]):
        if isinstance(offset := buffer.elem_offset, tir.Var):  # as te.extern leaves it
            body = bind(offset, tir.IntImm(offset.ty.dtype if HAS_TIRX else offset.dtype, 0), body)
    for key, value in (("device_type", 1), ("device_id", 0)):
        body = tir.AttrStmt("default", key, tir.IntImm("int32", value), body)
    module = tvm.IRModule({name: c_function(name, buffers_of(module[name]), [], body)})
    return tir.transform.LowerTVMBuiltin()(bind_target(module))[name]


def codegen(module: tvm.IRModule, target: TvmTarget) -> tvm.runtime.Module:
    """LLVM code for a module of `c_function`s. They need none of TVM's slow lowering passes."""
    built_for = tvm.target.Target(target)
    for step in (
        tir.transform.BindTarget(built_for.with_host(built_for)),
        tir.transform.LowerIntrin(),
    ):
        module = step(module)
    return tvm.get_global_func("target.build.llvm")(module, built_for)
