"""Builds one kernel's formula from the nodes that are fused into it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from ....dtypes import DType
from ....graph import constant, producer
from ....targets import Cpu
from ...terms import Term
from ..values import shape_of, widened, working_type
from ..view import View
from .fixed_point import without_floats

Translation = Callable[["Formula", ir.Node], Term]
# By op type. Filled by pointwise.py and reductions.py.
TRANSLATIONS: dict[str, Translation] = {}


def translates(*op_types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return register


class Tensors(Protocol):
    """Where a formula finds the values that it does not compute."""

    def view(self, value: ir.Value) -> View: ...

    def reshape(self, view: View, shape: Sequence[int]) -> View: ...

    def is_inlined(self, node: ir.Node) -> bool:
        """Whether each reader computes this node again, in place of loading its result."""


class Unplaced:
    """Tensors before their layouts are known, for finding out whether a node can be translated."""

    def view(self, value: ir.Value) -> View:
        return View.dense(value, shape_of(value))

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return View.dense(view.buffer, shape)

    def is_inlined(self, node: ir.Node) -> bool:
        return False


class Formula:
    """Turns nodes into a term, and collects the views that the term loads.

    Those operands broadcast against each other, as in NumPy.
    """

    def __init__(self, tensors: Tensors, *, rounded: bool = False, first: int = 0) -> None:
        self.tensors = tensors
        # After a long sum the last bit means nothing, so a division may become a product.
        self.rounded = rounded
        self.first = first  # the position of its first operand
        self.views: list[View] = []
        self.terms: dict[ir.Value, Term] = {}
        self.unrounded: dict[Term, tuple[Term, Term]] = {}  # a quantized term's float, and zero

    def load(self, view: View, offset: Term | None = None) -> Term:
        if view not in self.views:
            self.views.append(view)
        return Term.operand(self.first + self.views.index(view), widened(view.dtype), offset)

    def array(self, data: np.ndarray) -> Term:
        if data.size == 1:
            return Term.of(data.item(), DType.of(data.dtype))
        return self.load(View.constant(data))

    def term(self, value: ir.Value | None, shape: Sequence[int] | None = None) -> Term:
        """A value's term. `shape` says how it lines up with others, if broadcasting does not."""
        assert value is not None
        if value in self.terms and shape is None:
            return self.terms[value]
        data = constant(value)
        if data is not None and data.size == 1:
            return Term.of(data.item(), working_type(value))
        source = value.producer()
        if source and self.tensors.is_inlined(source) and shape is None:
            return self.translate([source])
        view = self.tensors.view(value)
        return self.load(view if shape is None else self.tensors.reshape(view, shape))

    def along(self, value: ir.Value | None, axis: int, rank: int) -> Term:
        """A vector or scalar that runs along one axis."""
        return self.term(value, [math.prod(shape_of(value)), *[1] * (rank - 1 - axis % rank)])

    def translate(self, nodes: Iterable[ir.Node], result: Term | None = None) -> Term:
        """The term of the last node, or `result` if there is none."""
        for node in nodes:
            result = self.terms[node.outputs[0]] = TRANSLATIONS[node.op_type](self, node)
        assert result is not None
        return result

    def after(self, anchor: ir.Node, raw: Term, nodes: Iterable[ir.Node]) -> Term:
        """The term of the last of `nodes`, given that of the `anchor` which they follow."""
        self.terms[anchor.outputs[0]] = raw
        return self.translate(nodes, raw)

    def of_variable(self, value: ir.Value | None, variable: ir.Value) -> Term:
        """`value`, which is `variable` or dequantizes it, as a formula of one variable."""
        self.terms[variable] = result = Term.result(working_type(variable))
        source = producer(value, "DequantizeLinear")
        return result if value is variable or source is None else self.translate([source])

    def for_vectors(
        self, cpu: Cpu, term: Term, *, largest_total: float = math.inf, addends: int = 1
    ) -> Term:
        """The term in a form that the processor can vectorize. This may replace the views."""
        if not cpu.isa.float_vectors:
            term, views = without_floats(term, self.views, largest_total, addends)
            self.views = list(views)
        return term
