"""What a tuning record is for: the facts that make a layer the same problem as another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...dtypes import DType
from ...graph.ops import Window
from ..layer import Axis, Layer
from ..recurrent.cell import Cell
from ..window.slide import Slide

Fact: TypeAlias = "int | str | Sequence[Fact] | None"


@dataclass(frozen=True)
class Key:
    """A kind of layer, with named facts about it. The names are part of the records' format."""

    kind: str
    facts: tuple[tuple[str, Fact], ...]  # sorted by name

    @staticmethod
    def of(kind: str, **facts: Fact) -> "Key":
        return Key(kind, tuple((name, _hashable(facts[name])) for name in sorted(facts)))

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.facts)

    def with_only(self, names: Collection[str]) -> "Key":
        return Key(self.kind, tuple(fact for fact in self.facts if fact[0] in names))

    def to_json(self) -> dict[str, Fact]:
        return {"kind": self.kind, **dict(self.facts)}


def _hashable(fact: Fact) -> Fact:
    return fact if fact is None or isinstance(fact, int | str) else tuple(map(_hashable, fact))


def _geometry(axes: Sequence[Axis]) -> dict[str, Fact]:
    return {
        "sizes": [axis.size for axis in axes],
        "outputs": [axis.output for axis in axes],
        "kernel": [axis.kernel for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "pads": [axis.before for axis in axes],
    }


def layer_key(layer: Layer, weights: DType) -> Key:
    """The key of a product by constant weights, of which `weights` is the narrowest type."""
    return Key.of(
        "layer",
        batch=layer.batch,
        groups=layer.groups,
        channels=layer.channels,
        features=layer.features,
        strides=[axis.stride for axis in layer.axes],
        gated=layer.gate is not None,
        weights=weights.name,
        **_geometry(layer.axes),
    )


def window_key(slide: Slide, weights: DType | None) -> Key:
    """The key of a window. `weights` is the narrowest type of its expansion's, if it has one."""
    return Key.of(
        "window",
        operation=slide.operation,
        batch=slide.batch,
        channels=slide.channels,
        group=slide.group,
        expanded_from=slide.expansion.channels if slide.expansion else None,
        expansion_weights=weights.name if weights else None,
        row_stride=slide.rows.stride,
        column_stride=slide.columns.stride,
        total=slide.read.dtype.name,
        **_geometry([slide.rows, slide.columns]),
    )


def cell_key(op_type: str, cell: Cell) -> Key:
    return Key.of(
        "cell",
        op=op_type,
        length=cell.length,
        batch=cell.batch,
        features=cell.features,
        hidden=cell.hidden,
        stages=len(cell.stages),
    )


def fusion_key(kind: str, shapes: Fact, precision: str, window: Window) -> Key:
    """The key of a fusion, from its nodes' operands and results and the last one's window."""
    return Key.of(
        kind, shapes=shapes, precision=precision, strides=window.strides, dilations=window.dilations
    )
