"""Builds one kernel's formula from the nodes that are fused into it."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from ...graph import constant, producer
from ..epilogue import Epilogue
from ..terms import LOAD, RESULT, Term
from .fixed_point import without_floats
from .lowering import Call, Lowering, constant_view, shape_of, working_type
from .view import View

Translation = Callable[["Formula", ir.Node], Term]
# By op type. Filled by pointwise.py and reductions.py.
TRANSLATIONS: dict[str, Translation] = {}


def translates(*op_types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(op_types, translation))
        return translation

    return register


class Formula:
    """Operands are views that broadcast against each other, as in NumPy.

    With no lowering it is a dry run, which shows whether a node can be translated.
    """

    def __init__(self, lowering: Lowering | None, rounded: bool = False, first: int = 0) -> None:
        self.lowering = lowering
        # After a long sum the last bit means nothing, so a division may become a product.
        self.rounded = rounded
        self.first = first  # the position of its first operand
        self.views: list[View] = []
        self.terms: dict[ir.Value, Term] = {}
        self.unrounded: dict[Term, tuple[Term, Term]] = {}  # a quantized term's float, and zero

    def load(self, view: View, offset: Term | None = None) -> Term:
        if view not in self.views:
            self.views.append(view)
        dtype = "float32" if view.dtype == "float16" else view.dtype
        return Term(LOAD, [offset] if offset else [], dtype, self.first + self.views.index(view))

    def array(self, data: np.ndarray) -> Term:
        if data.size == 1:
            return Term.of(data.item(), data.dtype.name)
        return self.load(constant_view(data))

    def term(self, value: ir.Value | None, shape: Sequence[int] | None = None) -> Term:
        """`shape` says how the value lines up with the others, if broadcasting does not."""
        assert value is not None
        if value in self.terms and shape is None:
            return self.terms[value]
        data = constant(value)
        if data is not None and data.size == 1:
            return Term.of(data.item(), working_type(value))
        if self.lowering is None:
            return Term(LOAD, (), working_type(value), value.name)
        source = producer(value, "DequantizeLinear")
        if source and source in self.lowering.inlined and shape is None:
            return self.translate([source])
        view = self.lowering.view(value)
        return self.load(view if shape is None else self.lowering.reshape(view, shape))

    def along(self, value: ir.Value | None, axis: int, rank: int) -> Term:
        """A vector or scalar that runs along one axis."""
        return self.term(value, [int(np.prod(shape_of(value))), *[1] * (rank - 1 - axis % rank)])

    def translate(self, nodes: Iterable[ir.Node], result: Term | None = None) -> Term:
        """The term of the last node, or `result` if there is none."""
        for node in nodes:
            result = self.terms[node.outputs[0]] = TRANSLATIONS[node.op_type](self, node)
        assert result is not None
        return result

    def of_variable(self, value: ir.Value | None, variable: ir.Value) -> Term:
        """`value`, which is `variable` or dequantizes it, as a formula of one variable."""
        self.terms[variable] = result = Term(RESULT, (), working_type(variable))
        source = producer(value, "DequantizeLinear")
        return result if value is variable or source is None else self.translate([source])

    def finished(self, term: Term, largest_total: float = math.inf, addends: int = 1) -> Term:
        """The formula in the form that the target can vectorize."""
        if self.lowering and not self.lowering.cpu.isa.float_vectors:
            term, views = without_floats(term, self.views, largest_total, addends)
            self.views = list(views)
        return term

    def epilogue(
        self, call: Call, term: Term, output: View, arrange: Callable[[View], View], slot: int = -1
    ) -> Epilogue:
        """`arrange` turns a view of the output's shape into the kernel's pixels by channels."""
        operands = (call.read(arrange(view.broadcast(output.shape))) for view in self.views)
        target = arrange(output)
        return Epilogue(target.shape[:-1], term, tuple(operands), call.write(target, slot))
