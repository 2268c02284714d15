"""The one Relay operator through which our kernels are called.

A call carries its PrimFunc as an attribute, so a module needs nothing but this registration to be
loaded and built in another process.
"""

from collections.abc import Sequence

import tvm
from tvm import relay, te, tir, topi

from ... import targets
from ...codegen.embedded import Embedded
from ...errors import TvmExtError
from .kernel_v1 import upgraded

OP_NAME = "tvm_ext.kernel"
# Of the attributes, as saved modules hold them. Version 1 had only `prim_func`.
VERSION = 2


def kernel_call(program: Embedded, args: list[relay.Expr], span: tvm.ir.Span | None) -> relay.Call:
    """A call of an `Embedded` program. Its result is a tensor, or a tuple of several."""
    fields = {"prim_func": program.function, "arch": program.cpu.arch, "version": VERSION}
    return _call(fields, args, span)


def _call(
    fields: dict[str, object], args: Sequence[relay.Expr], span: tvm.ir.Span | None = None
) -> relay.Call:
    """A call of the operator with these attributes, inside a function that is already fused.

    The operator takes one tuple, and the AOT executor fills no tuple with a model's inputs.
    """
    attrs = tvm.ir.make_node("DictAttrs", **fields)
    inputs = _buffers(attrs)[: len(args)]
    params = [relay.var(f"p{slot}", _type_of(buffer)) for slot, buffer in enumerate(inputs)]
    body = relay.Call(relay.op.get(OP_NAME), [relay.Tuple(params, span)], attrs, span=span)
    return relay.Call(relay.Function(params, body).with_attr("Primitive", 1), args, span=span)


def _legalize(attrs: tvm.ir.DictAttrs, args: Sequence[relay.Expr], _: object) -> relay.Call | None:
    """Wrap a call of version 1, which is bare, as `_call` does. None leaves a call as it is."""
    if "version" in attrs or not isinstance(args[0], relay.Tuple):
        return None
    return _call({"prim_func": attrs["prim_func"], "version": 1}, args[0].fields)


def _type_of(buffer: tir.Buffer) -> relay.TensorType:
    return relay.TensorType([int(size) for size in buffer.shape], buffer.dtype)


def _buffers(attrs: tvm.ir.DictAttrs) -> list[tir.Buffer]:
    func = attrs["prim_func"]
    return [func.buffer_map[parameter] for parameter in func.params]


def _result_type(argument_types: Sequence[tvm.ir.Type], attrs: tvm.ir.DictAttrs) -> tvm.ir.Type:
    outputs = _buffers(attrs)[len(argument_types[0].fields) :]
    types = [_type_of(output) for output in outputs]
    return types[0] if len(types) == 1 else relay.TupleType(types)


def _function_for_this_build(attrs: tvm.ir.DictAttrs, input_count: int) -> tir.PrimFunc:
    target = tvm.target.Target.current()
    stands_in = target.model.startswith("hexagon")
    cpu = targets.resolve({"kind": "hexagon", "mcpu": target.model} if stands_in else target)
    version = int(attrs.get("version", 1))
    if version == 1:
        return upgraded(attrs["prim_func"], input_count, cpu)
    if version > VERSION:
        raise TvmExtError(
            f"The module's kernels have format version {version}, and this tvm-ext reads up to "
            f"{VERSION}. Upgrade tvm-ext."
        )
    if cpu.arch != attrs["arch"]:
        raise TvmExtError(
            f"The module's kernels are for {attrs['arch']}, but the build is for {cpu.arch}. "
            "Give the pipeline and the build the same target."
        )
    return attrs["prim_func"]


def _compute(attrs: tvm.ir.DictAttrs, inputs: Sequence[te.Tensor], _: object) -> list[te.Tensor]:
    buffers = _buffers(attrs)
    body = _function_for_this_build(attrs, len(inputs)).body
    outputs = buffers[len(inputs) :]
    # te.extern insists on the very shape objects of the tensors that Relay passes.
    views = [tir.decl_buffer(t.shape, t.dtype, data=b.data) for t, b in zip(inputs, buffers)]
    result = te.extern(
        [out.shape for out in outputs],
        list(inputs),
        lambda *_: body,
        dtype=[out.dtype for out in outputs],
        in_buffers=views,
        out_buffers=outputs,
    )
    return result if isinstance(result, list) else [result]


def _strategy(*_: object) -> relay.op.OpStrategy:
    strategy = relay.op.OpStrategy()
    schedule = relay.op.strategy.wrap_topi_schedule(topi.generic.schedule_extern)
    strategy.add_implementation(_compute, schedule, name=OP_NAME)
    return strategy


def _register() -> None:
    relay.op.op.register(OP_NAME, "Calls tvm-ext kernels on a tuple of tensors.")
    op = relay.op.get(OP_NAME)
    op.set_num_inputs(1)
    op.add_argument("inputs", "Tuple", "The kernel's inputs.")
    op.set_attrs_type_key("DictAttrs")
    op.add_type_rel(OP_NAME, _result_type)
    relay.op.register_pattern(OP_NAME, relay.op.OpPattern.OPAQUE)
    relay.op.op.register_stateful(OP_NAME, False)
    relay.op.register_legalize(OP_NAME, _legalize)

    relay.op.op.register_strategy(
        OP_NAME, tvm.target.override_native_generic_func(OP_NAME)(_strategy)
    )


_register()
