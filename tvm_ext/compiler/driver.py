"""From any source to a model that runs: lift, rewrite, select kernels, and build."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .. import targets
from ..errors import TvmExtError
from ..formats import onnx_file
from ..formats.onnx_expand import expand_definitions
from ..formats.onnx_normalize import normalize
from ..graph import GraphPass, dtype_of, static_shape
from ..graph.limits import require_tensors_fit
from ..hosts import current, mxnet_model, refusals
from ..hosts.fallbacks import NeedsVm, replace_leftovers
from ..hosts.lift.lifted import Lifted, Tensor, tensors_of
from ..hosts.stock_import import quietly
from ..hosts.write.ops import WRITES
from ..kernels.selection import select_kernels
from ..passes.rebatch import rebatch_model
from ..passes.repair import repair
from ..passes.simplify import SIMPLIFY
from ..report import Event, Report, explain, record
from ..runtime.base import Model, TensorSpec, mismatch
from ..runtime.native.link import thread_pool
from ..system.installed import HOST_NAME, tvm
from ..system.interrupts import interruptible
from ..targets import Cpu, machine, retarget
from . import cache as compile_cache

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class _Options:
    cpu: Cpu
    shapes: Shapes
    batch: int | None
    profile: Any
    precision: str
    db: Any

    def passes(self) -> list[GraphPass]:
        repairs = [] if self.profile is None else repair(self.profile)
        kernels = select_kernels(self.cpu, precision=self.precision, choices=self.db)
        return [*SIMPLIFY, *repairs, kernels]


@dataclass
class _Prepared:
    """A static graph of kernels, or else a module for the virtual machine and the reason why."""

    graph: ir.Graph | None = None
    module: Any = None
    reason: str = ""
    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()


class _Computed:
    """The ops that our kernels or TVM's importer take. The importer is slow to load."""

    def __contains__(self, op_type: Any) -> bool:
        from ..kernels.selection import anchors, decompose, formula

        ours = op_type in anchors.ANCHORS or op_type in formula.TRANSLATIONS or op_type in WRITES
        decomposed = any(op_type in rule.op_types for rule in decompose.RULES)
        schema: Any = onnx.defs.get_schema(op_type)
        undefined = not (schema.has_function or schema.has_context_dependent_function)
        return ours or decomposed or undefined or op_type in current.backend().importable_ops()


@interruptible()
def compile(
    source: Any,
    target: Any = "host",
    shapes: Shapes | None = None,
    params: Any = None,
    batch: int | None = None,
    threads: int | None = None,
    profile: Any = None,
    precision: str = "fp32",
    db: Any = None,
    cache: bool = True,
) -> Model:
    """Compile a model. `source` is never altered.

    source: an ONNX path or ModelProto, an IRModule, a Gluon block, or an MXNet symbol file.
    shapes: sizes for the inputs that have free dimensions, by name.
    params: an IRModule's weights by name, or an MXNet params file.
    batch: a new batch size, which gives what that many single runs give.
    profile: a vendor profile whose repairs to apply first.
    db: tuning records.
    cache: whether an ONNX model may come from, and go to, the cache of compiled models.
    """
    options = _options(target, shapes, batch, threads, profile, precision, db)
    if cache and _is_onnx(source) and params is None:
        return compile_cache.cached(source, vars(options), lambda: _compile(source, None, options))
    return _compile(source, params, options)


@interruptible()
def prepare(
    source: Any,
    target: Any = "host",
    shapes: Shapes | None = None,
    params: Any = None,
    batch: int | None = None,
    threads: int | None = None,
    profile: Any = None,
    precision: str = "fp32",
    db: Any = None,
) -> tuple[ir.Graph, Cpu, Report]:
    """What `compile` would build: a static graph of Kernel and Reshape nodes."""
    options = _options(target, shapes, batch, threads, profile, precision, db)
    with explain() as report:
        prepared = _prepare(source, params, options)
    if prepared.graph is None:
        raise TvmExtError(f"This needs a static model, but {prepared.reason}.")
    return prepared.graph, options.cpu, report


def _options(target: Any, shapes: Any, batch: Any, threads: Any, *others: Any) -> _Options:
    shapes = {} if shapes is None else shapes
    if not isinstance(shapes, Mapping) or not all(np.ndim(s) == 1 for s in shapes.values()):
        raise TvmExtError('Give shapes by input name, like shapes={"input": (1, 3, 224, 224)}.')
    if batch is not None and (not isinstance(batch, int | np.integer) or batch < 1):
        raise TvmExtError(f"batch must be a whole number of at least 1, not {batch!r}.")
    shapes = {name: tuple(np.asarray(shape).tolist()) for name, shape in shapes.items()}
    return _Options(targets.resolve(target, threads), shapes, int(batch or 0) or None, *others)


def _is_onnx(source: Any) -> bool:
    kinds = str | os.PathLike | onnx.ModelProto
    return isinstance(source, kinds) and not mxnet_model.is_mxnet(source)


def _compile(source: Any, params: Any, options: _Options) -> Model:
    from ..codegen.build import build
    from ..runtime.vm import VmModel

    cpu = options.cpu
    with explain() as report:
        prepared = _prepare(source, params, options)
        if prepared.graph is None:
            record(Event("Compile", "virtual_machine", "main", "fallback", prepared.reason))
    if prepared.graph is not None:
        with quietly("generate code for this model"):
            return build(prepared.graph, cpu, report)
    if mismatch(cpu, machine.arch(), None):
        raise TvmExtError(
            f"Only a static model can be compiled for {cpu.name}, but {prepared.reason}. "
            "Cut the model before that node, or compile it on the board."
        )
    with quietly("build this model for its virtual machine"):
        return VmModel(
            cpu, prepared.inputs, prepared.outputs, report, _vm_files(prepared.module, cpu)
        )


def _vm_files(module: Any, cpu: Cpu) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder, thread_pool(cpu) as pool:
        current.backend().build_vm(module, cpu, Path(folder), [pool])
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def _prepare(source: Any, params: Any, options: _Options) -> _Prepared:
    if _is_onnx(source):
        if params is not None:
            raise TvmExtError("An ONNX model holds its own weights. Leave out params.")
        return _prepare_onnx(source, options)
    shapes = options.shapes
    if mxnet_model.is_mxnet(source):
        (source, params), shapes = mxnet_model.import_mxnet(source, params, shapes), {}
    if not isinstance(source, tvm.IRModule):
        raise TvmExtError(
            f"Cannot compile a {type(source).__name__}. "
            "Give an ONNX path or ModelProto, an IRModule, or an MXNet model."
        )
    if not any(var.name_hint == "main" for var in source.get_global_vars()):
        raise TvmExtError("The module has no function `main`. Give its entry point that name.")
    if not isinstance(params or {}, Mapping):
        raise TvmExtError("Give params as a dict of arrays by name.")
    with quietly("read this module"):
        module = current.backend().bound(source, params or {}, shapes)
    return _prepare_module(module, options)


def _prepare_onnx(source: Any, options: _Options) -> _Prepared:
    if options.batch is None:
        model = onnx_file.load(source, options.shapes)
    else:
        model = rebatch_model(source, options.batch, shapes=options.shapes or None).model
    graph = normalize(model).graph
    require_tensors_fit(graph)
    refusals.require_known_ops(graph)
    refusals.require_plain_interface(graph)
    refusals.require_settled_meaning(graph)
    expand_definitions(model, _Computed())
    for each in options.passes():
        each.run(graph)
    refusals.require_sound_fallbacks(graph, HOST_NAME)
    try:
        return _static(Lifted("main", graph), options.cpu)
    except NeedsVm as reason:
        inputs, outputs = (
            [_spec(value) for value in side] for side in (graph.inputs, graph.outputs)
        )
        _embed_kernels([graph], options.cpu)
        with quietly("import this model"):
            return _Prepared(
                None, current.backend().import_graph(graph), str(reason), inputs, outputs
            )


def _prepare_module(module: Any, options: _Options) -> _Prepared:
    from . import tvm_passes

    backend = current.backend()
    module = tvm.transform.Sequential(backend.opening_passes())(module)
    if options.batch is not None:
        module = tvm_passes.Rebatch(options.batch)(module)
    kinds, result = backend.signature(module)
    inputs = [_module_spec(name, kind) for name, kind in kinds.items()]
    outputs = [_module_spec(f"output{i}", kind) for i, kind in enumerate(tensors_of(result))]
    lifted = tvm_passes.settled(module)
    for part in lifted.parts:
        require_tensors_fit(part.graph)
        for each in options.passes():
            each.run(part.graph)
    try:
        if lifted.main is None or len(lifted.parts) > 1:
            raise NeedsVm("the module has control flow, impure calls or several functions")
        if any(static_shape(value) is None for value in lifted.main.graph.inputs):
            raise NeedsVm("an input has a dynamic shape")
        prepared = _static(lifted.main, options.cpu)
    except NeedsVm as reason:
        _embed_kernels([part.graph for part in lifted.parts], options.cpu)
        return _Prepared(None, lifted.written(lifted.parts), str(reason), inputs, outputs)
    for value, spec in zip(lifted.main.graph.outputs, outputs):
        value.name = spec.name
    return prepared


def _static(lifted: Lifted, cpu: Cpu) -> _Prepared:
    from ..kernels.stock import StockKernel

    replace_leftovers(lifted, retarget.for_tvm(cpu), StockKernel)
    return _Prepared(lifted.graph)


def _embed_kernels(graphs: Sequence[ir.Graph], cpu: Cpu) -> None:
    from ..codegen.regions import join_kernels

    with quietly("generate code for this model"):
        for graph in graphs:
            join_kernels(graph, cpu)


def _spec(value: ir.Value) -> TensorSpec:
    dims = value.shape and tuple(dim if isinstance(dim, int) else None for dim in value.shape)
    shape = () if value.shape is not None and not dims else dims
    return TensorSpec(str(value.name), shape, np.dtype(dtype_of(value)))


def _module_spec(name: str, kind: Any) -> TensorSpec:
    if not isinstance(kind, Tensor) or not kind.dtype:
        raise TvmExtError(
            f"{name!r} of the module's `main` is not a tensor of a known dtype. "
            "Use the passes of tvm_ext.relay or tvm_ext.relax with TVM's own build."
        )
    return TensorSpec(name, kind.dims, np.dtype(kind.dtype))
