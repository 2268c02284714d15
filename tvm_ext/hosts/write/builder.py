"""Makes a host's expressions, for the functions that write ONNX ops."""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import Declined, constant, dtype_of, rank_of, require, static_shape
from ...graph.query import operand, optional_operand
from ...system.installed import tvm
from ..lift.nests import Expr


class ExprBuilder(ABC):
    """Spells expressions in Relay or Relax, and knows the one that stands for each value."""

    is_relay: bool
    Tuple: type[Expr]
    TupleGetItem: type[Expr]

    def __init__(self, natives: dict[ir.Value, Expr]) -> None:
        self.natives: MutableMapping[ir.Value, Expr] = ChainMap({}, natives)
        self.span: tvm.ir.Span | None = None  # of the node being written

    @abstractmethod
    def constant(self, data: np.ndarray) -> Expr: ...

    @abstractmethod
    def op(self, name: str, *args: object, **attributes: object) -> Expr:
        """Call an operator by its Relay name."""

    def item(self, native: Expr, index: int) -> Expr:
        """A field of a tuple."""
        return self.TupleGetItem(native, index, self.span)

    def native(self, value: ir.Value | None) -> Expr:
        """The expression that stands for a value, or None for an input that is left out."""
        if value is None:
            return None
        if value not in self.natives:
            self.natives[value] = self.constant(np.asarray(constant(value)))
        return self.natives[value]

    def x(self, node: ir.Node) -> Expr:
        """The node's first input."""
        return self.native(node.inputs[0])

    def scalar(self, node: ir.Node, number: float) -> Expr:
        """A number in the dtype of the node's first input."""
        return self.constant(np.array(number, dtype_of(node.inputs[0])))

    def weight(self, value: ir.Value) -> Expr:
        """The weight of a new layer. With `apart`, it keeps CSE from undoing a deliberate copy."""
        return self.native(value)

    def apart(self, layer: ir.Node) -> dict[str, str]:
        """Attributes that change nothing, but tell a new layer from one with the same operands."""
        return {}


# Gives the node's result, or a list of them. If it declines, the host's importer takes the node.
Write = Callable[[ExprBuilder, ir.Node], Expr | list[Expr]]

WRITES: dict[str, Write] = {}


def writes(*op_types: str) -> Callable[[Write], Write]:
    """Register a function that spells these ONNX ops in either host."""

    def register(function: Write) -> Write:
        WRITES.update(dict.fromkeys(op_types, function))
        return function

    return register


def fixed_input(node: ir.Node, index: int, default: object = None) -> Any:
    """An input that the host takes as an attribute: a number or a list. Declines if it varies."""
    value = optional_operand(node, index)
    data = constant(value)
    require(value is None or data is not None, "the input is not constant")
    return default if data is None else data.tolist()


def fixed_integer(node: ir.Node, index: int, default: int = 0) -> int:
    """The same for one integer, which may come as a vector of one."""
    return int(np.ravel(fixed_input(node, index, default))[0])


def input_rank(node: ir.Node) -> int:
    """The rank of the first input. Declines if it is unknown."""
    count = rank_of(operand(node, 0))
    require(count is not None, "the rank is unknown")
    return count or 0


def sizes(value: ir.Value | None) -> list[int]:
    """The value's shape. Declines unless it is static and not empty."""
    shape = static_shape(value)
    require(shape is not None and 0 not in shape, "the shape is not static")
    return list(shape or ())


def size_along(value: ir.Value | None, axis: int) -> int:
    """The size of one axis. Declines unless it is static, whatever the others are."""
    size = value.shape[axis] if value is not None and value.shape else None
    if not isinstance(size, int):
        raise Declined("the size is not static")
    return size
