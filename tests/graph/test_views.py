"""Each view reads the same in every opset, and agrees with what ONNX Runtime computes."""

from math import inf

import numpy as np
import pytest

from support import assert_close, make_model, reference, weights
from tvm_ext.formats import onnx_file
from tvm_ext.graph.ops import (
    Clip,
    Einsum,
    Gemm,
    Pad,
    Recurrence,
    Reduce,
    Resize,
    Slice,
    Window,
    attribute_or_default,
    axis_of,
)

X = weights(2, 3, 5, 6)


def model_of(body, opset=17, shape="2,3,5,6", **constants):
    """A model of x, and of `fed` for settings that are only known at run time."""
    signature = f"(float[{shape}] x, int64[1] fed) => (float[] y)"
    return make_model(signature, body, opset, **constants)


def node_of(model):
    return onnx_file.load(model).graph[-1]


def run(model, x=X):
    return reference(model, {"x": x, "fed": np.array([1])})[0]


def test_a_window_fills_in_the_defaults():
    window = Window.of(node_of(model_of("y = Conv(x, w)", w=weights(4, 3, 3, 2))))
    assert (window.kernel, window.reach, window.sizes) == ((3, 2), (3, 2), (5, 6))
    assert (window.strides, window.dilations, window.pads) == ((1, 1), (1, 1), (0, 0, 0, 0))
    assert (window.group, window.has_implicit_pads, window.ceil_axes) == (1, False, ())


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("strides", ["1,1", "2,3"])
def test_explicit_pads_give_what_auto_pad_gives(op, mode, strides):
    w = weights(3, 3, 4, 4)
    implicit = model_of(f'y = {op}<auto_pad="{mode}", strides=[{strides}]>(x, w)', w=w)
    pads = list(Window.of(node_of(implicit)).pads)
    explicit = model_of(f"y = {op}<pads={pads}, strides=[{strides}]>(x, w)", w=w)
    assert_close([run(explicit)], [run(implicit)])


@pytest.mark.parametrize(
    "strides, pads", [("1,1", (1, 1, 1, 1)), ("1,2", (1, 0, 1, 1)), ("2,1", None)]
)
def test_pads_are_unknown_only_where_a_size_decides(strides, pads):
    body = f'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[{strides}]>(x)'
    window = Window.of(node_of(model_of(body, shape="N,3,H,6")))
    assert (window.sizes, window.pads) == ((None, 6), pads)


def test_a_kernel_may_be_unknown():
    window = Window.of(node_of(model_of("y = Conv<strides=[2,2]>(x, x)", shape="N,3,H,W")))
    assert (window.kernel, window.strides, window.pads) == ((), (2, 2), None)


@pytest.mark.parametrize("kernel, stride, dilation", [(3, 2, 1), (4, 2, 2), (1, 3, 1), (5, 3, 2)])
def test_the_phases_add_up_to_a_transposed_convolution(kernel, stride, dilation):
    x, w = weights(1, 1, 6), weights(1, 1, kernel)
    body = f"y = ConvTranspose<strides=[{stride}], dilations=[{dilation}]>(x, w)"
    model = model_of(body, shape="1,1,6", w=w)
    expected = run(model, x)
    found = np.zeros_like(expected)
    (phases,) = Window.of(node_of(model)).phases
    for offset, phase in enumerate(phases):
        assert list(phase.lags) == sorted(phase.lags, reverse=True)
        for tap, lag in zip(phase.taps, phase.lags):
            found[0, 0, (np.arange(6) + lag) * stride + offset] += x[0, 0] * w[0, 0, tap]
    assert_close([found], [expected])


@pytest.mark.parametrize(
    "body, opset",
    [
        ("y = ReduceSum<axes=[-1,1], keepdims=0>(x)", 11),
        ("y = ReduceSum<keepdims=0>(x, axes)", 13),
        ("y = ReduceSum(x)", 13),
        ("y = ReduceSum<noop_with_empty_axes=1>(x)", 13),
        ("y = ReduceMean<axes=[2]>(x)", 17),
        ("y = ReduceMean(x, axes)", 18),
        ("y = GlobalAveragePool(x)", 17),
    ],
)
def test_reduced_axes(body, opset):
    model = model_of(body, opset, axes=np.array([-1, 1]))
    view = Reduce.of(node_of(model))
    function = np.sum if "Sum" in body else np.mean
    assert_close([function(X, view.axes, keepdims=view.keepdims)], [run(model)])
    assert view.is_idle == ("noop" in body)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", ["", "<axis=2>", "<axis=-1>"])
def test_softmax_sums_to_one_over_its_axes(axis, opset):
    model = model_of(f"y = Softmax{axis}(x)", opset)
    np.testing.assert_allclose(run(model).sum(Reduce.of(node_of(model)).axes), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "body, opset, axes",
    [
        ("y = ReduceSum(x, fed)", 13, None),
        ("i = ArgMax(x) y = Identity(x)", 13, (0,)),
        ("y = LpNormalization(x)", 13, (3,)),
        ("y = LayerNormalization<axis=-2>(x, s)", 17, (2, 3)),
        ("y = RMSNormalization<axis=-2>(x, s)", 23, (2, 3)),
        ("y = InstanceNormalization(x, c, c)", 17, (2, 3)),
        ("y = MeanVarianceNormalization(x)", 13, (0, 2, 3)),
    ],
)
def test_the_axes_of_other_statistics(body, opset, axes):
    graph = onnx_file.load(model_of(body, opset, s=weights(5, 6), c=weights(3))).graph
    assert Reduce.of(graph[0]).axes == axes


@pytest.mark.parametrize(
    "body, opset",
    [
        ("y = Pad<pads=[0,0,1,0,0,0,2,3], value=7.0>(x)", 10),
        ("y = Pad(x, every, seven)", 11),
        ("y = Pad(x, every)", 13),
        ("y = Pad(x, some, seven, axes)", 18),
    ],
)
def test_pad(body, opset):
    lists = {"every": [0, 0, 1, 0, 0, 0, 2, 3], "some": [0, 1, 3, 2], "axes": [-1, 2]}
    model = model_of(body, opset, seven=np.float32(7), **lists)
    pad = Pad.of(node_of(model))
    assert pad.widths == ((0, 0), (0, 0), (1, 2), (0, 3))
    assert_close([np.pad(X, pad.widths, pad.mode, constant_values=pad.fill)], [run(model)])


@pytest.mark.parametrize(
    "body, opset, ranges",
    [
        ("y = Slice<starts=[1], ends=[99], axes=[-1]>(x)", 9, {3: range(1, 6)}),
        ("y = Slice(x, one, far, last)", 10, {3: range(1, 6)}),
        ("y = Slice(x, one, far)", 13, {0: range(1, 2)}),
        ("y = Slice(x, last, far, last, last)", 13, {3: range(5, -1, -1)}),
    ],
)
def test_slice(body, opset, ranges):
    model = model_of(body, opset, one=[1], far=[2**63 - 1], last=[-1])
    view = Slice.of(node_of(model))
    assert view.ranges == ranges
    assert_close([X[view.index(X.shape)]], [run(model)])


def test_a_computed_slice_has_no_index():
    view = Slice.of(node_of(model_of("y = Slice(x, fed, one)", one=[1])))
    assert (view.starts, view.ends, view.index(X.shape), view.ranges) == (None, (1,), None, None)


@pytest.mark.parametrize(
    "body, opset, bounds",
    [
        ("y = Clip<max=6.0>(x)", 10, (-inf, 6)),
        ('y = Clip(x, "", six)', 11, (-inf, 6)),
        ("low = ReduceMin<keepdims=0>(x) y = Clip(x, low)", 13, (None, inf)),
        ("y = Relu(x)", 13, (0, inf)),
    ],
)
def test_clip(body, opset, bounds):
    assert Clip.of(node_of(model_of(body, opset, six=np.float32(6)))) == Clip(*bounds)


@pytest.mark.parametrize(
    "body, opset, coordinates, scales_index",
    [
        ("y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)", 7, "asymmetric", None),
        ("y = Upsample(x, every)", 9, "asymmetric", 1),
        ("y = Resize(x, every)", 10, "asymmetric", 1),
        ('y = Resize(x, "", every)', 13, "half_pixel", 2),
        ('y = Resize<axes=[3,2]>(x, "", some)', 18, "half_pixel", 2),
    ],
)
def test_resize(body, opset, coordinates, scales_index):
    model = model_of(body, opset, every=np.float32([1, 1, 2, 3]), some=np.float32([3, 2]))
    view = Resize.of(node_of(model))
    assert (view.mode, view.coordinates, view.scales_index) == (
        "nearest",
        coordinates,
        scales_index,
    )
    sizes = [view.scaled_size(size, view.scales.get(axis, 1)) for axis, size in enumerate(X.shape)]
    assert tuple(sizes) == run(model).shape


@pytest.mark.parametrize(
    "settings", ["", "<alpha=2.0, beta=0.5, transB=1>", "<beta=0.0, transA=1>"]
)
def test_gemm(settings):
    x, w, c = weights(3, 3), weights(3, 3, seed=1), weights(3)
    model = model_of(f"y = Gemm{settings}(x, w, c)", shape="3,3", w=w, c=c)
    gemm = Gemm.of(node_of(model))
    a, b = (each.T if flipped else each for each, flipped in zip((x, w), gemm.transposes))
    addend = 0 if gemm.bias is None else gemm.beta * c
    assert_close([gemm.alpha * a @ b + addend], [run(model, x)])


@pytest.mark.parametrize("equation", ["ji, jk", "...j,...k", "ij,ik -> kj"])
def test_einsum_spells_out_its_result(equation):
    x = weights(3, 3)
    model = model_of(f'y = Einsum<equation="{equation}">(x, x)', shape="3,3")
    view = Einsum.of(node_of(model))
    assert_close([np.einsum(f"{','.join(view.terms)}->{view.result}", x, x)], [run(model, x)])


def test_recurrence():
    body = 'y = RNN<hidden_size=2, direction="reverse", layout=1>(x, w, r)'
    view = Recurrence.of(
        node_of(model_of(body, shape="4,5,3", w=weights(1, 2, 3), r=weights(1, 2, 2)))
    )
    assert (view.batch_axis, view.time_axis, view.runs_backwards(0)) == (0, 1, True)


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize(
    "call", ["Softmax(x)", "Hardmax(x)", "Flatten(x)", "Gather(x, fed)", "LpNormalization(x)"]
)
def test_the_default_axis_is_the_schemas(call, opset):
    node = node_of(model_of(f"y = {call}", opset))
    assert axis_of(node) == attribute_or_default(node, "axis")
