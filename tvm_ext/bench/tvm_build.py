"""TVM's own importer, build and executors, for models of static shapes here or on a board."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import onnx

from ..runtime.manifest import TensorSpec
from ..system.installed import HAS_RELAY, HOST_NAME, tvm
from ..targets.cpu import TvmTarget
from .peers import Feeds

VERSION = f"{HOST_NAME} {tvm.__version__}"

os.environ["TOPHUB_LOCATION"] = "NONE"  # or Relay downloads tuning logs


def interface(source: onnx.ModelProto) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The model's inputs and its outputs."""

    def spec(value: onnx.ValueInfoProto) -> TensorSpec:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return TensorSpec(value.name, tuple(dim.dim_value for dim in tensor.shape.dim), dtype)

    constants = {tensor.name for tensor in source.graph.initializer}
    inputs = [spec(value) for value in source.graph.input if value.name not in constants]
    return inputs, [spec(value) for value in source.graph.output]


def import_onnx(source: onnx.ModelProto) -> tvm.IRModule:
    """The module that TVM's own importer makes, with its weights bound."""
    inputs, _ = interface(source)
    shapes = {spec.name: spec.shape for spec in inputs}
    if HAS_RELAY:
        return tvm.relay.frontend.from_onnx(source, shapes, freeze_params=True)[0]
    from tvm.relax.frontend.onnx import from_onnx  # Only a TVM with Relax has it.

    return from_onnx(source, shapes)


def build(module: tvm.IRModule, target: tvm.target.Target) -> tvm.runtime.Module:
    """TVM's default build, which can be run or exported."""
    return tvm.relay.build(module, target) if HAS_RELAY else tvm.compile(module, target)


def build_stock(source: onnx.ModelProto, target: TvmTarget) -> tvm.runtime.Module:
    """What TVM alone makes of the model: Relay at O3, or Relax's default build."""
    module = import_onnx(source)
    if not HAS_RELAY:
        return build(module, tvm.target.Target(target))
    passes = tvm.relay.transform
    with tvm.transform.PassContext(opt_level=3):
        if any(node.op_type == "QuantizeLinear" for node in source.graph.node):
            # Without this, Relay computes a QDQ model in floats.
            module = passes.FakeQuantizationToInteger()(passes.InferType()(module))
        return build(module, tvm.target.Target(target))


class Executor(ABC):
    """Runs a build. It looks up tensors and functions once, as one who cares for speed would."""

    @abstractmethod
    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """The outputs, from a device in this process."""

    def run_remotely(self, feeds: Feeds) -> list[np.ndarray]:
        """The outputs, from a device behind RPC."""
        return self.run(feeds)

    @abstractmethod
    def time(self, feeds: Feeds, milliseconds: int) -> float:
        """The mean seconds of a call over at least this long, by the device's clock."""


def executor(
    library: tvm.runtime.Module, device: tvm.runtime.Device, inputs: Sequence[TensorSpec]
) -> Executor:
    kind = _GraphExecutor if HAS_RELAY else _VirtualMachine
    return kind(library, device, inputs)


class _GraphExecutor(Executor):
    """Relay's."""

    def __init__(
        self, library: tvm.runtime.Module, device: tvm.runtime.Device, inputs: Sequence[TensorSpec]
    ) -> None:
        graph = tvm.contrib.graph_executor.GraphModule(library["default"](device))
        self._graph = graph
        self._device = device
        # Relay leaves out an input that nothing reads.
        read = [spec.name for spec in inputs if graph.get_input_index(spec.name) >= 0]
        self._inputs = {name: graph.get_input(name) for name in read}
        self._outputs = [graph.get_output(index) for index in range(graph.get_num_outputs())]

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        for name, tensor in self._inputs.items():
            tensor.copyfrom(feeds[name])
        self._graph.run()
        return [output.numpy() for output in self._outputs]

    def time(self, feeds: Feeds, milliseconds: int) -> float:
        self._graph.set_input(**feeds)
        timer = self._graph.module.time_evaluator(
            "run", self._device, number=1, repeat=1, min_repeat_ms=milliseconds
        )
        return float(timer().mean)


class _VirtualMachine(Executor):
    """Relax's."""

    def __init__(
        self, library: tvm.runtime.Module, device: tvm.runtime.Device, inputs: Sequence[TensorSpec]
    ) -> None:
        self._machine = tvm.runtime.vm.VirtualMachine(library, device)
        self._main = self._machine["main"]
        self._device = device
        self._inputs = {
            spec.name: tvm.runtime.empty(spec.shape, spec.dtype.name, device) for spec in inputs
        }

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return _arrays(self._main(*self._filled(feeds)))

    def run_remotely(self, feeds: Feeds) -> list[np.ndarray]:
        # RPC cannot return a tuple, so the machine keeps the outputs until they are asked for.
        self._machine.set_input("main", *self._filled(feeds))
        self._machine.invoke_stateful("main")
        return _arrays(self._machine.get_outputs("main"))

    def time(self, feeds: Feeds, milliseconds: int) -> float:
        self._machine.set_input("main", *self._filled(feeds))
        timer = self._machine.time_evaluator(
            "invoke_stateful", self._device, number=1, repeat=1, min_repeat_ms=milliseconds
        )
        return float(timer("main").mean)

    def _filled(self, feeds: Feeds) -> "list[tvm.runtime.Tensor]":
        return [tensor.copyfrom(feeds[name]) for name, tensor in self._inputs.items()]


def _arrays(result: "tvm.runtime.Tensor | Sequence[tvm.runtime.Tensor]") -> list[np.ndarray]:
    return [result.numpy()] if hasattr(result, "numpy") else [each.numpy() for each in result]
