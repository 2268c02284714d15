"""Emits the elementwise kernel."""

import numpy as np

from ...elementwise import Elementwise
from ...piece import Piece
from ..layout.jobs import JobOrigin, LoopsJob
from .arguments import Arguments, access_of
from .emitter import KernelEmitter


def emit_loops(emitter: KernelEmitter, job: LoopsJob, origin: JobOrigin) -> None:
    arguments, pieces = Arguments(), []
    for nest in job.nests:
        operands = [emitter.resized.get(view, view) for view in nest.operands]
        shape = np.broadcast_shapes(nest.output.shape, *(view.shape for view in operands))
        reads = [arguments.read(view.broadcast(shape)) for view in operands]
        write = access_of(nest.output.broadcast(shape))
        lanes = nest.term.lanes(emitter.cpu)
        pieces.append(Piece.arrange(shape, nest.term, reads, write, lanes=lanes, axes=nest.axes))
    kernel = Elementwise(emitter.cpu, tuple(pieces), job.inputs_are_parts)
    emitter.add(kernel, origin, arguments, outputs=[job.nests[0].output.buffer])
