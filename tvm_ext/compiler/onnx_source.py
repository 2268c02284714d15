"""From an ONNX file or ModelProto to what is ready to build."""

import os
from typing import TypeGuard

import numpy as np
import onnx
import onnx_ir as ir

from ..formats import onnx_file
from ..formats.onnx_expand import expand_definitions
from ..formats.onnx_normalize import normalize
from ..graph import dtype_of, is_op, static_shape
from ..graph.kernel_call import KERNEL_DOMAIN, SEED
from ..graph.limits import require_tensors_fit
from ..graph.query import OPAQUE_DOMAIN, describe, is_constant
from ..graph.shapes import is_sized_at_run_time
from ..hosts import current, importer_flaws, mxnet_model
from ..hosts.stock_import import quietly
from ..kernels import selection
from ..passes import spell_out
from ..passes.rebatch import rebatch_model
from ..report import explain
from ..runtime.manifest import TensorSpec
from . import refusals
from .building import Prepared, VmModule, generate_kernels
from .options import CompileOptions
from .refusals import Obstacle

# What has a kernel or a rule of ours. Any other op is replaced by its definition, if it has one.
_OUR_OPS = selection.OP_TYPES | spell_out.OP_TYPES


def is_onnx(source: object) -> TypeGuard[onnx_file.Source]:
    is_path_or_proto = isinstance(source, str | os.PathLike | onnx.ModelProto)
    return is_path_or_proto and not mxnet_model.is_mxnet(source)


def load_onnx(source: onnx_file.Source, options: CompileOptions) -> ir.Model:
    """The model with the options' shapes and batch size, before any other pass."""
    if options.batch is None:
        return onnx_file.load(source, options.shapes)
    return rebatch_model(source, options.batch, shapes=options.shapes).model


def prepare_onnx(source: onnx_file.Source, options: CompileOptions) -> Prepared:
    """Load the model and run the passes. Raises one error for all that cannot be compiled."""
    model = load_onnx(source, options)
    graph = normalize(model).graph
    require_tensors_fit(graph)
    dynamic = _select_kernels(model, options)
    if not dynamic:
        return graph
    takes_seed = SEED in graph.meta
    inputs = [_spec(value) for value in graph.inputs if value is not graph.meta.get(SEED)]
    outputs = [_spec(value) for value in graph.outputs]
    reason = f"{describe(dynamic[0])} has control flow or a shape that depends on data"
    generate_kernels(graph, options.cpu)
    with quietly("import this model"):
        module = current.backend.import_graph(graph)
    return VmModule(module, reason, inputs, outputs, takes_seed)


def _select_kernels(model: ir.Model, options: CompileOptions) -> list[ir.Node]:
    """Returns the nodes that are left to the virtual machine."""
    graph = model.graph
    free_inputs = list(refusals.in_input_shapes(graph))
    with explain() as report:
        spell_out.SPELL_OUT.run(graph)
        obstacles = refusals.set_aside_unknown(graph, _OUR_OPS, report)
        obstacles += refusals.in_interface(graph)
        if free_inputs:
            refusals.refuse(free_inputs + obstacles)
        while expand_definitions(model, _OUR_OPS):
            spell_out.SPELL_OUT.run(graph)
        for each in options.passes():
            each.run(graph)
    left = [node for node in graph if not _needs_no_code(node)]
    dynamic = [node for node in left if is_sized_at_run_time(node)]
    obstacles += refusals.without_kernels([n for n in left if not is_sized_at_run_time(n)], report)
    # After an unknown op no shape is known, so nothing can be said of the nodes there.
    if not any(node.domain == OPAQUE_DOMAIN for node in graph.all_nodes()):
        obstacles += (Obstacle.of(*found) for found in importer_flaws.found_in(dynamic))
    refusals.refuse(obstacles)
    return dynamic


def _needs_no_code(node: ir.Node) -> bool:
    """Whether it is a kernel already, has been refused, or only renames a block of memory."""
    if node.domain in (KERNEL_DOMAIN, OPAQUE_DOMAIN):
        return True
    is_static = None not in map(static_shape, (*node.inputs, *node.outputs))
    is_plain = is_static and dtype_of(node.outputs[0]) in selection.TYPES
    return (
        is_op(node, "Reshape", "Identity") and is_plain and all(map(is_constant, node.inputs[1:]))
    )


def _spec(value: ir.Value) -> TensorSpec:
    shape = None
    if value.shape is not None:
        shape = tuple(dim if isinstance(dim, int) else None for dim in value.shape)
    return TensorSpec(str(value.name), shape, np.dtype(dtype_of(value)))
