"""The graph passes as TVM passes. `tvm_ext.relay` and `tvm_ext.relax` both export these."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import targets
from ..codegen.regions import embed_kernels
from ..errors import TvmExtError
from ..graph import GraphPass, static_shape
from ..graph.rules import paused_collector
from ..hosts import current
from ..kernels.selection import select_kernels
from ..passes.duplicate_producers import duplicate_producers
from ..passes.insert_reshapes import insert_reshapes
from ..passes.reassociate_constants import REASSOCIATE_CONSTANTS
from ..passes.rebatch import rebatch
from ..passes.repair import repair
from ..passes.simplify import FOLD_CONSTANTS, SIMPLIFY
from ..system.installed import tvm

__all__ = [
    "DuplicateProducers",
    "InsertReshapes",
    "ReassociateConstants",
    "Rebatch",
    "check",
    "pipeline",
    "simplify",
    "tvm_pass",
]

_transform = tvm.transform
# Loading the adapter registers the operator that saved Relay modules call kernels through.
_adapter = current.adapter()


@dataclass
class _Progress:
    """A lifted module, the parts that passes have changed, and the module that it now equals."""

    lifted: Any
    changed: set[Any]
    module: Any
    functions: list[Any] = field(default_factory=list)

    def stands_for(self, module: Any) -> bool:
        # A module can be edited in place, as an instrument may do between two passes.
        now = list(module.functions.values())
        same = len(now) == len(self.functions) and module.same_as(self.module)
        return same and all(a.same_as(b) for a, b in zip(now, self.functions))


def _wrap(
    each: GraphPass, handover: list[_Progress], is_last: bool, entry_only: bool = False
) -> Any:
    """Lifting costs more than most passes, so a group hands its graph from one pass to the next."""

    def run(module: Any, _: Any) -> Any:
        with paused_collector():
            state = handover.pop() if handover else None
            if state is None or not state.stands_for(module):
                state = _Progress(_adapter.LiftedModule(module), set(), module)
            parts = [_entry(state.lifted, each.name)] if entry_only else state.lifted.parts
            if changed := {part for part in parts if each.run(part.graph)}:
                state.changed |= changed
                state.module = module = state.lifted.written(state.changed)
        if not is_last:
            state.functions = list(module.functions.values())
            handover[:] = [state]
        return module

    return _transform.module_pass(run, opt_level=0, name=each.name)


def settled(module: Any) -> Any:
    """The lifted module, with shape arithmetic folded. Each size found may reveal more."""
    fold, before = FOLD_CONSTANTS, math.inf
    while True:
        with paused_collector():
            lifted = _adapter.LiftedModule(module)
            values = (x for part in lifted.parts for node in part.graph for x in node.outputs)
            unknown = sum(x.type is not None and static_shape(x) is None for x in values)
            changed = [p for p in lifted.parts if 0 < unknown < before and fold.run(p.graph)]
            if not changed:
                return lifted
            module, before = lifted.written(changed), unknown


def _entry(lifted: Any, name: str) -> Any:
    if lifted.main is None or len(lifted.parts) > 1:
        raise TvmExtError(
            f"{name} needs a module whose only graph is `main`, with no control flow. "
            "Inline its other functions, and on Relax apply ConvertToDataflow."
        )
    return lifted.main


def _wrap_all(passes: Sequence[GraphPass], handover: list[_Progress]) -> list[Any]:
    return [_wrap(each, handover, count == len(passes)) for count, each in enumerate(passes, 1)]


def tvm_pass(passes: GraphPass | Sequence[GraphPass], name: str = "sequential") -> Any:
    """Any pass over the shared graph as a TVM pass, or a list of them as a Sequential."""
    if isinstance(passes, GraphPass):
        return _wrap_all([passes], [])[0]
    return _transform.Sequential(_wrap_all(passes, []), name=name)


def ReassociateConstants() -> Any:
    """Merge chains of constant arithmetic, and fold them into convolutions and matmuls."""
    return tvm_pass(REASSOCIATE_CONSTANTS)


def DuplicateProducers(profile: Any = "snpe", **options: Any) -> Any:
    """Give a constant op on a shared tensor its own producer. `max_cost=None` lifts the limit."""
    return tvm_pass(duplicate_producers(profile, **options))


def InsertReshapes(profile: Any = "tidl") -> Any:
    """Put a Reshape on each edge from a Transpose on which the vendor's tool loses the shape."""
    return tvm_pass(insert_reshapes(profile))


def Rebatch(
    batch: int | str | None,
    axes: Mapping[str, int | None] | None = None,
    expose_states: bool = False,
) -> Any:
    """Change the batch size of `main`, so that a batch gives what that many single runs give."""
    return _wrap(rebatch(batch, axes, expose_states), [], True, True)


def simplify() -> Any:
    """The Sequential of every target-independent rewrite."""
    return tvm_pass(SIMPLIFY, "Simplify")


def pipeline(
    target: Any = "host",
    profile: Any = None,
    precision: str = "fp32",
    db: Any = None,
    *,
    threads: int | None = None,
    params: Mapping[str, Any] | None = None,
    kernels: bool | None = None,
) -> Any:
    """Simplify, repair for `profile`, and put in kernels for `target`, ready for a stock build.

    Kernels hide ops from a vendor's partitioner, so with a profile they need `kernels=True`.
    Kernels pack their weights: pass as `params` any that are not constants in the module.
    """
    cpu, backend = targets.resolve(target, threads), current.backend()
    passes = list(SIMPLIFY)
    if profile is not None:
        passes += repair(profile)
    with_kernels = profile is None if kernels is None else kernels
    if with_kernels:
        passes.append(embed_kernels(select_kernels(cpu, precision=precision, choices=db), cpu))

    def bind(module: Any, _: Any) -> Any:
        return backend.bound(module, params or {}, {})

    handover: list[_Progress] = []

    def settle(module: Any, _: Any) -> Any:
        lifted = settled(module)
        handover[:] = [_Progress(lifted, set(), lifted.module, [*lifted.module.functions.values()])]
        return lifted.module

    first = [_transform.module_pass(bind, opt_level=0, name="BindWeights")] if params else []
    last = backend.finishing_passes(cpu) if with_kernels else []
    first += [*backend.opening_passes(), _transform.module_pass(settle, 0, "SettleShapes")]
    steps = [*first, *_wrap_all(passes, handover), *last]
    return _transform.Sequential(steps, name="TvmExtPipeline")


def check(module: Any, profile: Any, soc: str | None = None) -> Any:
    """What a vendor's tool would refuse in `main`, as `tvm-ext check` finds it in a file."""
    from .. import profiles

    return profiles.check(_entry(_adapter.LiftedModule(module), "check").graph, profile, soc)
