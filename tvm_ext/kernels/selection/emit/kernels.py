"""Emits the elementwise kernel, batched products and recurrent cells."""

import numpy as np

from ...access import Access
from ...elementwise import Elementwise
from ...matmul import MatMul, Scores
from ...piece import Piece
from ...records import cell_key
from ...recurrent import Recurrent
from ...recurrent.cell import VECTORS, CellAccesses
from ..layout.jobs import CellJob, JobOrigin, LoopsJob, MatMulJob, SoftmaxOf
from ..values import flat_constant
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


def emit_matmul(emitter: KernelEmitter, job: MatMulJob, origin: JobOrigin) -> None:
    arguments = Arguments()
    left: Access | Scores
    if isinstance(job.left, SoftmaxOf):
        left = Scores(
            logits=arguments.epilogue(job.left.logits),
            left=arguments.read(job.left.left),
            right=arguments.read(job.left.right),
            depth=job.left.left.shape[-1],
            clears_nan=job.left.clears_nan,
        )
    else:
        left = arguments.read(job.left)
    *batch, rows, columns = job.results.output.shape
    kernel = MatMul(
        emitter.cpu,
        batch=tuple(batch),
        rows=rows,
        depth=job.right.shape[-2],
        columns=columns,
        left=left,
        right=arguments.read(job.right),
        epilogue=arguments.epilogue(job.results),
    )
    emitter.add(kernel, origin, arguments, outputs=[job.results.output.buffer])


def emit_cell(emitter: KernelEmitter, job: CellJob, origin: JobOrigin) -> None:
    arguments = Arguments(last_packed=VECTORS)
    outputs = [job.states, job.sequence] if job.sequence else [job.states]
    accesses = CellAccesses(
        initial=tuple((name, arguments.read(view)) for name, view in job.initial.items()),
        source=arguments.read(job.source),
        lengths=arguments.read(job.lengths) if job.lengths else None,
        states=access_of(job.states, slot=-len(outputs)),
        sequence=access_of(job.sequence) if job.sequence else None,
    )
    options = Recurrent.options(emitter.cpu, job.cell, accesses)
    site = emitter.choose(cell_key(job.op_type, job.cell), options)
    # The slot is there even if the cell has no vectors, and no host takes an empty tensor.
    vectors = np.concatenate([*job.vectors.values()] or [np.zeros(1, np.float32)])
    constants = site.chosen.pack(job.gates), site.chosen.pack_bias(job.gates), vectors
    packed = [flat_constant(data) for data in constants]
    emitter.add(site, origin, arguments, outputs=[view.buffer for view in outputs], packed=packed)
