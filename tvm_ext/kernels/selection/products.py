"""Products with constant weights, and of two tensors: Gemm, MatMul and the core of Conv."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from ...graph import attribute, require
from ...graph.query import operand, optional_operand
from ..access import merge_axes
from ..convolution import Axis, Convolution, Layer
from ..dot import Dot
from ..gemm import Tiling
from ..matmul import MatMul
from ..terms import RESULT, Term
from ..winograd import Winograd
from .anchors import Group, Lower, anchor
from .formula import Formula
from .lowering import (
    Call,
    Lowering,
    flat_constant,
    flat_value,
    lazy_constant,
    new_view,
    shape_of,
    working_type,
)
from .numbers import Fixed, Numbers
from .view import View


@dataclass(frozen=True)
class Product:
    """A layer with constant weights. The source is [batch, *axes, channels]."""

    numbers: Numbers
    axes: tuple[Axis, ...]
    groups: int
    output: View
    channel_axis: int  # of the output
    finish: Callable[[Formula, Term], Term]

    def term(self, formula: Formula) -> Term:
        total, numbers = Term(RESULT, (), self.numbers.total), self.numbers
        if numbers.gain is not None and numbers.offset is not None:
            shape = [-1] + [1] * (len(self.output.shape) - 1 - self.channel_axis)
            gain, offset = (
                formula.array(each.reshape(shape)) for each in (numbers.gain, numbers.offset)
            )
            total = total.cast("float32") * gain + offset
        return self.finish(formula, total)

    def merged(self) -> tuple[View, tuple[Axis, ...]]:
        """With no window, all pixels that lie evenly in memory are one axis."""
        source = self.numbers.source
        if any(axis != Axis(axis.size, axis.size) for axis in self.axes):
            return source, self.axes
        sizes = merge_axes(source.shape[:-1], [source.strides[:-1]])[0] or [1]
        return source.reshape([1, *sizes, source.shape[-1]]), tuple(Axis(n, n) for n in sizes)

    def layer(self, lowering: Lowering, call: Call, dot: Dot) -> Layer:
        numbers, formula, (source, axes) = (
            self.numbers,
            Formula(lowering, rounded=True),
            self.merged(),
        )
        access, term = call.read(source), self.term(formula)
        epilogue = formula.epilogue(
            call, term, self.output, lambda v: v.move_last(self.channel_axis)
        )
        features, channels = numbers.weights.shape[:2]
        sizes = source.shape[0], axes, self.groups, channels, features // self.groups
        return Layer(*sizes, access, numbers.read(dot.data), numbers.padding(dot.data), epilogue)

    def bias(self, tiling: Tiling) -> ir.Value:
        start = self.numbers.start(tiling.dot.data).reshape(self.groups, -1)
        return flat_constant(np.pad(start, [(0, 0), (0, -start.shape[1] % tiling.lanes)]))

    def emit(self, lowering: Lowering) -> View:
        dots, call = self.numbers.dots(lowering), Call(reserved=2)
        layer = self.layer(lowering, call, dots[0])

        def buffers(kernel: Convolution | Winograd) -> tuple[list[ir.Value], list[ir.Value]]:
            dtype, weights = kernel.tiling.dot.weight, self.numbers.weights
            packed = lazy_constant(dtype, kernel.weight_count, lambda: kernel.pack(weights))
            return [packed, self.bias(kernel.tiling)], [
                flat_value(self.output.dtype, self.output.size)
            ]

        options = [
            option
            for algorithm in (Convolution, Winograd)
            for dot in dots
            for option in algorithm.options(lowering.cpu, layer, dot)
        ]
        _, (buffer,) = lowering.emit_best(f"{layer} {dots[-1].weight}", options, call, buffers)
        return replace(self.output, buffer=buffer)


def channels_last(rank: int, axis: int) -> list[int]:
    return [*(other for other in range(rank) if other != axis), axis]


def result_view(lowering: Lowering, group: Group, channel_axis: int) -> View:
    shape = shape_of(group.result)
    order = group.layout(lowering, channels_last(len(shape), channel_axis), inner=True)
    return new_view(working_type(group.result), shape, order)


def require_floats(node: ir.Node) -> None:
    require(working_type(node.inputs[0]) == "float32", "it takes plain integers")


def dense(
    lowering: Lowering, numbers: Numbers, output: View, finish: Callable[[Formula, Term], Term]
) -> View:
    """[..., channels] by [features, channels]."""
    shape = numbers.source.shape
    rows = replace(numbers, source=numbers.source.reshape([1, *shape]))
    axes = tuple(Axis(size, size) for size in shape[:-1])
    return Product(rows, axes, 1, output, len(output.shape) - 1, finish).emit(lowering)


@anchor("Gemm", "MatMul")
def _matmul(node: ir.Node) -> Lower:
    require_floats(node)
    a, b, c = operand(node, 0), operand(node, 1), optional_operand(node, 2)
    alpha, beta = attribute(node, "alpha", 1.0), attribute(node, "beta", 1.0)
    flip_a, flip_b = attribute(node, "transA", 0), attribute(node, "transB", 0)

    def lower(lowering: Lowering, group: Group) -> None:
        weights = Fixed.of(b) if len(shape_of(b)) == 2 else None
        features, addend, bias = shape_of(node.outputs[0])[-1:], Fixed.of(c), None
        if weights and addend and alpha == 1 and math.prod(addend.data.shape[:-1]) == 1:
            bias = np.broadcast_to(addend.real.reshape(-1) * np.float32(beta), features)

        def finish(formula: Formula, total: Term) -> Term:
            total *= alpha
            if c is not None and bias is None and beta:
                total += formula.term(c) * beta
            return group.finish(formula, total)

        if weights:
            numbers = Numbers.of(lowering, a, weights if flip_b else weights.transposed(), bias)
            numbers = (
                replace(numbers, source=numbers.source.transpose([1, 0])) if flip_a else numbers
            )
            output = result_view(lowering, group, len(shape_of(group.result)) - 1)
            lowering.views[group.result] = dense(lowering, numbers, output, finish)
        else:
            views = [lowering.float_view(value) for value in (a, b)]
            left, right = (v.transpose([1, 0]) if f else v for v, f in zip(views, (flip_a, flip_b)))
            _batched(lowering, group, left, right, finish)

    return lower


def _batched(
    lowering: Lowering,
    group: Group,
    left: View,
    right: View,
    finish: Callable[[Formula, Term], Term],
) -> None:
    left = left.reshape([1, *left.shape]) if len(left.shape) == 1 else left
    right = right.reshape([*right.shape, 1]) if len(right.shape) == 1 else right
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    rank = len(shape_of(group.result))
    output = (
        result_view(lowering, group, rank - 1) if rank else new_view(working_type(group.result), ())
    )
    call, formula = Call(), Formula(lowering, rounded=True)
    first = call.read(left.broadcast([*batch, rows, depth]))
    second = call.read(right.broadcast([*batch, depth, columns]))
    term = finish(formula, Term(RESULT, (), "float32"))
    epilogue = formula.epilogue(call, term, output, lambda v: v.reshape([*batch, rows, columns]))
    kernel = MatMul(lowering.cpu, batch, rows, depth, columns, first, second, epilogue)
    lowering.emit(kernel, call, [output.buffer])
    lowering.views[group.result] = output
