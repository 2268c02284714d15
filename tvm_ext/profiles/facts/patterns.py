"""Groups of nodes that a vendor's tool fuses, though it refuses one of them alone."""

from itertools import pairwise

import numpy as np
import onnx_ir as ir

from ...graph import constant, is_op, producer, sole_consumer, static_shape
from ...graph.ops import Trait, has_trait, permutation_of
from .registry import fact


@fact
def pattern(node: ir.Node) -> str:
    """`gelu` or `layer_norm` for an Erf, ReduceMean or Sub in one that is spelt out, or `none`."""
    if _is_in_gelu(node):
        return "gelu"
    return "layer_norm" if _is_in_layer_norm(node) else "none"


def _is_in_gelu(erf: ir.Node) -> bool:
    """Whether this is the Erf of 0.5 · x · (1 + erf(x / √2)), multiplied in any order."""
    scaling = producer(erf.inputs[0], "Div", "Mul")
    if not is_op(erf, "Erf") or scaling is None:
        return False
    x = _beside(scaling, 2**0.5 if scaling.op_type == "Div" else 2**-0.5)
    add = _reader(erf, "Add")
    first = _reader(add, "Mul")
    if x is None or add is None or first is None or _beside(add, 1) is None:
        return False
    if any(_beside(producer(value, "Mul"), 0.5) is x for value in first.inputs):
        return True
    second = _reader(first, "Mul")
    if second is None:
        return False
    if x in first.inputs:
        return _beside(second, 0.5) is not None
    return _beside(first, 0.5) is not None and x in second.inputs


def _is_in_layer_norm(node: ir.Node) -> bool:
    """Whether this is a mean or the Sub of (x − mean(x)) / sqrt(mean((x − mean(x))²) + ε)."""
    if is_op(node, "Sub"):
        return _centres_layer_norm(node)
    if not is_op(node, "ReduceMean"):
        return False
    square = producer(node.inputs[0], "Pow")
    before = None if square is None else producer(square.inputs[0], "Sub")
    return any(map(_centres_layer_norm, filter(None, [_reader(node, "Sub"), before])))


def _centres_layer_norm(sub: ir.Node) -> bool:
    mean = producer(sub.inputs[1], "ReduceMean")
    if mean is None or mean.inputs[0] is not sub.inputs[0] or not _reduces_width(mean):
        return False
    centred = sub.outputs[0]
    square = next((n for n in centred.consumers() if is_op(n, "Pow")), None)
    variance = _reader(square, "ReduceMean")
    divide = _reader(_reader(_reader(variance, "Add"), "Sqrt"), "Div")
    if variance is None or divide is None or _beside(square, 2) is None:
        return False
    return divide.inputs[0] is centred and _reduces_width(variance)


def _reduces_width(mean: ir.Node) -> bool:
    source = static_shape(mean.inputs[0])
    return source is not None and static_shape(mean.outputs[0]) == (*source[:-1], 1)


@fact
def shuffle_rank(node: ir.Node) -> int | None:
    """In Reshape → Transpose → Reshape, the rank left if one axis can be dropped or merged."""
    for middle in (node, _reader(node, "Transpose"), producer(node.inputs[0], "Transpose")):
        if middle is None or not is_op(middle, "Transpose"):
            continue
        first, last = producer(middle.inputs[0], "Reshape"), _reader(middle, "Reshape")
        if first is None or last is None or _reader(first, "Transpose") is None:
            continue
        shape = static_shape(middle.inputs[0])
        perm = permutation_of(middle)
        outer = static_shape(first.inputs[0]), static_shape(last.outputs[0])
        if shape is None or perm is None or outer[0] is None or outer[1] is None:
            continue
        fixed_unit = any(size == 1 and perm[axis] == axis for axis, size in enumerate(shape))
        neighbours = any(after == before + 1 for before, after in pairwise(perm))
        rank = len(shape) - 1 if fixed_unit or neighbours else len(shape)
        return max(rank, len(outer[0]), len(outer[1]))
    return None


def _reader(node: ir.Node | None, op_type: str) -> ir.Node | None:
    reader = None if node is None else sole_consumer(node.outputs[0])
    return reader if is_op(reader, op_type) else None


def _beside(node: ir.Node | None, number: float) -> ir.Value | None:
    """The other operand of a binary node that reads this scalar."""
    if node is None:
        return None
    places = (1, 0) if has_trait(node, Trait.COMMUTES) else (1,)
    for index in places:
        data = constant(node.inputs[index])
        if data is not None and data.size == 1 and np.isclose(float(data.item()), number, 1e-3):
            return node.inputs[1 - index]
    return None
