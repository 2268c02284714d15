"""What decides the code that a model is compiled to, and the passes that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import TvmExtError
from ..formats.onnx_types import Shapes
from ..graph import GraphPass
from ..kernels.records import RecordsLike
from ..kernels.selection import Precision, select_kernels
from ..passes.repair import repair
from ..passes.simplify import SIMPLIFY
from ..profiles import ProfileLike
from ..targets import Cpu, TargetLike, resolve


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """The options of `tvm_ext.compile`, checked. `dataclasses.replace` checks them again."""

    target: TargetLike = "host"
    threads: int | None = None
    shapes: Shapes | None = None
    batch: int | None = None
    profile: ProfileLike | None = None
    precision: Precision = "fp32"
    db: RecordsLike | None = None
    cpu: Cpu = field(init=False)  # what `target` and `threads` stand for

    def __post_init__(self) -> None:
        object.__setattr__(self, "shapes", _checked_shapes(self.shapes))
        object.__setattr__(self, "batch", _checked_batch(self.batch))
        object.__setattr__(self, "cpu", resolve(self.target, self.threads))

    def passes(self) -> list[GraphPass]:
        """Every pass from a lifted graph to a graph of kernels, in order."""
        return [*self.rewrites(), self.selection()]

    def rewrites(self) -> list[GraphPass]:
        """The passes that keep to ONNX ops. Repairs come last, as a simplifier would undo them."""
        repairs = [] if self.profile is None else repair(self.profile)
        return [*SIMPLIFY, *repairs]

    def selection(self) -> GraphPass:
        """The pass that replaces nodes by kernels."""
        return select_kernels(self.cpu, precision=self.precision, choices=self.db)


def _checked_shapes(shapes: Shapes | None) -> Shapes | None:
    """A copy in Python's own integers, or None if there are no shapes."""
    if shapes is None:
        return None
    if not isinstance(shapes, Mapping) or any(np.ndim(shape) != 1 for shape in shapes.values()):
        raise TvmExtError('Give shapes by input name, like shapes={"input": (1, 3, 224, 224)}.')
    return {name: tuple(np.asarray(shape).tolist()) for name, shape in shapes.items()} or None


def _checked_batch(batch: int | None) -> int | None:
    if batch is None:
        return None
    if not isinstance(batch, int | np.integer) or batch < 1:
        raise TvmExtError(f"batch must be a whole number of at least 1, not {batch!r}.")
    return int(batch)
