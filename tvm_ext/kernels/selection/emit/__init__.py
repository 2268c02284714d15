"""Stage 3: a kernel for each job, with its algorithm, its tiles and its packed weights."""

from collections.abc import Sequence

import onnx_ir as ir

from ..layout import jobs
from ..match import Matched
from ..settings import SelectionSettings
from . import kernels, layers, loops
from .emitter import KernelEmitter, Site

__all__ = ["Site", "emit"]


def emit(
    graph: ir.Graph, placed: Sequence[jobs.PlacedJob], matched: Matched, settings: SelectionSettings
) -> None:
    """Put the jobs' kernels in the place of the matched nodes."""
    emitter = KernelEmitter(graph, matched.fusions, settings)
    for job, origin in placed:
        match job:
            case jobs.LoopsJob():
                loops.emit_loops(emitter, job, origin)
            case jobs.LayerJob():
                layers.emit_layer(emitter, job, origin)
            case jobs.WindowJob():
                layers.emit_window(emitter, job, origin)
            case jobs.MatMulJob():
                kernels.emit_matmul(emitter, job, origin)
            case jobs.CellJob():
                kernels.emit_cell(emitter, job, origin)
            case jobs.FixedJob():
                kernels.emit_fixed(emitter, job, origin)
            case jobs.Export():
                emitter.export(job, origin)
    emitter.replace(matched.nodes)
