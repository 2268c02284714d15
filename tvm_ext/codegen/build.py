"""From a graph of kernels to a model that runs."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx_ir as ir

from ..kernels.stock import StockKernel
from ..kernels.tir import compat
from ..report import Report
from ..runtime.manifest import Manifest, TensorSpec
from ..runtime.native.link import Code
from ..runtime.static import StaticModel
from ..system.installed import tvm
from ..targets import Cpu, machine, retarget, toolchain
from ..targets.cpu import TvmTarget
from ..targets.toolchain import Form
from . import entry
from .program import Program, plan

# Each part costs an LLVM context, so more would only add memory.
_MOST_PARTS = 8
_WORKSPACE_REQUEST = re.compile(r"TVMBackendAllocWorkspace\(.*?T\.uint64\((\d+)\)")
_WORKSPACE_ALIGNMENT = 128


def build(graph: ir.Graph, cpu: Cpu, report: Report) -> StaticModel:
    """Compile a static graph that holds only Kernel nodes and Reshapes."""
    return from_program(plan(graph, retarget.for_tvm(cpu)), cpu, report)


def from_program(program: Program, cpu: Cpu, report: Report) -> StaticModel:
    code = Code(
        [data for _, data in generate(program, cpu, "o")],
        input_bytes=[port.nbytes for port in program.inputs],
        output_bytes=[port.nbytes for port in program.outputs],
        weight_bytes=program.weights.size,
        arena_bytes=program.arena_bytes,
        peak_live_bytes=program.peak_live_bytes,
        workspace_bytes=_workspace_bytes(program),
        threads=cpu.threads,
        can_fail=bool(program.faults),
    )
    inputs = [TensorSpec(*port) for port in program.inputs]
    outputs = [TensorSpec(*port) for port in program.outputs]
    manifest = Manifest(
        cpu,
        inputs[:-1] if program.takes_seed else inputs,
        outputs,
        report,
        faults=[fault.message for fault in program.faults],
        takes_seed=program.takes_seed,
    )
    return StaticModel(manifest, code, program.weights)


def generate(
    program: Program, cpu: Cpu, form: Form, with_entry: bool = True
) -> list[tuple[tvm.IRModule, bytes]]:
    """The program's TIR modules, each with its machine code."""

    def compiled(module: tvm.IRModule) -> bytes:
        return emit(compat.codegen(module, llvm_target(cpu)), cpu, form)

    parts = min(len(machine.allowed_cpus()), _MOST_PARTS)
    modules = entry.modules(program, parts, with_entry)
    # LLVM and the compilers run without the GIL.
    with ThreadPoolExecutor(parts) as pool:
        return list(zip(modules, pool.map(compiled, modules)))


def llvm_target(cpu: Cpu) -> TvmTarget:
    """The target for which TVM must generate what `emit` is given."""
    stand_in = retarget.for_tvm(cpu)
    return cpu.tvm_target() if stand_in is cpu else {**stand_in.tvm_target(), "opt-level": 0}


def emit(module: tvm.runtime.Module, cpu: Cpu, form: Form = "o") -> bytes:
    """The machine code of one of TVM's LLVM modules."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as name:
        folder = Path(name)
        stand_in = cpu.isa.toolchain.stand_in
        if stand_in is None:
            _write(module, folder / f"code.{form}")
        else:
            _write(module, text := folder / "code.ll")
            text.write_text(retarget.without_target(text.read_text()))
            toolchain.compile_object(cpu, folder, text.name, *stand_in.flags, form=form)
        return (folder / f"code.{form}").read_bytes()


def _workspace_bytes(program: Program) -> int:
    """The most that any one of TVM's own kernels allocates for itself."""
    names = {step.kernel.name for step in program.steps if isinstance(step.kernel, StockKernel)}
    requests = (_WORKSPACE_REQUEST.findall(program.functions[name].script()) for name in names)
    blocks = (sum(-(-int(size) // _WORKSPACE_ALIGNMENT) for size in each) for each in requests)
    return max(blocks, default=0) * _WORKSPACE_ALIGNMENT


def _write(module: tvm.runtime.Module, path: Path) -> None:
    write = module.write_to_file if hasattr(type(module), "write_to_file") else module.save
    write(str(path), path.suffix[1:])
