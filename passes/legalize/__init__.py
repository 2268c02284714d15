"""Apply each limit's repairs to the nodes that break it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import onnx
import onnx_ir as ir

from tvm_ext.errors import TvmExtError, suggest
from tvm_ext.graph import Declined, Editor, GraphPass, Rule, require
from tvm_ext.graph.cost import flops
from tvm_ext.graph.rules import rewrite
from tvm_ext.profiles import Limit, ProfileLike, load

from . import (
    axes,
    convolutions,
    elementwise,
    matmuls,
    movement,
    normalizations,
    pooling,
    rank,
    reductions,
    resizing,
    tidy,
)

_FAMILIES = (
    axes,
    convolutions,
    elementwise,
    matmuls,
    movement,
    normalizations,
    pooling,
    rank,
    reductions,
    resizing,
)
# A repair is a rule that also takes the limit which its node breaks.
REPAIRS: dict[str, Rule] = {
    each.name: each
    for family in _FAMILIES
    for each in vars(family).values()
    if isinstance(each, Rule)
}
NAME = "Legalize"
# A profile can ask for repairs that undo each other. This many in a row ends the attempt.
_MOST_GENERATIONS = 12
_NOT_IN_OPSET = (onnx.defs.SchemaError, onnx.checker.ValidationError)


def legalize(profile: ProfileLike) -> GraphPass:
    """Rewrite every node that breaks a limit and has an exact repair."""
    chosen = load(profile)
    for limit in chosen.limits:
        for name in limit.repair:
            if name not in REPAIRS:
                hint = suggest(name, REPAIRS)
                raise TvmExtError(f"{limit.label} names an unknown repair {name!r}. {hint}")
    limits = chosen.active(Limit)
    repairs = [(limit, REPAIRS[name]) for limit in limits for name in limit.repair]

    def run(graph: ir.Graph) -> bool:
        if not repairs:
            return False
        generations = dict.fromkeys(graph, 0)
        given = set(graph)

        def may_go(node: ir.Node) -> bool:
            return node not in given or any(limit.violation(node) for limit in limits)

        # Tidying comes first, as it may leave nothing to repair.
        rules = [*tidy.rules(may_go), *(_guarded(each, limit) for limit, each in repairs)]
        rules = [replace(each, apply=partial(_account, each, generations)) for each in rules]
        changed = False
        # A repair can break up a pattern that excused a node further off than the driver looks.
        while rewrite(graph, NAME, rules):
            changed = True
        return changed

    listed = {each.name: each for _, each in repairs}
    return GraphPass(NAME, run, (*listed.values(), *tidy.rules(bool)))


def _guarded(repair: Rule, limit: Limit) -> Rule:
    def apply(node: ir.Node, edit: Editor) -> None:
        if limit.violation(node) is not None:
            require(edit.opset >= 7, "repairs need the broadcasting of opset 7 or later")
            repair.apply(node, edit, limit)

    return replace(repair, op_types=repair.op_types or tuple(limit.ops), apply=apply)


def _account(rule: Rule, generations: dict[ir.Node, int], node: ir.Node, edit: Editor) -> None:
    """Apply a rule, and report what the new nodes cost beyond the old one."""
    require(generations[node] < _MOST_GENERATIONS, "the profile's repairs undo each other")
    inputs = node.inputs
    work = flops(node) or 0
    try:
        rule.apply(node, edit)
    except _NOT_IN_OPSET as error:
        raise Declined(f"opset {edit.opset} lacks an op or a type that it takes") from error
    if not edit.changed:
        return
    new = [
        each
        for each in dict.fromkeys(edit.touched)
        if each not in generations and each.graph is edit.graph
    ]
    generation = generations[node] + 1 if rule.name in REPAIRS else generations[node]
    generations.update(dict.fromkeys(new, generation))
    read = {value for each in new for value in each.inputs}.difference(inputs)
    dropped = (value for value in set(inputs) if value is not None and value.graph is None)
    edit.charge(sum(flops(each) or 0 for each in new) - work, _bytes(read) - _bytes(dropped))


def _bytes(values: Iterable[ir.Value | None]) -> int:
    return sum(v.const_value.nbytes for v in values if v and v.const_value is not None)
