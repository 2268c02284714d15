"""Random graphs keep their values, never grow, and are done after one run."""

import math
import os

import numpy as np
import pytest

from support import make_model
from tvm_ext.passes.reassociate_constants import REASSOCIATE_CONSTANTS
from tvm_ext.passes.simplify import SIMPLIFY

SEEDS = range(int(os.environ.get("TVM_EXT_FUZZ_SEEDS", "150")))


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.lines, self.constants = [], {}
        shape = tuple(self.pick([1, 2, 3, 4, 4, 6]) for _ in range(self.pick([2, 3, 4, 4])))
        self.values = [("x", shape)]
        steps = [self.arithmetic] * 6 + [self.join] * 3 + [self.linear] * 3
        steps += [self.transpose, self.reshape, self.unary, self.batch_norm, self.slice, self.pad]
        for _ in range(self.pick([4, 8, 16])):
            fresh = self.rng.random() < 0.85
            self.pick(steps)(*(self.values[-1] if fresh else self.pick(self.values)))
        self.unary(*self.values[-1])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, data):
        name = f"k{len(self.constants)}"
        self.constants[name] = data
        return name

    def floats(self, shape, signed=True):
        sign = self.rng.choice([-1, 1], shape) if signed else 1
        return self.constant(np.asarray(self.rng.uniform(0.5, 1.5, shape) * sign, np.float32))

    def add(self, text, shape):
        self.values.append((f"v{len(self.lines)}", tuple(shape)))
        self.lines.append(f"{self.values[-1][0]} = {text}")

    def arithmetic(self, x, shape):
        axis = self.pick([1, 1, len(shape) - 1, 0])
        line = (shape[axis],) + (1,) * (len(shape) - axis - 1)
        k = self.floats(self.pick([(), (), line, line, line, shape]), self.rng.random() < 0.5)
        forms = [f"{op}({x}, {k})" for op in ("Add", "Add", "Sub", "Mul", "Mul", "Div")]
        self.add(self.pick([*forms, f"Sub({k}, {x})", f"Add({k}, {x})", f"Neg({x})"]), shape)

    def join(self, x, shape):
        z = self.pick([name for name, other in self.values if other == shape])
        if self.rng.random() < 0.7:
            self.arithmetic(z, shape)
            z = self.values[-1][0]
        op = self.pick(["Add", "Add", "Sub", "Mul", "Sum", "Concat<axis=1>"])
        doubled = (shape[0], shape[1] * 2, *shape[2:])
        self.add(f"{op}({x}, {z})", doubled if "Concat" in op else shape)

    def linear(self, x, shape):
        size = self.pick([2, 4])
        bias = self.pick(["", f", {self.floats(size)}"])
        if len(shape) == 2 and self.rng.random() < 0.7:
            first, second = self.pick([0, 1]), self.pick([0, 1])
            inner = shape[1 - first]
            w = self.floats((size, inner) if second else (inner, size))
            options = f"transA={first}, transB={second}, alpha=0.5, beta=2.0"
            return self.add(f"Gemm<{options}>({x}, {w}{bias})", (shape[first], size))
        if len(shape) == 2 or self.rng.random() < 0.3:
            if self.rng.random() < 0.3:
                w = self.floats((size, shape[-2]))
                return self.add(f"MatMul({w}, {x})", (*shape[:-2], size, shape[-1]))
            return self.add(f"MatMul({x}, {self.floats((shape[-1], size))})", (*shape[:-1], size))
        groups = self.pick([1, math.gcd(size, shape[1])])
        kernel = [min(2, each) for each in shape[2:]]
        if self.rng.random() < 0.3:
            w = self.floats((shape[1], size // groups, *kernel))
            sizes = [each + k - 1 for each, k in zip(shape[2:], kernel)]
            text = f"ConvTranspose<group={groups}>({x}, {w}{bias})"
        else:
            w, pad = self.floats((size, shape[1] // groups, *kernel)), self.pick([0, 1])
            sizes = [each - k + 1 + 2 * pad for each, k in zip(shape[2:], kernel)]
            text = f"Conv<group={groups}, pads={[pad] * 2 * len(kernel)}>({x}, {w}{bias})"
        self.add(text, (shape[0], size, *sizes))

    def transpose(self, x, shape):
        perm = self.rng.permutation(len(shape)).tolist()
        self.add(f"Transpose<perm={perm}>({x})", [shape[axis] for axis in perm])

    def reshape(self, x, shape):
        left, target = math.prod(shape), []
        for _ in range(self.pick([1, 2, 3])):
            target.append(self.pick([n for n in (*shape, 1, 2, 8) if left % n == 0]))
            left //= target[-1]
        self.add(f"Reshape({x}, {self.constant(np.array([*target, -1]))})", [*target, left])

    def unary(self, x, shape):
        self.add(f"{self.pick(['Relu', 'Relu', 'Abs', 'Identity', 'LeakyRelu'])}({x})", shape)

    def batch_norm(self, x, shape):
        given = ", ".join(self.floats(shape[1], signed=index < 3) for index in range(4))
        self.add(f"BatchNormalization({x}, {given})", shape)

    def slice(self, x, shape):
        axis = self.pick(range(len(shape)))
        start, end, step = self.pick([(0, 99, 1), (0, 99, 2), (-1, -99, -1), (-1, 99, 1)])
        given = ", ".join(self.constant(np.array([n])) for n in (start, end, axis, step))
        size = len(range(shape[axis])[start:end:step])
        self.add(f"Slice({x}, {given})", (*shape[:axis], size, *shape[axis + 1 :]))

    def pad(self, x, shape):
        pads = self.rng.integers(0, 2, (2, len(shape))) * (np.arange(len(shape)) > 1)
        self.add(f"Pad({x}, {self.constant(pads.reshape(-1))})", (pads.sum(0) + shape).tolist())

    def model(self):
        outputs = dict([self.values[-1], *self.pick([[], [], [self.pick(self.values[1:])]])])
        results = ", ".join(f"float{list(shape)} {name}" for name, shape in outputs.items())
        signature = f"(float{list(self.values[0][1])} x) => ({results})"
        return make_model(signature, "\n".join(self.lines), **self.constants)


def size(model):
    return sum(1 + (node.op_type == "BatchNormalization") for node in model.graph.node)


@pytest.mark.parametrize("seed", SEEDS)
def test_simplify(onnx_host, seed):
    model = RandomGraph(seed).model()
    result = onnx_host.rewrite(model, SIMPLIFY, tolerance=1e-4)
    assert size(result.model) <= size(model)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 10])
def test_reassociate_constants(host, seed):
    model = RandomGraph(seed + 10**6).model()
    result = host.rewrite(model, REASSOCIATE_CONSTANTS, tolerance=1e-4)
    given = host.rewrite(model, [], tolerance=1e-4).model
    largest = max((math.prod(tensor.dims) for tensor in given.graph.initializer), default=0)
    # A scalar may become a bias, which has one number for each of at most four channels.
    assert all(math.prod(each.dims) <= max(largest, 4) for each in result.model.graph.initializer)
