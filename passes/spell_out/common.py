"""What the rules of this pass share: how they are declared, and checks of their operands."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise

import onnx_ir as ir

from tvm_ext.graph import Declined, Rule, attribute, require
from tvm_ext.graph.arrays import Array, Spelling, spells_out
from tvm_ext.graph.shapes import INFERENCE_ERRORS

MICROSOFT = "com.microsoft."


def defines(*op_types: str) -> Callable[[Callable[..., Spelling]], Rule]:
    """`spells_out`, for ops that the installed onnx cannot be trusted to check or to infer.

    The shapes of the results overrule the recorded ones.
    """

    def wrap(function: Callable[..., Spelling]) -> Rule:
        signature = inspect.signature(function)

        @wraps(function)
        def spell(node: ir.Node, *operands: Array | None) -> Spelling:
            _require_operands(signature, node, operands)
            try:
                spelt = function(node, *operands)
            except INFERENCE_ERRORS:
                raise Declined("its inputs and attributes do not fit each other") from None
            results = [spelt] if isinstance(spelt, Array) else spelt or []
            for output, result in zip(node.outputs, results):
                if result is not None and _contradicts(output.shape, result.shape):
                    forget_shapes_from(output)
            return spelt

        return spells_out(*op_types)(spell)

    return wrap


def _require_operands(
    signature: inspect.Signature, node: ir.Node, operands: tuple[Array | None, ...]
) -> None:
    try:
        given = signature.bind(node, *operands).arguments
    except TypeError:
        raise Declined(f"it has {len(operands)} inputs") from None
    for name, value in given.items():
        is_optional = signature.parameters[name].annotation is not Array
        require(value is not None or is_optional, f"it has no {name}")


def _contradicts(recorded: ir.Shape | None, shape: tuple[int, ...]) -> bool:
    if recorded is None:
        return False
    differs = (isinstance(old, int) and old != new for old, new in zip(recorded, shape))
    return len(recorded) != len(shape) or any(differs)


def forget_shapes_from(value: ir.Value) -> None:
    """Have the shapes of a value, and of all that follows from it, inferred again."""
    pending = [value]
    seen: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        value.shape = None
        readers = set(value.consumers()) - seen
        seen |= readers
        pending += [output for reader in readers for output in reader.outputs]


def require_defaults(node: ir.Node, **defaults: object) -> None:
    """Decline a node that sets one of these attributes to anything else."""
    for name, default in defaults.items():
        value = attribute(node, name, default)
        require(value == default, f"it has {name}={value!r}")


def plus(x: Array, addend: Array | None) -> Array:
    """The sum in the type of x, if there is an addend."""
    return x if addend is None else x + addend.cast(x.dtype)


def parts(x: Array, widths: Sequence[int], axis: int = -1) -> list[Array]:
    """Consecutive parts that make up an axis."""
    adds_up = x.rank and x.shape[axis] == sum(widths) and min(widths, default=0) >= 0
    require(adds_up, f"the shape {list(x.shape)} does not split into {list(widths)}")
    return [x.part(axis, start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def rows_at(table: Array, indices: Array) -> Array:
    """Rows of a table. A negative index is out of range, where Gather would count from the end."""
    return table.take(indices.where(indices >= 0, table.shape[0]), axis=0)


def checked_below(indices: Array, count: int) -> Array:
    """The indices themselves, read from a table so that one out of range is an error."""
    return rows_at(indices.positions(count), indices)
