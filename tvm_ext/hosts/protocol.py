"""What the rest of the project asks of a host. `relay/` and `relax/` each give all three."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from ..formats.onnx_types import Shapes
from ..system.installed import tvm
from ..targets import Cpu
from .arguments import Weights
from .lift.lifted import Lifted
from .lift.nests import Kind
from .stock_calls import Operands, StockCalls


class LiftedModule(Protocol):
    """A host's module as shared graphs, which passes edit in place."""

    @property
    def module(self) -> tvm.IRModule:
        """The module that was lifted. It is never altered."""

    @property
    def parts(self) -> Sequence[Lifted]:
        """One graph for each Relay function, or for each of Relax's dataflow blocks."""

    @property
    def main(self) -> Lifted | None:
        """The part that is all of the function `main`, if there is one."""

    def written(self, changed: Container[Lifted]) -> tvm.IRModule:
        """A new module, with the `changed` parts written back and all else as it was."""


class Adapter(Protocol):
    """Carries a host's functions to the shared graph and back."""

    def lift(self, module: tvm.IRModule) -> LiftedModule:
        """Everything in the module that passes may change."""

    def module_of(
        self, lifted: Lifted, node: ir.Node | None = None
    ) -> tuple[tvm.IRModule, list[ir.Value]]:
        """A new module of the graph or of one node, and the values that are its parameters."""


class Backend(Protocol):
    """A host's own importer, lowering and virtual machine, for what our kernels leave."""

    def importable_ops(self) -> set[str]:
        """The ONNX ops that the host's importer converts."""

    def import_graph(self, graph: ir.Graph) -> tvm.IRModule:
        """A whole ONNX graph, with its kernels and its control flow."""

    def signature(self, module: tvm.IRModule) -> tuple[dict[str, Kind], Kind]:
        """The kind of each input of `main` by name, and that of its result."""

    def bound(self, module: tvm.IRModule, params: Weights, shapes: Shapes) -> tvm.IRModule:
        """A copy of the module with weights as constants and input shapes fixed."""

    def opening_passes(self) -> list[tvm.transform.Pass]:
        """What a module needs before it is lifted."""

    def finishing_passes(self, cpu: Cpu) -> list[tvm.transform.Pass]:
        """What the ops outside our kernels need before a stock build."""

    def lower(
        self, module: tvm.IRModule, inputs: list[ir.Value], cpu: Cpu, calls: StockCalls
    ) -> Operands:
        """Add the module's calls to `calls`, and return its result. Raises `NeedsVm`."""

    def build_vm(
        self, module: tvm.IRModule, cpu: Cpu, folder: Path, objects: Sequence[Path] = ()
    ) -> None:
        """Write the files that a `VmModel` runs. `objects` are linked into the library."""
