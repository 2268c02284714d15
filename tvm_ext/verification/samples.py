"""The inputs to try a graph on: ordinary, saturating, tiny and constant ones."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..formats import onnx_file
from ..graph import constant, is_op
from ..graph.ops import Trait, axis_of, has_trait, ops_with
from ..graph.query import reads, static_shape, subgraphs
from .inputs import EXTREMES, Feeds, floats_of, is_float, seeded_floats, seeded_integers

# The size that verification first tries for a dynamic dimension.
DYNAMIC_SIZE = 32
_LARGEST_BATCH = 2
_BYTE_LIMIT = 128  # both int8 and uint8 hold all below it

# By op, the first of the inputs whose values set the size of the result or the time taken.
_SIZING_INPUTS = {"ConstantOfShape": 0, "Range": 0, "Loop": 0}
_SIZING_INPUTS |= dict.fromkeys(("Expand", "Tile", "Pad", "Resize", "Upsample", "OneHot"), 1)
# A sizing input this short is a setting such as a speed, which must stay away from zero.
_LONGEST_SETTING = 3
_LEAST_SETTING = 0.5

_PASSING_OPS = ops_with(Trait.VIEW) | {"Cast", "Transpose"}


def seeded_inputs(
    model: ir.Model | onnx_file.Source, seed: int = 0, dynamic_size: int = 1
) -> dict[str, np.ndarray]:
    """Normal floats, and integers that are 0 or 1 so that they are valid as indices and masks.

    An integer input that only indexes a table, as token ids do, ranges over that table.
    Unknown dimensions get `dynamic_size`, but a leading one at most 2.
    """
    graph = (model if isinstance(model, ir.Model) else onnx_file.load(model)).graph
    rng = np.random.default_rng(seed)
    feeds = {}
    named: dict[str, int] = {}
    for value in graph.inputs:
        if value.is_initializer():
            continue
        is_tensor = isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING
        if not is_tensor or value.dtype is None or value.shape is None:
            raise TvmExtError(f"Cannot make up input {value.name!r}. Give it with --inputs.")
        shape = _made_up_shape(value.shape, dynamic_size, named)
        if value.dtype.is_floating_point():
            data = seeded_floats(rng, shape, value.dtype.numpy(), drawn_as=np.float32)
        else:
            data = seeded_integers(rng, shape, value.dtype.numpy(), _integer_limit(value))
        feeds[str(value.name)] = data
    return feeds


def _made_up_shape(shape: ir.Shape, dynamic_size: int, named: dict[str, int]) -> list[int]:
    """`shape` with a size for each dimension. `named` collects the sizes that names have got."""
    sizes = []
    for axis, dim in enumerate(shape):
        size = dynamic_size if axis else min(dynamic_size, _LARGEST_BATCH)
        if isinstance(dim, int):
            size = dim
        elif dim.value is not None:
            size = named.setdefault(dim.value, size)
        sizes.append(size)
    return sizes


def _integer_limit(value: ir.Value) -> int:
    if value.dtype == ir.DataType.BOOL:
        return 2
    if value.dtype in (ir.DataType.UINT8, ir.DataType.INT8):
        return _BYTE_LIMIT
    tables = []
    for node, index in value.uses():
        shape = static_shape(node.inputs[0])
        if node.op_type == "Gather" and index == 1 and shape:
            tables.append(shape[axis_of(node)])
    return max(min(tables, default=2), 1)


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
    free = [name for name in floats_of(first) if name not in sizing and name not in fixed]
    samples: list[Feeds] = [first]
    if free:
        for seed, extreme in enumerate(EXTREMES, start=1):
            feeds = ordinary(seed)
            samples.append(
                feeds | {name: _like(extreme(feeds[name]), feeds[name]) for name in free}
            )

    inputs = {str(value.name): value for value in graph.inputs}
    centred = {name: _centred(inputs[name], first[name]) for name in free}
    if any(centred[name] is not first[name] for name in free):
        samples.append(first | centred)
    return samples + [ordinary(seed) for seed in range(len(samples), count)]


def _like(data: np.ndarray, other: np.ndarray) -> np.ndarray:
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
        if value not in seen and source is not None and not has_trait(source, Trait.MEASURES):
            pending += reads(source)
        seen.add(value)
    return {str(value.name) for value in graph.inputs if value in seen}


class _ScaleAndShift(NamedTuple):
    """x × scale + shift"""

    scale: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0


def _centred(value: ir.Value, normal: np.ndarray) -> np.ndarray:
    """The input that the model's own standardizing turns into `normal`, if it takes off a mean."""
    scale, shift = _ScaleAndShift()
    with suppress(ValueError), np.errstate(all="ignore"):  # A constant may not broadcast to it.
        while value.uses():
            reader = value.consumers()[0]
            step = _applied_by(reader, value, normal.ndim)
            if step is None:
                break
            scale = scale * step.scale
            shift = shift * step.scale + step.shift
            value = reader.outputs[0]
        data = _like(np.broadcast_to((normal - shift) / scale, normal.shape).copy(), normal)
        if np.any(shift) and np.isfinite(data).all():
            return data
    return normal


def _applied_by(node: ir.Node, x: ir.Value, rank: int) -> _ScaleAndShift | None:
    """What the node does to `x`, if that is to scale and shift it by constants."""
    if is_op(node, *_PASSING_OPS):
        return _ScaleAndShift()
    operands = [constant(value) for value in node.inputs if value is not x]
    others = [each.astype(np.float64) for each in operands if is_float(each)]
    if not others or len(others) < len(operands):
        return None
    if is_op(node, "BatchNormalization"):
        mean, variance = (each.reshape(-1, *[1] * (rank - 2)) for each in others[2:])
        return _ScaleAndShift(variance**-0.5, -mean * variance**-0.5)
    other = others[0]
    is_first = node.inputs[0] is x
    if is_op(node, "Add"):
        return _ScaleAndShift(shift=other)
    if is_op(node, "Mul"):
        return _ScaleAndShift(scale=other)
    if is_op(node, "Sub"):
        return _ScaleAndShift(shift=-other) if is_first else _ScaleAndShift(-1.0, other)
    if is_op(node, "Div") and is_first:
        return _ScaleAndShift(scale=1 / other)
    return None


def check_inputs(graph: ir.Graph, inputs: Feeds) -> None:
    """Raise unless the inputs that a user gave are all of the graph's, and fit them."""
    values = {str(value.name): value for value in graph.inputs}
    for name, data in inputs.items():
        if name not in values:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, values)}")
        value = values[name]
        if not isinstance(value.type, ir.TensorType) or value.type.dtype == ir.DataType.STRING:
            continue
        dtype = value.type.dtype.numpy()
        shape = np.shape(data)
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
