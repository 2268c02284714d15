"""From a Relay or Relax module, or an MXNet model, to what is ready to build."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError
from ..formats.onnx_types import Shapes
from ..graph import static_shape
from ..graph.limits import require_tensors_fit
from ..hosts import current, mxnet_model
from ..hosts.arguments import Weights
from ..hosts.lift.nests import Kind, TensorKind, tensors_of
from ..hosts.mxnet_model import MxnetModel
from ..hosts.protocol import LiftedModule
from ..hosts.stock_calls import NeedsVm
from ..hosts.stock_import import quietly
from ..runtime.manifest import TensorSpec
from ..system.files import PathLike
from ..system.installed import tvm
from ..targets import Cpu
from .building import Prepared, VmModule, generate_kernels, made_static
from .options import CompileOptions
from .tvm_passes import Rebatch
from .wrapping import settled


def prepare_module(
    source: tvm.IRModule | MxnetModel, params: Weights | PathLike | None, options: CompileOptions
) -> Prepared:
    """Bind the weights and shapes, lift the module, and run the passes on each of its parts."""
    module = _bound_module(source, params, options.shapes or {})
    module = tvm.transform.Sequential(current.backend.opening_passes())(module)
    if options.batch is not None:
        module = Rebatch(options.batch)(module)
    input_types, result_type = current.backend.signature(module)
    inputs = [_spec(name, kind) for name, kind in input_types.items()]
    outputs = [_spec(f"output{i}", kind) for i, kind in enumerate(tensors_of(result_type))]
    lifted = settled(module)
    for part in lifted.parts:
        require_tensors_fit(part.graph)
        for each in options.passes():
            each.run(part.graph)
    try:
        graph = _static_main(lifted, options.cpu)
    except NeedsVm as reason:
        for part in lifted.parts:
            generate_kernels(part.graph, options.cpu)
        return VmModule(lifted.written(lifted.parts), str(reason), inputs, outputs)
    for value, spec in zip(graph.outputs, outputs):
        value.name = spec.name
    return graph


def _bound_module(
    source: tvm.IRModule | MxnetModel, params: Weights | PathLike | None, shapes: Shapes
) -> tvm.IRModule:
    """The source as a module with its weights as constants and its input shapes fixed."""
    if mxnet_model.is_mxnet(source):
        source, params = mxnet_model.import_mxnet(source, params, shapes)
        shapes = {}
    if not isinstance(source, tvm.IRModule):
        raise TvmExtError(
            f"Cannot compile a {type(source).__name__}. "
            "Give an ONNX path or ModelProto, an IRModule, or an MXNet model."
        )
    if not any(var.name_hint == "main" for var in source.get_global_vars()):
        raise TvmExtError("The module has no function `main`. Give its entry point that name.")
    weights = params or {}
    if not isinstance(weights, Mapping):
        raise TvmExtError("Give params as a dict of arrays by name.")
    with quietly("read this module"):
        return current.backend.bound(source, weights, shapes)


def _static_main(lifted: LiftedModule, cpu: Cpu) -> ir.Graph:
    if lifted.main is None or len(lifted.parts) > 1:
        raise NeedsVm("the module has control flow, impure calls or several functions")
    if any(static_shape(value) is None for value in lifted.main.graph.inputs):
        raise NeedsVm("an input has a dynamic shape")
    return made_static(lifted.main, cpu)


def _spec(name: str, kind: Kind) -> TensorSpec:
    if not isinstance(kind, TensorKind) or not kind.dtype:
        raise TvmExtError(
            f"{name!r} of the module's `main` is not a tensor of a known dtype. "
            "Use the passes of tvm_ext.relay or tvm_ext.relax with TVM's own build."
        )
    return TensorSpec(name, kind.dims, np.dtype(kind.dtype))
