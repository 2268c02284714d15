"""A graph after kernel selection, as one static program or as a module for the virtual machine."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ..codegen.build import build
from ..codegen.regions import join_kernels
from ..errors import TvmExtError
from ..hosts import current
from ..hosts.fallbacks import replace_leftovers
from ..hosts.lift.lifted import Lifted
from ..hosts.stock_import import quietly
from ..report import Report
from ..runtime.base import Model, mismatch
from ..runtime.manifest import Manifest, TensorSpec
from ..runtime.native.link import thread_pool
from ..runtime.vm import VmModel
from ..system.installed import tvm
from ..targets import Cpu, machine, retarget


@dataclass(frozen=True)
class VmModule:
    """A model that needs TVM's virtual machine, and the reason why."""

    module: tvm.IRModule
    reason: str
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    takes_seed: bool = False


# What is ready to build. A graph is static, and has only Kernel and Reshape nodes.
Prepared = ir.Graph | VmModule


def made_static(lifted: Lifted, cpu: Cpu) -> ir.Graph:
    """The graph with TVM's own code for the nodes that no kernel took. Raises `NeedsVm`."""
    replace_leftovers(lifted, retarget.for_tvm(cpu))
    return lifted.graph


def generate_kernels(graph: ir.Graph, cpu: Cpu) -> None:
    """Turn a graph's kernels into finished code, which the virtual machine calls."""
    with quietly("generate code for this model"):
        join_kernels(graph, cpu)


def build_model(prepared: Prepared, cpu: Cpu, report: Report) -> Model:
    """Generate and link the code. The virtual machine is built only for this architecture."""
    if isinstance(prepared, ir.Graph):
        with quietly("generate code for this model"):
            return build(prepared, cpu, report)
    if mismatch(cpu, machine.arch(), None):
        raise TvmExtError(
            f"Only a static model can be compiled for {cpu.name}, but {prepared.reason}. "
            "Cut the model before that node, or compile it on the board."
        )
    with quietly("build this model for its virtual machine"):
        files = _vm_files(prepared.module, cpu)
    manifest = Manifest(
        cpu, prepared.inputs, prepared.outputs, report, takes_seed=prepared.takes_seed
    )
    return VmModel(manifest, files)


def _vm_files(module: tvm.IRModule, cpu: Cpu) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder, thread_pool(cpu) as pool:
        current.backend.build_vm(module, cpu, Path(folder), [pool])
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
