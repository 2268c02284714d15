"""Products with constant weights, and of two tensors: Gemm, MatMul and the core of Conv."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import attribute, is_op, require
from ...graph.query import operand, optional_operand
from ...report import Event, record
from ..access import Access, merge_axes
from ..convolution import Convolution
from ..dot import Dot
from ..gemm import Tiling
from ..layer import Axis, Layer, LayerKernel
from ..matmul import MatMul, Scores
from ..strassen import Strassen
from ..terms import RESULT, Term
from ..transformed import Transformed
from ..winograd import Winograd
from .anchors import Group, Lower, anchor
from .formula import Formula
from .lowering import (
    NAME,
    Call,
    Lowering,
    flat_constant,
    label_of,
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
    gate: View | None = None  # [batch, channels]

    def term(self, formula: Formula) -> Term:
        total, numbers = Term(RESULT, (), self.numbers.total), self.numbers
        if numbers.gain is not None and numbers.offset is not None:
            shape = [-1] + [1] * (len(self.output.shape) - 1 - self.channel_axis)
            gain, offset = (
                formula.array(each.reshape(shape)) for each in (numbers.gain, numbers.offset)
            )
            total = total.cast("float32") * gain + offset
        return formula.finished(self.finish(formula, total), numbers.largest_total)

    def merged(self) -> tuple[View, tuple[Axis, ...]]:
        """With no window, all pixels that lie evenly in memory are one axis."""
        source = self.numbers.source
        if any(axis != Axis(axis.size, axis.size) for axis in self.axes):
            return source, self.axes
        first, batch = (1, source.shape[0]) if self.gate else (0, 1)
        sizes = merge_axes(source.shape[first:-1], [source.strides[first:-1]])[0] or [1]
        return source.reshape([batch, *sizes, source.shape[-1]]), tuple(Axis(n, n) for n in sizes)

    def layers(self, lowering: Lowering, call: Call) -> dict[Dot, Layer]:
        """The layer as each dot step that could compute it reads it."""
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
        gate = call.read(self.gate) if self.gate else None
        return {
            dot: Layer(
                *sizes, access, numbers.read(dot.data), numbers.padding(dot.data), epilogue, gate
            )
            for dot in numbers.dots(lowering)
        }

    def bias(self, tiling: Tiling) -> ir.Value:
        start = self.numbers.start(tiling.dot.data).reshape(self.groups, -1)
        return flat_constant(np.pad(start, [(0, 0), (0, -start.shape[1] % tiling.lanes)]))

    def emit(self, lowering: Lowering) -> View:
        call = Call(reserved=2)
        layers = self.layers(lowering, call)

        def buffers(kernel: LayerKernel) -> tuple[list[ir.Value], list[ir.Value]]:
            dtype, weights = kernel.tiling.dot.weight, self.numbers.weights
            packed = lazy_constant(dtype, kernel.weight_count, lambda: kernel.pack(weights))
            return [packed, self.bias(kernel.tiling)], [self.output.buffer]

        def options(algorithm: Any) -> list[Any]:
            found = (algorithm.options(lowering.cpu, layer, dot) for dot, layer in layers.items())
            return list(itertools.chain(*found))

        every, growth = options(Convolution), int(self.numbers.weights.nbytes * Strassen.GROWTH)
        every += self._permitted(lowering, options(Winograd), every)
        if growth <= lowering.spare_bytes:
            every += self._permitted(lowering, options(Strassen), every)
        dot, layer = list(layers.items())[-1]
        kernel, _ = lowering.emit_best(f"{layer} {dot.weight}", every, call, buffers)
        lowering.spare_bytes -= growth * isinstance(kernel, Strassen)
        return self.output

    def _permitted(
        self, lowering: Lowering, options: list[Transformed], others: list[LayerKernel]
    ) -> list[Transformed]:
        """One algorithm's options, or none if its noise would show. Integers have no noise."""
        if not options or self.numbers.total != "float32":
            return options
        algorithm, weights = type(options[0]), self.numbers.weights
        reason = lowering.noise.objection(lowering.first, weights, algorithm.KEEPS_ZEROS)
        reason = reason or algorithm.objection(weights)
        if reason is None:
            return options
        own, rival = (min(k.cycles(lowering.weight_rate) for k in ks) for ks in (options, others))
        if own < rival:
            record(Event(NAME, algorithm.__name__, label_of(lowering.node), "declined", reason))
        return []


def channels_last(rank: int, axis: int) -> list[int]:
    return sorted(range(rank), key=lambda other: other == axis)


def result_view(lowering: Lowering, group: Group, channel_axis: int) -> View:
    shape = shape_of(group.result)
    order = group.layout(lowering, channels_last(len(shape), channel_axis), inner=True)
    dtype = working_type(group.result)
    if group.result in lowering.slots and order == channels_last(len(shape), 1):
        whole, channels = lowering.slots[group.result]
        return new_view(dtype, whole, order).slice(1, channels)
    return new_view(dtype, shape, order)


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
            _batched(lowering, group, finish)

    return lower


def _matrices(lowering: Lowering, node: ir.Node, index: int) -> View:
    """An operand as a batch of matrices, one for each of the result's."""
    shapes = [shape_of(value) for value in node.inputs[:2]]
    view = lowering.float_view(node.inputs[index])
    if len(view.shape) == 1:
        view = view.reshape([view.size, 1] if index else [1, view.size])
    if attribute(node, "transB" if index else "transA", 0):
        view = view.transpose([1, 0])
    return view.broadcast([*np.broadcast_shapes(*(s[:-2] for s in shapes)), *view.shape[-2:]])


def _batched(lowering: Lowering, group: Group, finish: Callable[[Formula, Term], Term]) -> None:
    assert group.anchor is not None
    call, formula, right = (
        Call(),
        Formula(lowering, rounded=True),
        _matrices(lowering, group.anchor, 1),
    )
    *batch, depth, columns = right.shape
    shape = shape_of(group.result)
    rows = math.prod(shape) // math.prod(batch) // columns
    if group.scores:
        left: Access | Scores = _scores(lowering, call, *group.scores)
    else:
        left = call.read(_matrices(lowering, group.anchor, 0))
    output = result_view(lowering, group, len(shape) - 1)
    second, term = call.read(right), finish(formula, Term(RESULT, (), "float32"))
    epilogue = formula.epilogue(call, term, output, lambda v: v.reshape([*batch, rows, columns]))
    kernel = MatMul(lowering.cpu, tuple(batch), rows, depth, columns, left, second, epilogue)
    lowering.emit(kernel, call, [output.buffer])
    lowering.views[group.result] = output


def _scores(lowering: Lowering, call: Call, product: Group, softmax: Group) -> Scores:
    assert product.anchor is not None
    left, right = (_matrices(lowering, product.anchor, index) for index in (0, 1))
    formula, shape = Formula(lowering, rounded=True), shape_of(product.result)
    product.finish(formula, Term(RESULT, (), "float32"))
    before = softmax.before_softmax() or []
    formula.translate(before, Term(RESULT, (), "float32"))
    term = formula.term(softmax.nodes[len(before)].inputs[0])
    logits = formula.epilogue(call, term, new_view("float32", shape), lambda view: view)
    guarded = not is_op(softmax.last, "Softmax")
    return Scores(left.shape[-1], call.read(left), call.read(right), logits, guarded)
