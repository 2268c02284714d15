"""Random networks of several layers, with odd sizes, shared tensors and several outputs."""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx

from .kernels import model_of

_MOST_ELEMENTS = 60_000
_WIDTHS = (1, 3, 5, 8, 13, 16, 17, 24, 33, 48, 64, 70, 100, 130)
# With few rows, threads split a layer by its features, and a last panel may be narrow.
_FEW_ROWS = 64


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    def __format__(self, _):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)


class Network:
    """Each layer is a method of one tensor. It returns the new one, or None if it does not fit."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.constants, self.tensors, self.read = [], {}, [], set()

    def pick(self, *choices):
        return self.rng.choice(choices)

    def width(self, rows=math.inf):
        if rows <= _FEW_ROWS and self.pick(True, True, False):
            return self.rng.randint(65, 300)
        return self.pick(*_WIDTHS)

    def constant(self, data):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(data)
        return name

    def weights(self, *shape, fan_in=1):
        return self.constant((self.data.standard_normal(shape) / fan_in**0.5).astype("f"))

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def op(self, op_type, inputs, shape, **attributes):
        settings = ", ".join(f"{key}={value}" for key, value in attributes.items())
        result = Tensor(f"t{len(self.lines)}", tuple(shape))
        arguments = ", ".join(format(each) for each in inputs)
        self.lines.append(f"{result} = {op_type}{f'<{settings}>' * bool(settings)}({arguments})")
        self.read.update(inputs)
        return result

    def reshaped(self, x, *shape):
        return self.op("Reshape", [x, self.ints(*shape)], shape)

    def permuted(self, x, *perm):
        return self.op("Transpose", [x], [x.shape[axis] for axis in perm], perm=list(perm))

    def convolve(self, x, features, kernel=1, stride=1, dilation=1, group=1):
        spatial = x.shape[2:]
        reach = (kernel - 1) * dilation + 1
        pad = reach // 2 if reach > min(spatial) else self.pick(reach // 2, reach // 2, 0)
        shape = [x.shape[0], features, *((n + 2 * pad - reach) // stride + 1 for n in spatial)]
        taps = [x.shape[1] // group, *[kernel] * len(spatial)]
        inputs = [x, self.weights(features, *taps, fan_in=math.prod(taps)), self.weights(features)]
        each = {"strides": [stride], "dilations": [dilation], "pads": [pad, pad]}
        settings = {key: value * len(spatial) for key, value in each.items()}
        return self.op("Conv", inputs[: self.pick(2, 3, 3)], shape, group=group, **settings)

    def multiply(self, x, features):
        weights = self.weights(x.shape[-1], features, fan_in=x.shape[-1])
        return self.op("MatMul", [x, weights], [*x.shape[:-1], features])

    # Layers

    def activation(self, x):
        op_type = self.pick("Relu", "Relu", "HardSwish", "Sigmoid", "Tanh", "LeakyRelu", "Erf")
        return self.op(op_type, [x], x.shape)

    def convolution(self, x):
        if len(x.shape) > 2:
            window = self.pick(1, 1, 3, 3, 3, 2, 5), self.pick(1, 1, 1, 2), self.pick(1, 1, 1, 2)
            rows = x.size // x.shape[1] * window[0] ** 2
            group = self.pick(1, 1, *(g for g in (2, 4) if x.shape[1] % g == 0))
            return self.convolve(x, group * max(self.width(rows) // group, 1), *window, group)

    def depthwise(self, x):
        if len(x.shape) > 2:
            x = self.activation(self.convolve(x, self.width())) if self.pick(True, False) else x
            return self.convolve(x, x.shape[1], self.pick(3, 5), self.pick(1, 2), group=x.shape[1])

    def squeeze_excite(self, x):
        if len(x.shape) == 4:
            mean = self.op("GlobalAveragePool", [x], [*x.shape[:2], 1, 1])
            gate = self.op("Sigmoid", [self.convolve(mean, x.shape[1])], mean.shape)
            return self.convolve(self.op("Mul", [x, gate], x.shape), self.width())

    def upsampling(self, x):
        if len(x.shape) != 4:
            return None
        shape = [*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]]
        if self.pick(True, False):
            scales = self.constant(np.array([1, 1, 2, 2], "f"))
            return self.op(
                "Resize", [x, "", scales], shape, mode=self.pick('"linear"', '"nearest"')
            )
        shape[1] = self.pick(3, 8, 17)
        weights = self.weights(x.shape[1], shape[1], 4, 4, fan_in=4 * x.shape[1])
        return self.op("ConvTranspose", [x, weights], shape, strides=[2, 2], pads=[1] * 4)

    def pool(self, x):
        if len(x.shape) == 4:
            stride = self.pick(1, 2)
            shape = [*x.shape[:2], *((n - 1) // stride + 1 for n in x.shape[2:])]
            window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [stride] * 2}
            return self.op(self.pick("MaxPool", "AveragePool"), [x], shape, **window)

    def branches(self, x):
        if len(x.shape) > 2:
            parts = [self.convolve(x, self.width()) for _ in range(self.pick(2, 3))]
            self.tensors.append(parts[0])
            return self.joined(parts, 1)

    def joined(self, parts, axis):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("Concat", parts, shape, axis=axis)

    def dense(self, x):
        product = self.multiply(x, self.width(x.size // x.shape[-1]))
        return self.op("Add", [product, self.weights(product.shape[-1])], product.shape)

    def head(self, x):
        if x.size // x.shape[0] < 5000:
            return self.dense(self.reshaped(x, x.shape[0], x.size // x.shape[0]))

    def attention(self, x):
        if len(x.shape) == 3 and x.shape[1] <= 130:
            depth, (batch, length, _) = self.pick(8, 13, 32), x.shape
            q, k, v = (self.multiply(self.op("Tanh", [x], x.shape), depth) for _ in range(3))
            scores = self.op("MatMul", [q, self.permuted(k, 0, 2, 1)], [batch, length, length])
            return self.op("MatMul", [self.op("Softmax", [scores], scores.shape), v], v.shape)

    def recurrence(self, x):
        if len(x.shape) == 3 and x.shape[1] <= 40:
            (kind, gates), hidden = self.pick(("LSTM", 4), ("GRU", 3)), self.pick(5, 33, 128)
            x, shape = self.permuted(x, 1, 0, 2), [x.shape[1], 1, x.shape[0], hidden]
            weights = [self.weights(1, gates * hidden, n, fan_in=n) for n in (x.shape[2], hidden)]
            states = self.op(kind, [x, *weights], shape, hidden_size=hidden)
            return self.reshaped(states, shape[0], *shape[2:])

    def unrolled_cell(self, x):
        """Tiny kernels in a row, which reuse the same few places in the arena."""
        if len(x.shape) == 2:
            state, weights = x, self.weights(2 * x.shape[1], x.shape[1], fan_in=2 * x.shape[1])
            for _ in range(self.pick(2, 4)):
                product = self.op("MatMul", [self.joined([x, state], 1), weights], x.shape)
                state = self.op("Mul", [self.op("Sigmoid", [product], x.shape), state], x.shape)
            return state

    def merge(self, x):
        other = self.pick(*(each for each in self.tensors if each.shape == x.shape))
        if self.pick(True, False, False):
            return self.joined([x, other], self.rng.randrange(len(x.shape)))
        return self.op(self.pick("Add", "Add", "Max"), [x, other], x.shape)

    def residual(self, x):
        inner = self.convolve(x, x.shape[1]) if len(x.shape) > 2 else self.multiply(x, x.shape[-1])
        return self.op("Add", [x, self.activation(inner)], x.shape)

    def normalization(self, x):
        if x.shape[-1] > 4 and self.pick(True, False):
            scales = [self.weights(x.shape[-1]) for _ in range(2)]
            return self.op("LayerNormalization", [x, *scales], x.shape, epsilon=0.1)
        return self.op("Softmax", [x], x.shape, axis=self.rng.randrange(len(x.shape)))

    def reduction(self, x):
        axis = self.rng.randrange(len(x.shape))
        shape = [1 if i == axis else n for i, n in enumerate(x.shape)]
        reduced = self.op(self.pick("ReduceMean", "ReduceMax"), [x, self.ints(axis)], shape)
        return self.op("Add", [x, reduced], x.shape) if self.pick(True, False) else reduced

    def transpose(self, x):
        return self.permuted(x, *self.rng.sample(range(len(x.shape)), len(x.shape)))

    def tokens(self, x):
        if len(x.shape) == 4:
            return self.permuted(self.reshaped(x, *x.shape[:2], x.shape[2] * x.shape[3]), 0, 2, 1)

    def crop(self, x):
        axis, shape = self.rng.randrange(len(x.shape)), list(x.shape)
        start, step = self.rng.randrange(shape[axis] // 2 + 1) % shape[axis], self.pick(1, 1, 2)
        bounds = [self.ints(each) for each in (start, shape[axis], axis, step)]
        shape[axis] = len(range(start, shape[axis], step))
        return self.op("Slice", [x, *bounds], shape)

    def margin(self, x):
        pads = [self.pick(0, 0, 1, 2) for _ in range(2 * len(x.shape))]
        shape = [n + pads[i] + pads[i + len(x.shape)] for i, n in enumerate(x.shape)]
        return self.op("Pad", [x, self.ints(*pads)], shape)

    def foreign(self, x):
        """An op that no host's module lifts, which cuts a plain build's program in two."""
        # What it rounds is never near a half.
        gain = self.constant(np.float32(0.4))
        small = self.op("Mul", [self.op("Tanh", [x], x.shape), gain], x.shape)
        return self.op("Add", [x, self.op("Round", [small], x.shape)], x.shape)

    def running_sum(self, x):
        axis = self.constant(np.int64(self.rng.randrange(len(x.shape))))
        return self.op("CumSum", [self.op("Tanh", [x], x.shape), axis], x.shape)

    def largest(self, x):
        axis, shape = self.rng.randrange(len(x.shape)), list(x.shape)
        shape[axis] = self.rng.randint(1, shape[axis])
        result = self.op("TopK", [x, self.ints(shape[axis])], shape, axis=axis)
        self.lines[-1] = self.lines[-1].replace(" =", f", {result}_indices =", 1)
        return result

    def scattered(self, x):
        rows = self.data.integers(-x.shape[0], x.shape[0], (2, 1))
        updates = self.op("GatherND", [x, self.constant(rows[::-1])], [2, *x.shape[1:]])
        return self.op("ScatterND", [x, self.constant(rows), updates], x.shape, reduction='"add"')

    def triangle(self, x):
        return self.op("Trilu", [x], x.shape, upper=self.pick(0, 1))

    def gram(self, x):
        if len(x.shape) == 3:
            squashed, shape = self.op("Tanh", [x], x.shape), [*x.shape[:2], x.shape[1]]
            return self.op("Einsum", [squashed, x], shape, equation='"bik,bjk->bij"')

    def local_response(self, x):
        if len(x.shape) == 4:
            return self.op("LRN", [x], x.shape, size=3, alpha=0.1)


_LAYERS = [
    *[Network.convolution, Network.activation, Network.dense] * 3,
    *[Network.depthwise, Network.merge, Network.residual, Network.branches] * 2,
    *(Network.squeeze_excite, Network.upsampling, Network.pool, Network.head, Network.attention),
    *(Network.recurrence, Network.unrolled_cell, Network.normalization, Network.reduction),
    *(Network.transpose, Network.tokens, Network.crop, Network.margin, Network.foreign),
    *(Network.running_sum, Network.largest, Network.scattered, Network.triangle, Network.gram),
    Network.local_response,
]


def random_network(seed):
    net = Network(seed)
    batch, sizes = net.pick(1, 1, 2, 3), (1, 2, 5, 7, 9, 14, 19, 23)
    image = batch, net.pick(*_WIDTHS[:-2]), net.pick(*sizes), net.pick(*sizes)
    shape = net.pick(
        image, image, (batch, net.pick(*sizes, 37), net.width()), (batch, net.width(1))
    )
    inputs = [Tensor(name, shape) for name in ("x", "z")[: net.pick(1, 1, 2)]]
    net.tensors += inputs
    net.tensors += [net.op("Add", inputs, shape)] if inputs[1:] else []
    layers = net.rng.randint(2, 6)
    while layers and net.tensors[-1].size < _MOST_ELEMENTS:
        source = net.pick(*[net.tensors[-1]] * 3, net.rng.choice(net.tensors))
        if result := net.pick(*_LAYERS)(net, source):
            net.tensors.append(result)
            layers -= 1
    made = [each for each in net.tensors if each not in inputs] or [net.activation(inputs[0])]
    outputs = [each.name for each in made if each not in net.read or net.rng.random() < 0.1]
    given = {each.name: each.shape for each in inputs}
    model, _ = model_of("\n".join(net.lines), given, " ".join(outputs), **net.constants)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)
