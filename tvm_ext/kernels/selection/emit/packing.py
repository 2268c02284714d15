"""Packed weights: as a constant, or from a kernel that gathers them as the model runs."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from ....dtypes import INT32
from ...positions import as_loops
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
    tables = [part.reshape(-1).astype(np.int32) - 1 for part in parts]
    output = View.new(working_type(source), tables[0].shape)
    nest = _strided(source, tables, output) or _gathered(source, tables, output)
    emit_loops(emitter, LoopsJob((nest,)), origin)
    return output.buffer


def _strided(source: ir.Value, tables: Sequence[np.ndarray], output: View) -> Nest | None:
    """A plain copy, where packing only reorders axes."""
    loops = as_loops(tables[0]) if len(tables) == 1 and tables[0].min() >= 0 else None
    if loops is None:
        return None
    shape, strides = map(tuple, loops)
    view = View(source, shape, strides, offset=int(tables[0][0]))
    return Nest(Term.operand(0, output.dtype), (view,), output.reshape(shape))


def _gathered(source: ir.Value, tables: Sequence[np.ndarray], output: View) -> Nest:
    addends = []
    for number in range(len(tables)):
        offset = Term.operand(number + 1, INT32)
        weight = Term.operand(0, output.dtype, offset.apply("max", 0))
        addends.append((offset < 0).choose(weight.like(0), weight))
    operands = View(source, (), ()), *map(View.constant, tables)
    return Nest(reduce(operator.add, addends), operands, output)
