"""Shape arithmetic on sizes that stay dynamic, such as a sequence length."""

import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, repeat, zip_longest

import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, constant, dtype_of, is_op, rule, static_shape
from tvm_ext.graph.ops import Resize, Trait, measured_axes, ops_with
from tvm_ext.graph.query import optional_operand

from ..simplify.dynamic_shapes import fold_known_sizes
from .sizes import Shape, Size, is_static, read_shape, symbol, write_shape

_LONGEST_SHAPE = 64
# Exporters take a few ops to build a shape. The limit keeps a long chain from being walked again
# at each of its links.
_DEEPEST_ARITHMETIC = 6


def symbolic_sizes(value: ir.Value | None, depth: int = _DEEPEST_ARITHMETIC) -> list[Size] | None:
    """The elements of a short integer tensor that is made of constants and measured sizes."""
    shape = static_shape(value)
    dtype = dtype_of(value)
    if value is None or shape is None or dtype is None or dtype.kind != "i":
        return None
    if len(shape) > 1 or sum(shape) > _LONGEST_SHAPE:
        return None
    if (data := constant(value)) is not None:
        return data.ravel().tolist()
    node = value.producer()
    if node is not None and is_op(node, "Shape") and (dims := read_shape(node.inputs[0])):
        return list(dims[measured_axes(node)])
    if node is None or not depth or not is_op(node, *_ARITHMETIC):
        return None
    operands = [symbolic_sizes(each, depth - 1) for each in node.inputs]
    if is_op(node, "Concat"):
        # One part that cannot be followed takes nothing from the others.
        operands = [known or _unknown_sizes(x) for known, x in zip(operands, node.inputs)]
    return None if None in operands else _ARITHMETIC[node.op_type](*operands)


def _unknown_sizes(value: ir.Value | None) -> list[Size] | None:
    shape = static_shape(value)
    return [symbol(None) for _ in range(shape[0])] if shape else None


def _gather(sizes: list[Size], indices: list[Size]) -> list[Size] | None:
    valid = is_static(indices) and all(-len(sizes) <= each < len(sizes) for each in indices)
    return [sizes[each] for each in indices] if valid else None


def _slice(sizes: list[Size], *bounds: list[Size]) -> list[Size] | None:
    if len(bounds) < 2 or bounds[3:] not in ((), ([1],)) or not is_static(bounds[0] + bounds[1]):
        return None
    return sizes[bounds[0][0] : bounds[1][0]]


def _multiply(a: list[Size], b: list[Size]) -> list[Size] | None:
    if len(a) == 1:
        a = a * len(b)
    elif len(b) == 1:
        b = b * len(a)
    return list(map(operator.mul, a, b)) if len(a) == len(b) else None


_ARITHMETIC: dict[str, Callable[..., list[Size] | None]] = {
    **dict.fromkeys(("Cast", *ops_with(Trait.VIEW)), lambda x, *_: x),
    "Concat": lambda *parts: [size for part in parts for size in part],
    "Gather": _gather,
    "Mul": _multiply,
    "Slice": _slice,
}


# Products of sizes can be followed here, so a Concat of them may be known too.
fold_symbolic_sizes = replace(
    fold_known_sizes.bind(sizes_of=symbolic_sizes), op_types=(*fold_known_sizes.op_types, "Concat")
)


def _reshaped(node: ir.Node, source: Shape) -> list[Size] | None:
    target = symbolic_sizes(node.inputs[1])
    if target is None or attribute(node, "allowzero"):
        return target
    return [old if size == 0 else size for size, old in zip(target, chain(source, repeat(-1)))]


def _expanded(node: ir.Node, source: Shape) -> list[Size] | None:
    target = symbolic_sizes(node.inputs[1])
    if target is None:
        return None
    pairs = zip_longest(source[::-1], target[::-1], fillvalue=1)
    return [_broadcast(a, b) for a, b in pairs][::-1]


def _broadcast(a: Size, b: Size) -> Size:
    if a == 1:
        return b
    return a if b in (1, a) else -1


def _sliced(node: ir.Node, source: Shape) -> list[Size] | None:
    axes = constant(optional_operand(node, 3))
    if axes is None or not source:
        return None
    return [-1 if axis in axes % len(source) else size for axis, size in enumerate(source)]


def _resized(node: ir.Node, source: Shape) -> list[Size] | None:
    resize = Resize.of(node)
    target = symbolic_sizes(resize.sizes)
    if not target or resize.keeps_aspect_ratio:
        return None
    sizes = list(source)
    for axis, size in zip(resize.stated_axes or range(len(source)), target):
        sizes[axis] = size
    return sizes


def _grid(node: ir.Node, source: Shape) -> list[Size] | None:
    image = symbolic_sizes(node.inputs[1])
    return image and [source[0], *image[2:], len(image) - 2]


# What ONNX's inference gives up on when an input is computed. -1 stands for a size not known.
_SHAPES: dict[str, Callable[[ir.Node, Shape], list[Size] | None]] = {
    "AffineGrid": _grid,
    "ConstantOfShape": lambda node, _: symbolic_sizes(node.inputs[0]),
    "Expand": _expanded,
    "Reshape": _reshaped,
    "Resize": _resized,
    "Slice": _sliced,
}


@rule()
def name_sizes(node: ir.Node, edit: Editor) -> None:
    """Read a computed target, and name each unknown size so that its readers can refer to it."""
    result = node.outputs[0]
    if is_op(node, *_SHAPES) and static_shape(result) is None:
        source = read_shape(node.inputs[0])
        sizes = None if source is None else _SHAPES[node.op_type](node, source)
        if sizes is not None:
            found = write_shape(tuple(sizes))
            before = result.shape or [None] * len(sizes)
            result.shape = ir.Shape(
                was if size == -1 or found.is_unknown_dim(axis) else found[axis]
                for axis, (size, was) in enumerate(zip(sizes, before))
            )
    for value in node.outputs:
        if value.shape is not None and value.shape.has_unknown_dim():
            value.shape = ir.Shape(
                edit.fresh_name("size") if value.shape.is_unknown_dim(axis) else dim
                for axis, dim in enumerate(value.shape)
            )
