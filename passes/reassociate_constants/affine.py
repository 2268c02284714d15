"""x·scale + shift: reading it from a node, composing it safely, and writing it back."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Declined, Editor, attribute, constant, dtype_of, is_op, require
from tvm_ext.graph.ops import epsilon_of
from tvm_ext.graph.query import is_constant, operand

STEP_OPS = ("Add", "Sub", "Mul", "Div", "Neg", "BatchNormalization")
_LARGEST_REMEMBERED = 4096
# How many times larger than its result an addend may be. Its last bit is then 1e-4 of the result.
_LARGEST_MEAN = 1024
# The largest addend that may move past a sum, whose terms can be of any size.
LARGEST_OFFSET = 16


class FloatLimits(NamedTuple):
    """The range of a floating-point type."""

    largest: float
    smallest: float  # with a full mantissa
    # Adding more than this to a value near 1 costs it half of its digits.
    large_addend: float


@cache
def precision(dtype: np.dtype) -> FloatLimits:
    if dtype.name == "bfloat16":
        return FloatLimits(3.38e38, 2.0**-126, 2.0**3.5)
    info = np.finfo(dtype)
    return FloatLimits(float(info.max), float(info.tiny), 2.0 ** (info.nmant / 2))


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def is_half(dtype: np.dtype) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


def require_fits(data: np.ndarray, dtype: np.dtype) -> None:
    """Decline unless `dtype` can hold these numbers."""
    limits = precision(dtype)
    sizes = np.abs(data)
    top = sizes.max(initial=0)
    if not top <= limits.largest:
        raise Declined(f"a merged constant overflows {dtype}")
    # Trained float32 models have dead channels near 1e-40, which nothing can miss.
    weakest = sizes.min(where=sizes > 0, initial=1) if is_half(dtype) else top or 1
    if weakest < limits.smallest:
        raise Declined(f"a merged constant underflows {dtype}")


def largest_of(data: np.ndarray | None) -> float:
    return 0.0 if data is None else float(np.abs(data).max())


def largest_mean(dtype: np.dtype) -> float:
    return min(_LARGEST_MEAN, precision(dtype).large_addend)


def require_small_mean(size: float, dtype: np.dtype) -> None:
    """Decline to move an addend of this size, in units of a result that is taken to be near 1."""
    require(
        size <= largest_mean(dtype),
        "a large addend may cancel against the value, which must happen before scaling",
    )


@dataclass(frozen=True)
class Affine:
    """The map x·scale + shift.

    Floats are held as float64 and rounded once. Integers wrap in their own type, exactly.
    """

    dtype: np.dtype
    scale: np.ndarray | None = None  # broadcasts to x; None for 1
    shift: np.ndarray | None = None  # likewise; None for 0
    # The largest addend that is now rounded in another place, in units of the result.
    moved: float = 0

    @property
    def negates(self) -> bool:
        return self.scale is not None and _is_all(self.scale, -1)

    @property
    def cost(self) -> int:
        """The ops that `emit` writes."""
        if self.scale is None and self.shift is None:
            return 0
        return 1 if self.scale is None or self.shift is None or self.negates else 2

    @property
    def size(self) -> int:
        """The elements of the larger constant."""
        return max(1 if data is None else data.size for data in (self.scale, self.shift))

    def trimmed(self) -> "Affine":
        scale = None if self.scale is None or _is_all(self.scale, 1) else self.scale
        shift = None if self.shift is None or _is_all(self.shift, 0) else self.shift
        return Affine(self.dtype, scale, shift, self.moved)

    def then(self, after: "Affine") -> "Affine":
        """This map followed by `after`."""
        with np.errstate(all="ignore"):
            scale = _combine(np.multiply, self.scale, after.scale)
            carried = None if self.shift is None else _combine(np.multiply, self.shift, after.scale)
            shift = _combine(np.add, carried, after.shift)
        if not is_float(self.dtype):
            return Affine(self.dtype, scale, shift).trimmed()
        if scale is not None and scale is not self.scale:
            require_fits(scale, self.dtype)
        if shift is not None and shift is not self.shift:
            require_fits(shift, self.dtype)
        moved = self.moved if after.scale is None else self.moved * largest_of(after.scale)
        if carried is not None and shift is not None:
            moved = max(moved, self._moved_by(after, carried, shift))
            require_small_mean(moved, self.dtype)
        return Affine(self.dtype, scale, shift, moved).trimmed()

    def _moved_by(self, after: "Affine", carried: np.ndarray, shift: np.ndarray) -> float:
        """The size of the addend that is rounded anew when `carried` becomes part of `shift`."""
        large = np.abs(carried) > precision(self.dtype).large_addend
        require(
            not (large & (np.abs(shift) <= np.abs(carried) / 2)).any(),
            "large constants cancel, so the first may be there to round the value",
        )
        if after.scale is None or after.negates:
            rounded = shift.astype(self.dtype).astype(np.float64)
            if after.shift is None or (rounded - carried == after.shift).all():
                return 0
        # Where the value cancels the first addend, the second is all that is left: (1 − p) + 1e-8.
        require(
            not 0 < largest_of(after.shift) * largest_mean(self.dtype) < largest_of(carried),
            "a small addend would be absorbed by a large one",
        )
        return largest_of(carried)

    def emit(self, x: ir.Value, edit: Editor) -> ir.Value:
        shift = None if self.shift is None else self.shift.astype(self.dtype)
        if self.negates:
            return edit.op("Neg", x) if shift is None else edit.op("Sub", shift, x)
        if self.scale is not None:
            x = edit.op("Mul", x, self.scale.astype(self.dtype))
        return x if shift is None else edit.op("Add", x, shift)

    def negated(self) -> "Affine":
        """The map that subtracts what this one, which has no scale, adds."""
        return Affine(self.dtype, None, None if self.shift is None else -self.shift)


def _is_all(data: np.ndarray, number: int) -> bool:
    # The first element nearly always answers, for a tenth of the cost.
    return data.item(0) == number and bool((data == number).all())


def _combine(
    function: np.ufunc, first: np.ndarray | None, second: np.ndarray | None
) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    if first.shape != second.shape:
        size = math.prod(np.broadcast_shapes(first.shape, second.shape))
        require(size <= max(first.size, second.size), "the merged constant would be larger")
    return np.asarray(function(first, second))


class AffineStep(NamedTuple):
    """A node that computes `affine` of `x`, keeping its shape."""

    x: ir.Value
    affine: Affine
    cost: int


def step_of(node: ir.Node | None) -> AffineStep | None:
    """The node as a step, or None. Declines where the node looks like one but is not."""
    if node is None or not is_op(node, *STEP_OPS):
        return None
    # Several rules ask about each node. Any edit of a node's edges gives it a new `inputs`.
    inputs, step = node.meta.get("step", (None, None))
    if inputs is not node.inputs:
        step = _batch_norm(node) if node.op_type == "BatchNormalization" else _arithmetic(node)
        if step is not None and step.affine.size <= _LARGEST_REMEMBERED:
            node.meta["step"] = node.inputs, step
    return step


def _arithmetic(node: ir.Node) -> AffineStep | None:
    x = operand(node, 0)
    other = node.inputs[-1]
    swapped = is_constant(x)
    if swapped:
        x, other = operand(node, -1), x
    dtype = dtype_of(x)
    if dtype is None or is_constant(x) or not (is_float(dtype) or dtype.kind in "iu"):
        return None
    wide = np.dtype(np.float64) if is_float(dtype) else dtype
    if node.op_type == "Neg":
        return AffineStep(x, Affine(dtype, np.array(-1).astype(wide)), 1)
    data = constant(other)
    if data is None or "axis" in node.attributes or not keeps_shape(x, data.shape):
        return None
    data = data.astype(wide)
    require(np.isfinite(data).all(), "a constant is infinite or NaN")
    if node.op_type == "Add":
        affine = Affine(dtype, None, data)
    elif node.op_type == "Mul":
        affine = Affine(dtype, data)
    elif node.op_type == "Sub" and swapped:
        affine = Affine(dtype, np.array(-1).astype(wide), data)
    elif node.op_type == "Sub":
        affine = Affine(dtype, None, np.asarray(-data))
    elif swapped:
        return None
    else:
        require(is_float(dtype) or (data == 1).all(), "integer division truncates")
        require(data.all(), "a divisor is zero")
        affine = Affine(dtype, np.asarray(1 / data).astype(wide))
    return AffineStep(x, affine.trimmed(), 1)


def maybe_step(node: ir.Node | None) -> AffineStep | None:
    try:
        return step_of(node)
    except Declined:
        return None


def _batch_norm(node: ir.Node) -> AffineStep | None:
    x = operand(node, 0)
    dtype = dtype_of(node.inputs[0])
    given = [data for data in map(constant, node.inputs[1:]) if data is not None]
    if dtype is None or x.shape is None or len(x.shape) < 2:
        return None
    if len(given) < len(node.inputs) - 1:
        return None
    if any(each.shape != (x.shape[1],) or not each.size for each in given):
        return None
    training = attribute(node, "training_mode", 0) or any(v.name for v in node.outputs[1:])
    require(not training, "the BatchNormalization is in training mode")
    shape = (-1,) + (1,) * (len(x.shape) - 2)
    gamma, beta, mean, variance = (each.astype(np.float64).reshape(shape) for each in given)
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + epsilon_of(node))
        shift = beta - mean * scale
    require_fits(scale, dtype)
    require_fits(shift, dtype)
    require(
        largest_of(mean * scale) <= precision(dtype).large_addend,
        "a large mean cancels against the value, which must happen before scaling",
    )
    return AffineStep(x, Affine(dtype, scale, shift).trimmed(), 2)


def keeps_shape(x: ir.Value, shape: tuple[int, ...]) -> bool:
    """Whether broadcasting against a constant of this shape leaves x's shape as it is."""
    if not shape:
        return True
    if x.shape is None or len(shape) > len(x.shape):
        return False
    dims = zip(reversed(shape), reversed(x.shape.dims))
    return 0 not in shape and all(size == 1 or size == dim for size, dim in dims)
