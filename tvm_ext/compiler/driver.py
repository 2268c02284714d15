"""From any source to a model that runs: lift, rewrite, select kernels, and build."""

from typing import TypeAlias

import onnx_ir as ir

from ..errors import TvmExtError
from ..formats import onnx_file
from ..formats.onnx_types import Shapes
from ..hosts.arguments import Weights
from ..hosts.mxnet_model import MxnetModel
from ..kernels.records import RecordsLike
from ..kernels.selection import Precision
from ..profiles import ProfileLike
from ..report import Event, explain, record
from ..runtime.base import Model
from ..system.files import PathLike
from ..system.installed import tvm
from ..system.interrupts import interruptible
from ..targets import TargetLike
from .building import Prepared, VmModule, build_model
from .cache import cached
from .module_source import prepare_module
from .onnx_source import is_onnx, prepare_onnx
from .options import CompileOptions

ModelSource: TypeAlias = onnx_file.Source | tvm.IRModule | MxnetModel


def compile(
    source: ModelSource,
    target: TargetLike = "host",
    shapes: Shapes | None = None,
    params: Weights | PathLike | None = None,
    batch: int | None = None,
    threads: int | None = None,
    profile: ProfileLike | None = None,
    precision: Precision = "fp32",
    db: RecordsLike | None = None,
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
    with interruptible():
        options = CompileOptions(
            target=target,
            threads=threads,
            shapes=shapes,
            batch=batch,
            profile=profile,
            precision=precision,
            db=db,
        )
        return compile_with(source, options, params=params, cache=cache)


@interruptible()
def compile_with(
    source: ModelSource,
    options: CompileOptions,
    *,
    params: Weights | PathLike | None = None,
    cache: bool = True,
) -> Model:
    """`compile`, with its options in one object."""
    if cache and params is None and is_onnx(source):
        return cached(source, options, lambda: _compile(source, None, options))
    return _compile(source, params, options)


@interruptible()
def kernel_graph(source: ModelSource, options: CompileOptions) -> ir.Graph:
    """What `compile` would build: a static graph of Kernel and Reshape nodes."""
    prepared = _prepare(source, None, options)
    if isinstance(prepared, VmModule):
        raise TvmExtError(f"This needs a static model, but {prepared.reason}.")
    return prepared


def _compile(
    source: ModelSource, params: Weights | PathLike | None, options: CompileOptions
) -> Model:
    with explain() as report:
        prepared = _prepare(source, params, options)
        if isinstance(prepared, VmModule):
            record(Event("Compile", "virtual_machine", "main", "fallback", prepared.reason))
    return build_model(prepared, options.cpu, report)


def _prepare(
    source: ModelSource, params: Weights | PathLike | None, options: CompileOptions
) -> Prepared:
    if not is_onnx(source):
        return prepare_module(source, params, options)
    if params is not None:
        raise TvmExtError("An ONNX model holds its own weights. Leave out params.")
    return prepare_onnx(source, options)
