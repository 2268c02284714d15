"""Rules, and the driver that applies them until none fires."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import onnx_ir as ir

from ..report import Event, record
from .editor import Editor
from .query import is_op, subgraphs
from .shapes import INFERENCE_ERRORS, refine_outputs, refuse_invalid_nodes


class Declined(Exception):
    """A rule's pattern is there, but rewriting it would be unsafe or not worth it."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Rule:
    """A function of a node and an editor. It edits, declines, or returns having found no match."""

    name: str
    summary: str
    op_types: tuple[str, ...]  # empty for every op
    apply: Callable[..., None]

    def bind(self, **options: Any) -> "Rule":
        return replace(self, apply=partial(self.apply, **options))


def rule(*op_types: str) -> Callable[[Callable[..., None]], Rule]:
    """Make a rule that looks at these standard ops. Its docstring's first line is the identity."""

    def wrap(function: Callable[..., None]) -> Rule:
        summary = (function.__doc__ or "").strip().partition("\n")[0]
        return Rule(function.__name__, summary, op_types, function)

    return wrap


@dataclass(frozen=True)
class GraphPass:
    """A named change to a graph, which each host wraps as one of its own passes."""

    name: str
    run: Callable[[ir.Graph], bool]  # edits in place; says whether anything changed
    rules: tuple[Rule, ...] = ()


def rule_pass(name: str, rules: Iterable[Rule]) -> GraphPass:
    listed = tuple(rules)
    return GraphPass(name, partial(rewrite, name=name, rules=listed), listed)


@contextmanager
def paused_collector() -> Iterator[None]:
    """Python's cycle collector walks the whole graph again and again while nodes are being made."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@paused_collector()
def rewrite(graph: ir.Graph, name: str, rules: Sequence[Rule], far_sighted: bool = False) -> bool:
    """Apply `rules` to a fixed point. After an edit only the nodes near it are visited again.

    Rules that look further than their neighbours are `far_sighted`: they get whole sweeps until
    one changes nothing.
    """
    by_op: dict[str, list[Rule]] = defaultdict(list)
    for op_type in {op for each in rules for op in each.op_types}:
        by_op[op_type] = [r for r in rules if op_type in r.op_types or not r.op_types]
    for_any_op = [each for each in rules if not each.op_types]

    edit = Editor(graph)
    pending = list(reversed(graph))
    waiting = set(pending)
    declined: dict[ir.Node, list[Event]] = {}
    changed = unsettled = False
    while pending or unsettled:
        if not pending:
            pending, unsettled = list(reversed(graph)), False
            waiting.update(pending)
            continue
        node = pending.pop()
        waiting.discard(node)
        if node.graph is not graph or node.domain != "":
            continue
        declined.pop(node, None)
        label = node.name or node.outputs[0].name or node.op_type
        for each in by_op.get(node.op_type, for_any_op):
            edit.begin(node)
            try:
                each.apply(node, edit)
            except Declined as reason:
                event = Event(name, each.name, label, "declined", str(reason))
                declined.setdefault(node, []).append(event)
            except (LookupError, ValueError, TypeError, AssertionError, *INFERENCE_ERRORS):
                # Rules take their nodes to be valid ONNX. Checking that is worth it only now.
                refuse_invalid_nodes(graph)
                raise
            edit.discard_drafts()
            if edit.changed:
                changed, unsettled = True, far_sighted
                cost = edit.added_flops, edit.added_bytes
                record(Event(name, each.name, label, "fired", each.summary, *cost))
                edit.touched.append(node)
            if edit.touched:
                again = [n for n in dict.fromkeys(edit.touched) if n not in waiting]
                pending += reversed(again)
                waiting.update(again)
            if edit.changed:
                break
    for node, events in declined.items():
        if node.graph is graph:
            for event in events:
                record(event)
    return changed


def rewrite_everywhere(graph: ir.Graph, each: Rule, outer: Editor | None = None) -> bool:
    """One unreported sweep that also enters subgraphs, for a form that no reader may meet."""
    if outer is not None:
        graph.opset_imports[""] = outer.opset
    edit = Editor(graph) if outer is None else outer.within(graph)
    changed = False
    for node in list(graph):
        for inner in subgraphs(node):
            changed |= rewrite_everywhere(inner, each, edit)
        if changed:
            refine_outputs(node, edit.opset)
        if is_op(node, *each.op_types):
            edit.begin(node)
            with suppress(Declined):
                each.apply(node, edit)
            edit.discard_drafts()
            changed |= edit.changed
    return changed
