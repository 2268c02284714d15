"""ONNX's elementwise ops and reductions as `Term`s."""

from . import pointwise, reductions  # noqa: F401 (they fill the table of translations)
from .formula import TRANSLATIONS, Formula, Tensors, Unplaced

__all__ = ["TRANSLATIONS", "Formula", "Tensors", "Unplaced"]
