"""Runs a model on our kernels alone, and compares it with ONNX Runtime."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from support import assert_close, make_model, random_inputs, reference
from tvm_ext import targets
from tvm_ext.codegen.build import build
from tvm_ext.dtypes import DType
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP, kernel_of
from tvm_ext.kernels import base
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.elementwise import Elementwise
from tvm_ext.kernels.matmul import MatMul, Scores
from tvm_ext.kernels.recurrent import Recurrent
from tvm_ext.kernels.selection import select_kernels
from tvm_ext.kernels.selection.values import flat_value
from tvm_ext.kernels.strassen import Strassen
from tvm_ext.kernels.terms import CONST, LOAD
from tvm_ext.kernels.window import SlidingWindow
from tvm_ext.kernels.winograd import Winograd
from tvm_ext.report import Report, explain
from tvm_ext.targets.instruction_sets import HVX

TYPE_NAMES = {"float32": "float", "float64": "double"}


def described(vector_bytes=None, registers=None, threads=2, like_dsp=False, **changes):
    """The host, described as another processor. LLVM fits any vector width to the real one."""
    host = targets.resolve("host", threads)
    if vector_bytes not in (None, host.vector_bytes):
        changes = {"features": frozenset(), "vector_bytes": vector_bytes, **changes}
    if like_dsp:
        changes["isa"] = replace(host.isa, float_vectors=False, quirks=HVX.quirks)
    return replace(host, registers=registers or host.registers, **changes)


def some_cpu(seed):
    """In turn: the host, and the shapes of AVX-512, NEON and a DSP with no float vectors."""
    return [
        described(),
        described(64, 32, threads=3),
        described(16, 32, l1_bytes=4096, l2_bytes=16384),
        described(threads=1),
        described(16, 32, threads=1, like_dsp=True),
    ][seed % 5]


def shuffle_options(monkeypatch, seed):
    """Make selection pick arbitrary options, and use threads for the smallest jobs."""

    def luck(kernel, weight_rate):
        return hashlib.sha256(f"{seed}{kernel.choice}".encode()).digest()[0]

    for kind in (Convolution, Recurrent, Strassen, SlidingWindow, Winograd):
        monkeypatch.setattr(kind, "cycles", luck)
    monkeypatch.setattr(base, "_LEAST_WORK_FOR_A_THREAD", 1)


def model_of(body, inputs, outputs="y", opset=19, **constants):
    """`inputs` maps names to shapes or to example arrays. Output types are inferred."""
    feeds = {
        name: given
        if isinstance(given, np.ndarray)
        else np.random.default_rng([i, *given]).standard_normal(given).astype(np.float32)
        for i, (name, given) in enumerate(inputs.items())
    }
    declared = ", ".join(
        f"{TYPE_NAMES.get(x.dtype.name, x.dtype.name)}{list(x.shape) if x.ndim else ''} {name}"
        for name, x in feeds.items()
    )
    results = ", ".join(f"float {name}" for name in outputs.split())
    model = make_model(f"({declared}) => ({results})", body, opset, **constants)
    for output in model.graph.output:
        output.ClearField("type")
    return model, feeds


def selected(model, cpu=None, **options):
    graph = normalize(onnx_file.load(model)).graph
    with explain() as report:
        select_kernels(cpu or described(), **options).run(graph)
    return graph, report


def kernels_of(graph):
    return [kernel for kernel in map(kernel_of, graph) if kernel]


def kinds(kernels):
    return [type(kernel) for kernel in kernels]


def is_attention(kernel):
    return isinstance(kernel, MatMul) and isinstance(kernel.left, Scores)


def ops_in(kernel):
    """The kinds of term in an elementwise kernel, besides loads and constants."""
    return {term.op for piece in kernel.pieces for term in piece.term.walk()} - {LOAD, CONST}


def is_copy(kernel):
    return isinstance(kernel, Elementwise) and not ops_in(kernel)


def run_kernels(model, feeds, cpu=None, **options):
    """Returns the outputs and the kernels."""
    cpu = cpu or described()
    graph, report = selected(model, cpu, **options)
    assert not report.fallbacks, str(report)
    return build(graph, cpu, report).run(feeds), kernels_of(graph)


def check(model, feeds=None, cpu=None, tolerance=1e-5, **options):
    """Returns the kernels."""
    feeds = random_inputs(model) if feeds is None else feeds
    outputs, kernels = run_kernels(model, feeds, cpu, **options)
    assert_close(outputs, reference(model, feeds), tolerance)
    return kernels


@dataclass(frozen=True)
class _Written(base.Kernel):
    body: Callable
    workers = 1

    def emit(self, b, io, worker, step):
        self.body(b, *io)


def run_body(body, dtype, size, *arrays):
    """Run `body(builder, *inputs, output)` as a kernel of its own. Returns the output."""
    inputs = [flat_value(DType.of(x.dtype), x.size) for x in arrays]
    output = flat_value(dtype, size)
    for number, value in enumerate([*inputs, output]):
        value.name = f"x{number}"
    cpu, node = described(threads=1), ir.Node(KERNEL_DOMAIN, KERNEL_OP, inputs, outputs=[output])
    reads = tuple(base.Tensor(DType.of(x.dtype), x.size) for x in arrays)
    node.meta["kernel"] = _Written(cpu, body, inputs=reads, outputs=(base.Tensor(dtype, size),))
    model = build(ir.Graph(inputs, [output], nodes=[node]), cpu, Report())
    return model.run({value.name: x for value, x in zip(inputs, arrays)})[0]
