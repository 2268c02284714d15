"""Divisions that give whole numbers, their remainders, and operators on bits."""

import onnx_ir as ir

from ....graph import require
from ...operator_names import BITWISE, LOGICAL
from ..call import HostCall, lifts


def _truncated(c: HostCall, x: ir.Value) -> ir.Value:
    return c.op("Where", c.op("Less", x, c.scalar(0)), c.op("Ceil", x), c.op("Floor", x))


@lifts("trunc")
def _trunc(c: HostCall) -> ir.Value:
    c.needs("float")
    return _truncated(c, c.x)


@lifts("trunc_divide")
def _trunc_divide(c: HostCall) -> ir.Value:
    c.needs("float32", "float64", "int", "uint")
    quotient = c.op("Div", *c.tensors(2))
    return _truncated(c, quotient) if c.dtype.startswith("float") else quotient


@lifts("floor_divide")
def _floor_divide(c: HostCall) -> ir.Value:
    c.needs("float32", "float64", "int", "uint")
    x, y = c.tensors(2)
    quotient = c.op("Div", x, y)
    if c.dtype.startswith("float"):
        return c.op("Floor", quotient)
    if c.dtype.startswith("uint"):
        return quotient
    # Div rounds toward zero, which is one too high wherever its remainder is not the floor's.
    is_floor = c.op("Equal", c.op("Sub", x, c.op("Mul", quotient, y)), c.op("Mod", x, y))
    return c.op("Sub", quotient, c.cast(c.op("Not", is_floor), c.dtype))


@lifts("floor_mod")
def _floor_mod(c: HostCall) -> ir.Value:
    if not c.dtype.startswith("float"):
        c.needs("int", "uint")
        return c.op("Mod", *c.tensors(2))
    x, y = c.tensors(2)
    return c.op("Sub", x, c.op("Mul", _floor_divide(c), y))


@lifts("mod", "trunc_mod")
def _mod(c: HostCall) -> ir.Value:
    c.needs("int", "uint", *(["float"] if c.name == "mod" else []))
    return c.op("Mod", *c.tensors(2), fmod=1)


@lifts(*BITWISE)
def _bitwise(c: HostCall) -> ir.Value:
    c.needs("int", "uint", "bool")
    op_type = (
        LOGICAL[c.name.replace("bitwise", "logical")] if c.dtype == "bool" else BITWISE[c.name]
    )
    return c.op(op_type, *c.tensors(len(c.args)))


@lifts("left_shift", "right_shift")
def _shift(c: HostCall) -> ir.Value:
    """ONNX shifts only unsigned numbers. The hosts leave a count beyond the width undefined."""
    c.needs("int", "uint")
    x, count = c.tensors(2)
    require(count.dtype == x.dtype, "mixed dtypes")
    unsigned = "u" + c.dtype.removeprefix("u")

    def shifted(bits: ir.Value) -> ir.Value:
        direction = c.name.removesuffix("_shift").upper()
        y = c.op("BitShift", c.cast(bits, unsigned), c.cast(count, unsigned), direction=direction)
        return y if c.dtype == unsigned else c.cast(y, c.dtype)

    if c.name == "left_shift" or c.dtype == unsigned:
        return shifted(x)
    # A negative number is inverted before and after, so that ones come in from the left.
    signs = c.op("Neg", c.cast(c.op("Less", x, c.scalar(0)), c.dtype))
    return c.op("BitwiseXor", shifted(c.op("BitwiseXor", x, signs)), signs)
