"""Sequences of known length and optionals, resolved to the tensors that they hold.

Only the ops that read one are rewritten. Those that build it die with its last reader.
"""

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, attribute, constant, is_op, require, rule
from tvm_ext.graph.arrays import Array, operands, stack
from tvm_ext.graph.query import operand, optional_operand, producer, subgraphs

from .common import forget_shapes_from, parts

# An element is an input of the node that put it in, as the value there may yet be replaced.
_Slot = tuple[ir.Node, int]
_SLOTS = "sequence_slots"  # a key in a value's meta


def _slots(sequence: ir.Value) -> list[_Slot]:
    """Where the elements of a sequence are.

    The list is kept with the sequence, until one that is made from it takes the list over. So
    reading a growing sequence at each step replays each step once.
    """
    steps: list[ir.Node] = []
    source = sequence
    while source.meta.get(_SLOTS) is None:
        node = source.producer()
        if node is not None and is_op(node, "SequenceConstruct", "SequenceEmpty"):
            source.meta[_SLOTS] = [(node, index) for index in range(len(node.inputs))]
        elif node is not None and is_op(node, "SequenceInsert", "SequenceErase", "Identity"):
            steps.append(node)
            source = operand(node, 0)
        else:
            raise Declined("what its sequence holds is not known")
    slots: list[_Slot] = source.meta.pop(_SLOTS)
    for node in reversed(steps):
        if node.op_type == "SequenceInsert":
            slots.insert(_position(optional_operand(node, 2), len(slots), len(slots)), (node, 1))
        elif node.op_type == "SequenceErase":
            del slots[_position(optional_operand(node, 1), len(slots), len(slots) - 1)]
    sequence.meta[_SLOTS] = slots
    return slots


def _position(given: ir.Value | None, count: int, last: int) -> int:
    """A place up to `last`, which is also the default, in a sequence of `count` elements."""
    data = np.array(last) if given is None else constant(given)
    if data is None or data.size != 1:
        raise Declined("a position in its sequence is not constant")
    position = int(data.item())
    require(-count <= position <= last, f"a sequence of {count} has no position {position}")
    return position + count if position < 0 else position


def _elements(sequence: ir.Value) -> list[ir.Value]:
    return [operand(*slot) for slot in _slots(sequence)]


def _sequence_of(edit: Editor, elements: list[ir.Value]) -> ir.Value:
    require(elements, "its sequence is empty")
    return edit.op("SequenceConstruct", *elements)


@rule("SplitToSequence")
def split_to_sequence(node: ir.Node, edit: Editor) -> None:
    """SplitToSequence(x)  →  SequenceConstruct(slices of x)"""
    if operands(node, edit) is None:
        return
    x, split = Array(edit, operand(node, 0)), optional_operand(node, 1)
    axis = attribute(node, "axis", 0)
    size = x.shape[axis]
    sizes = np.array(1) if split is None else Array(edit, split).fixed("split")
    if sizes.ndim:
        pieces = parts(x, sizes.tolist(), axis)
    elif sizes == 1 and not attribute(node, "keepdims", 1):
        pieces = x.unstack(axis)
        # ONNX Runtime drops the axis even if the 1 is given, but inference then keeps it.
        forget_shapes_from(node.outputs[0])
    else:
        require(sizes > 0, "its split is not positive")
        step = int(sizes)
        pieces = [x.part(axis, start, min(start + step, size)) for start in range(0, size, step)]
    edit.replace(node, _sequence_of(edit, [piece.value for piece in pieces]))


@rule("SequenceLength")
def sequence_length(node: ir.Node, edit: Editor) -> None:
    """SequenceLength(a known sequence)  →  constant"""
    edit.replace(node, edit.constant(np.int64(len(_slots(operand(node, 0))))))


@rule("SequenceAt")
def sequence_at(node: ir.Node, edit: Editor) -> None:
    """SequenceAt(a known sequence, i)  →  that element, or Gather(the elements stacked, i)"""
    slots, position = _slots(operand(node, 0)), operand(node, 1)
    if constant(position) is not None:
        edit.replace(node, operand(*slots[_position(position, len(slots), len(slots) - 1)]))
        return
    elements = [Array(edit, operand(*slot)) for slot in slots]
    shapes = {element.shape for element in elements}
    require(len(shapes) == 1, "its position is not constant, and its elements differ in shape")
    edit.replace(node, stack(elements, 0).take(Array(edit, position).reshape(), axis=0).value)


@rule("ConcatFromSequence")
def concat_from_sequence(node: ir.Node, edit: Editor) -> None:
    """ConcatFromSequence(a known sequence)  →  Concat(its elements)"""
    elements, axis = _elements(operand(node, 0)), attribute(node, "axis")
    require(elements, "its sequence is empty")
    if attribute(node, "new_axis"):
        axes = edit.constant(np.array([axis], np.int64))
        elements = [edit.op("Unsqueeze", element, axes) for element in elements]
    edit.replace(node, edit.op("Concat", *elements, axis=axis))


@rule("SequenceMap")
def sequence_map(node: ir.Node, edit: Editor) -> None:
    """SequenceMap(a known sequence)  →  SequenceConstruct(a copy of the body for each element)"""
    body: ir.Graph = attribute(node, "body")
    require(not any(map(subgraphs, body)), "its body has control flow")
    given = [operand(node, index) for index in range(len(node.inputs))]
    require(all(value.type for value in given), "the type of an input is not known")
    count = len(_slots(given[0]))
    columns = [
        _elements(value) if isinstance(value.type, ir.SequenceType) else [value] * count
        for value in given
    ]
    require(
        count and {*map(len, columns)} == {count}, "its sequences are empty or differ in length"
    )
    weights = {
        value: edit.constant(data)
        for value in body.initializers.values()
        if (data := constant(value)) is not None
    }
    rows = [_inlined(edit, body, weights | dict(zip(body.inputs, row))) for row in zip(*columns)]
    edit.replace(node, *(_sequence_of(edit, list(column)) for column in zip(*rows)))


def _inlined(edit: Editor, body: ir.Graph, copies: dict[ir.Value, ir.Value]) -> list[ir.Value]:
    """The outputs of a copy of the body, given what stands for its inputs and its constants."""
    for node in body:
        inputs = [value and copies.get(value, value) for value in node.inputs]
        copy = edit.node(node.op_type, inputs, node.attributes, len(node.outputs), node.domain)
        copies.update(zip(node.outputs, copy.outputs))
    return [copies.get(value, value) for value in body.outputs]


@rule("OptionalHasElement", "OptionalGetElement")
def open_optional(node: ir.Node, edit: Editor) -> None:
    """OptionalHasElement(Optional(x)), OptionalGetElement(Optional(x))  →  constant, x"""
    held = optional_operand(node, 0)
    while copy := producer(held, "Identity"):
        held = copy.inputs[0]
    if wrapper := producer(held, "Optional"):
        held = optional_operand(wrapper, 0)
    elif held is not None:
        is_plain = isinstance(held.type, ir.TensorType | ir.SequenceType)
        require(is_plain, "whether its input holds anything is not known")
    if node.op_type == "OptionalHasElement":
        edit.replace(node, edit.constant(np.bool_(held is not None)))
    else:
        require(held is not None, "its input holds nothing")
        edit.replace(node, held)


RULES = (
    split_to_sequence,
    sequence_length,
    sequence_at,
    concat_from_sequence,
    sequence_map,
    open_optional,
)
