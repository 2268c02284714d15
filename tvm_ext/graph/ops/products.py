"""Matrix products, and the recurrent layers that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..query import attribute, optional_operand


@dataclass(frozen=True, slots=True)
class Gemm:
    """α · A′ · B′ + β · C. A MatMul or a convolution reads as one with the defaults."""

    alpha: float
    beta: float
    transposes: tuple[bool, bool]  # A, B
    bias: ir.Value | None  # None also if β is 0, when not even a NaN in it has any effect

    @staticmethod
    def of(node: ir.Node) -> "Gemm":
        beta = attribute(node, "beta", 1.0)
        return Gemm(
            alpha=attribute(node, "alpha", 1.0),
            beta=beta,
            transposes=(bool(attribute(node, "transA")), bool(attribute(node, "transB"))),
            bias=None if beta == 0 else optional_operand(node, 2),
        )


@dataclass(frozen=True, slots=True)
class Einsum:
    """An Einsum's letters, with no spaces. A term may hold an ellipsis."""

    terms: tuple[str, ...]  # one for each operand
    result: str  # spelt out where the equation leaves it implicit

    @staticmethod
    def of(node: ir.Node) -> "Einsum":
        left, arrow, result = attribute(node, "equation").replace(" ", "").partition("->")
        if not arrow:
            once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
            result = ("..." if "..." in left else "") + "".join(once)
        return Einsum(tuple(left.split(",")), result)

    def letters(self, ranks: Sequence[int]) -> tuple[list[str], str]:
        """Each operand's letters and the result's, with digits for the axes of an ellipsis."""
        hidden = [rank - len(term.replace("...", "")) for term, rank in zip(self.terms, ranks)]
        digits = "0123456789"[: max(hidden)]
        terms = [t.replace("...", digits[len(digits) - n :]) for t, n in zip(self.terms, hidden)]
        return terms, self.result.replace("...", digits)


@dataclass(frozen=True, slots=True)
class Recurrence:
    """How an LSTM, GRU or RNN runs along its sequence."""

    direction: str  # "forward", "reverse" or "bidirectional"
    batch_first: bool

    @staticmethod
    def of(node: ir.Node) -> "Recurrence":
        return Recurrence(attribute(node, "direction", "forward"), bool(attribute(node, "layout")))

    @property
    def time_axis(self) -> int:
        """The axis of the input that holds the steps."""
        return 1 if self.batch_first else 0

    @property
    def batch_axis(self) -> int:
        """The axis of the input, and of each state, that holds the batch."""
        return 0 if self.batch_first else 1

    def runs_backwards(self, side: int) -> bool:
        """Whether the first (0) or second (1) set of weights reads the sequence from its end."""
        return side == 1 or self.direction == "reverse"
