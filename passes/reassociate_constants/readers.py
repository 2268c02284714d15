"""What the nodes after a rewrite make of the roundings that it moves."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import attribute, dtype_of, is_op, require
from tvm_ext.graph.ops import Trait, has_trait, is_steep_at_zero, ops_with

from .affine import is_float, maybe_step, require_small_mean
from .movement import is_movement

# Sign jumps only at zero, which makes it a pole.
_EXACT_READERS = ops_with(Trait.ROUNDS | Trait.POINTWISE) - {"Sign"} | {"Equal", "Mod"}
# Ops that hand on an error in their input at about the size that it has.
_PASSING_OPS = (
    *("Add", "Sub", "Sum", "Mul", "Relu", "LeakyRelu", "Abs", "Clip", "Max", "Min"),
    *("Identity", "Cast", "Concat", "Slice", "Split", "Gather", "ReduceMean", "ReduceSum"),
)
_MOST_READERS = 16


def require_tolerant_readers(value: ir.Value, moved: float = 0) -> None:
    """Decline if what follows `value` would magnify the new roundings.

    Reassociating moves the last bit, and some readers turn that into a whole unit. Where it has
    moved an addend of size `moved`, a value near zero is off by the last bit of that addend.
    """
    dtype = dtype_of(value)
    if dtype is None or not is_float(dtype):
        return
    for reader in value.consumers():
        truncates = is_op(reader, "Cast") and ir.DataType(attribute(reader, "to")).is_integer()
        require(
            not truncates and not is_op(reader, *_EXACT_READERS),
            f"the {reader.op_type} that follows is sensitive to the last bit",
        )
    if moved:
        require_no_pole(value)
        require_small_mean(moved * max(gain for _, gain in _values_ahead(value)), dtype)


def require_no_pole(value: ir.Value) -> None:
    """Decline if the value reaches a pointwise op whose slope has no bound near zero."""
    for each, _ in _values_ahead(value):
        for reader, index in each.uses():
            has_pole = has_trait(reader, Trait.POINTWISE) and is_steep_at_zero(reader, index)
            require(
                not has_pole,
                f"the {reader.op_type} that follows needs every digit of a value near zero",
            )


def _values_ahead(value: ir.Value) -> Iterator[tuple[ir.Value, float]]:
    """The nearest values that an error in `value` reaches, and how much it has grown by then."""
    found = [(value, 1.0)]
    for each, gain in found:
        yield each, gain
        for reader in each.consumers():
            if len(found) > _MOST_READERS:
                break
            step = maybe_step(reader)
            if step is not None and step.affine.scale is not None:
                found.append((reader.outputs[0], gain * float(np.abs(step.affine.scale).max())))
            elif step is not None or is_movement(reader) or is_op(reader, *_PASSING_OPS):
                found += [(output, gain) for output in reader.outputs]
