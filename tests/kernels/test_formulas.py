"""Elementwise chains, reductions and data movement."""

import math

import numpy as np
import pytest

from support import weights
from support.kernels import (
    check,
    model_of,
    ops_in,
    run_kernels,
)
from tvm_ext.kernels.selection.formulas.pointwise import ACTIVATIONS

SPECIAL = [0.0, -0.0, 1e-40, 1e-30, -1e-20, 88.7, 89, -87, -100, -104, 1e30, -1e30, np.inf, -np.inf]


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("op", "exact", "floor"),
    [
        ("Exp", np.exp, 3e-45),
        ("Log", np.log, 0),
        ("Relu", lambda x: np.maximum(x, 0), 0),
        ("Tanh", np.tanh, 1e-37),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), 1e-37),
        ("Erf", np.vectorize(math.erf), 1e-37),
        ("Softplus", lambda x: np.logaddexp(x, 0), 1e-37),
    ],
)
def test_functions_are_accurate_everywhere(op, exact, floor):
    sweep = np.geomspace(1e-6, 90, 4000)
    x = np.array([*sweep, *-sweep, *SPECIAL, np.nan, -np.nan], np.float32)
    (y,), _ = run_kernels(*model_of(f"y = {op}(x)", {"x": x}))
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=floor)


def test_every_activation():
    ops = sorted(set(ACTIVATIONS) - {"Swish", "Expm1", "Log1p"})
    body = " ".join(f"{op}_y = {op}(x)" for op in ops) + ' tanh_y = Gelu<approximate="tanh">(x)'
    outputs = " ".join(f"{op}_y" for op in [*ops, "tanh"])
    check(*model_of(body, {"x": weights(3, 37) * 3}, outputs, opset=20))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64, np.uint8])
def test_operators_broadcast(dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (3, 1, 13)), rng.choice([-7, -1, 1, 2, 5], (4, 13))
    ops = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less", "Equal", "GreaterOrEqual"]
    ops += ["Mod"] * (dtype != np.float32)
    body = " ".join(f"{op}_y = {op}(a, b)" for op in ops)
    body += " n = Not(Less_y) c = Xor(n, mask) w = Where(c, a, b) s = Sign(a) f = Cast<to=1>(c)"
    inputs = {"a": a.astype(dtype), "b": b.astype(dtype), "mask": rng.random(13) < 0.5}
    check(*model_of(body, inputs, " ".join(f"{op}_y" for op in ops) + " w s f"))


def test_an_integer_division_that_overflows_does_not_trap():
    a, b = np.array([-(2**31), 7], np.int32), np.array([-1, 2], np.int32)
    (y,), _ = run_kernels(*model_of("y = Div(a, b)", {"a": a, "b": b}))
    assert y.tolist() == [-(2**31), 3]


def test_division_before_floor_is_exact():
    x = np.arange(0, 49 * 40, 49, dtype=np.float32)
    check(*model_of("q = Div(x, k) y = Floor(q)", {"x": x}, k=np.float32(49)), tolerance=0)


def shuffled_input(rng):
    shape = rng.choice([1, 2, 5, 16, 37], rng.integers(1, 5)).tolist()
    perm = rng.permutation(len(shape)).tolist()
    return f"x = Transpose<perm={perm}>(given)", shape, [shape[axis] for axis in perm]


def test_reductions(rng, cpu):
    first, given, shape = shuffled_input(rng)
    axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]
    kinds = rng.choice(["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"], 2)
    body = f"""{first} y = Reduce{kinds[0]}<keepdims={rng.integers(2)}>(x, axes)
        e = Abs(x) r = Reduce{kinds[1]}(e, axes) d = Sub(x, r) z = Mul(d, r)
        i = ArgMax<axis={axes[0]}, keepdims={rng.integers(2)}>(x)"""
    check(*model_of(body, {"given": given}, "y z i", axes=axes), cpu)


def test_normalizations(rng, cpu):
    first, given, shape = shuffled_input(rng)
    axis = int(rng.integers(len(shape)))
    body = f"""{first} y = Softmax<axis={axis}>(x) z = LogSoftmax<axis={axis}>(x)
        n = LayerNormalization<axis={axis}, epsilon=0.1>(x, g, b)"""
    constants = {"g": weights(*shape[axis:]), "b": weights(*shape[axis:], seed=1)}
    check(*model_of(body, {"given": given}, "y z n", **constants), cpu)


def test_spelt_out_layer_norm_and_gelu_are_one_kernel_each():
    body = """m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last)
        e = Add(v, half) s = Sqrt(e) n = Div(c, s) t = Mul(n, g)
        h = MatMul(t, w) q = Div(h, two) f = Erf(q) o = Add(f, half) y = Mul(h, o)"""
    constants = {"last": ints(-1), "two": np.float32(2), "half": np.float32(0.5)}
    model = model_of(body, {"x": [2, 9, 43]}, g=weights(43), w=weights(43, 20), **constants)
    assert len(check(*model)) == 2


def test_image_normalizations():
    body = """a = InstanceNormalization(x, g, b) c = BatchNormalization(x, g, b, b, v)
        d = GroupNormalization<num_groups=3>(x, g, b) e = GlobalMaxPool(x)
        f = LpNormalization<axis=1>(x)"""
    constants = {"g": weights(6), "b": weights(6, seed=1), "v": np.abs(weights(6)) + 1}
    check(*model_of(body, {"x": [2, 6, 5, 7]}, "a c d e f", opset=21, **constants))


def test_random_movement(rng, cpu):
    """Chains of views, with a copy wherever strides cannot follow."""
    shape, lines, constants = [2, 6, 4, 9], [], {}
    for step in range(6):
        axis, old, new = int(rng.integers(len(shape))), f"t{step}", f"t{step + 1}"
        kind = rng.integers(7)
        if kind == 0:
            perm = rng.permutation(len(shape)).tolist()
            lines.append(f"{new} = Transpose<perm={perm}>({old})")
            shape = [shape[i] for i in perm]
        elif kind == 1:
            shape = rng.permutation(shape).tolist()
            constants[f"c{step}"] = ints(*shape)
            lines.append(f"{new} = Reshape({old}, c{step})")
        elif kind == 2:
            stride = int(rng.choice([-2, -1, 1, 2]))
            start, end = (0, 99) if stride > 0 else (-1, -99)
            for name, value in zip("abcd", (start, end, axis, stride)):
                constants[f"{name}{step}"] = ints(value)
            lines.append(f"{new} = Slice({old}, a{step}, b{step}, c{step}, d{step})")
            shape[axis] = -(-shape[axis] // abs(stride))
        elif kind == 3:
            lines.append(f"n{step} = Neg({old}) {new} = Concat<axis={axis}>({old}, n{step})")
            shape[axis] *= 2
        elif kind == 4:
            pads = rng.integers(0, np.minimum(np.tile(shape, 2), 3))
            mode = rng.choice(["constant", "reflect", "edge", "wrap"])
            constants[f"c{step}"] = pads
            lines.append(f'{new} = Pad<mode="{mode}">({old}, c{step})')
            shape = (shape + pads[:4] + pads[4:]).tolist()
        elif kind == 5:
            constants[f"c{step}"] = rng.integers(-shape[axis], shape[axis], 5)
            lines.append(f"{new} = Gather<axis={axis}>({old}, c{step})")
            shape[axis] = 5
        else:
            constants[f"c{step}"] = repeats = rng.integers(1, 3, 4)
            lines.append(f"r{step} = Tile({old}, c{step}) {new} = Relu(r{step})")
            shape = (shape * repeats).tolist()
    check(*model_of(" ".join(lines), {"t0": [2, 6, 4, 9]}, "t6 t3", **constants), cpu)


def test_resize(rng, cpu):
    mode = rng.choice(["nearest", "linear", "cubic"])
    coordinates = rng.choice(["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
    rounding = rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    settings = f'mode="{mode}", coordinate_transformation_mode="{coordinates}"'
    body = f"""x = Transpose<perm=[0, 3, 1, 2]>(given)
        r = Resize<{settings}, nearest_mode="{rounding}">(x, "", scales) y = Add(r, b)
        z = Resize<{settings}>(x, "", "", sizes)"""
    scales = np.array([1, 1, *rng.choice([0.5, 1.5, 2, 3], 2)], np.float32)
    sizes = ints(1, 11, *rng.integers(2, 30, 2))
    model = model_of(
        body, {"given": [1, 7, 10, 11]}, "y z", scales=scales, sizes=sizes, b=weights(11, 1, 1)
    )
    check(*model, cpu)


def test_gathers_with_indices_from_the_caller():
    body = """e = Gather(table, ids) y = Add(e, b) z = GatherElements<axis=1>(x, picks)
        s = Gather<axis=1>(x, one) p, q = Split<axis=1, num_outputs=2>(x)"""
    picks = np.random.default_rng(0).integers(-13, 13, (3, 20))
    inputs = {"ids": ints(3, -1, 0, 9).reshape(2, 2), "x": [4, 13], "picks": picks}
    constants = {"table": weights(10, 19), "b": weights(19), "one": np.int64(-2)}
    check(*model_of(body, inputs, "y z s p q", **constants))


def test_block_shuffles():
    body = """a = DepthToSpace<blocksize=2>(x) b = DepthToSpace<blocksize=2, mode="CRD">(x)
        c = SpaceToDepth<blocksize=3>(x)"""
    check(*model_of(body, {"x": [2, 12, 6, 9]}, "a b c"))


def test_outputs_that_alias_inputs_and_each_other():
    body = "a = Relu(x) b = Reshape(a, flat) c = Identity(x) d = Identity(k)"
    check(*model_of(body, {"x": [3, 5]}, "a b c d", flat=ints(15), k=weights(4)))


def test_a_long_chain_is_split():
    body = " ".join(f"t{i + 1} = {'Tanh' if i % 9 else 'Neg'}(t{i})" for i in range(90))
    assert len(check(*model_of(body, {"t0": [20]}, "t90"))) == 3


def test_gelu_is_accurate_everywhere():
    sweep = np.geomspace(1e-6, 90, 4000)
    x = np.array([*sweep, *-sweep, *SPECIAL[:-2]], np.float32)
    (y,), _ = run_kernels(
        *model_of("y = Gelu(x)", {"x": np.append(x, np.float32([np.inf, np.nan]))}, opset=20)
    )
    exact = x * np.vectorize(math.erfc)(-x.astype(float) / math.sqrt(2)) / 2
    assert (np.abs(y[:-2] - exact) <= 1e-6 * np.clip(np.abs(x), 1e-37, None)).all()
    assert y[-2] == np.inf and np.isnan(y[-1])


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("u = Div(x, root) e = Erf(u) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", True),
        ("u = Div(x, root) e = Erf(u) a = Add(one, e) h = Mul(half, x) y = Mul(a, h)", True),
        ("u = Div(x, root) e = Erf(u) a = Add(e, one) h = Mul(a, half) y = Mul(x, h)", True),
        ("u = Div(x, root) e = Erf(u) h = Mul(e, half) a = Add(h, half) y = Mul(x, a)", True),
        ("u = Div(x, root) e = Erf(u) a = Add(e, one) y = Mul(x, a)", True),
        ("u = Div(x, near) e = Erf(u) a = Add(e, one) y = Mul(x, a)", False),
        ("u = Div(x, root) e = Erf(u) a = Add(e, half) y = Mul(x, a)", False),
        ("u = Div(x, root) e = Erf(u) a = Add(e, one) y = Mul(other, a)", False),
    ],
)
def test_gelu_is_found_however_it_is_spelt(body, found):
    numbers = {"root": math.sqrt(2), "near": 1.414, "one": 1, "half": 0.5}
    constants = {name: np.float32(number) for name, number in numbers.items()}
    (kernel,) = check(*model_of(body, {"x": weights(99) * 3, "other": [99]}, **constants))
    assert ("gelu" in ops_in(kernel)) == found
