"""Packed weights: as a constant, or from a kernel that gathers them as the model runs."""

import operator
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....dtypes import INT32
from ...terms import Term
from ..layout.jobs import JobOrigin, LoopsJob, Nest
from ..values import flat_constant, working_type
from ..view import View
from .emitter import KernelEmitter
from .loops import emit_loops


def packed(
    emitter: KernelEmitter, origin: JobOrigin, *parts: np.ndarray, source: ir.Value | None
) -> ir.Value:
    """The sum of packed arrays. If there is a `source`, they hold positions in that buffer."""
    if source is None:
        return flat_constant(reduce(operator.add, parts))
    dtype = working_type(source)
    tables = [View.constant(part.reshape(-1).astype(np.int32) - 1) for part in parts]
    addends = []
    for number in range(len(tables)):
        offset = Term.operand(number + 1, INT32)
        weight = Term.operand(0, dtype, offset.apply("max", 0))
        addends.append((offset < 0).choose(weight.like(0), weight))
    output = View.new(dtype, tables[0].shape)
    nest = Nest(reduce(operator.add, addends), (View(source, (), ()), *tables), output)
    emit_loops(emitter, LoopsJob((nest,)), origin)
    return output.buffer
