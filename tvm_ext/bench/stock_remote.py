"""Stock TVM on a board, to time beside our build: Relay at O3, or Relax's default build."""

import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..errors import TvmExtError
from ..runtime.manifest import Manifest, TensorSpec
from ..runtime.rpc import Board
from ..runtime.rpc.board import RemoteModel
from ..runtime.rpc.client import Client, Request, gist
from ..targets import Cpu, toolchain


def load_stock(board: Board, source: onnx.ModelProto, cpu: Cpu) -> RemoteModel:
    """Build a model of static shapes with none of our passes or kernels, and load it."""
    board.require_runs(cpu)
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        library = Path(folder) / "model.so"

        def link(output: str, objects: list[str], **_: Any) -> None:
            toolchain.link_shared(cpu, Path(folder), objects).rename(output)

        try:
            build_stock(source, cpu.tvm_target()).export_library(str(library), fcompile=link)
        except TvmExtError:
            raise
        except Exception as error:  # TVM's importers raise errors of every kind.
            raise TvmExtError(f"Stock TVM cannot build the model: {gist(error)}") from error
        handle = board.call("uploading stock TVM's build", _load, library, has_relay())
    return RemoteModel(Manifest(cpu, *interface(source)), board, handle, needs_tvm_pool=True)


def interface(source: onnx.ModelProto) -> tuple[list[TensorSpec], list[TensorSpec]]:
    def spec(value: onnx.ValueInfoProto) -> TensorSpec:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return TensorSpec(value.name, tuple(dim.dim_value for dim in tensor.shape.dim), dtype)

    constants = {tensor.name for tensor in source.graph.initializer}
    inputs = [spec(value) for value in source.graph.input if value.name not in constants]
    return inputs, [spec(value) for value in source.graph.output]


def has_relay() -> bool:
    return importlib.util.find_spec("tvm.relay") is not None


def build_stock(source: onnx.ModelProto, target: dict[str, Any]) -> Any:
    """What TVM's own importer and build make of the model."""
    import tvm

    shapes = {spec.name: spec.shape for spec in interface(source)[0]}
    if not has_relay():
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx

        return relax.build(from_onnx(source, shapes), tvm.target.Target(target))
    from tvm import relay

    # Otherwise relay.build downloads tuning logs.
    os.environ["TOPHUB_LOCATION"] = "NONE"
    module, params = relay.frontend.from_onnx(source, shapes, freeze_params=True)
    with tvm.transform.PassContext(opt_level=3):
        if any(node.op_type == "QuantizeLinear" for node in source.graph.node):
            # Without this, Relay computes a QDQ model in floats.
            module = relay.transform.FakeQuantizationToInteger()(
                relay.transform.InferType()(module)
            )
        return relay.build(module, tvm.target.Target(target), params=params)


class _GraphExecutor:
    def __init__(self, client: Client, module: Any) -> None:
        from tvm.contrib.graph_executor import GraphModule

        self._device = client.session.cpu()
        self._executor = GraphModule(module["default"](self._device))

    def run(self, job: Request) -> list[np.ndarray]:
        self._executor.run(**job.inputs)
        return [self._executor.get_output(index).numpy() for index in range(len(job.outputs))]

    def time(self, job: Request, milliseconds: int) -> float:
        self._executor.set_input(**job.inputs)
        timer = self._executor.module.time_evaluator("run", self._device, 1, 1, milliseconds)
        return float(timer().mean)


class _VirtualMachine:
    def __init__(self, client: Client, module: Any) -> None:
        from tvm.runtime.vm import VirtualMachine

        self._client = client
        self._vm = VirtualMachine(module, client.session.cpu())

    def run(self, job: Request) -> list[np.ndarray]:
        self._vm.set_input("main", *map(self._client.tensor, job.inputs.values()))
        self._vm.invoke_stateful("main")
        results = self._vm.get_outputs("main")
        return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]

    def time(self, job: Request, milliseconds: int) -> float:
        self._vm.set_input("main", *map(self._client.tensor, job.inputs.values()))
        device = self._client.session.cpu()
        return float(
            self._vm.time_evaluator("invoke_stateful", device, 1, 1, milliseconds)("main").mean
        )


def _load(client: Client, library: Path, is_relay: bool) -> str:
    kind = _GraphExecutor if is_relay else _VirtualMachine
    return client.load(library, kind)[0]
