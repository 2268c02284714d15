"""The graph passes as TVM passes. `tvm_ext.relay` and `tvm_ext.relax` both export these."""

from collections.abc import Mapping, Sequence

from .. import profiles
from ..codegen.regions import embed_kernels
from ..graph import GraphPass
from ..hosts import current
from ..hosts.arguments import Weights
from ..kernels.records import RecordsLike
from ..kernels.selection import Precision
from ..passes.duplicate_producers import DEFAULT_MAX_COST, duplicate_producers
from ..passes.insert_reshapes import insert_reshapes
from ..passes.reassociate_constants import REASSOCIATE_CONSTANTS
from ..passes.rebatch import rebatch
from ..passes.simplify import SIMPLIFY
from ..profiles import Findings, ProfileLike
from ..system.installed import tvm
from ..targets import TargetLike
from .options import CompileOptions
from .wrapping import PassGroup, only_main


def tvm_pass(
    passes: GraphPass | Sequence[GraphPass], name: str = "sequential"
) -> tvm.transform.Pass:
    """Any pass over the shared graph as a TVM pass, or a list of them as a Sequential."""
    if isinstance(passes, GraphPass):
        return PassGroup().wrap(passes)
    return tvm.transform.Sequential(PassGroup().wrap_all(passes), name=name)


def ReassociateConstants() -> tvm.transform.Pass:
    """Merge chains of constant arithmetic, and fold them into convolutions and matmuls."""
    return tvm_pass(REASSOCIATE_CONSTANTS)


def DuplicateProducers(
    profile: ProfileLike = "snpe", *, max_cost: float | None = DEFAULT_MAX_COST
) -> tvm.transform.Pass:
    """Give a constant op on a shared tensor its own producer.

    `max_cost` is the share of the model's FLOPs that copies may add. None lifts the limit.
    """
    return tvm_pass(duplicate_producers(profile, max_cost))


def InsertReshapes(profile: ProfileLike = "tidl") -> tvm.transform.Pass:
    """Put a Reshape on each edge from a Transpose on which the vendor's tool loses the shape."""
    return tvm_pass(insert_reshapes(profile))


def Rebatch(
    batch: int | str | None,
    axes: Mapping[str, int | None] | None = None,
    expose_states: bool = False,
) -> tvm.transform.Pass:
    """Change the batch size of `main`, so that a batch gives what that many single runs give."""
    return PassGroup().wrap(rebatch(batch, axes, expose_states), main_only=True)


def simplify() -> tvm.transform.Sequential:
    """The Sequential of every target-independent rewrite."""
    return tvm_pass(SIMPLIFY, "Simplify")


def pipeline(
    target: TargetLike = "host",
    profile: ProfileLike | None = None,
    precision: Precision = "fp32",
    db: RecordsLike | None = None,
    *,
    threads: int | None = None,
    params: Weights | None = None,
    kernels: bool | None = None,
) -> tvm.transform.Sequential:
    """Simplify, repair for `profile`, and put in kernels for `target`, ready for a stock build.

    Kernels hide ops from a vendor's partitioner, so with a profile they need `kernels=True`.
    Kernels pack their weights: pass as `params` any that are not constants in the module.
    """
    options = CompileOptions(
        target=target, threads=threads, profile=profile, precision=precision, db=db
    )
    with_kernels = profile is None if kernels is None else kernels
    graph_passes = options.rewrites()
    if with_kernels:
        graph_passes.append(embed_kernels(options.selection(), options.cpu))

    group = PassGroup()
    steps = [_bind_weights(params)] if params else []
    steps += [
        *current.backend.opening_passes(),
        group.settle_shapes(),
        *group.wrap_all(graph_passes),
    ]
    if with_kernels:
        steps += current.backend.finishing_passes(options.cpu)
    return tvm.transform.Sequential(steps, name="TvmExtPipeline")


def _bind_weights(params: Weights) -> tvm.transform.Pass:
    def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
        return current.backend.bound(module, params, {})

    return tvm.transform.module_pass(run, opt_level=0, name="BindWeights")


def check(module: tvm.IRModule, profile: ProfileLike, soc: str | None = None) -> Findings:
    """What a vendor's tool would refuse in `main`, as `tvm-ext check` finds it in a file."""
    main = only_main(current.adapter.lift(module), "check")
    return profiles.check(main.graph, profile, soc)
