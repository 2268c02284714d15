"""Small graphs that break a limit, by profile. The tests that use them check values."""

import numpy as np
import onnx

from support import make_model, random_inputs, reference, weights

X = "float[1,4,6,6] x"
w = weights


def i(*values):
    return np.array(values, np.int64)


def f(*values):
    return np.array(values, np.float32)


def case(body, inputs=X, opset=17, **constants):
    """A model whose output `y` gets its type from running it."""

    def build():
        model = make_model(f"({inputs}) => (float[1] y)", body, opset, **constants)
        model.graph.output[0].ClearField("type")
        (y,) = reference(model, random_inputs(model))
        kind = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", kind, y.shape))
        return model

    return build


def in_shape(shape, body, opset=17, **constants):
    """`body` turns `a`, which is x in this shape, into `b`."""
    text = f"a = Reshape(x, high) {body} y = Reshape(b, flat)"
    return case(
        text, f"float[1,{np.prod(shape)}] x", opset, high=i(*shape), flat=i(1, -1), **constants
    )


def conv(attributes, *shape, size=(1, 4, 12, 12), op="Conv", opset=17):
    return case(f"y = {op}<{attributes}>(x, w)", f"float{list(size)} x", opset, w=w(*shape))


def resize(attributes, *scales):
    return case(f"y = Resize<{attributes}>(x, , s)", s=f(1, 1, *scales))


def of_tanh(op):
    return case(f"t = Tanh(x) h = Mul(t, c) y = {op}(h)", c=f(0.9))


WINDOW_ATTENTION = case(
    """a = Reshape(x, split) b = Transpose<perm=[0,1,3,2,4,5]>(a) t = Reshape(b, windows)
    p = MatMul(t, w) h = Reshape(p, heads) g = Transpose<perm=[2,0,3,1,4]>(h)
    q = Gather(g, zero) k = Gather(g, one) v = Gather(g, two) kt = Transpose<perm=[0,1,3,2]>(k)
    s = MatMul(q, kt) u = Reshape(s, by_window) m = Add(u, mask) n = Softmax(m)
    e = Reshape(n, scores) o = MatMul(e, v) r = Reshape(o, back)
    z = Transpose<perm=[0,1,4,2,5,3,6]>(r) y = Reshape(z, image)""",
    "float[2,4,4,8] x",
    split=i(2, 2, 2, 2, 2, 8),
    windows=i(8, 4, 8),
    w=w(8, 24) / 4,
    heads=i(8, 4, 3, 2, 4),
    zero=np.int64(0),
    one=np.int64(1),
    two=np.int64(2),
    by_window=i(2, 2, 2, 2, 4, 4),
    mask=w(2, 2, 1, 4, 4),
    scores=i(8, 2, 4, 4),
    back=i(2, 2, 2, 2, 2, 2, 4),
    image=i(2, 4, 4, 8),
)
PIXEL_SHUFFLE = case(
    """c = Conv<pads=[1,1,1,1]>(x, w) a = Reshape(c, split) b = Transpose<perm=[0,1,4,2,5,3]>(a)
    r = LeakyRelu(b) y = Reshape(r, image)""",
    "float[2,4,6,6] x",
    w=w(12, 4, 3, 3) / 6,
    split=i(2, 3, 2, 2, 6, 6),
    image=i(2, 3, 12, 12),
)
SIX = (2, 3, 2, 3, 2, 2)

HIGH_RANK = {
    "window attention": WINDOW_ATTENTION,
    "pixel shuffle": PIXEL_SHUFFLE,
    "windows": in_shape((1, 2, 2, 3, 2, 6), "t = Transpose<perm=[0,1,3,2,4,5]>(a) b = Relu(t)"),
    "scale": in_shape((1, 2, 2, 2, 3, 2, 6), "b = Mul(a, k)", k=w(2, 1, 1, 1, 6)),
    "alternating constant": in_shape(SIX, "b = Mul(a, k)", k=w(2, 1, 2, 1, 2, 1)),
    "alternating variable": in_shape(SIX, "m = ReduceMax<axes=[1,3,5]>(a) b = Sub(a, m)"),
    "reversed axes": in_shape((*SIX, 2), "b = Transpose(a)"),
    "softmax": in_shape(SIX, "b = Softmax<axis=2>(a)"),
    "old softmax": in_shape(SIX, "b = Softmax<axis=2>(a)", 11),
    "split": in_shape(SIX, "p, q = Split<axis=2>(a) b = Concat<axis=4>(q, p)"),
    "slice": in_shape(SIX, "b = Slice(a, s, e, n)", s=i(1, 1), e=i(3, 3), n=i(1, 3)),
    "old pad": in_shape(SIX, "b = Pad<pads=[0,1,0,0,0,0,0,0,0,2,0,0], value=2.0>(a)", 10),
    "matmul": in_shape(SIX, "b = MatMul(a, k)", k=w(3, 1, 3, 2, 4)),
    "layer norm": in_shape(SIX, "b = LayerNormalization<axis=3>(a, k)", k=w(3, 2, 2)),
    "cumsum": in_shape(SIX, "b = CumSum(a, k)", k=np.int64(1)),
    "top k": in_shape(SIX, "b, j = TopK<axis=1>(a, k)", k=i(2)),
    "gather elements": in_shape(SIX, "b = GatherElements(a, k)", k=np.ones(SIX, np.int64)),
    "tile": in_shape(SIX, "b = Tile(a, k)", k=i(1, 2, 1, 1, 2, 1)),
}

SNPE = HIGH_RANK | {
    "detect head": in_shape(
        (1, 2, 3, 4, 4),
        "t = Transpose<perm=[0,1,3,4,2]>(a) s = Sigmoid(t) b = Mul(s, k)",
        11,
        k=f(1, 2, 3),
    ),
    "hard swish": case("t = Neg(x) y = HardSwish(t)"),
    **{f"hard sigmoid {n}": case("y = HardSigmoid<alpha=0.3>(x)", opset=n) for n in (7, 11, 22)},
    "conv 3-D": in_shape((1, 2, 4, 4, 4), "b = Conv<pads=[1,1,1,1,1,1]>(a, k)", k=w(3, 2, 3, 3, 3)),
}

QNN = HIGH_RANK | {
    "dilated max pool": case("y = MaxPool<dilations=[2,2], kernel_shape=[2,2]>(x)"),
    "padded dilated pool": case(
        "y = MaxPool<dilations=[2,1], kernel_shape=[3,3], pads=[1,1,2,0]>(x)"
    ),
    "dilated average": case("y = AveragePool<dilations=[2,2], kernel_shape=[2,2]>(x)", opset=19),
    "max pool 3-D": case("y = MaxPool<kernel_shape=[2,2,2]>(x)", "float[1,2,4,4,4] x"),
    "unread indices": case("y, j = MaxPool<kernel_shape=[2,2]>(x)"),
    "lp pool": case("y = LpPool<kernel_shape=[2,2], p=3>(x)"),
    "global lp pool": case("y = GlobalLpPool(x)"),
    "dropout": case("a = Dropout(x) y = Relu(a)"),
    "einsum": case('y = Einsum<equation="bchw,bdhw->bcd">(x, z)', f"{X}, float[1,3,6,6] z"),
    "einsum of three": case('y = Einsum<equation="...ij,jk,kl">(x, a, b)', a=w(6, 3), b=w(3, 2)),
    "einsum of one": case('y = Einsum<equation="bchw->wc">(x)'),
    "gemm": case("y = Gemm<alpha=0.5, beta=2.0>(x, w, b)", "float[2,4] x", w=w(4, 3), b=w(3)),
    **{op: case(f"y = {op}(x)") for op in ("Softsign", "Celu", "Sinh", "Cosh", "Asinh", "Hardmax")},
    **{op: of_tanh(op) for op in ("Asin", "Acos", "Atanh")},
    "Acosh": case("a = Abs(x) b = Add(a, c) y = Acosh(b)", c=f(1.5)),
    "Shrink": case("y = Shrink<bias=0.25>(x)"),
    "IsInf": case("y = IsInf(x)"),
    **{op: case(f"y = {op}<axes=[1]>(x)") for op in ("ReduceL1", "ReduceSumSquare")},
    "ReduceL1 18": case("y = ReduceL1<keepdims=0>(x, a)", opset=18, a=i(-1, 1)),
    "ReduceProd": case("y = ReduceProd<axes=[2], keepdims=0>(x)"),
    "ReduceLogSum": case("e = Exp(x) y = ReduceLogSum<axes=[3]>(e)"),
    "Trilu": case("y = Trilu<upper=0>(x, k)", k=np.int64(1)),
    "last index": case("r = Round(x) y = ArgMax<axis=2, select_last_index=1>(r)"),
    "cumsum backwards": case("y = CumSum<exclusive=1, reverse=1>(x, a)", a=np.int64(2)),
    "l1 normalization": case("y = LpNormalization<p=1, axis=1>(x)"),
    "mean variance": case("y = MeanVarianceNormalization<axes=[0,2,3]>(x)"),
    "variable batch norm": case("v = Exp(s) y = BatchNormalization(x,s,s,s,v)", f"{X}, float[4] s"),
    "variable clip": case("y = Clip(x, low)", f"{X}, float low"),
    "integer power": case("y = Pow(x, n)", n=np.int64(2)),
    "pad with axes": case("y = Pad(x, p, , a)", opset=18, p=i(1, 2), a=i(-2)),
    "wrap": case('y = Pad<mode="wrap">(x, p)', opset=19, p=i(0, 0, 1, 2, 0, 0, 2, 0)),
    "strided dilated depthwise": conv("group=4, strides=[2,2], dilations=[2,2]", 4, 1, 3, 3),
    "mish": case("t = Tanh(x) y = Mish(t)", opset=18),
    "dilated deconvolution": conv("dilations=[2,2]", 4, 2, 3, 3, op="ConvTranspose"),
    "default nearest": resize('coordinate_transformation_mode="asymmetric"', 2, 1.5),
    "resize channels": case('y = Resize<mode="linear">(x, , s)', s=f(1, 2, 1, 1)),
    "rnn": case(
        'y = RNN<hidden_size=2, direction="bidirectional">(x, w, r, b, , h)',
        "float[3,2,4] x",
        w=w(2, 2, 4),
        r=w(2, 2, 2),
        b=w(2, 4),
        h=w(2, 2, 2, seed=1),
    ),
}

TIDL = {
    "max pool": case("y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)"),
    "ceil pool": case("y = MaxPool<kernel_shape=[4,5], strides=[3,3], ceil_mode=1>(x)"),
    "even pool": case("y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x)", "float[1,2,9,8] x"),
    "average pool": case("y = AveragePool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)"),
    "global pool": case("y = GlobalAveragePool(x)", "float[1,2,40,40] x"),
    "global max": case("y = GlobalMaxPool(x)"),
    **{f"softmax {n}": case("y = Softmax<axis=1>(x)", opset=n) for n in (11, 13)},
    "log softmax": case("y = LogSoftmax<axis=1>(x)"),
    "concat batch": case("r = Relu(x) y = Concat<axis=0>(x, r)"),
    "transpose concat": case("t = Transpose<perm=[0,1,3,2]>(x) y = Concat<axis=3>(t, x)"),
    "argmax": case("y = ArgMax<axis=3, keepdims=0>(x)"),
    "top k": case("y, j = TopK(x, k)", k=i(2)),
    **{f"mean {n}": case("y = ReduceMean<axes=[1,3], keepdims=0>(x)", opset=n) for n in (7, 17)},
    "sum": case("y = ReduceSum(x, a)", a=i(2, 3)),
    "max": case("y = ReduceMax<axes=[1,3]>(x)"),
    "gemm": case("y = Gemm<transA=1>(x, w, b)", "float[4,2] x", w=w(4, 3), b=w(2, 1)),
    "matmul vector": case("y = MatMul(x, w)", w=w(6)),
    "slice axes": case("y = Slice(x, s, e, a)", s=i(1, 2), e=i(3, 5), a=i(1, 3)),
    "old slice": case("y = Slice<starts=[1,2], ends=[3,5], axes=[1,3]>(x)", opset=9),
    "focus": case("y = Slice(x, s, e, a, t)", s=i(1, 0), e=i(9, 9), a=i(2, 3), t=i(2, 2)),
    "step": case("y = Slice(x, s, e, a, t)", s=i(1), e=i(9), a=i(3), t=i(3)),
    "backwards": case("y = Slice(x, s, e, a, t)", s=i(-1), e=i(-99), a=i(2), t=i(-1)),
    "gather one": case("y = Gather<axis=2>(x, k)", k=np.int64(-1)),
    "gather many": case("y = Gather<axis=2>(x, k)", k=i(3, 0, 1, 1).reshape(2, 2)),
    "nearest": resize('mode="nearest"', 2, 2),
    "align corners": resize('mode="linear", coordinate_transformation_mode="align_corners"', 2, 2),
    "cubic": resize('mode="cubic"', 1.5, 0.5),
    "by sizes": case('y = Resize<mode="linear">(x, e, e, s)', opset=11, e=f(), s=i(1, 4, 7, 9)),
    "expand": case("y = Expand(x, s)", "float[1,4,1,1] x", s=i(1, 4, 19, 3)),
    "stride 4": conv("strides=[4,4], pads=[3,3,3,3]", 2, 4, 7, 7),
    "stride 2": conv('strides=[2,2], auto_pad="SAME_UPPER"', 2, 4, 9, 9),
    "unequal strides": conv("strides=[2,1]", 2, 4, 3, 3),
    "wide pads": conv("pads=[3,3,3,3]", 2, 4, 7, 7, size=(1, 4, 2, 2)),
    "wider pads": conv("pads=[3,3,3,3]", 2, 4, 1, 1, size=(1, 4, 2, 2)),
    "even depthwise": conv("group=4", 4, 1, 4, 4),
    "large depthwise": conv("group=4, pads=[4,4,4,4]", 4, 1, 9, 9),
    "1-D depthwise": conv("group=4", 4, 1, 2, size=(1, 4, 9)),
    "deconvolution": conv(
        "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", 4, 2, 3, 3, op="ConvTranspose"
    ),
    "reflect": case('y = Pad<mode="reflect">(x, p)', p=i(0, 0, 2, 1, 0, 0, 1, 2)),
    "pad channels": case("y = Pad(x, p, v)", p=i(0, 1, 0, -1, 0, 2, 0, 0), v=np.float32(2)),
    "clip": case("y = Clip(x, a, b)", a=np.float32(0.1), b=np.float32(0.9)),
    "sub": case("r = Relu(x) y = Sub(x, r)"),
    "mean of three": case("r = Relu(x) y = Mean(x, r, r)"),
    "where": case("r = Relu(x) t = Where(c, r, x) y = Tanh(t)", c=np.ones(6, bool)),
    "gelu": case("y = Gelu(x)", opset=20),
    "tanh gelu": case('y = Gelu<approximate="tanh">(x)', opset=20),
    **{op: case(f"y = {op}(x)") for op in ("Softplus", "Selu", "Reciprocal")},
    "layer norm": case("y = LayerNormalization<axis=2>(x, s, s)", s=w(6, 6)),
    "group norm": case("y = GroupNormalization<num_groups=2>(x, s, s)", opset=21, s=w(4)),
    "allowzero": case("y = Reshape<allowzero=1>(x, s)", s=i(4, 36)),
}

QUANTIZED = {"s": np.float32(0.1), "z": np.uint8(128)}
# The entries of the tidl profile that are off by default.
OPTIONAL = {
    "resize-scales": case('y = Resize<mode="linear">(x, , , s)', s=i(1, 4, 12, 12)),
    "concat-on-channels": case("y = Concat<axis=3>(x, x)"),
    "concat-pairs": case("y = Concat<axis=1>(x, x, x)"),
    "softmax-on-width": case("y = Softmax<axis=2>(x)"),
    "softmax-channels": case("y = Softmax(x)", "float[1,1100,2,3] x"),
    "matmul-channels": case("y = MatMul(x, w)", w=w(6, 3)),
    "no-gemm": case("y = Gemm(x, w, b)", "float[2,4] x", w=w(4, 3), b=w(3)),
    "no-constant-matmul": case("y = MatMul(x, w)", w=w(6, 3)),
    "no-single-gather": case("y = Gather<axis=1>(x, k)", k=i(2)),
    "batch-norm-rank": case("y = BatchNormalization(x, v, v, v, v)", "float[2,2] x", v=f(1, 2)),
    "single-batch": conv("group=1", 2, 4, 3, 3, size=(3, 4, 5, 5)),
    "odd-kernel": conv("pads=[1,1,1,1]", 2, 4, 4, 4),
    "no-layer-norm": case("y = LayerNormalization(x, s, s)", s=w(6)),
    "no-instance-norm": case("y = InstanceNormalization(x, s, s)", opset=11, s=w(4)),
    "no-unsqueeze": case("y = Unsqueeze(x, a)", a=i(0)),
    "no-neg": case("y = Neg(x)"),
    "no-block-shuffle": case(
        'a = DepthToSpace<blocksize=2, mode="CRD">(x) r = Relu(a) b = SpaceToDepth<blocksize=3>(r) '
        "t = Tanh(b) y = DepthToSpace<blocksize=3>(t)"
    ),
    "conv-before-depth-to-space": case("y = DepthToSpace<blocksize=2>(x)"),
    "simple-broadcast": case("y = Add(x, c)", c=w(4, 1, 6)),
    "quantized-weights": case(
        "q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d)",
        w=w(6, 3),
        **QUANTIZED,
    ),
    "no-requantization": case(
        "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) p = QuantizeLinear(d, s, z) "
        "y = DequantizeLinear(p, s, z)",
        **QUANTIZED,
    ),
}
