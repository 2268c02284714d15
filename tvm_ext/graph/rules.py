"""Rules, and the drivers that apply them: to a fixed point, in one sweep, or in every subgraph."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from ..report import Event, record
from .editor import Editor
from .query import full_op_type, is_op, label_of, subgraphs
from .shapes import INFERENCE_ERRORS, refine_outputs, refuse_invalid_nodes


class Declined(Exception):
    """A rule's pattern is there, but rewriting it would be unsafe or not worth it."""


def require(condition: object, reason: str) -> None:
    """Decline, for this reason, unless the condition holds."""
    if not condition:
        raise Declined(reason)


@dataclass(frozen=True)
class Rule:
    """A function of a node and an editor. It edits, declines, or returns having found no match."""

    name: str
    summary: str
    op_types: tuple[str, ...]  # empty for every op
    apply: Callable[..., None]

    def bind(self, **options: object) -> "Rule":
        """The same rule, with more arguments for its function."""
        return replace(self, apply=partial(self.apply, **options))


def rule(*op_types: str) -> Callable[[Callable[..., None]], Rule]:
    """Make a rule that looks at these ops. Its docstring's first line is the identity.

    An op of another domain is named like "com.microsoft.Gelu".
    """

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
    """A pass that applies these rules until none fires."""
    listed = tuple(rules)
    return GraphPass(name, partial(rewrite, name=name, rules=listed), listed)


@contextmanager
def paused_collector() -> Iterator[None]:
    """Pause Python's cycle collector, which walks the whole graph often while nodes are made."""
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
    by_op = {
        op_type: [each for each in rules if op_type in each.op_types or not each.op_types]
        for op_type in {op for each in rules for op in each.op_types}
    }
    for_any_op = [each for each in rules if not each.op_types]

    edit = Editor(graph)
    pending = list(reversed(graph))
    waiting = set(pending)
    declined: dict[ir.Node, list[Event]] = {}
    changed = unsettled = False
    while pending or unsettled:
        if not pending:
            pending = list(reversed(graph))
            waiting.update(pending)
            unsettled = False
            continue
        node = pending.pop()
        waiting.discard(node)
        candidates = _rules_for(node, by_op, for_any_op)
        if node.graph is not graph or not candidates:
            continue
        declined.pop(node, None)
        label = label_of(node)
        for each in candidates:
            try:
                reason = _attempt(each, node, edit)
            except (LookupError, ValueError, TypeError, AssertionError, *INFERENCE_ERRORS):
                # Rules take their nodes to be valid ONNX. Checking that is worth it only now.
                refuse_invalid_nodes(graph)
                raise
            if reason is not None:
                event = Event(name, each.name, label, "declined", reason)
                declined.setdefault(node, []).append(event)
            if edit.changed:
                changed = True
                unsettled = far_sighted
                _record_firing(name, each, label, edit)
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


def _rules_for(
    node: ir.Node, by_op: Mapping[str, list[Rule]], for_any_op: list[Rule]
) -> list[Rule]:
    if node.domain == "":
        return by_op.get(node.op_type, for_any_op)
    named = by_op.get(full_op_type(node), [])
    return [each for each in named if each.op_types]


def sweep(
    graph: ir.Graph, name: str, choose: Callable[[ir.Node], list[Rule]], backwards: bool = False
) -> bool:
    """Visit each node once, and apply the first of the rules chosen for it that changes it.

    This is for workarounds, which may also look at ops that only a host knows.
    """
    edit = Editor(graph)
    changed = False
    for node in list(reversed(graph) if backwards else graph):
        if node.graph is not graph:
            continue
        label = label_of(node)
        for each in choose(node):
            reason = _attempt(each, node, edit)
            if reason is not None:
                record(Event(name, each.name, label, "declined", reason))
            if edit.changed:
                changed = True
                _record_firing(name, each, label, edit)
                break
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
            _attempt(each, node, edit)
            changed |= edit.changed
    return changed


def _attempt(each: Rule, node: ir.Node, edit: Editor) -> str | None:
    """Apply one rule to one node, and return its reason if it declines. `edit` tells the rest."""
    edit.begin(node)
    try:
        each.apply(node, edit)
    except Declined as reason:
        return str(reason)
    finally:
        edit.discard_drafts()
    return None


def _record_firing(name: str, each: Rule, label: str, edit: Editor) -> None:
    event = Event(name, each.name, label, "fired", each.summary)
    record(replace(event, added_flops=edit.added_flops, added_bytes=edit.added_bytes))
