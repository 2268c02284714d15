"""From an ONNX file or ModelProto to what is ready to build."""

import os
from typing import TypeGuard

import numpy as np
import onnx
import onnx_ir as ir

from ..formats import onnx_file
from ..formats.onnx_expand import expand_definitions
from ..formats.onnx_normalize import normalize
from ..graph import dtype_of
from ..graph.limits import require_tensors_fit
from ..hosts import current, mxnet_model, refusals
from ..hosts.lift.lifted import Lifted
from ..hosts.stock_calls import NeedsVm
from ..hosts.stock_import import quietly
from ..hosts.write.ops import WRITES
from ..kernels import selection
from ..passes.rebatch import rebatch_model
from ..passes.spell_out import SPELL_OUT
from ..runtime.manifest import TensorSpec
from ..system.installed import HOST_NAME
from .building import Prepared, VmModule, generate_kernels, made_static
from .options import CompileOptions


def is_onnx(source: object) -> TypeGuard[onnx_file.Source]:
    is_path_or_proto = isinstance(source, str | os.PathLike | onnx.ModelProto)
    return is_path_or_proto and not mxnet_model.is_mxnet(source)


def load_onnx(source: onnx_file.Source, options: CompileOptions) -> ir.Model:
    """The model with the options' shapes and batch size, before any other pass."""
    if options.batch is None:
        return onnx_file.load(source, options.shapes)
    return rebatch_model(source, options.batch, shapes=options.shapes).model


def prepare_onnx(source: onnx_file.Source, options: CompileOptions) -> Prepared:
    """Load the model, refuse what cannot be compiled, and run the passes."""
    model = load_onnx(source, options)
    graph = normalize(model).graph
    SPELL_OUT.run(graph)
    require_tensors_fit(graph)
    refusals.require_known_ops(graph)
    refusals.require_plain_interface(graph)
    expand_definitions(model, _ComputedOps())
    for each in options.passes():
        each.run(graph)
    refusals.require_sound_fallbacks(graph, HOST_NAME)
    try:
        return made_static(Lifted("main", graph), options.cpu)
    except NeedsVm as reason:
        inputs = [_spec(value) for value in graph.inputs]
        outputs = [_spec(value) for value in graph.outputs]
        generate_kernels(graph, options.cpu)
        with quietly("import this model"):
            module = current.backend.import_graph(graph)
        return VmModule(module, str(reason), inputs, outputs)


class _ComputedOps:
    """The ops that are not replaced by their definitions in the ONNX standard."""

    def __contains__(self, op_type: object) -> bool:
        if (
            selection.handles(str(op_type))
            or op_type in WRITES
            or not _has_definition(str(op_type))
        ):
            return True
        # Asked last, because TVM's importer is slow to load.
        return op_type in current.backend.importable_ops()


def _has_definition(op_type: str) -> bool:
    schema = onnx.defs.get_schema(op_type)
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def _spec(value: ir.Value) -> TensorSpec:
    shape = None
    if value.shape is not None:
        shape = tuple(dim if isinstance(dim, int) else None for dim in value.shape)
    return TensorSpec(str(value.name), shape, np.dtype(dtype_of(value)))
