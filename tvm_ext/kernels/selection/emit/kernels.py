"""Emits batched products, recurrent cells, and the kernels that have no options."""

from dataclasses import replace

import numpy as np

from ...access import Access
from ...dot import plain_dot
from ...matmul import MatMul, Scores
from ...records import cell_key
from ...recurrent import Recurrent
from ...recurrent.cell import VECTORS, CellAccesses
from ..layout.jobs import CellJob, FixedJob, JobOrigin, MatMulJob, SoftmaxOf
from .arguments import Arguments, access_of
from .emitter import KernelEmitter
from .packing import packed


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
        dot=plain_dot(job.right.dtype),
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
    vectors = np.concatenate([*job.vectors.values()] or [np.zeros(1, job.cell.dtype.numpy)])
    parameters = [
        packed(emitter, origin, site.chosen.pack(job.gates), source=job.computed.of_state),
        packed(emitter, origin, *site.chosen.pack_bias(job.gates), source=job.computed.bias),
        packed(emitter, origin, vectors, source=job.computed.peepholes),
    ]
    buffers = [view.buffer for view in outputs]
    emitter.add(site, origin, arguments, outputs=buffers, packed=parameters)


def emit_fixed(emitter: KernelEmitter, job: FixedJob, origin: JobOrigin) -> None:
    arguments = Arguments()
    reads = tuple(map(arguments.read, job.operands))
    slots = range(-len(job.results), 0)
    kernel = replace(job.kernel, reads=reads, writes=tuple(map(access_of, job.results, slots)))
    emitter.add(kernel, origin, arguments, outputs=[view.buffer for view in job.results])
