"""Each op with the batch on each axis that can hold it, and random chains of them."""

import numpy as np
import pytest

from support import op_types, weights
from support.batching import assert_batch_equals_singles, check_rebatch, ints, model_of
from tvm_ext.errors import TvmExtError
from tvm_ext.passes.rebatch import rebatch_model


def case(body, opset=17, **constants):
    return pytest.param(body, opset, constants, id=f"{opset} {' '.join(body.split())}"[:90])


# Each reads x, of shape [2, 3, 4], in which the test hides the batch.
CASES = [
    case("y = Add(x, c)", c=weights(3, 1)),
    case("y = Mul(c, x)", c=weights(5, 2, 3, 4)),
    case("m = ReduceMax<axes=[0], keepdims=0>(x) y = Sub(x, m)"),
    case("m = Greater(x, c) y = Where(m, x, c)", c=weights(4)),
    case("y = PRelu(c, x)", c=weights(2, 3, 4)),
    case("y = Softmax<axis=0>(x)"),
    case("y = Softmax<axis=1>(x)", 11),
    case("y = LogSoftmax<axis=0>(x)", 9),
    case("y = LayerNormalization<axis=0>(x, g)", g=weights(2, 3, 4)),
    case("y = LayerNormalization(x, g, g)", g=weights(4)),
    case("y = LpNormalization<axis=1>(x)"),
    case("y = CumSum(x, a)", a=np.int64(0)),
    case("y, i = TopK<axis=1>(x, k)", k=ints(2)),
    case("a, b = Split<axis=0>(x) y = Sub(a, b)"),
    case("y = Concat<axis=0>(c, x)", c=weights(1, 3, 4)),
    case("y = Concat<axis=-1>(x, c, x)", c=weights(2, 3, 1)),
    case("y = ReduceSum(x)"),
    case("y = ReduceSum<keepdims=0>(x)", 11),
    case("s = ReduceMean<keepdims=0>(x) y = ReduceMax<keepdims=0>(s)", 18),
    case("y = ReduceL2<keepdims=0>(x, a)", 18, a=ints(0, -1)),
    case("y = ReduceSum<noop_with_empty_axes=1>(x)"),
    case("y = ArgMax<keepdims=0>(x)"),
    case("y = Transpose(x)"),
    case("y = Transpose<perm=[1, 2, 0]>(x)"),
    case("y = Trilu(x)"),
    case("r = Reshape(x, s) y = DFT(r)", s=ints(3, 4, 2)),
    case("y = Flatten<axis=0>(x)"),
    case("r = Reshape(x, s) y = Softmax<axis=0>(r)", s=ints(3, 8)),
    case("m = ReduceMin<axes=[1]>(x) y = Squeeze(m)"),
    case("y = Slice(x, s, e)", s=ints(0, 1, 0), e=ints(2, 3, 4)),
    case("y = Slice(x, s, e, a, k)", s=ints(-1), e=ints(-9), a=ints(0), k=ints(-1)),
    case("y = Slice<starts=[1, 1, 1], ends=[2, 3, 3]>(x)", 9),
    case("y = Pad(x, p)", p=ints(1, 0, 1, 0, 2, 0)),
    case('y = Pad<mode="edge", pads=[1, 0, 0, 0, 0, 1]>(x)', 10),
    case('y = Pad(x, p, "", a)', 18, p=ints(1, 1), a=ints(0)),
    case("y = Tile(x, r)", r=ints(2, 1, 2)),
    case("m = ReduceMax<axes=[0]>(x) y = Expand(m, s)", s=ints(2, 5, 3, 4)),
    case("y = Gather<axis=0>(x, i)", i=np.int64(1)),
    case("y = Gather<axis=1>(x, i)", i=ints([0, 2], [1, -1])),
    case("i = ArgMax<axis=2, keepdims=0>(x) y = Gather<axis=1>(c, i)", c=weights(2, 4, 5)),
    case("i = ArgMax<axis=1, keepdims=0>(x) y = Gather<axis=1>(x, i)"),
    case("i = ArgMax<axis=0>(x) y = GatherElements<axis=0>(x, i)"),
    case("i = ArgMax<axis=2>(x) y = ScatterElements<axis=2>(x, i, c)", c=weights(2, 3, 1)),
    case("y = GatherND(x, i)", i=ints([0, 1, 2], [1, 2, 3])),
    case("i = ArgMax<axis=2>(x) y = GatherND(c, i)", c=weights(4, 2)),
    case("u = GatherND(x, i) y = ScatterND(c, i, u)", i=ints([0, 1], [1, 2]), c=weights(2, 3, 4)),
    case("y = ScatterND(x, i, u)", i=ints([0, 1, 2]), u=weights(1)),
    case("i = ArgMax<axis=2, keepdims=0>(x) y = OneHot<axis=1>(i, d, v)", d=ints(4), v=weights(2)),
    case("y = MatMul(x, w)", w=weights(4, 5)),
    case("y = MatMul(w, x)", w=weights(2, 5, 3)),
    case("y = MatMul(x, w)", w=weights(4)),
    case("t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(x, t)"),
    case("v = Reshape(x, s) y = MatMul(v, v)", s=ints(24)),
    case("v = Reshape(x, s) y = MatMul(v, w)", s=ints(24), w=weights(2, 24, 3)),
    case("m = Flatten(x) y = Gemm<transA=1>(m, w, c)", w=weights(2, 5), c=weights(12, 5)),
    case("m = Flatten(x) y = Gemm<transB=1>(w, m, c)", w=weights(5, 12), c=weights(2)),
    case("m = Flatten(x) y = Gemm<transB=1, alpha=0.5, beta=2.0>(m, m, c)", c=weights(2)),
    case('y = Einsum<equation="...j,jk">(x, w)', w=weights(4, 5)),
    case('y = Einsum<equation="abc,adc->bd">(x, x)'),
    case("y = Conv(x, w)", w=weights(5, 3, 2)),
    case("y = ConvTranspose<strides=[2]>(x, w)", w=weights(3, 2, 2)),
    case("y = MaxPool<kernel_shape=[2]>(x)"),
    case("y = InstanceNormalization(x, g, g)", g=weights(3)),
    case('y = Resize<mode="nearest">(x, "", "", s)', s=ints(2, 3, 8)),
    case('y = Resize<mode="nearest">(x, "", s)', s=np.float32([1, 1, 2])),
    case(
        "q = QuantizeLinear<axis=0>(x, s, z) y = DequantizeLinear<axis=0>(q, s, z)",
        s=np.float32([0.1, 0.2]),
        z=np.int8([0, 1]),
    ),
    case("s = Size(x) n = Cast<to=1>(s) y = Div(x, n)"),
]


@pytest.mark.parametrize(("body", "opset", "constants"), CASES)
def test_op_with_the_batch_at_each_depth(body, opset, constants):
    for axis in range(4):
        shape = [2, 3, 4]
        shape.insert(axis, 1)
        text = f"x = Reshape(input, plain) {body}"
        model = model_of(f"float{shape} input", text, opset, plain=ints(2, 3, 4), **constants)
        check_rebatch(model, {"input": axis})


def test_batch_merged_with_heads_needs_no_transpose_of_its_own():
    model = model_of(
        "float[5, 1, 8] x",
        """h = Reshape(x, heads) q = Transpose<perm=[1, 0, 2]>(h) k = Transpose<perm=[1, 2, 0]>(h)
        s = MatMul(q, k) b = Add(s, bias) p = Softmax(b) o = MatMul(p, q)
        t = Transpose<perm=[1, 0, 2]>(o) m = Reshape(t, rows)
        g = Gemm(m, w) y = Reshape(g, back)""",
        heads=ints(5, 2, 4),
        rows=ints(5, 8),
        back=ints(5, 1, 8),
        bias=weights(2, 5, 5),
        w=weights(8, 8),
    )
    result = check_rebatch(model)
    assert op_types(result.to_proto()).count("Transpose") == 3
    assert result.outputs["y"].axis == 1


def test_empty_result():
    model = model_of("float[2, 3, 1] x", "e = Slice(x, s, s, s) y = Flatten<axis=2>(e)", s=ints(1))
    result = rebatch_model(model, 3, {"x": 2})
    assert_batch_equals_singles(model, result, 3)
    with pytest.raises(TvmExtError, match="empty"):
        rebatch_model(result.to_proto(), 2, {"x": 2})


def test_class_token_is_repeated():
    model = model_of(
        "float[1, 4, 6] x",
        "t = Expand(token, s) c = Concat<axis=1>(t, x) y = Add(c, positions)",
        token=weights(1, 1, 6),
        s=ints(1, 1, 1),
        positions=weights(1, 5, 6),
    )
    assert op_types(check_rebatch(model).to_proto()) == ["Concat", "Add"]


def random_chain(rng):
    shape = [int(size) for size in rng.choice([1, 2, 3, 4, 6], rng.integers(1, 4))]
    axis = int(rng.integers(len(shape) + 1))
    shape.insert(axis, 1)
    signature, lines, constants = f"float{shape} v0", [], {}
    for step in range(8):
        x, y, c, rank = f"v{step}", f"v{step + 1}", f"c{step}", len(shape)
        at, kind = int(rng.integers(max(rank, 1))), rng.integers(9) if rank else 0
        if kind == 0:
            left, shape = int(np.prod(shape)), []
            for _ in range(rng.integers(4)):
                shape.append(int(rng.choice([d for d in range(1, left + 1) if left % d == 0])))
                left //= shape[-1]
            shape.append(left)
            line, constants[c] = f"Reshape({x}, {c})", ints(*shape)
        elif kind == 1:
            perm = rng.permutation(rank).tolist()
            line, shape = f"Transpose<perm={perm}>({x})", [shape[each] for each in perm]
        elif kind == 2:
            line = f"Softmax<axis={at}>({x})"
        elif kind == 3:
            line = f"Add({x}, {c})"
            constants[c] = weights(*(size if rng.random() < 0.6 else 1 for size in shape[at:]))
        elif kind == 4:
            line, constants[c] = f"Concat<axis={at}>({c}, {x})", weights(*shape)
            shape[at] *= 2
        elif kind == 5:
            line = f"ReduceMax<axes=[{at}], keepdims=0>({x})"
            del shape[at]
        elif kind == 6:
            line, constants[c] = f"MatMul({x}, {c})", weights(shape[-1], 3)
            shape[-1] = 3
        elif kind == 7:
            line, shape = f"Squeeze({x})", [size for size in shape if size != 1]
        else:
            lines.append(f"m{step} = ReduceMean<axes=[{at}]>({x})")
            line = f"Sub({x}, m{step})"
        lines.append(f"{y} = {line}")
    return model_of(signature, "\n".join([*lines, "y = Identity(v8)"]), **constants), axis


@pytest.mark.parametrize("seed", range(60))
def test_random_chain(seed):
    model, axis = random_chain(np.random.default_rng(seed))
    check_rebatch(model, {"v0": axis})
