"""The buffers of one kernel, by slot."""

import onnx_ir as ir

from ...access import Access
from ...epilogue import Epilogue
from ..layout.jobs import Results
from ..view import View

LAST_OUTPUT = -1  # outputs come after the inputs, so their slots are counted from the end


class Arguments:
    """Gives each buffer that a kernel reads a slot, after those of its packed constants."""

    def __init__(self, last_packed: int = -1) -> None:
        self._first = last_packed + 1
        self.slots: dict[ir.Value, int] = {}

    def read(self, view: View) -> Access:
        return access_of(view, self.slots.setdefault(view.buffer, self._first + len(self.slots)))

    def epilogue(self, results: Results, slot: int = LAST_OUTPUT) -> Epilogue:
        operands = tuple(map(self.read, results.operands))
        output = results.output
        return Epilogue(output.shape[:-1], results.term, operands, access_of(output, slot))


def access_of(view: View, slot: int = LAST_OUTPUT) -> Access:
    # A unit axis may have any stride. Where it is the last, 1 keeps it usable as a vector.
    strides = [stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides)]
    if view.shape[-1:] == (1,):
        strides[-1] = 1
    return Access(slot, view.offset, tuple(strides))
