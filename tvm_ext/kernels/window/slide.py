"""What a sliding window computes."""

from dataclasses import dataclass
from typing import Literal

from ..access import Access
from ..epilogue import Epilogue
from ..layer import Axis, Layer
from ..terms import Term

WIDEST_WINDOW = 32  # a window's row is unrolled
USUAL_TILE = 8  # columns
# A mean is summed tile by tile, and would drift over more. It then gets a kernel of its own.
MOST_SUMMED_TILES = 2048

Operation = Literal["weighted", "sum", "largest"]
_NAMES = {"weighted": "depthwise", "sum": "average pool", "largest": "max pool"}


@dataclass(frozen=True, kw_only=True)
class Slide:
    """A window over each channel of an image.

    `source` has strides for the batch, rows, columns and channels.
    """

    operation: Operation
    batch: int
    rows: Axis
    columns: Axis
    channels: int
    source: Access
    read: Term  # turns an input element into the type of the total
    epilogue: Epilogue
    expansion: Layer | None = None  # computes the input from its own source
    # A second output gets each strip's sum of this formula of the results, for a global mean.
    summed: Term | None = None
    group: int = 1  # neighbouring channels that all feed each other; it divides a vector

    @property
    def is_weighted(self) -> bool:
        return self.operation == "weighted"

    def input_rows(self, strip: int) -> int:
        """How many rows of the image so many output rows read."""
        return min(self.rows.span(strip), self.rows.size)

    def __str__(self) -> str:
        rows, columns = self.rows, self.columns
        name = f"groups of {self.group}" if self.group > 1 else _NAMES[self.operation]
        expand = f"expand {self.expansion.channels} + " if self.expansion else ""
        size = f"{self.batch}x{rows.output}x{columns.output}x{self.channels}"
        return f"{expand}{name} {size} k{rows.kernel}x{columns.kernel} s{rows.stride}"
