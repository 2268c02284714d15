"""Static tensors of a graph with NumPy's manners, for rules that spell one op out as several.

    @spells_out("Softsign")
    def softsign(node: ir.Node, x: Array) -> Array:
        return x / (x.op("Abs") + 1)

Each operation drafts a node of opset 18 or later, or is computed at once if its operands are
small constants.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from .editor import Editor
from .evaluate import evaluate
from .limits import MOST_ELEMENTS
from .query import (
    INTERNAL_DOMAIN,
    ORIGINAL,
    constant,
    dtype_of,
    is_constant,
    is_read,
    original_of,
    static_shape,
)
from .rules import Declined, Rule, require, rule

# A Python number takes the type of the array that it meets. A NumPy one keeps its own.
Addend: TypeAlias = "Array | np.ndarray | np.generic | float"
Axes = int | Sequence[int]

# Elements that a result may have beyond its operands', and still be stored as a constant.
_FOLDING_GROWTH = 1 << 16
_NARROW_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _ints(values: npt.ArrayLike) -> np.ndarray:
    return np.array(values, np.int64).reshape(-1)


@dataclass(frozen=True, eq=False)
class Array:
    """A value whose shape and type are known, and the editor that drafts its readers."""

    edit: Editor
    value: ir.Value

    __array_ufunc__ = None  # so that `ndarray + Array` comes here

    @property
    def shape(self) -> tuple[int, ...]:
        shape = static_shape(self.value)
        if shape is None:
            raise Declined("a shape is not static")
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(dtype_of(self.value))

    @property
    def is_float(self) -> bool:
        return bool(self.value.dtype and self.value.dtype.is_floating_point())

    @property
    def data(self) -> np.ndarray | None:
        """Its contents, if it is a constant."""
        return constant(self.value)

    def fixed(self, what: str) -> np.ndarray:
        """Its contents. Declines unless it is a constant."""
        data = self.data
        if data is None:
            raise Declined(f"its {what} is not constant")
        return data

    # Drafting

    def like(self, other: Addend) -> "Array":
        """`other` as an array of the same graph."""
        if isinstance(other, Array):
            return other
        dtype = other.dtype if isinstance(other, np.ndarray | np.generic) else self.dtype
        return Array(self.edit, self.edit.constant(np.asarray(other, dtype)))

    def op(self, op_type: str, *others: "Addend | None", **attributes: object) -> "Array":
        """A standard op whose first input is this array."""
        inputs = [self, *(None if each is None else self.like(each) for each in others)]
        values = _values(inputs)
        node = self.edit.node(op_type, values, attributes)
        result = Array(self.edit, node.outputs[0])
        require(result.size <= MOST_ELEMENTS, "a step of it would have over 2^31 elements")
        given = sum(each.size for each in inputs if each)
        if all(map(is_constant, filter(None, values))) and result.size <= given + _FOLDING_GROWTH:
            folded = evaluate(node, self.edit.opset)
            return result if folded is None else self.like(folded[0])
        return result

    def internal(
        self,
        op_type: str,
        *others: "Array | None",
        shape: Sequence[int],
        dtype: npt.DTypeLike | None = None,
        **attributes: object,
    ) -> "Array":
        """An op that only kernel selection knows, so its result must be described."""
        require(math.prod(shape) <= MOST_ELEMENTS, "a step of it would have over 2^31 elements")
        inputs = _values([self, *others])
        (result,) = self.edit.node(op_type, inputs, attributes, domain=INTERNAL_DOMAIN).outputs
        result.shape = ir.Shape(shape)
        result.dtype = ir.DataType.from_numpy(self.dtype if dtype is None else np.dtype(dtype))
        return Array(self.edit, result)

    def positions(self, count: int, trailing: int = 0, dtype: npt.DTypeLike = np.int32) -> "Array":
        """0 to count − 1, on an axis that has so many after it."""
        return self.like(np.arange(count, dtype=dtype).reshape(count, *[1] * trailing))

    # Arithmetic

    def __add__(self, other: Addend) -> "Array":
        return self.op("Add", other)

    def __sub__(self, other: Addend) -> "Array":
        return self.op("Sub", other)

    def __rsub__(self, other: Addend) -> "Array":
        return self.like(other) - self

    def __mul__(self, other: Addend) -> "Array":
        return self.op("Mul", other)

    def __truediv__(self, other: Addend) -> "Array":
        return self.op("Div", other)

    def __rtruediv__(self, other: Addend) -> "Array":
        return self.like(other) / self

    def __neg__(self) -> "Array":
        return self.op("Neg")

    def __matmul__(self, other: Addend) -> "Array":
        return self.op("MatMul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Addend) -> "Array":
        return self.op("Less", other)

    def __le__(self, other: Addend) -> "Array":
        return self.op("LessOrEqual", other)

    def __gt__(self, other: Addend) -> "Array":
        return self.op("Greater", other)

    def __ge__(self, other: Addend) -> "Array":
        return self.op("GreaterOrEqual", other)

    def equals(self, other: Addend) -> "Array":
        return self.op("Equal", other)

    def __and__(self, other: Addend) -> "Array":
        return self.op("And", other)

    def __or__(self, other: Addend) -> "Array":
        return self.op("Or", other)

    def __invert__(self) -> "Array":
        return self.op("Not")

    def where(self, condition: Addend, otherwise: Addend) -> "Array":
        """This array where the condition holds."""
        return self.like(condition).op("Where", self, self.like(otherwise))

    def clip(self, low: Addend, high: Addend) -> "Array":
        return self.op("Max", low).op("Min", high)

    def cast(self, dtype: npt.DTypeLike) -> "Array":
        wanted = np.dtype(dtype)
        if wanted == self.dtype:
            return self
        return self.op("Cast", to=int(ir.DataType.from_numpy(wanted)))

    def wide(self) -> "Array":
        """A 16-bit float as float32, and any other type as it is."""
        return self.cast(np.float32) if self.value.dtype in _NARROW_FLOATS else self

    def reduce(self, op_type: str, axes: Axes, keep: bool = False) -> "Array":
        """One of the Reduce ops. With no axes it does nothing."""
        listed = _ints(axes)
        return self.op(op_type, listed, keepdims=int(keep)) if listed.size else self

    def sum(self, axes: Axes, keep: bool = False) -> "Array":
        return self.reduce("ReduceSum", axes, keep)

    # Movement

    def reshape(self, *shape: int) -> "Array":
        sizes = [self.size // -math.prod(shape) if size == -1 else size for size in shape]
        return self if tuple(sizes) == self.shape else self.op("Reshape", _ints(sizes), allowzero=1)

    def transpose(self, *perm: int) -> "Array":
        order = [axis % self.rank for axis in perm]
        return self if order == sorted(order) else self.op("Transpose", perm=order)

    def move(self, source: int, target: int) -> "Array":
        """The array with one axis in another place."""
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(target % self.rank, source)
        return self.transpose(*order)

    def expand(self, *shape: int) -> "Array":
        return self if shape == self.shape else self.op("Expand", _ints(shape))

    def part(self, axis: int, start: int, stop: int, step: int = 1) -> "Array":
        """The elements from `start` and before `stop`, along one axis."""
        if range(start, stop, step) == range(self.shape[axis]):
            return self
        return self.op("Slice", *map(_ints, (start, stop, axis, step)))

    def flip(self, axis: int) -> "Array":
        return self.part(axis, -1, -1 - self.shape[axis], -1)

    def unstack(self, axis: int) -> list["Array"]:
        """Each element of an axis, as an array without that axis."""
        return [self.take(np.int64(index), axis) for index in range(self.shape[axis])]

    def take(self, indices: Addend, axis: int) -> "Array":
        return self.op("Gather", indices, axis=axis)

    def pad(self, widths: Mapping[int, tuple[int, int]], fill: Addend = 0) -> "Array":
        """The array with so much added before and after some axes. A negative width crops."""
        pads = np.zeros((2, self.rank), np.int64)
        for axis, pair in widths.items():
            pads[:, axis] = pair
        return self.op("Pad", pads.ravel(), fill) if pads.any() else self


def _values(arrays: Sequence[Array | None]) -> list[ir.Value | None]:
    return [None if each is None else each.value for each in arrays]


def concat(parts: Sequence[Array], axis: int) -> Array:
    first, *rest = parts
    return first.op("Concat", *rest, axis=axis) if rest else first


def stack(parts: Sequence[Array], axis: int) -> Array:
    """Arrays of one shape, along a new axis."""
    return concat([part.op("Unsqueeze", _ints(axis)) for part in parts], axis)


def operands(node: ir.Node, edit: Editor) -> list[Array | None] | None:
    """The node's inputs, with None for one that is left out. None unless all are static."""
    given = [value for value in node.inputs if value is not None]
    if any(static_shape(value) is None or dtype_of(value) is None for value in given):
        return None
    return [None if value is None else Array(edit, value) for value in node.inputs]


# A node's result or results, or None to leave it as it is. One that nothing reads may be None.
Spelling = Array | Sequence[Array | None] | None


def spells_out(*op_types: str) -> Callable[[Callable[..., Spelling]], Rule]:
    """Make a rule of a function from a static node and its operands to its results.

    Each result is given its output's type, where that is known. The function may take an `edit`
    by keyword, as one for an op with no inputs must.
    """

    def wrap(function: Callable[..., Spelling]) -> Rule:
        takes_editor = "edit" in inspect.signature(function).parameters

        @wraps(function)
        def apply(node: ir.Node, edit: Editor, **options: object) -> None:
            arrays = operands(node, edit)
            if not any(map(is_read, node.outputs)):
                edit.replace(node)
                return
            if arrays is None:
                return
            node.meta[ORIGINAL] = original_of(node)
            spelt = function(node, *arrays, **options, **({"edit": edit} if takes_editor else {}))
            if spelt is not None:
                results = [spelt] if isinstance(spelt, Array) else spelt
                edit.replace(node, *map(_in_place_of, node.outputs, results))

        return rule(*op_types)(apply)

    return wrap


def _in_place_of(output: ir.Value, result: Array | None) -> ir.Value | None:
    if result is None or not is_read(output):
        return None
    dtype, shape = dtype_of(output), static_shape(output)
    fits = shape in (None, result.shape)
    require(fits, f"it gives the shape {list(result.shape)}, and ONNX infers {output.shape}")
    return (result if dtype is None else result.cast(dtype)).value
