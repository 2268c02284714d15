"""What only Relay has: graph-form control flow, layouts, and MXNet's importer."""

import numpy as np
import pytest

relay = pytest.importorskip("tvm.relay")

import tvm  # noqa: E402

import tvm_ext  # noqa: E402
import tvm_ext.relay as ext  # noqa: E402
from support import assert_close, op_types, reference, weights  # noqa: E402
from support.hosts import as_onnx, run_module  # noqa: E402

A, B = relay.const(weights(4)), relay.const(weights(4, seed=1))


def module(body):
    return tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(body), body))


def calls(result, name):
    found = []
    relay.analysis.post_order_visit(result["main"], found.append)
    return [e for e in found if isinstance(e, relay.Call) and getattr(e.op, "name", "") == name]


def const(*shape):
    return relay.const(weights(*shape))


nn = relay.nn
NHWC = {"data_layout": "NHWC", "padding": 1, "kernel_size": (3, 3)}
FORMS = {
    "nhwc": lambda x: nn.conv2d(x, const(3, 3, 4, 5), kernel_layout="HWIO", **NHWC),
    "depthwise": lambda x: nn.conv2d(
        x, const(3, 3, 4, 2), kernel_layout="HWOI", groups=4, channels=8, **NHWC
    ),
    "nhwc pools": lambda x: nn.global_avg_pool2d(nn.max_pool2d(x, 2, layout="NHWC"), "NHWC"),
    "nhwc norm": lambda x: nn.batch_norm(x, A, B, A, relay.abs(B), axis=3)[0],
    "nhwc bias": lambda x: nn.prelu(nn.bias_add(x, A, axis=-1), B, axis=3),
    "upsampling": lambda x: nn.upsampling(x, 2, 3, layout="NHWC"),
    "bilinear": lambda x: nn.upsampling(x, 2, 2, method="bilinear", align_corners=True),
    "adaptive": lambda x: nn.adaptive_avg_pool2d(x, (2, 2)),
    "group norm": lambda x: nn.group_norm(x, const(8), const(8), 2),
    "lrn": lambda x: nn.lrn(x, size=3, alpha=0.1),
    "layouts": lambda x: relay.layout_transform(
        relay.layout_transform(x, "NCHW", "NCHW4c"), "NCHW4c", "NHWC"
    ),
    "exclude": lambda x: relay.sum(x, axis=[1], exclude=True),
    "variance": lambda x: relay.variance(x, axis=[1, 2]),
    "size slice": lambda x: relay.strided_slice(x, [0, 2, 1], [-1, 3, -1], slice_mode="size"),
    "clipped take": lambda x: relay.take(x, relay.const([-2, 1, 99]), axis=1),
    "stack": lambda x: relay.repeat(relay.stack([x, x * x], axis=2), 2, axis=-1),
    "dropout": lambda x: relay.rsqrt(relay.exp(nn.dropout(x))),
}


@pytest.mark.parametrize("form", FORMS)
def test_lifting_keeps_the_meaning(form):
    original = module(FORMS[form](relay.var("x", shape=(1, 8, 6, 4))))
    lifted, feeds = as_onnx(original), {"x": weights(1, 8, 6, 4)}
    assert not any(node.domain for node in lifted.graph.node)
    assert_close(reference(lifted, feeds), run_module(original, feeds))


def test_untouched_calls_are_kept_and_new_ones_inherit_a_span():
    def at(line, call):
        span = tvm.ir.Span(tvm.ir.SourceName("model"), line, line, 0, 0)
        return relay.Call(call.op, call.args, call.attrs, span=span)

    x = relay.var("x", shape=(4,))
    result = ext.simplify()(module(at(4, relay.cumsum(at(3, at(2, at(1, relay.sort(x)) + A) + B)))))
    assert [calls(result, name)[0].span.line for name in ("sort", "cumsum")] == [1, 4]
    assert [call.span.line in (2, 3) for call in calls(result, "add")] == [True]


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_captures_the_rewritten_value_and_does_not_copy_it(flag):
    x, c = relay.var("x", shape=(4,)), relay.var("c", shape=(), dtype="bool")
    shared = relay.exp(x) + A + B
    original = module(shared * relay.If(c, relay.tanh(shared), relay.negative(shared)))
    with ext.explain() as report:
        result = ext.simplify()(original)
    assert (len(calls(result, "add")), len(calls(result, "exp"))) == (1, 1)
    assert "control flow" in str(report)
    feeds = {"x": weights(4), "c": np.array(flag)}
    assert_close(tvm_ext.compile(result).run(feeds), run_module(original, feeds))


def test_a_value_that_a_closure_captures_is_not_folded_away():
    x, y = relay.var("x", shape=(4,)), relay.var("y", shape=(4,))
    middle = x + A
    original = module(relay.Function([y], y * middle)(middle + B))
    feeds = {"x": weights(4)}
    assert_close(run_module(ext.simplify()(original), feeds), run_module(original, feeds))


def test_a_chain_deeper_than_any_stack():
    y = relay.var("x", shape=(4,))
    for _ in range(4000):
        y = relay.tanh(y)
    assert op_types(as_onnx(ext.simplify()(module(y + A + B)))).count("Add") == 1


def test_unbound_weights_reach_the_kernels():
    x, w = relay.var("x", shape=(2, 3)), relay.var("w", shape=(4, 3))
    with ext.explain() as report:
        result = ext.pipeline(params={"w": weights(4, 3)})(module(nn.dense(x, w)))
    assert report.kernels
    assert_close(run_module(result, {"x": weights(2, 3)}), [weights(2, 3) @ weights(4, 3).T])


def test_an_op_with_no_onnx_meaning_is_compiled_by_relay():
    model = tvm_ext.compile(module(relay.round(relay.var("x", shape=(4,)) + A)))
    assert model.kind != "vm"
    assert_close(model.run({"x": weights(4, seed=2)}), [np.round(weights(4, seed=2) + weights(4))])


@pytest.fixture(scope="module")
def gluon():
    mxnet = pytest.importorskip("mxnet")
    mxnet.random.seed(0)
    layers, net = mxnet.gluon.nn, mxnet.gluon.nn.HybridSequential()
    net.add(layers.Conv2D(5, 3), layers.BatchNorm(), layers.Activation("relu"))
    net.add(layers.MaxPool2D(), layers.GlobalAvgPool2D(), layers.Dense(3))
    net.initialize()
    net.hybridize()
    x = weights(1, 3, 8, 8)
    net(mxnet.nd.array(x))
    for index, parameter in enumerate(net.collect_params().values()):
        parameter.set_data(mxnet.nd.array(np.abs(weights(*parameter.shape, seed=index)) + 0.1))
    return net, {"data": x}, [net(mxnet.nd.array(x)).asnumpy()]


def test_mxnets_bias_and_batch_norm_leave_no_adds_in_a_row(gluon):
    net, feeds, expected = gluon
    imported, params = relay.frontend.from_mxnet(net, {"data": (1, 3, 8, 8)})
    imported["main"] = relay.build_module.bind_params_by_name(imported["main"], params)
    names = "CanonicalizeOps InferType SimplifyInference FoldConstant FoldScaleAxis"
    with tvm.transform.PassContext(opt_level=3):
        stock = tvm.transform.Sequential([getattr(relay.transform, n)() for n in names.split()])(
            imported
        )
    result = ext.ReassociateConstants()(stock)
    assert (len(calls(stock, "add")), len(calls(result, "add"))) == (3, 1)
    assert_close(run_module(result, feeds), expected)


def test_compile_takes_a_block_or_its_files(gluon, tmp_path):
    net, feeds, expected = gluon
    net.export(str(tmp_path / "net"))
    symbol, shapes = tmp_path / "net-symbol.json", {"data": (1, 3, 8, 8)}
    for source in (net, symbol, (symbol, tmp_path / "net-0000.params")):
        assert_close(tvm_ext.compile(source, shapes=shapes).run(feeds), expected)
    with pytest.raises(tvm_ext.TvmExtError, match="no input shapes"):
        tvm_ext.compile(net)
    with pytest.raises(tvm_ext.TvmExtError, match="Did you mean 'data'"):
        tvm_ext.compile(symbol, shapes={"date": (1, 3, 8, 8)})
    (tmp_path / "net-0000.params").write_bytes(b"cut")
    with pytest.raises(tvm_ext.TvmExtError, match="truncated"):
        tvm_ext.compile(symbol, shapes=shapes)
