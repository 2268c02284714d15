"""Each op, written to the host and lifted from it, against ONNX Runtime."""

import numpy as np
import pytest

from support import assert_close, make_model, op_types, random_inputs, reference, weights
from support.hosts import as_module, as_onnx, run_module, stock_module


def ints(*values):
    return np.array(values, np.int64)


def case(body, shape="1,4,6,5", result="float", **constants):
    model = make_model(f"(float[{shape}] x) => ({result}[] y)", body, opset=18, **constants)
    return pytest.param(model, id=" ".join(body.split())[:60])


VECTORS = {name: np.abs(weights(4, seed=i)) + 0.5 for i, name in enumerate("sbmv")}
CASES = [
    case("a = Exp(x) b = Sqrt(a) c = Reciprocal(b) d = Erf(c) e = Neg(d) y = Max(e, x, d)"),
    case("a = Sigmoid(x) b = Tanh(x) c = Less(a, b) d = Not(c) y = Where(d, a, b)"),
    case("a = Clip(x, l, h) y = Clip(a, l)", l=np.float32(-0.5), h=np.float32(1)),
    case("a = HardSigmoid<alpha=0.3>(x) b = HardSwish(x) c = Add(a, b) y = LeakyRelu(c)"),
    case("y = PRelu(x, s)", s=weights(4, 1, 1)),
    case("a = Cast<to=6>(x) y = Abs(a)", result="int32"),
    case("a = Flatten<axis=2>(x) b = Unsqueeze(a, z) y = Transpose(b)", z=ints(0)),
    case("a = Expand(x, s) y = Tile(a, r)", s=ints(2, 4, 6, 5), r=ints(1, 1, 2, 1)),
    case("a, b = Split<axis=-1>(x, s) y = Concat<axis=3>(b, a)", s=ints(2, 3)),
    case("y = Slice(x, s, e, a, t)", s=ints(-1, 1), e=ints(-9, 99), a=ints(3, 2), t=ints(-2, 3)),
    case("y = Gather<axis=2>(x, i)", i=ints(-1, 0, 3)),
    case("y = Gather<axis=1>(x, i)", i=np.int64(2)),
    case("y = Pad(x, p, v)", p=ints(0, 0, 1, 2, 0, 1, 0, 3), v=np.float32(1.5)),
    case('y = Pad<mode="reflect">(x, p)', p=ints(0, 0, 1, 2, 0, 0, 1, 2)),
    case("a = ReduceSum(x, i) y = ReduceMax<keepdims=0>(a)", i=ints(-1)),
    case("y = ArgMax<axis=1>(x)", result="int64"),
    case("a = Softmax<axis=1>(x) y = LogSoftmax(a)"),
    case(
        "y = Conv<pads=[1,0,2,1], strides=[2,1], group=2>(x, w, b)",
        w=weights(6, 2, 3, 2),
        b=weights(6),
    ),
    case("y = Conv<dilations=[2], group=4>(x, w)", "2,4,9", w=weights(8, 1, 3)),
    case("y = Conv(x, w, b)", "1,2,4,4,4", w=weights(3, 2, 2, 2, 2), b=weights(3)),
    case(
        "y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,0], group=2>(x, w, b)",
        w=weights(4, 3, 3, 3),
        b=weights(6),
    ),
    case("y = ConvTranspose<strides=[2]>(x, w)", "1,4,5", w=weights(4, 3, 3)),
    case("y = Gemm<alpha=0.5, beta=2.0, transA=1>(x, w, b)", "5,3", w=weights(5, 4), b=weights(4)),
    case("y = Gemm<transB=1>(x, w, b)", "3,5", w=weights(4, 5), b=weights(4)),
    case("a = MatMul(x, w) t = Transpose<perm=[0,1,3,2]>(a) y = MatMul(a, t)", w=weights(5, 3)),
    case("y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)"),
    case("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    case("a = AveragePool<kernel_shape=[3], pads=[1,1]>(x) y = GlobalAveragePool(a)", "1,4,7"),
    case("y = GlobalMaxPool(x)"),
    case("y = BatchNormalization(x, s, b, m, v)", **VECTORS),
    case("y = InstanceNormalization(x, s, b)", s=weights(4), b=weights(4, seed=1)),
    case("y = LayerNormalization(x, s, b)", s=weights(5), b=weights(5, seed=1)),
    case('y = Resize<mode="linear">(x, , s)', s=np.float32([1, 1, 2, 2])),
    case(
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , s)',
        s=np.float32([1, 1, 2, 3]),
    ),
    case(
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        s=np.float32(0.03),
        z=np.uint8(9),
    ),
    case(
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        s=VECTORS["s"],
        z=np.int8([0, 1, -2, 3]),
    ),
    case("y = SpaceToDepth<blocksize=2>(x)", "1,3,4,6"),
    case('y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    case("a = CumSum<reverse=1>(x, k) b = Trilu<upper=0>(a, k) y = Softplus(b)", k=np.int64(2)),
    case("v, i = TopK<axis=2>(x, k) g = GatherElements<axis=2>(x, i) y = Mul(v, g)", k=ints(6)),
    case(
        'a = Einsum<equation="bchw,wk->bkch">(x, w) y = Einsum<equation="...ij->...i">(a)',
        w=weights(5, 3),
    ),
]


# The hosts' operators would reach outside the tensor with these, or miss the place.
NEGATIVE_INDICES = [
    case("y = GatherElements<axis=1>(x, i)", "2,3", i=np.int64([[-1, 0], [1, -3]])),
    case("y = GatherND(x, i)", "2,3,2", i=np.int64([[-1, 0], [0, -2]])),
    case(
        "a = ArgMax<axis=1>(x) n = Add(a, i) y = GatherND<batch_dims=1>(x, n)",
        "2,3",
        i=np.int64(-3),
    ),
    case("y = ScatterND(x, i, u)", "2,3", i=np.int64([[-1, 0], [0, -2]]), u=weights(2)),
    case(
        "y = ScatterElements<axis=2>(x, i, u)",
        "2,3,4",
        i=np.int64([[[-1], [0]], [[2], [-3]]]),
        u=weights(2, 2, 1),
    ),
]


def lifted_values(module, feeds):
    lifted = as_onnx(module)
    assert [node.op_type for node in lifted.graph.node if node.domain] == []
    return reference(lifted, feeds)


@pytest.mark.parametrize("model", CASES + NEGATIVE_INDICES)
def test_what_is_written_runs_and_lifts_again(model):
    feeds = random_inputs(model)
    module, expected = as_module(model), reference(model, feeds)
    assert_close(run_module(module, feeds), expected)
    assert_close(lifted_values(module, feeds), expected)


@pytest.mark.parametrize("model", CASES)
def test_what_the_stock_importer_makes_is_lifted_whole(model):
    feeds = random_inputs(model)
    assert_close(lifted_values(stock_module(model), feeds), reference(model, feeds))


def test_a_layer_and_its_bias_are_one_node():
    model = case("y = Conv(x, w, b)", w=weights(3, 4, 1, 1), b=weights(3)).values[0]
    assert op_types(as_onnx(stock_module(model))) == ["Conv"]
