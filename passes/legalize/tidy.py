"""Cancel the reshapes and transposes that repairs leave side by side."""

from collections.abc import Callable

import onnx_ir as ir

from tvm_ext.graph import Editor, Rule, producer, rule, static_shape
from tvm_ext.graph.ops import Trait, is_view, ops_with, permutation_of
from tvm_ext.graph.query import operand

from ..drafting import reshaped, transposed

_VIEWS = ops_with(Trait.RESHAPES)


def rules(may_go: Callable[[ir.Node], bool]) -> list[Rule]:
    """The tidying rules. They cancel a pair only if `may_go` holds for one of the two.

    A pair that is neither new nor at fault may be an earlier run's workaround.
    """
    pairs = [each.bind(may_go=may_go) for each in (cancel_reshapes, cancel_transposes)]
    return [*pairs, transpose_to_reshape]


@rule(*_VIEWS)
def cancel_reshapes(node: ir.Node, edit: Editor, may_go: Callable[[ir.Node], bool]) -> None:
    """Reshape(Reshape(x))  →  Reshape(x), or x if the shape is its own"""
    x = operand(node, 0)
    result = node.outputs[0]
    shape = static_shape(result)
    earlier = producer(x, *_VIEWS)
    if shape is None or 0 in shape or not (may_go(node) or (earlier and may_go(earlier))):
        return
    source = x if earlier is None else operand(earlier, 0)
    # Between the graph's own ends, dropping it would only leave an Identity.
    is_needed = result.is_graph_output() and (not source.producer() or source.is_graph_output())
    if static_shape(source) == shape and not is_needed:
        edit.replace(node, source)
    elif earlier is not None:
        edit.replace(node, edit.reshape(source, shape))


@rule("Transpose")
def cancel_transposes(node: ir.Node, edit: Editor, may_go: Callable[[ir.Node], bool]) -> None:
    """Transpose(Transpose(x, p), q)  →  Transpose(x, p[q]), or x"""
    x = operand(node, 0)
    earlier = producer(x, "Transpose")
    view = producer(x, "Reshape")
    if view is not None and static_shape(x) is not None:
        same = static_shape(view.inputs[0]) == static_shape(x)
        earlier = producer(view.inputs[0], "Transpose") if same else None
    if earlier is None or not (may_go(node) or may_go(earlier)):
        return
    if (p := permutation_of(earlier)) and (q := permutation_of(node)):
        edit.replace(node, transposed(edit, operand(earlier, 0), [p[axis] for axis in q]))


@rule("Transpose")
def transpose_to_reshape(node: ir.Node, edit: Editor) -> None:
    """A Transpose that moves only axes of size 1  →  Reshape"""
    x = operand(node, 0)
    shape = static_shape(x)
    perm = permutation_of(node)
    if shape is not None and perm is not None and 0 not in shape and is_view(node):
        edit.replace(node, reshaped(edit, x, [shape[axis] for axis in perm]))
