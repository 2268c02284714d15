"""A driver for workarounds, which unlike rules may look at ops that only a host knows."""

from collections.abc import Callable

import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, Rule
from tvm_ext.profiles.memory import label_of
from tvm_ext.report import Event, record


def sweep(
    graph: ir.Graph, name: str, choose: Callable[[ir.Node], list[Rule]], backwards: bool = False
) -> bool:
    """Visit each node once, and apply the first of its rules that does not decline."""
    edit = Editor(graph)
    changed = False
    for node in list(reversed(graph) if backwards else graph):
        label = label_of(node)
        for each in choose(node) if node.graph is graph else []:
            edit.begin(node)
            try:
                each.apply(node, edit)
            except Declined as reason:
                record(Event(name, each.name, label, "declined", str(reason)))
            edit.discard_drafts()
            if edit.changed:
                changed = True
                cost = edit.added_flops, edit.added_bytes
                record(Event(name, each.name, label, "fired", each.summary, *cost))
                break
    return changed
