"""Runs passes over the shared graph as TVM passes: lift, rewrite, and write back.

Lifting costs more than most passes, so a group of passes hands its graph from one to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import TvmExtError
from ..graph import GraphPass, static_shape
from ..graph.rules import paused_collector
from ..hosts import current
from ..hosts.lift.lifted import Lifted
from ..hosts.protocol import LiftedModule
from ..passes.simplify import FOLD_CONSTANTS
from ..system.installed import tvm


@dataclass
class _Rewritten:
    """A lifted module, the parts that passes have changed, and the module that it equals."""

    lifted: LiftedModule
    module: tvm.IRModule
    changed: set[Lifted] = field(default_factory=set)


class PassGroup:
    """Makes TVM passes that share one lifted module for as long as nothing else changes it."""

    def __init__(self) -> None:
        # At most one entry: the last pass's result, and the functions that its module had.
        # A pass takes it in one step, so two threads never share a graph.
        self._handed: list[tuple[_Rewritten, list[tvm.ir.BaseFunc]]] = []

    def wrap_all(self, passes: Sequence[GraphPass]) -> list[tvm.transform.Pass]:
        return [
            self.wrap(each, is_last=count == len(passes)) for count, each in enumerate(passes, 1)
        ]

    def wrap(
        self, graph_pass: GraphPass, *, is_last: bool = True, main_only: bool = False
    ) -> tvm.transform.Pass:
        def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
            with paused_collector():
                state = self._take(module)
                lifted = state.lifted
                parts = [only_main(lifted, graph_pass.name)] if main_only else lifted.parts
                changed = {part for part in parts if graph_pass.run(part.graph)}
                if changed:
                    state.changed |= changed
                    module = state.module = lifted.written(state.changed)
            if not is_last:
                self._hand_on(state)
            return module

        return tvm.transform.module_pass(run, opt_level=0, name=graph_pass.name)

    def settle_shapes(self) -> tvm.transform.Pass:
        """`settled` as the group's first pass."""

        def run(module: tvm.IRModule, _: tvm.transform.PassContext) -> tvm.IRModule:
            lifted = settled(module)
            self._hand_on(_Rewritten(lifted, lifted.module))
            return lifted.module

        return tvm.transform.module_pass(run, opt_level=0, name="SettleShapes")

    def _hand_on(self, state: _Rewritten) -> None:
        self._handed[:] = [(state, list(state.module.functions.values()))]

    def _take(self, module: tvm.IRModule) -> _Rewritten:
        if self._handed:
            state, functions = self._handed.pop()
            # A module can be edited in place, as an instrument may do between two passes.
            if module.same_as(state.module) and _has_functions(module, functions):
                return state
        return _Rewritten(current.adapter.lift(module), module)


def _has_functions(module: tvm.IRModule, expected: list[tvm.ir.BaseFunc]) -> bool:
    found = list(module.functions.values())
    return len(found) == len(expected) and all(a.same_as(b) for a, b in zip(found, expected))


def settled(module: tvm.IRModule) -> LiftedModule:
    """The lifted module, with shape arithmetic folded. Each size found may reveal more."""
    unknown_before = math.inf
    while True:
        with paused_collector():
            lifted = current.adapter.lift(module)
            unknown = _count_unknown_shapes(lifted)
            if not 0 < unknown < unknown_before:
                return lifted
            changed = [part for part in lifted.parts if FOLD_CONSTANTS.run(part.graph)]
            if not changed:
                return lifted
            module = lifted.written(changed)
            unknown_before = unknown


def _count_unknown_shapes(lifted: LiftedModule) -> int:
    values = (value for part in lifted.parts for node in part.graph for value in node.outputs)
    return sum(value.type is not None and static_shape(value) is None for value in values)


def only_main(lifted: LiftedModule, needed_by: str) -> Lifted:
    """The graph of `main`, which must be the module's only one."""
    if lifted.main is None or len(lifted.parts) > 1:
        raise TvmExtError(
            f"{needed_by} needs a module whose only graph is `main`, with no control flow. "
            "Inline its other functions, and on Relax apply ConvertToDataflow."
        )
    return lifted.main
