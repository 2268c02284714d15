"""Convolution and pooling."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import attribute, is_op, require
from ...graph.padding import explicit_pads, kernel_shape
from ...graph.query import operand, optional_operand
from ..base import ceil_div, lanes_of
from ..layer import Axis
from ..terms import RESULT, Term
from ..window import MOST_SUMMED_TILES, USUAL_TILE, WIDEST_WINDOW, Slide, Window
from .anchors import Group, Lower, anchor
from .formula import Formula
from .lowering import Call, Lowering, flat_constant, flat_value, shape_of, working_type
from .numbers import Fixed, Numbers, byte_source
from .products import Product, require_floats, result_view
from .reductions import MEANS, reduced_axes
from .view import View


def _pads(node: ir.Node) -> list[int]:
    pads = explicit_pads(node)
    require(pads is not None and min(pads) >= 0, "its padding is unknown or negative")
    return list(pads or ())


def _axes(node: ir.Node) -> tuple[Axis, ...]:
    sizes, outputs = shape_of(node.inputs[0])[2:], shape_of(node.outputs[0])[2:]
    strides, dilations = (
        attribute(node, name, [1] * len(sizes)) for name in ("strides", "dilations")
    )
    return tuple(
        map(Axis, sizes, outputs, kernel_shape(node) or (), strides, dilations, _pads(node))
    )


def _slides(lowering: Lowering, node: ir.Node) -> bool:
    """Whether the convolution is depthwise, or in float groups that divide a vector."""
    features, channels, *window = shape_of(node.inputs[1])
    square = channels < features == channels * attribute(node, "group", 1)
    small = lanes_of(lowering.cpu) % channels == 0 and not byte_source(node.inputs[0])
    return square and (channels == 1 or small) and len(window) <= 2 and window[-1] <= WIDEST_WINDOW


@anchor("Conv")
def _convolution(node: ir.Node) -> Lower:
    require_floats(node)
    axes, given = _axes(node), optional_operand(node, 2)
    require(Fixed.of(node.inputs[1]), "its weights are not constant")

    def lower(lowering: Lowering, group: Group) -> None:
        weights, bias = Fixed.of(node.inputs[1]), Fixed.of(given)
        assert weights is not None

        def finish(formula: Formula, total: Term) -> Term:
            if given is not None and bias is None:
                total += formula.along(given, 1, len(axes) + 2)
            return group.finish(formula, total)

        data, gate = group.gated or (operand(node, 0), None)
        # A gate is a float, so the product with it cannot stay an integer.
        weights = Fixed(weights.real) if gate else weights
        numbers = Numbers.of(lowering, data, weights, bias.real if bias else None)
        numbers = replace(numbers, source=numbers.source.move_last(1))
        output = result_view(lowering, group, 1)
        product = Product(numbers, axes, attribute(node, "group", 1), output, 1, finish)
        if gate:
            view = lowering.float_view(gate)
            gated = replace(product, gate=view.reshape(view.shape[:2]))
            lowering.views[group.result] = gated.emit(lowering)
        elif _slides(lowering, node):
            _slide(lowering, group, "weighted", product, numbers.read(numbers.total))
        elif _only_feeds_window(lowering, group, product):
            lowering.views[group.result] = output
            lowering.deferred[output.buffer] = product
        else:
            lowering.views[group.result] = product.emit(lowering)

    return lower


def _only_feeds_window(lowering: Lowering, group: Group, product: Product) -> bool:
    """Whether this is a pointwise convolution that the next kernel can compute tile by tile."""
    readers = lowering.readers(group.result)
    if group.result in lowering.exposed or len(readers) != 1 or not is_op(readers[0], "Conv"):
        return False
    reader, (source, axes) = readers[0], product.merged()
    pointwise = product.groups == 1 and axes == (Axis(axes[0].size, axes[0].size),)
    direct = reader.inputs[0] is group.result
    if not direct and byte_source(reader.inputs[0]):
        weights = Fixed.of(reader.inputs[1])
        direct = weights is not None and Numbers.takes_integers(weights)
    if not (pointwise and source.strides[-1] == 1 and direct and _slides(lowering, reader)):
        return False
    return lowering.fuses("expansion", [group.anchor, reader])


@anchor("MaxPool", "AveragePool")
def _pool(node: ir.Node) -> Lower:
    axes, largest = _axes(node), node.op_type == "MaxPool"
    require(len(axes) <= 2, "it pools over more than two axes")
    require(axes[-1].kernel <= WIDEST_WINDOW, f"its window is wider than {WIDEST_WINDOW}")
    require(
        not any(v.uses() or v.is_graph_output() for v in node.outputs[1:]), "its indices are read"
    )

    def lower(lowering: Lowering, group: Group) -> None:
        stored = byte_source(node.inputs[0])
        stored = stored if stored and stored.scale > 0 else None
        source = lowering.view(stored.value if stored else node.inputs[0])
        total = "float32" if source.dtype.startswith("float") else "int32"
        read = Term(RESULT, (), source.dtype).cast(total) - (int(stored.zero) if stored else 0)

        def finish(formula: Formula, result: Term) -> Term:
            gain = np.float32(stored.scale if stored else 1) / (
                1 if largest else _counts(node, axes)
            )
            result = result.cast(working_type(node.outputs[0]))
            if result.dtype == "float32":
                result *= formula.array(np.asarray(gain, np.float32))
            return group.finish(formula, result)

        taps = np.ones((1, 1 if largest else math.prod(axis.kernel for axis in axes)), total)
        numbers = Numbers(source.move_last(1), taps, np.zeros(1, total))
        product = Product(numbers, axes, 1, result_view(lowering, group, 1), 1, finish)
        _slide(lowering, group, "largest" if largest else "sum", product, read)

    return lower


def _counts(node: ir.Node, axes: tuple[Axis, ...]) -> np.ndarray:
    """How many elements each average is over."""
    counts, with_pads = np.ones(()), attribute(node, "count_include_pad", 0)
    for axis, after in zip(axes, _pads(node)[len(axes) :]):
        starts = np.arange(axis.output)[:, None] * axis.stride - axis.before
        taps = starts + np.arange(axis.kernel) * axis.dilation
        inside = taps < axis.size + after if with_pads else (taps >= 0) & (taps < axis.size)
        counts = np.multiply.outer(counts, inside.sum(1))
    return np.array(counts.flat[0]) if (counts == counts.flat[0]).all() else counts


def _slide(lowering: Lowering, group: Group, kind: Any, product: Product, read: Term) -> None:
    numbers, output = product.numbers, product.output
    rows, columns = (Axis(1, 1), *product.axes)[-2:]

    def planar(view: View) -> View:
        return view.reshape([view.shape[0], 1, *view.shape[1:]]) if len(view.shape) == 3 else view

    expansion: Product | None = lowering.deferred.pop(numbers.source.buffer, None)
    call = Call(reserved=4 if expansion else 2 if kind == "weighted" else 0)
    layers = expansion.layers(lowering, call) if expansion else {}
    layer = next(iter(layers.values()), None)
    source = layer.source if layer else call.read(planar(numbers.source))
    formula, mean = Formula(lowering, rounded=True), _global_mean(lowering, group.result)
    term = product.term(formula)
    epilogue = formula.epilogue(
        call, term, output, lambda v: planar(v.move_last(1)), -2 if mean else -1
    )
    batch, channels = output.shape[:2]
    summed = Formula(None).of_variable(mean.inputs[0], group.result) if mean else None
    size = numbers.weights.shape[1] if kind == "weighted" else 1
    slide = Slide(kind, batch, rows, columns, channels, source, read, epilogue, layer, summed, size)

    def buffers(kernel: Window) -> tuple[list[ir.Value], list[ir.Value]]:
        constants = [kernel.pack(numbers.weights), numbers.bias] if kind == "weighted" else []
        inputs = [flat_constant(each) for each in constants]
        if expansion and kernel.tiling:
            weights = expansion.numbers.weights.reshape(channels, -1).T[None]
            inputs += [flat_constant(kernel.tiling.pack(weights)), expansion.bias(kernel.tiling)]
        sums = [flat_value("float32", batch * kernel.strips * channels)] if mean else []
        return inputs, [output.buffer, *sums]

    options = [] if layers else list(Window.options(lowering.cpu, slide, None))
    for dot, each in layers.items():
        options += Window.options(lowering.cpu, replace(slide, expansion=each), dot)
    kernel, outputs = lowering.emit_best(f"{slide} {read.dtype}", options, call, buffers)
    lowering.views[group.result] = output
    if mean:
        shape = [batch, channels, kernel.strips, 1][: len(output.shape)]
        lowering.deferred[mean] = View.dense(outputs[1], shape, [0, *range(2, len(shape)), 1])


def _global_mean(lowering: Lowering, value: ir.Value) -> ir.Node | None:
    """A reader that averages over the image, as a squeeze-excite block does."""
    spatial = tuple(range(2, len(shape_of(value))))
    *rows, columns = shape_of(value)[2:]
    tiles = math.prod(rows) * ceil_div(columns, USUAL_TILE)
    if not lowering.cpu.isa.float_vectors or tiles > MOST_SUMMED_TILES:
        return None
    for reader in lowering.readers(value):
        if (
            reader in lowering.lone_reductions
            and is_op(reader, *MEANS)
            and reduced_axes(reader) == spatial
        ):
            return reader if reader.inputs[0] is value or byte_source(reader.inputs[0]) else None
    return None
