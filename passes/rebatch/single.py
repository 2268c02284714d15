"""Brings a graph to a batch of one sample, with every shape that can be known worked out."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Editor, constant, is_op, opset_of
from tvm_ext.graph.evaluate import evaluate
from tvm_ext.graph.query import operand
from tvm_ext.graph.rules import rewrite

from ..simplify import folding
from .dynamic import fold_symbolic_sizes, name_sizes
from .follow import BatchPlace, Unbatchable, follow
from .sizes import is_static, read_shape, resized, write_shape


def work_out_shapes(graph: ir.Graph) -> None:
    """Fold shape arithmetic. Inputs that have a default become constants, as they may be sizes."""
    for value in list(graph.inputs):
        if value.is_initializer():
            graph.inputs.remove(value)
    rewrite(graph, "Rebatch", (*folding.RULES, fold_symbolic_sizes, name_sizes))


def bind_to_one(graph: ir.Graph, axes: Mapping[ir.Value, int]) -> None:
    """Fix each dynamic batch axis at 1."""
    dims = [value.shape[axis] for value, axis in axes.items() if value.shape is not None]
    if all(isinstance(dim, int) and dim >= 0 for dim in dims):
        return
    names = {dim.value for dim in dims if not isinstance(dim, int)} - {None}
    for value, axis in axes.items():
        value.shape = write_shape(resized(read_shape(value) or (), axis, 1))
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.shape is not None:
            sizes = (1 if not isinstance(d, int) and d.value in names else d for d in value.shape)
            value.shape = ir.Shape(sizes)
    work_out_shapes(graph)


def shrink_to_one(
    graph: ir.Graph, axes: Mapping[ir.Value, int], size: int
) -> list[BatchPlace | None]:
    """Give each value the shape that it has for one of the `size` samples.

    Baked targets go stale, which is harmless as the vectorizer writes each from these shapes.
    Returns where the batch lay in each output.
    """
    if not all(is_static(read_shape(value) or ()) for value in graph.inputs):
        raise TvmExtError(
            f"A batch of {size} can only be changed when the other input sizes are fixed. "
            "Fix them with --shape."
        )
    trail = follow(graph, axes, size)
    edit = Editor(graph)
    for (node, index), place in trail.spanning.items():
        data = fixed_contents(operand(node, index))
        if data is None:
            name = operand(node, index).name
            raise Unbatchable(node, f"{name!r} spans the batch, but no batched input feeds it")
        if (node, index) in trail.numbering:
            data = data.copy()
            data[..., 0] = 0
        samples = split_samples(data, place, size)
        if any(each.tobytes() != samples[0].tobytes() for each in samples):
            raise Unbatchable(node, f"it has another constant for each of the {size} samples")
        edit.begin(node)
        edit.rewire(node, index, edit.constant(samples[0]))
    for value, place in trail.places.items():
        shape = read_shape(value) or ()
        value.shape = write_shape(resized(shape, place.axis, shape[place.axis] // size))
    return [trail.places.get(value) for value in graph.outputs]


def split_samples(data: np.ndarray, place: BatchPlace, size: int) -> list[np.ndarray]:
    head, tail = data.shape[: place.axis], data.shape[place.axis + 1 :]
    length = data.shape[place.axis] // size
    grouped = data.reshape(*head, place.outer, size, length // place.outer, *tail)
    return [grouped.take(n, place.axis + 1).reshape(*head, length, *tail) for n in range(size)]


def fixed_contents(value: ir.Value) -> np.ndarray | None:
    """The contents of a constant, or of a fill or broadcast that was too large to fold."""
    node = value.producer()
    if node is None or not is_op(node, "ConstantOfShape", "Expand", "Tile", "DequantizeLinear"):
        return constant(value)
    if any(each is not None and constant(each) is None for each in node.inputs):
        return None
    assert node.graph is not None
    results = evaluate(node, opset_of(node.graph))
    return None if results is None else results[0]
