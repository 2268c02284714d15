"""Every family of ops, with random attributes, opsets and types, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import tvm_ext
from support import assert_close, reference, routes, weights
from support.kernels import check, kernels_of, kinds, model_of, run_kernels, selected
from support.operators import FAMILIES, case_of
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.graph.query import INTERNAL_DOMAIN
from tvm_ext.graph.rules import rewrite
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.matmul import MatMul
from tvm_ext.kernels.recurrent import Recurrent
from tvm_ext.kernels.selection.decompose import RULES, decompose

PLAIN_FUNCTIONS = ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Exp", "Log1p", "Expm1")
INVERSE_FUNCTIONS = ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")


def computed(body, inputs, outputs="y", opset=20, **constants):
    model, feeds = model_of(body, inputs, outputs, opset, **constants)
    return tvm_ext.compile(model).run(feeds)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name, seed, cpu):
    case = case_of(name, seed)
    model, feeds = case.model()
    compiled = tvm_ext.compile(model, cpu)
    assert compiled.kind == "static" and not compiled.report.fallbacks
    case.assert_right(routes.in_process(compiled)(feeds))


@pytest.mark.parametrize("name", FAMILIES)
def test_decomposing_again_changes_nothing(name):
    graph = normalize(onnx_file.load(case_of(name, 0).model()[0])).graph
    decompose(graph)
    assert not rewrite(graph, "again", RULES)


@pytest.mark.parametrize(
    "body", ["y = Trilu(x)", 'y = Einsum<equation="ij->i">(x)', "y = LRN<size=3>(x)"]
)
def test_what_is_not_static_is_not_decomposed(body):
    model, _ = model_of(body, {"x": [3, 4]})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    graph = normalize(onnx_file.load(model)).graph
    assert not decompose(graph) and all(node.domain != INTERNAL_DOMAIN for node in graph)


@pytest.mark.parametrize(
    ("body", "inputs", "kind"),
    [
        ('y = Einsum<equation="bqd,bkd->bqk">(a, b)', {"a": [2, 9, 8], "b": [2, 20, 8]}, MatMul),
        ("y = STFT(a, hop, , length)", {"a": [1, 900, 1]}, MatMul),
        ("y = Conv(a, b)", {"a": [1, 8, 9, 9], "b": [16, 8, 3, 3]}, Convolution),
        ("y = ConvTranspose(a, b)", {"a": [1, 8, 9], "b": [8, 16, 3]}, Convolution),
        (
            "y = RNN<hidden_size=4>(a, b, c)",
            {"a": [99, 1, 4], "b": [1, 4, 4], "c": [1, 4, 4]},
            Recurrent,
        ),
    ],
)
def test_products_reach_the_tiled_kernels(body, inputs, kind):
    model, _ = model_of(body, inputs, hop=np.int64(160), length=np.int64(400))
    assert kind in kinds(kernels_of(selected(model)[0]))


@pytest.mark.parametrize("length", [3, 97, 509, 1000, 4096, 65537, 2 * 4099])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_a_transform_of_any_length_is_accurate_and_quick(length, dtype, tolerance):
    x = weights(2, length, 2, dtype=dtype) + dtype(0.1)
    model, feeds = model_of("y = DFT<axis=1>(x)", {"x": x})
    outputs, kernels = run_kernels(model, feeds)
    spectrum = np.fft.fft(x[..., 0].astype(float) + 1j * x[..., 1])
    assert_close(outputs, [np.stack([spectrum.real, spectrum.imag], -1).astype(dtype)], tolerance)
    assert sum(kernel.flops for kernel in kernels) < 2000 * length * np.log2(length)


@pytest.mark.parametrize("length", [8, 9, 600])
def test_the_inverse_of_half_a_spectrum(length):
    spectrum = np.fft.rfft(weights(3, length))
    x = np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)
    outputs = computed("y = DFT<inverse=1, onesided=1>(x, n)", {"x": x}, n=np.int64(length))
    assert_close(outputs, [weights(3, length)[..., None]])


def test_bf16_precision_leaves_a_transform_alone():
    check(*model_of("y = DFT<axis=1>(x)", {"x": [300, 64, 1]}), precision="bf16", tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", [*PLAIN_FUNCTIONS, *INVERSE_FUNCTIONS])
def test_functions_over_their_whole_range(op, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 700), np.linspace(0, 100, 2001)])
    sizes = np.concatenate([sizes, 1 + np.geomspace(1e-7, 1, 50), 1 - np.geomspace(1e-7, 1, 50)])
    # The zeros and poles of the periodic ones, and the ends of an exponential's range.
    sizes = np.concatenate([sizes, np.geomspace(1, 1e7, 300).round() * np.pi / 2, range(700, 750)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(dtype)
    name = op.lower() if op in PLAIN_FUNCTIONS else f"arc{op[1:]}"
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    (y,) = computed(f"y = {op}(x)", {"x": x}, opset=29)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(y, expected, rtol=12 * limits.eps, atol=limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_of_floats_is_exact(dtype):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 90), np.arange(12) / 2, [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    (y,) = computed("y = Mod<fmod=1>(x, d)", {"x": x[:, None], "d": x})
    with np.errstate(all="ignore"):
        expected = np.fmod(x[:, None], x)
    np.testing.assert_array_equal(y, expected)
    assert (np.signbit(y) == np.signbit(expected))[y == 0].all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, bool])
def test_transposes_and_short_strides(dtype, rng, cpu):
    rows, columns = rng.choice([16, 37, 64, 70], 2)
    x = (rng.uniform(-99, 199, (2, rows, columns)).clip(0)).astype(dtype)
    step = rng.choice([-3, -1, 2, 4])
    ends = {"a": np.int64([-1 if step < 0 else 1]), "b": np.int64([step * 99])}
    body = "y = Transpose<perm=[0,2,1]>(x) z = Slice(x, a, b, axis, step)"
    model = model_of(body, {"x": x}, "y z", **ends, axis=np.int64([2]), step=np.int64([step]))
    (y, z), _ = run_kernels(*model, cpu)
    np.testing.assert_array_equal(y, x.transpose(0, 2, 1))
    np.testing.assert_array_equal(z, x[..., ends["a"][0] :: step])


@pytest.mark.parametrize(("queries", "mask"), [(1, [1, 40]), (3, [4, 3, 40]), (3, [3, 40])])
def test_heads_that_share_keys(queries, mask):
    inputs = {"q": [2, 4, queries, 16], "k": [2, 2, 40, 16], "v": [2, 2, 40, 16], "m": mask}
    model, feeds = model_of("y = Attention(q, k, v, m)", inputs, opset=23)
    assert_close(tvm_ext.compile(model).run(feeds), reference(model, feeds))


def test_matrices_with_one_right_operand_are_stacked():
    (kernel,) = check(*model_of("y = MatMul(a, b)", {"a": [3, 5, 2, 20], "b": [3, 1, 20, 18]}))
    assert (kernel.batch, kernel.rows) == ((3,), 10)


def test_float64_keeps_its_digits():
    x, w = weights(9, 5, 8, dtype=float) + 1e3, weights(8, 4, dtype=float)
    body = "m = MatMul(x, w) s = Softmax(m) c = Conv(x, k) y = Sigmoid(c) p = Exp(s)"
    k = weights(3, 5, 1, dtype=float) / 1e3
    y, p = computed(body, {"x": x}, "y p", w=w / 1e3, k=k)
    powers = np.exp(x @ (w / 1e3))
    np.testing.assert_allclose(p, np.exp(powers / powers.sum(-1, keepdims=True)), rtol=1e-13)
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-(k[..., 0] @ x))), rtol=1e-13)


def test_a_cast_to_bfloat16_rounds_to_even():
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -1e-40, np.nan, np.inf, 0.1, 257])
    narrow, back = computed("n = Cast<to=16>(x) y = Cast<to=1>(n)", {"x": x}, "n y")
    assert narrow.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(back, x.astype(ml_dtypes.bfloat16).astype(np.float32))
    np.testing.assert_array_equal(narrow.astype(np.float32), back)


@pytest.mark.parametrize(
    ("body", "shape", "expected"),
    [
        ("y = AveragePool<kernel_shape=[64, 64]>(x)", [1, 2, 64, 65], 20),
        ("y = AveragePool<kernel_shape=[16, 16, 16]>(x)", [1, 2, 16, 16, 17], 20),
        ('y = Einsum<equation="ij->i">(x)', [2, 3000], 60000),
        ("s = CumSum(x, one) y = ReduceMax(s)", [2, 3000], 60000),
        ("s = Mul(x, x) y = LRN<size=1, alpha=1.0, beta=0.5>(s)", [1, 2, 3, 3], 1),
    ],
)
def test_half_precision_is_summed_in_single(body, shape, expected):
    (y,) = computed(body, {"x": np.full(shape, 20, np.float16)}, one=np.int64(1))
    np.testing.assert_allclose(y.astype(float), expected, rtol=1e-3)


def test_nan_wins_a_max_even_as_a_constant():
    (y,) = computed("y = Max(x, c)", {"x": [2, 4]}, c=np.float32("nan"))
    assert np.isnan(y).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.uint32, np.uint64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_orders_every_value(dtype, largest):
    if np.dtype(dtype).kind == "f":
        values = np.array([0.0, np.nan, -0.0, np.inf, -np.inf, 1e-40, -3, 0.0, -np.nan], dtype)
    else:
        values = np.array([0, -1, 5, -100, 0, 77, -1]).astype(dtype)
    x = np.tile(values, 9)
    ranks = np.searchsorted(np.sort(x), x)  # NumPy sorts NaN last.
    order = np.argsort(-ranks if largest else ranks, kind="stable")[:50]
    y, i = computed(f"y, i = TopK<largest={largest}>(x, k)", {"x": x}, "y i", k=np.array([50]))
    np.testing.assert_array_equal(i, order)
    np.testing.assert_array_equal(y, x[order])


def test_a_transposed_convolution_that_is_told_to_give_more():
    body = "y = ConvTranspose<strides=[3], output_shape=[15]>(x, w, b)"
    check(*model_of(body, {"x": [1, 4, 5]}, w=weights(4, 3, 2), b=weights(3)))


def test_a_dilated_col2im_of_three_axes():
    """ONNX Runtime gets this wrong."""
    x, expected = weights(1, 8, 2 * 1 * 3), np.zeros((3, 3, 4), np.float32)
    for taps, block in zip(np.ndindex(2, 2, 2), x[0].reshape(8, 2, 1, 3)):
        expected[taps[0] : taps[0] + 2, 2 * taps[1], taps[2] : taps[2] + 3] += block[:, 0]
    constants = {"image": np.int64([3, 3, 4]), "block": np.int64([2, 2, 2])}
    outputs = computed("y = Col2Im<dilations=[1, 2, 1]>(x, image, block)", {"x": x}, **constants)
    assert_close(outputs, [expected[None, None]])


def test_resized_bytes_keep_a_flat_colour():
    x = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (1, 256, 5, 7)).copy()
    (y,) = computed('y = Resize<mode="linear">(x, , , s)', {"x": x}, s=np.int64([1, 256, 13, 11]))
    assert (y == x[..., :1, :1]).all()


def test_batch_normalization_in_training():
    body = "y, m, v = BatchNormalization<training_mode=1>(x, s, b, mean, var)"
    constants = {
        "s": weights(5),
        "b": weights(5, seed=1),
        "mean": weights(5),
        "var": weights(5) ** 2,
    }
    check(*model_of(body, {"x": weights(3, 5, 7) + 4}, "y m v", **constants))
