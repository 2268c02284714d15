"""Rules that reach across sums and products of two run-time values."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, is_op, is_shared, require, rule
from tvm_ext.graph.query import is_constant, operand

from .affine import (
    LARGEST_OFFSET,
    STEP_OPS,
    Affine,
    is_float,
    is_half,
    keeps_shape,
    largest_mean,
    largest_of,
    maybe_step,
    precision,
)
from .chains import next_node, require_outside_gelu, require_plain_bias
from .linear import Linear, along, linear_of
from .movement import carry, is_movement, replay
from .readers import require_tolerant_readers

_SUMS = ("Add", "Sub", "Sum")
# Far enough to reach a query's weights from the attention scores.
_SEARCH_DEPTH = 7

# Drafts a value. Planning comes first, so that a dead end leaves no nodes behind.
Plan = Callable[[], ir.Value]


def _joins_branches(node: ir.Node | None, *op_types: str) -> bool:
    if node is None or not is_op(node, *op_types) or "axis" in node.attributes:
        return False
    return not any(map(is_constant, node.inputs)) and len(set(node.inputs)) == len(node.inputs)


def _own_producer(value: ir.Value) -> ir.Node | None:
    """The producer, if changing its result would concern only one reader."""
    return None if is_shared(value) else value.producer()


@rule(*STEP_OPS)
def absorb_scale(node: ir.Node, edit: Editor) -> None:
    """(W∗x + V∗z)·s  →  (s·W)∗x + (s·V)∗z, and likewise through products and Relu"""
    source = next((_own_producer(x) for x in node.inputs if x and not is_constant(x)), None)
    if source is None or source.op_type == "Conv":
        return
    step = maybe_step(node)
    if step is None or step.affine.scale is None or not _has_headroom(step.affine.dtype):
        return
    rest = Affine(step.affine.dtype, None, step.affine.shift)
    if rest.cost < step.cost:
        plan = _scaled(step.x, Affine(rest.dtype, step.affine.scale), edit, _SEARCH_DEPTH)
        if plan is not None:
            require_outside_gelu(step.x)
            require_tolerant_readers(node.outputs[0])
            edit.replace(node, rest.emit(plan(), edit))


def _has_headroom(dtype: np.dtype) -> bool:
    """Whether a scale may move. That resizes the values on the way, which 16 bits may not hold."""
    return is_float(dtype) and not is_half(dtype)


def _scaled(value: ir.Value, by: Affine, edit: Editor, depth: int) -> Plan | None:
    """How to compute `value·by.scale` with no more ops than `value` takes, if there is a way."""
    node = _own_producer(value)
    if node is None or depth == 0 or not keeps_shape(value, _scale_of(by).shape):
        return None
    try:
        return _scaled_node(node, by, edit, depth - 1)
    except Declined:
        return None


def _scale_of(by: Affine) -> np.ndarray:
    assert by.scale is not None
    return by.scale


def _then(plan: Plan | None, finish: Callable[[ir.Value], ir.Value]) -> Plan | None:
    return None if plan is None else lambda: finish(plan())


def _scaled_node(node: ir.Node, by: Affine, edit: Editor, depth: int) -> Plan | None:
    scale = _scale_of(by)
    if step := maybe_step(node):
        merged = step.affine.then(by)
        if merged.moved:
            require_tolerant_readers(node.outputs[0], largest_of(step.affine.shift))
        if merged.cost <= 1:
            return lambda: merged.emit(step.x, edit)
        if step.affine.scale is not None:
            return None
        inner = _scaled(step.x, by, edit, depth)
        return _then(inner, lambda x: Affine(by.dtype, None, merged.shift).emit(x, edit))
    linear = linear_of(node)
    if linear is not None and is_constant(linear.weights):
        linear.require_scalable(scale, linear.output_axis)
        after = linear.bias.then(by)
        require_plain_bias(after)
        return lambda: linear.emit(linear.x, edit, after)
    if is_movement(node):
        inner = _scaled(operand(node, 0), carry(by, node, forward=False), edit, depth)
        return _then(inner, lambda x: replay(x, [node], edit))
    if is_op(node, "Relu", "LeakyRelu") and (scale > 0).all():
        inner = _scaled(operand(node, 0), by, edit, depth)
        return _then(inner, lambda x: edit.like(node, x))
    inputs = [value for value in node.inputs if value is not None]
    if _joins_branches(node, *_SUMS):
        plans = [plan for value in inputs if (plan := _scaled(value, by, edit, depth))]
        if len(plans) == len(inputs):
            return lambda: edit.like(node, *(plan() for plan in plans))
    is_product = len(inputs) == 2 and _joins_branches(node, "MatMul", "Gemm")
    if _joins_branches(node, "Mul") or (is_product and scale.ndim == 0):
        left, right = inputs
        if first := _scaled(left, by, edit, depth):
            return lambda: edit.like(node, first(), right)
        if second := _scaled(right, by, edit, depth):
            return lambda: edit.like(node, left, second())
    return None


@rule("Add", "Sub")
def factor_out_scale(node: ir.Node, edit: Editor) -> None:
    """x·s ± z·s  →  (x ± z)·s"""
    if not _joins_branches(node, "Add", "Sub"):
        return
    sources = [_own_producer(operand(node, index)) for index in (0, 1)]
    if not all(is_op(source, "Mul", "Div", "Neg") for source in sources):
        return
    left, right = map(maybe_step, sources)
    if left is None or right is None or left.affine.scale is None:
        return
    if right.affine.scale is not None and np.array_equal(left.affine.scale, right.affine.scale):
        require(not is_half(left.affine.dtype), "the unscaled sum may overflow 16 bits")
        require_tolerant_readers(node.outputs[0])
        edit.replace(node, left.affine.emit(edit.like(node, left.x, right.x), edit))


@rule("Mul")
def hoist_scale_from_product(node: ir.Node, edit: Editor) -> None:
    """W∗((x·s)·z)  →  (W·s)∗(x·z)"""
    if not _joins_branches(node, "Mul"):
        return
    linear = linear_of(next_node(node.outputs[0], edit))
    if linear is None or linear.x is not node.outputs[0] or not _has_headroom(linear.dtype):
        return
    for index in (0, 1):
        step = maybe_step(_own_producer(operand(node, index)))
        if step is not None and step.affine.scale is not None and step.affine.shift is None:
            require_outside_gelu(node.outputs[0])
            require_tolerant_readers(linear.node.outputs[0])
            linear.require_scalable(step.affine.scale, linear.input_axis)
            product = edit.op("Mul", step.x, node.inputs[1 - index])
            result = linear.emit(product, edit, linear.bias, step.affine.scale)
            return edit.replace(linear.node, result)


def _addend(node: ir.Node | None) -> tuple[ir.Value, Affine] | None:
    """The input and the map of a node that adds a constant small enough to move."""
    step = maybe_step(node) if is_op(node, "Add", "Sub") else None
    if step is None or step.affine.scale is not None or step.affine.shift is None:
        return None
    dtype = step.affine.dtype
    if is_float(dtype) and np.abs(step.affine.shift).max() > precision(dtype).large_addend:
        return None
    return step.x, step.affine


def _continues_sum(value: ir.Value, reader: ir.Node | None) -> bool:
    # A constant that is added before a broadcast costs less where it is.
    if reader is None or value.shape != reader.outputs[0].shape:
        return False
    return _joins_branches(reader, *_SUMS) or _addend(reader) is not None


def _joins_bias(linear: Linear, addend: Affine) -> bool:
    if linear.bias.shift is None or addend.shift is None:
        return False
    fits = keeps_shape(linear.node.outputs[0], addend.shift.shape)
    return fits and along(addend.shift, linear.output_axis) is not None


def _total(addends: list[Affine], result: ir.Value) -> Affine:
    """The sum of the addends, if they can all wait until `result`."""
    dtype = addends[0].dtype
    if is_float(dtype):
        # Largest first, so that composing sees any addend that the others would absorb.
        addends = sorted(addends, key=lambda each: -largest_of(each.shift))
        largest, smallest = largest_of(addends[0].shift), largest_of(addends[-1].shift)
        require(largest <= LARGEST_OFFSET, "a large addend may cancel against its own branch")
        require(smallest * largest_mean(dtype) >= 1, "a small addend may be absorbed elsewhere")
        require_tolerant_readers(result, largest)
    return reduce(Affine.then, addends)


@rule(*_SUMS)
def gather_addends(node: ir.Node, edit: Editor) -> None:
    """(x + a) ± (z + b) + c  →  (x ± z) + (a ± b + c), or into a branch's bias"""
    result = node.outputs[0]
    if not any(x and is_op(_own_producer(x), *_SUMS) for x in node.inputs):
        return
    if _continues_sum(result, next_node(result, edit)):
        return  # The last node of a sum handles all of it.

    # Each entry is a value and its sign in the result. Readers come before what they read.
    terms = [(result, 1)]
    sums: list[ir.Node] = []
    addends: list[Affine] = []
    skipped: dict[ir.Value, ir.Value] = {}
    biased = None
    for value, sign in terms:
        source = node if value is result else _own_producer(value)
        if source is None or value.shape != result.shape:
            continue
        if _joins_branches(source, *_SUMS):
            signs = [sign, -sign] if source.op_type == "Sub" else [sign] * len(source.inputs)
            terms += [(operand(source, index), each) for index, each in enumerate(signs)]
            sums.append(source)
        elif found := _addend(source):
            skipped[value], addend = found
            addends.append(addend if sign > 0 else addend.negated())
            terms.append((skipped[value], sign))
        elif biased is None and sign > 0 and len(source.inputs) > 2:
            biased = linear_of(source)
    if not sums or len(addends) < (2 if biased is None else 1):
        return

    total = _total(addends, result)
    rebuilt: dict[ir.Value, ir.Value] = {}
    if biased is not None and _joins_bias(biased, total):
        rebuilt[biased.node.outputs[0]] = biased.emit(biased.x, edit, biased.bias.then(total))
        total = Affine(total.dtype)
    if len(addends) <= total.cost:
        return
    joined = set(sums)
    for value, _ in reversed(terms):
        source = value.producer()
        if value in skipped:
            rebuilt[value] = rebuilt.get(skipped[value], skipped[value])
        elif source is not None and source in joined:
            rebuilt[value] = edit.like(source, *(x and rebuilt.get(x, x) for x in source.inputs))
    edit.replace(node, total.emit(rebuilt[result], edit))
