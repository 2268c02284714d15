"""Which axis of each input holds the batch."""

from collections.abc import Mapping

import onnx_ir as ir

from tvm_ext.errors import TvmExtError, suggest
from tvm_ext.graph import is_op

from .follow import Unbatchable, follow
from .lanes import NAMES_ITS_BATCH
from .sizes import Shape, read_shape


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that have no default."""
    return [value for value in graph.inputs if value.const_value is None]


def batch_axes(
    graph: ir.Graph, given: Mapping[str, int | None], batch: int | str | None
) -> dict[ir.Value, int]:
    """The batch axis of each input that has one. A dynamic axis counts as one of size 1."""
    inputs = {str(value.name): value for value in fed_inputs(graph)}
    axes = {}
    for name, axis in given.items():
        if name not in inputs:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, inputs)}")
        if axis is not None:
            rank = len(_shape(inputs[name]))
            if not -rank <= axis < rank:
                raise TvmExtError(f"{_describe(inputs[name])} has no axis {axis}.")
            axes[inputs[name]] = axis % rank

    # An input whose axis is clear gives the size, which may then settle the others.
    choices = {v: _plausible(graph, v, batch) for name, v in inputs.items() if name not in given}
    clear = [(value, found[0]) for value, found in choices.items() if len(found) == 1]
    size = next((_size(value, axis) for value, axis in (*axes.items(), *clear)), None)
    for value, found in choices.items():
        shape = _shape(value)
        possible = [a for a in range(len(shape)) if size in (None, _size(value, a))]
        fitting = [axis for axis in found if axis in possible]
        if len(fitting) == 1:
            axes[value] = fitting[0]
        elif possible and (fitting or size is not None or len(inputs) == 1):
            raise _ask(graph, value, fitting)
    if not axes:
        raise TvmExtError(
            "No input has an axis that can hold a batch. Name one with --axis NAME:AXIS."
        )
    sizes = {_size(value, axis) for value, axis in axes.items()}
    if len(sizes) > 1 or 0 in sizes:
        listed = ", ".join(f"axis {axis} of {_describe(value)}" for value, axis in axes.items())
        raise TvmExtError(f"The batch axes need one size above 0: {listed}. Correct --axis.")
    return axes


def _plausible(graph: ir.Graph, value: ir.Value, batch: int | str | None) -> list[int]:
    shape = _shape(value)
    names = ["" if isinstance(size, int) else size.name for size in shape]
    declared = [a for a, name in enumerate(names) if name == batch or "batch" in name.lower()]
    if len(declared) == 1:
        return declared

    # An op that acts along an axis of size 1 mixes nothing, so that axis could still be the batch.
    untouched = []
    touched = []
    doubtful = []
    for axis in range(len(shape)):
        try:
            trail = follow(graph, {value: axis}, _size(value, axis))
            untouched.append(axis)
            readers = (node for each in trail.places for node in each.consumers())
            if axis and names[axis] and not any(is_op(n, *NAMES_ITS_BATCH) for n in readers):
                doubtful.append(axis)
        except Unbatchable as failure:
            if _size(value, axis) == 1 and not _off_its_axis(failure):
                touched.append(axis)
    ones = [a for a in untouched if shape[a] == 1] or [a for a in touched if shape[a] == 1]
    others = [a for a in untouched if shape[a] != 1]
    if ones == [0] or (others[:1] == [0] and shape[0] == batch and not set(ones) & set(untouched)):
        return [0]
    if not ones and others[:1] == [0] and names[0] and not any(names[a] for a in others[1:]):
        return [0]
    found = sorted(ones + others) or [axis for axis in touched if axis == 0]
    # A dynamic inner axis is most often a length, whose trail merely ended early.
    return [] if found == doubtful else found


def _off_its_axis(failure: Unbatchable) -> bool:
    return failure.node.op_type in NAMES_ITS_BATCH and failure.mixes


def _shape(value: ir.Value) -> Shape:
    shape = read_shape(value)
    if shape is None:
        raise TvmExtError(f"Input {value.name!r} has no shape. Give it one with --shape.")
    return shape


def _size(value: ir.Value, axis: int) -> int:
    size = _shape(value)[axis]
    return size if isinstance(size, int) else 1


def _describe(value: ir.Value) -> str:
    return f"input {value.name!r} {value.shape}"


def _ask(graph: ir.Graph, value: ir.Value, fitting: list[int]) -> TvmExtError:
    shape = _shape(value)
    obstacle = ""
    # Only an example for the message: a size of 1 if one fits, else the first axis.
    likely = min(fitting or [0], key=lambda axis: shape[axis] != 1)
    if fitting:
        finding = f"Axes {' and '.join(map(str, fitting))} of {_describe(value)} could each hold"
    else:
        finding = f"No axis of {_describe(value)} clearly holds"
        try:
            follow(graph, {value: likely}, _size(value, likely))
        except Unbatchable as failure:
            obstacle = f" On axis {likely}: {failure}"
    return TvmExtError(
        f"{finding} the batch.{obstacle} Name it, like --axis {value.name}:{likely}, "
        f"or give --axis {value.name}:none if all samples share this input."
    )
