"""Integer layers are within one quantization step of the reference, with every dot instruction."""

import numpy as np
import pytest

from support import assert_close, reference, weights
from support.kernels import (
    check,
    described,
    model_of,
    run_kernels,
    selected,
)
from tvm_ext import targets
from tvm_ext.codegen.build import generate
from tvm_ext.codegen.program import plan
from tvm_ext.dtypes import BFLOAT16, FLOAT32, INT8, INT32, UINT8
from tvm_ext.graph.kernel_call import kernel_of
from tvm_ext.kernels import dot
from tvm_ext.kernels.selection import numbers

FORMS = [
    None,  # the processor's own
    dot.Dot(UINT8, INT8, INT32, depth=4),
    dot.Dot(INT8, INT8, INT32, depth=4),
]


def quantized_layer(rng, op, shape, features, window=(), groups=1, extreme=False):
    data = rng.choice(["uint8", "int8"])
    low = np.iinfo(data).min
    x = rng.integers(low + 255 * extreme, low + 256, shape).astype(data)
    channels = shape[1] // groups
    w = rng.integers(127 if extreme else -127, 128, (features, channels, *window)).astype(np.int8)
    per_channel = (features,) if rng.random() < 0.5 else ()
    sw = rng.uniform(0.005, 0.01, per_channel).astype(np.float32)
    spread = w[0].size * 2 if extreme else w[0].size ** 0.5
    constants = {
        "w": w,
        "sw": sw,
        "zw": np.zeros(per_channel, np.int8),
        "sx": np.float32(0.02),
        "zx": np.array(low + (0 if extreme else rng.integers(256)), data),
        "b": rng.integers(-3000, 3000, features).astype(np.int32),
        "sb": sw * np.float32(0.02),
        "sy": np.float32(0.02 * spread),
        "zy": np.array(low + 120, data),
    }
    body = f"""xf = DequantizeLinear(x, sx, zx) wf = DequantizeLinear<axis=0>(w, sw, zw)
        bf = DequantizeLinear<axis=0>(b, sb) t = {op}(xf, wf, bf) y = QuantizeLinear(t, sy, zy)"""
    return body, {"x": x}, constants


def assert_within_a_step(model, feeds, cpu=None):
    (y,), kernels = run_kernels(model, feeds, cpu)
    difference = np.abs(y.astype(int) - reference(model, feeds)[0])
    assert difference.max() <= 1 and difference.mean() < 0.02
    return kernels


@pytest.fixture
def form(seed, monkeypatch):
    if chosen := FORMS[seed % 3]:
        monkeypatch.setattr(numbers, "integer_dots", lambda *_, **__: [chosen])


def test_convolution(rng, cpu, form):
    groups, size = int(rng.choice([1, 1, 2])), int(rng.choice([1, 3, 3]))
    op = f"Conv<group={groups}, pads={[size // 2] * 4}, strides=[{rng.choice([1, 1, 2])}, 1]>"
    shape = [2, groups * int(rng.choice([3, 17, 32])), 9, 11]
    body, inputs, constants = quantized_layer(rng, op, shape, 22, (size, size), groups)
    assert_within_a_step(*model_of(body, inputs, **constants), cpu)


def test_dense(rng, cpu, form):
    shape = [int(rng.choice([1, 13])), int(rng.choice([7, 64]))]
    body, inputs, constants = quantized_layer(rng, "Gemm<transB=1>", shape, 37)
    assert_within_a_step(*model_of(body, inputs, **constants), cpu)


def test_expansion_and_depthwise(rng, cpu, form):
    body, inputs, constants = quantized_layer(rng, "Conv", [1, 7, 9, 11], 22, (1, 1))
    inputs = {"given": np.ascontiguousarray(inputs["x"].transpose(0, 2, 3, 1))}
    body = f"""x = Transpose<perm=[0, 3, 1, 2]>(given) {body}
        yf = DequantizeLinear(y, sy, zy) vf = DequantizeLinear(v, sv)
        d = Conv<group=22, pads=[1, 1, 1, 1]>(yf, vf) q = QuantizeLinear(d, sy, zy)
        qf = DequantizeLinear(q, sy, zy) p = MaxPool<kernel_shape=[2, 2]>(qf)
        z = QuantizeLinear(p, sy, zy)"""
    v = rng.integers(-127, 128, (22, 1, 3, 3)).astype(np.int8)
    model = model_of(body, inputs, "z", v=v, sv=np.float32(0.004), **constants)
    assert assert_within_a_step(*model, cpu)[0].slide.expansion is not None


@pytest.mark.parametrize("size", [1, 3])
def test_the_largest_products_do_not_saturate(size):
    rng = np.random.default_rng(0)
    body, inputs, constants = quantized_layer(
        rng, "Conv", [1, 64, 12, 12], 16, (size,) * 2, extreme=True
    )
    assert_within_a_step(*model_of(body, inputs, **constants))


def test_a_dsp_requantizes_residuals_and_gates_without_floats():
    rng = np.random.default_rng(2)
    body, inputs, constants = quantized_layer(rng, "Conv", [1, 21, 6, 7], 21, (1, 1))
    body += """ yf = DequantizeLinear(y, sy, zy) gate = HardSigmoid(yf) gated = Mul(yf, gate)
        again = Add(gated, xf) q = QuantizeLinear(again, sy, zy)
        qf = DequantizeLinear(q, sy, zy) m = GlobalAveragePool(qf) z = QuantizeLinear(m, sy, zy)"""
    model, feeds = model_of(body, inputs, "z", **constants)
    dsp = described(threads=1, like_dsp=True)
    assert_within_a_step(model, feeds, dsp)
    layer, mean = filter(None, map(kernel_of, selected(model, dsp)[0]))
    for term in (layer.layer.epilogue.term, mean.pieces[0].term):
        assert not any(each.dtype.is_float for each in term.walk())


def test_qlinear_ops_with_unsigned_weights():
    rng = np.random.default_rng(1)
    body = """c = QLinearConv<pads=[1, 1, 1, 1]>(x, s, z, w, sw, zw, sy, z, b)
        y = QLinearMatMul(c, sy, z, m, s, z, sy, z)"""
    constants = {
        "w": rng.integers(0, 256, (9, 5, 3, 3)).astype(np.uint8),
        "sw": rng.uniform(0.005, 0.01, 9).astype(np.float32),
        "zw": np.full(9, 100, np.uint8),
        "m": rng.integers(100, 150, (8, 11)).astype(np.uint8),
        "b": rng.integers(-3000, 3000, 9).astype(np.int32),
    }
    scalars = {"s": np.float32(0.02), "sy": np.float32(0.1), "z": np.uint8(128)}
    x = rng.integers(0, 256, (1, 5, 7, 8)).astype(np.uint8)
    assert_within_a_step(*model_of(body, {"x": x}, **constants, **scalars))


def test_quantizing_rounds_ties_to_even_and_clamps():
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 1e9, -1e9, 126.5, 7.49], np.float32) * 3
    body = "y = QuantizeLinear(x, s, z) back = DequantizeLinear(y, s, z)"
    check(*model_of(body, {"x": x}, "y back", s=np.float32(3), z=np.int8(3)), tolerance=0)


def test_pairs_of_bfloats(monkeypatch):
    """The data path of the bfloat16 instructions, with the instruction itself written out."""
    pairs = dot.Dot(BFLOAT16, BFLOAT16, FLOAT32, depth=2)
    monkeypatch.setattr(numbers, "bfloat_dots", lambda _: [pairs])
    x, w = (np.round(weights(*shape) * 8) for shape in ((1, 7, 9, 9), (19, 7, 3, 3)))
    model, feeds = model_of("y = Conv<pads=[1, 1, 1, 1]>(x, w)", {"x": x}, w=w)
    assert_close(run_kernels(model, feeds, precision="bf16")[0], reference(model, feeds))


@pytest.mark.parametrize(
    ("mcpu", "feature", "precision", "instruction"),
    [
        ("cascadelake", "avx512vnni", "fp32", "vpdpbusd"),
        ("cooperlake", "avx512bf16", "bf16", "vdpbf16ps"),
    ],
)
def test_avx512_dot_instructions_are_generated(mcpu, feature, precision, instruction):
    cpu = targets.resolve({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu}, 1)
    assert feature in cpu.features
    if precision == "bf16":
        model, _ = model_of("y = MatMul(x, w)", {"x": [8, 32]}, w=weights(32, 32))
    else:
        body, inputs, constants = quantized_layer(
            np.random.default_rng(0), "Gemm<transB=1>", [8, 32], 32
        )
        model, _ = model_of(body, inputs, **constants)
    program = plan(selected(model, cpu, precision=precision)[0], cpu)
    assert any(instruction.encode() in text for _, text in generate(program, cpu, "s"))
