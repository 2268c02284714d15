"""What only Relax has: blocks, symbolic shapes, impure calls and users' PrimFuncs."""

import numpy as np
import pytest
import tvm

from tvm_ext.system.installed import HAS_RELAY

if HAS_RELAY:
    pytest.skip("this TVM has Relay", allow_module_level=True)

from tvm import relax, te, tirx

import tvm_ext
import tvm_ext.relax as ext
from support import assert_close, reference, weights
from support.hosts import as_onnx, assert_same_module, run_module, stock_build

op, nn = relax.op, relax.op.nn
A, B = relax.const(weights(4)), relax.const(weights(4, seed=1))
POSITIVE = relax.const(np.abs(weights(4)))


def const(*shape):
    return relax.const(weights(*shape))


def tensor(*shape, dtype="float32"):
    return relax.TensorType(shape, dtype)


def module(compute, *shape):
    builder, x = relax.BlockBuilder(), relax.Var("x", tensor(*shape))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(compute(builder, x))
        builder.emit_func_output(result)
    return builder.get()


def count(result, text):
    return result.script().count(text)


def simplified(original, feeds):
    result = ext.simplify()(original)
    assert_same_module(ext.simplify()(result), result)
    assert_close(stock_build(result, feeds), stock_build(original, feeds))
    return result


FORMS = {
    "nhwc": lambda x: nn.conv2d(x, const(3, 3, 4, 5), data_layout="NHWC", kernel_layout="HWIO"),
    "nhwc pools": lambda x: nn.adaptive_avg_pool2d(nn.max_pool2d(x, 2, layout="NHWC"), 1, "NHWC"),
    "nhwc norm": lambda x: nn.batch_norm(x, A, B, A, POSITIVE, axis=3, training=False)[0],
    "activations": lambda x: nn.gelu(x) + nn.gelu_tanh(x) + nn.silu(x) + op.square(x),
    "group norm": lambda x: nn.group_norm(x, const(8), const(8), 2, 1, [2, 3]),
    "rms norm": lambda x: nn.rms_norm(x, A),
    "variance": lambda x: op.variance(x, [1, 2], keepdims=True),
    "attention": lambda x: nn.attention(x, op.tanh(x), op.exp(x), const(1, 6, 8, 8)),
    "linear": lambda x: op.linear(x, const(5, 4), const(5)),
    "index map": lambda x: op.layout_transform(x, lambda n, c, h, w: (n, h, w, c)),
    "circular pad": lambda x: nn.pad(x, [0, 0, 0, 0, 1, 2, 2, 1], "circular"),
    "resize": lambda x: op.image.resize2d(x, (12, 8), method="nearest_neighbor"),
}


@pytest.mark.parametrize("form", FORMS)
def test_lifting_keeps_the_meaning(form):
    original = module(lambda _, x: FORMS[form](x), 1, 8, 6, 4)
    lifted, feeds = as_onnx(original), {"x": weights(1, 8, 6, 4)}
    assert not any(node.domain for node in lifted.graph.node)
    assert_close(reference(lifted, feeds), stock_build(original, feeds))


def test_pixel_shuffle_which_relax_itself_cannot_lower():
    x = weights(1, 8, 3, 2)
    model = tvm_ext.compile(module(lambda _, v: nn.pixel_shuffle(v, 2), *x.shape))
    expected = x.reshape(1, 2, 2, 2, 3, 2).transpose(0, 1, 4, 2, 5, 3).reshape(1, 2, 6, 4)
    assert_close(model.run({"x": x}), [expected])


def test_symbolic_shapes_tuples_and_match_cast_pass_through():
    def compute(builder, x):
        pair = builder.emit(relax.Tuple([x + A + B, x]))
        distinct = builder.match_cast(op.unique(pair[0]), tensor(tirx.Var("m", "int64")))
        return relax.Tuple([op.exp(distinct), pair[0] * A * B])

    result = simplified(module(compute, tirx.Var("n", "int64"), 4), {"x": weights(3, 4)})
    assert [count(result, text) for text in ("R.add", "R.multiply", "R.match_cast")] == [1, 1, 1]


def test_a_users_prim_func_is_kept_as_it_is():
    def doubled(x):
        return te.compute(x.shape, lambda i: x[i] * 2, name="doubled")

    original = module(lambda builder, x: builder.emit_te(doubled, builder.emit(x + A + B)) + A, 4)
    result, feeds = ext.pipeline()(original), {"x": weights(4, seed=2)}
    tvm.ir.assert_structural_equal(result["doubled"], original["doubled"])
    expected = stock_build(original, feeds)
    assert_close(stock_build(result, feeds), expected)
    assert_close(tvm_ext.compile(original).run(feeds), expected)


@pytest.mark.parametrize("flag", [True, False])
def test_blocks_around_and_inside_control_flow_and_impure_calls(flag):
    builder = relax.BlockBuilder()
    x, c = relax.Var("x", tensor(4)), relax.Var("c", tensor(dtype="bool"))

    def arm(compute):
        builder._begin_dataflow_block()
        result = builder.emit_output(compute())
        return relax.SeqExpr([builder._end_block()], result)

    with builder.function("main", [x, c], pure=False):
        with builder.dataflow():
            shared = builder.emit_output(x + A + B)
        builder.emit(op.assert_op(relax.const(True)))
        branch = relax.If(c, arm(lambda: shared * A * B), arm(lambda: op.exp(shared)))
        builder.emit_func_output(builder.emit(branch))
    feeds = {"x": weights(4), "c": np.array(flag)}
    result = simplified(builder.get(), feeds)
    assert [count(result, text) for text in ("R.add", "R.multiply", "R.assert_op")] == [1, 1, 1]
    assert_close(tvm_ext.compile(builder.get()).run(feeds), stock_build(result, feeds))


def test_no_fallback_is_a_scalar_loop():
    original = module(lambda _, x: op.atan2(op.round(x), x), 3, 128, 64)
    result, feeds = ext.pipeline(threads=2)(original), {"x": weights(3, 128, 64)}
    stock = [f.script() for v, f in result.functions.items() if "atan2" in v.name_hint]
    assert stock and all("T.vectorized" in text and "T.parallel" in text for text in stock)
    assert_close(stock_build(result, feeds), [np.arctan2(np.round(feeds["x"]), feeds["x"])])


def test_shapes_fix_a_symbolic_input():
    original = module(lambda _, x: op.exp(x), tirx.Var("n", "int64"), 4)
    fixed, free = tvm_ext.compile(original, shapes={"x": (3, 4)}), tvm_ext.compile(original)
    assert (fixed.inputs[0].shape, free.inputs[0].shape) == ((3, 4), (None, 4))
    for model in (fixed, free):
        assert_close(model.run({"x": weights(3, 4)}), [np.exp(weights(3, 4))])
    assert_close(run_module(original, {"x": weights(2, 4)}), free.run({"x": weights(2, 4)}))


def test_a_fallback_that_tvm_cannot_vectorize():
    original, x = (
        module(lambda _, x: op.sinh(x) * op.cosh(x), tirx.Var("n", "int64"), 8),
        weights(2, 8),
    )
    assert_close(stock_build(ext.pipeline()(original), {"x": x}), [np.sinh(x) * np.cosh(x)])
