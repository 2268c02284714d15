"""Seeded random ONNX graphs of the layers, ranks and attributes that vendors' tools refuse."""

import random
from collections.abc import Callable
from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from tvm_ext.graph import Editor, static_shape
from tvm_ext.graph.editor import Operand

OPSETS = (9, 10, 11, 12, 13, 17, 18, 19, 20, 21)
_UNARY = """Abs Atan Celu Cos Dropout Elu Erf Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg
    Relu Selu Sigmoid Sin Softplus Softsign Tanh Asinh Shrink""".split()  # noqa: SIM905
_MOST_ELEMENTS = 20_000
_REDUCTIONS = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare")


class _LayerChain:
    """Adds one layer at a time. A method returns None if its layer does not fit the tensor."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.data = np.random.default_rng(seed)
        self.opset = self.rng.choice(OPSETS)
        self.shape: tuple[int, ...] = (
            self.rng.choice((1, 1, 2)),
            self.rng.choice((2, 4, 8)),
            *self.rng.choices((4, 6, 8, 9, 12), k=self.rng.choice((1, 2, 2, 2, 2, 3))),
        )
        self.x = ir.val("x", ir.DataType.FLOAT, self.shape)
        self.graph = ir.Graph([self.x], [], nodes=[], opset_imports={"": self.opset}, name="random")
        self.edit = Editor(self.graph)
        self.edit.begin(ir.node("Identity", []))
        self.seen = [self.x]

    def op(self, op_type: str, *inputs: Operand, **attributes: object) -> ir.Value:
        node = self.edit.node(op_type, inputs, attributes)
        for value in node.inputs:
            if value is not None and value.const_value is not None:
                self.graph.register_initializer(value)
        self.graph.append(node)
        return node.outputs[0]

    def weights(self, *shape: int) -> np.ndarray:
        return np.asarray(self.data.standard_normal(shape), np.float32)

    def axis(self) -> int:
        return self.rng.randrange(len(self.shape))

    def each(self, *choices: int) -> list[int]:
        """One choice for each spatial axis, usually the same."""
        count = len(self.shape) - 2
        same = self.rng.random() < 0.7
        return [self.rng.choice(choices)] * count if same else self.rng.choices(choices, k=count)

    def unary(self) -> ir.Value | None:
        op = self.rng.choice(_UNARY)
        return self.op(op, self.x) if onnx.defs.has(op, self.opset) else None

    def binary(self) -> ir.Value:
        op = self.rng.choice(("Add", "Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum"))
        if op in ("Mean", "Sum") or self.rng.random() < 0.4:
            alike = [value for value in self.seen if static_shape(value) == self.shape]
            return self.op(op, self.x, self.rng.choice(alike))
        shape = [self.rng.choice((1, size)) for size in self.shape[self.axis() :]]
        operands: list[Operand] = [self.x, self.weights(*shape)]
        return self.op(op, *self.rng.sample(operands, 2))

    def gate(self) -> ir.Value:
        shifted = self.op("Add", self.x, self.weights(*self.rng.choice(((), self.shape[-1:]))))
        return self.op("Mul", self.x, self.op("Relu", shifted))

    def reshape(self) -> ir.Value:
        left = prod(self.shape)
        shape = []
        for _ in range(self.rng.choice((1, 2, 3, 3, 4, 5, 5, 6, 7))):
            shape.append(self.rng.choice([n for n in (1, 2, 2, 2, 3, 3, 4) if left % n == 0]))
            left //= shape[-1]
        return self.op("Reshape", self.x, np.array([*shape, left], np.int64))

    def transpose(self) -> ir.Value:
        rank = len(self.shape)
        return self.op("Transpose", self.x, perm=self.rng.sample(range(rank), rank))

    def softmax(self) -> ir.Value:
        return self.op(
            self.rng.choice(("Softmax", "Softmax", "LogSoftmax")), self.x, axis=self.axis()
        )

    def concat(self) -> ir.Value:
        return self.op("Concat", self.x, self.op("Relu", self.x), axis=self.axis())

    def reduce(self) -> ir.Value | None:
        op = "Reduce" + self.rng.choice(_REDUCTIONS)
        keep = self.rng.randrange(2)
        axes = sorted({self.axis(), self.axis()})
        if len(axes) == len(self.shape):
            return None
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.op(op, self.x, np.array(axes, np.int64), keepdims=keep)
        return self.op(op, self.x, axes=axes, keepdims=keep)

    def slice(self) -> ir.Value:
        axes = sorted({self.axis(), self.axis()})
        starts = [self.rng.randrange(-(-self.shape[axis] // 2)) for axis in axes]
        if self.opset < 10:
            return self.op("Slice", self.x, starts=starts, ends=[999] * len(axes), axes=axes)
        steps = [self.rng.choice((1, 1, 2, 2, 3, -1))] * len(axes)
        lists = starts, [999 * step for step in steps], axes, steps
        return self.op("Slice", self.x, *(np.array(each, np.int64) for each in lists))

    def gather(self) -> ir.Value | None:
        axis = self.axis()
        shape = self.rng.choice(((), (1,), (3,), (2, 2)))
        indices = np.asarray(self.data.integers(self.shape[axis], size=shape))
        return self.op("Gather", self.x, indices, axis=axis) if len(self.shape) > 1 else None

    def pad(self) -> ir.Value:
        rank = len(self.shape)
        mode = self.rng.choice(("constant", "constant", "edge", "reflect"))
        pads = [0] * 2 * rank
        for axis in (self.axis(), rank - 1):
            for side in (0, rank):
                pads[axis + side] = self.rng.randrange(min(3, self.shape[axis]))
        if self.opset < 11:
            return self.op("Pad", self.x, pads=pads, mode=mode)
        return self.op("Pad", self.x, np.array(pads, np.int64), mode=mode)

    def repeat(self) -> ir.Value:
        counts = [self.rng.choice((1, 1, 2)) if size > 1 else 3 for size in self.shape]
        if self.rng.random() < 0.5:
            return self.op("Tile", self.x, np.array(counts, np.int64))
        return self.op("Expand", self.x, np.where(np.array(self.shape) == 1, 3, 1).astype(np.int64))

    def matmul(self) -> ir.Value:
        size = self.shape[-1]
        kind = self.rng.random()
        if len(self.shape) == 2 and kind < 0.7:
            scales = {name: self.rng.choice((1.0, 0.5)) for name in ("alpha", "beta")}
            bias = self.weights(*self.rng.choice(((3,), (1,), (self.shape[0], 3))))
            return self.op("Gemm", self.x, self.weights(3, size), bias, transB=1, **scales)
        if kind < 0.3 and self.opset >= 12:
            letters = "abcdefghijklmnop"[: len(self.shape)]
            result = "".join(self.rng.sample(letters[:-1] + "z", len(letters)))
            equation = f"{letters},z{letters[-1]}->{result}"
            product = self.op("Einsum", self.x, self.weights(3, size), equation=equation)
            sizes = dict(zip(letters, self.shape), z=3)
            product.shape = ir.Shape([sizes[letter] for letter in result])
            return product
        return self.op("MatMul", self.x, self.weights(size, 4) / np.float32(size**0.5))

    def normalize(self) -> ir.Value | None:
        kind = self.rng.randrange(3)
        if kind == 0 and self.opset >= 17:
            axis = self.rng.choice((-1, self.axis()))
            scale = self.weights(*self.shape[axis:])
            is_wide = scale.size > 3
            return self.op("LayerNormalization", self.x, scale, axis=axis) if is_wide else None
        if len(self.shape) < 3 or prod(self.shape[2:]) < 4:
            return None
        vectors = [np.abs(self.weights(self.shape[1])) + np.float32(0.5) for _ in range(4)]
        if kind == 1:
            return self.op("InstanceNormalization", self.x, *vectors[:2], epsilon=0.01)
        return self.op("BatchNormalization", self.x, *vectors)

    def window(self) -> ir.Value | None:
        if not 3 <= len(self.shape) <= 5 or self.shape[1] > 16:
            return None
        op = self.rng.choice(("Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool"))
        sizes = [1, 2, 3, 3, 4, 5, 7]
        if len(self.shape) < 5:
            sizes.append(9)
        kernel = self.each(*sizes)
        strides, dilations = self.each(1, 1, 2, 2, 3, 4), self.each(1, 1, 1, 2)
        if self.opset < {"MaxPool": 10, "AveragePool": 19}.get(op, 0):
            dilations = [1] * len(kernel)
        pads = self.rng.choice(([0] * len(kernel), [size // 2 for size in kernel])) * 2
        reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations)]
        if any(n + 2 * pad < r or n < 2 for n, pad, r in zip(self.shape[2:], pads, reach)):
            return None
        common: dict[str, object] = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        if set(dilations) != {1}:
            common["dilations"] = dilations
        if op.endswith("Pool"):
            if op == "AveragePool":
                common["count_include_pad"] = self.rng.randrange(2)
            return self.op(op, self.x, **common)
        channels = self.shape[1]
        group = self.rng.choice((1, channels))
        weights = self.weights(channels, channels // group, *kernel) / np.float32(prod(kernel))
        return self.op(op, self.x, weights, self.weights(channels), group=group, **common)

    def resize(self) -> ir.Value | None:
        if len(self.shape) != 4 or min(self.shape[2:]) < 2:
            return None
        scales = np.array([2, 2, *self.each(4, 4, 6, 8, 3, 1)], np.float32) / 2
        mode = self.rng.choice(("nearest", "linear"))
        if self.opset < 11:
            op = "Resize" if self.opset == 10 else "Upsample"
            return self.op(op, self.x, np.maximum(scales, 1), mode=mode)
        coordinates = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
        return self.op(
            "Resize",
            *(self.x, np.zeros(0, np.float32) if self.opset < 13 else None, scales),
            mode=mode,
            coordinate_transformation_mode=self.rng.choice(coordinates),
            nearest_mode=self.rng.choice(("floor", "round_prefer_floor")),
        )


_AddLayer = Callable[[_LayerChain], ir.Value | None]
_COMMON: list[_AddLayer] = [
    _LayerChain.unary,
    _LayerChain.binary,
    _LayerChain.reshape,
    _LayerChain.transpose,
    _LayerChain.window,
]
_RARE: list[_AddLayer] = [
    _LayerChain.gate,
    _LayerChain.softmax,
    _LayerChain.concat,
    _LayerChain.reduce,
    _LayerChain.slice,
    _LayerChain.gather,
    _LayerChain.pad,
    _LayerChain.repeat,
    _LayerChain.matmul,
    _LayerChain.normalize,
    _LayerChain.resize,
]
_LAYERS = 3 * _COMMON + _RARE


def random_graph(seed: int) -> onnx.ModelProto:
    """One to six float layers, whose input and output have at most five and four axes."""
    chain = _LayerChain(seed)
    count = chain.rng.randint(1, 6)
    while len(chain.seen) <= count and prod(chain.shape) < _MOST_ELEMENTS:
        value = chain.rng.choice(_LAYERS)(chain)
        shape = static_shape(value)
        if value is not None and shape is not None:
            chain.x, chain.shape = value, shape
            chain.seen.append(value)
    if len(chain.shape) > 4:
        chain.x = chain.op("Reshape", chain.x, np.array([chain.shape[0], -1], np.int64))
    chain.graph.outputs.append(chain.x)
    return ir.to_proto(ir.Model(chain.graph, ir_version=10))
