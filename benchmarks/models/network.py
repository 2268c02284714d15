"""Layers as ONNX nodes, with weights from a published checkpoint or from a seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8


class Network:
    """A graph that grows by layers. They take weights by name from `checkpoint`, or from a seed."""

    def __init__(self, checkpoint: dict[str, np.ndarray] | None = None, seed: int = 0) -> None:
        self._checkpoint = checkpoint
        self._random = np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: str | float | np.ndarray, **attributes: Any) -> str:
        name = f"{op_type}_{len(self._nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self._nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def _constant(self, data: float | np.ndarray, name: str = "") -> str:
        name = name or f"constant_{len(self._constants)}"
        array = data if isinstance(data, np.ndarray) else np.array(data, np.float32)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, name: str, shape: Sequence[int], spread: float, mean: float = 0.0) -> str:
        """A constant's name. Seeded values are uniform within `spread` of `mean`."""
        if self._checkpoint is None:
            data = self._random.uniform(mean - spread, mean + spread, shape)
        else:
            data = self._checkpoint[name].reshape(shape)
        return self._constant(data.astype(np.float32), name)

    def conv(
        self,
        x: str,
        name: str,
        channels: tuple[int, int],
        *,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        bias: bool = False,
    ) -> str:
        """A square convolution, padded to keep the size. `channels` are those in and out."""
        inputs, outputs = channels
        per_group = inputs // groups
        # He's variance keeps activations at one scale through a deep stack of ReLUs.
        spread = (6 / (per_group * kernel**2)) ** 0.5
        weights = [self.weight(f"{name}.weight", (outputs, per_group, kernel, kernel), spread)]
        if bias:
            weights.append(self.weight(f"{name}.bias", (outputs,), 0.1))
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.op("Conv", x, *weights, group=groups, **window)

    def batch_norm(self, x: str, name: str, channels: int, gain: float = 1.0) -> str:
        """A BatchNorm. `gain` scales seeded weights only, so that a sum of branches stays level."""
        return self.op(
            "BatchNormalization",
            x,
            self.weight(f"{name}.weight", (channels,), 0.2 * gain, gain),
            self.weight(f"{name}.bias", (channels,), 0.1),
            self.weight(f"{name}.running_mean", (channels,), 0.1),
            self.weight(f"{name}.running_var", (channels,), 0.2, 1.0),
            epsilon=1e-5,
        )

    def dense(self, x: str, name: str, inputs: int, outputs: int) -> str:
        weight = self.weight(f"{name}.weight", (outputs, inputs), (3 / inputs) ** 0.5)
        return self.op("Gemm", x, weight, self.weight(f"{name}.bias", (outputs,), 0.1), transB=1)

    def model(
        self, name: str, input_shape: Sequence[int], output_shape: Sequence[int]
    ) -> onnx.ModelProto:
        """The graph from the value named `input` to the last node's result, named `output`."""
        self._nodes[-1].output[0] = "output"
        graph = helper.make_graph(
            self._nodes,
            name,
            [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, output_shape)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
