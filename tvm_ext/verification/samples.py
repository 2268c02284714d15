"""Inputs that show up a wrong rewrite: ordinary, saturating, tiny and constant ones."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..graph import constant, is_op
from ..graph.query import reads, subgraphs
from .closeness import Difference, difference, drift, is_float, leeway, where_defined
from .reference import Feeds

_SATURATING = 100
_TINY = 1e-3
# Each turns seeded normal floats into one kind of sample.
_KINDS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda data: data,
    lambda data: data * _SATURATING,
    lambda data: data * _TINY,
    np.zeros_like,
    np.ones_like,
)

# By op, the first of the inputs whose values set the size of the result or the time taken.
_SIZING_INPUTS = {"ConstantOfShape": 0, "Range": 0, "Loop": 0}
_SIZING_INPUTS |= dict.fromkeys(("Expand", "Tile", "Pad", "Resize", "Upsample", "OneHot"), 1)
# A sizing input this short is a setting such as a speed, which must stay away from zero.
_LONGEST_SETTING = 3
_LEAST_SETTING = 0.5

_PASSING_OPS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


class Case(NamedTuple):
    """A sample, and what the original gives for it."""

    feeds: Feeds
    outputs: list[Any]
    # For a sample that was made to be extreme: the outputs for an ordinary one.
    ordinary: list[Any] | None = None

    @property
    def extreme(self) -> bool:
        return self.ordinary is not None

    @property
    def drift(self) -> float:
        return drift(self.feeds) if self.extreme else 0

    def judge(self, index: int, got: Any, tolerance: float) -> tuple[Any, Difference]:
        """An output as it is compared, and how it differs. An extreme sample may overflow."""
        want = self.outputs[index]
        if self.ordinary is None:
            return got, difference(got, want, tolerance)
        got = where_defined(got, want)
        return got, difference(got, want, tolerance, leeway(want, self.drift, self.ordinary[index]))


def make_samples(
    graph: ir.Graph, seeded: Callable[[int], Feeds], fixed: Collection[str] = (), count: int = 2
) -> list[Feeds]:
    """One sample of each kind, the ordinary one first. `seeded` gives ordinary ones by seed.

    The inputs named in `fixed` stay ordinary. More ordinary samples make up `count`.
    """
    sizing = _sizing_inputs(graph)

    def ordinary(seed: int) -> dict[str, np.ndarray]:
        feeds = dict(seeded(seed))
        for name in sizing & feeds.keys():
            if is_float(feeds[name]) and feeds[name].size <= _LONGEST_SETTING:
                feeds[name] = _like(np.abs(feeds[name]) + _LEAST_SETTING, feeds[name])
        return feeds

    first = ordinary(0)
    free = [name for name, data in first.items() if is_float(data)]
    free = [name for name in free if name not in sizing and name not in fixed]
    samples: list[Feeds] = [first]
    for seed in range(1, len(_KINDS) if free else 0):
        feeds = ordinary(seed)
        samples.append(feeds | {k: _like(_KINDS[seed](feeds[k]), feeds[k]) for k in free})

    inputs = {str(value.name): value for value in graph.inputs}
    centred = {name: _centred(inputs[name], first[name]) for name in free}
    if any(centred[name] is not first[name] for name in free):
        samples.append(first | centred)
    return samples + [ordinary(seed) for seed in range(len(samples), count)]


def _like(data: Any, other: np.ndarray) -> np.ndarray:
    return np.asarray(data, other.dtype)


def _sizing_inputs(graph: ir.Graph) -> set[str]:
    """Inputs for which an extreme value could take all memory, or never end."""
    pending: list[ir.Value] = []
    for node in graph.all_nodes():
        if is_op(node, *_SIZING_INPUTS):
            given = node.inputs[_SIZING_INPUTS[node.op_type] :]
            pending += reads(node) if subgraphs(node) else filter(None, given)
    seen: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        source = value.producer()
        if value not in seen and source is not None and not is_op(source, "Shape", "Size"):
            pending += reads(source)
        seen.add(value)
    return {str(value.name) for value in graph.inputs if value in seen}


def _centred(value: ir.Value, normal: np.ndarray) -> np.ndarray:
    """The input that the model's own standardizing turns into `normal`, if it takes off a mean."""
    scale: Any = 1.0
    shift: Any = 0.0
    with suppress(ValueError), np.errstate(all="ignore"):  # A constant may not broadcast to it.
        while value.uses() and (step := _step(value.consumers()[0], value, normal.ndim)):
            scale, shift = scale * step[0], shift * step[0] + step[1]
            value = value.consumers()[0].outputs[0]
        data = _like(np.broadcast_to((normal - shift) / scale, normal.shape).copy(), normal)
        if np.any(shift) and np.isfinite(data).all():
            return data
    return normal


def _step(node: ir.Node, x: ir.Value, rank: int) -> tuple[Any, Any] | None:
    """The scale and the shift that the node applies to `x`."""
    if is_op(node, *_PASSING_OPS):
        return 1.0, 0.0
    others: list[Any] = [constant(value) for value in node.inputs if value is not x]
    if not others or not all(map(is_float, others)):
        return None
    others = [each.astype(np.float64) for each in others]
    if is_op(node, "BatchNormalization"):
        mean, variance = (each.reshape(-1, *[1] * (rank - 2)) for each in others[2:])
        return variance**-0.5, -mean * variance**-0.5
    if is_op(node, "Add"):
        return 1.0, others[0]
    if is_op(node, "Mul"):
        return others[0], 0.0
    if is_op(node, "Sub"):
        return (1.0, -others[0]) if node.inputs[0] is x else (-1.0, others[0])
    return (1 / others[0], 0.0) if is_op(node, "Div") and node.inputs[0] is x else None


def check_inputs(graph: ir.Graph, inputs: Feeds) -> None:
    values = {str(value.name): value for value in graph.inputs}
    for name, data in inputs.items():
        if name not in values:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, values)}")
        value = values[name]
        if not isinstance(value.type, ir.TensorType) or value.type.dtype == ir.DataType.STRING:
            continue
        dtype, shape = value.type.dtype.numpy(), np.shape(data)
        dims = shape if value.shape is None else value.shape.dims
        fits = all(not isinstance(dim, int) or dim == size for dim, size in zip(dims, shape))
        if np.asarray(data).dtype != dtype or len(dims) != len(shape) or not fits:
            raise TvmExtError(
                f"Input {name!r} must be {dtype} of shape {value.shape}, "
                f"not {np.asarray(data).dtype} of shape {list(shape)}."
            )
    for name, value in values.items():
        if name not in inputs and not value.is_initializer():
            raise TvmExtError(f"The inputs lack {name!r}. Give every input of the model.")
