"""Bringing a model to the one form that compiling needs."""

import numpy as np
import onnx
import pytest

from support import assert_close, make_model, random_inputs, reference, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize


def assert_same_values(result, original):
    onnx.checker.check_model(result, full_check=True)
    feeds = random_inputs(original)
    assert_close(reference(result, feeds), reference(original, feeds))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)"),
        (9, 'y = Upsample<mode="linear">(x, up)'),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, mixed)"),
        (11, "y = Resize(x, empty, empty, sizes)"),
        (7, "y = BatchNormalization<spatial=1>(x, v, v, v, v)"),
        (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
        (9, "y, i = TopK<k=2>(x)"),
        (10, "y = Clip<max=0.5>(x)"),
        (10, "y = Pad<pads=[0,0,1,0,0,0,2,1], value=3.0>(x)"),
        (10, "y = Dropout<ratio=0.3>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=3>(x)"),
        (11, "p = Squeeze<axes=[0]>(x) y = Unsqueeze<axes=[2]>(p)"),
        (11, "p, y = Split<axis=1, split=[1,3]>(x)"),
        (13, "p, y = Split<axis=1>(x)"),
        (11, "y = ReduceSum<axes=[1]>(x)"),
        (17, "y = ReduceMean<axes=[2,3]>(x)"),
        (17, "y = ReduceMax(x)"),
        (17, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, W)'),
        (17, "y = ConvTranspose<output_shape=[12,11], strides=[2,2]>(x, W)"),
        (17, 'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3,2], strides=[2,1]>(x)'),
        (19, 'y = AveragePool<auto_pad="VALID", kernel_shape=[3,3]>(x)'),
    ],
)
def test_old_forms_become_modern(opset, body):
    model = make_model(
        "(float[1,4,6,6] x) => (float[?,?,?,?] y)",
        body,
        opset,
        W=weights(4, 4, 3, 3),
        v=np.abs(weights(4)),
        up=np.float32([1, 1, 2, 1.5]),
        mixed=np.float32([1, 1, 0.7, 1.5]),
        empty=np.float32([]),
        sizes=np.array([1, 4, 9, 9]),
    )
    result = onnx_file.to_proto(normalize(onnx_file.load(model)))
    assert result.opset_import[0].version == max(opset, 18)
    assert not any(a.name == "auto_pad" for node in result.graph.node for a in node.attribute)
    assert_same_values(result, model)


def test_functions_are_inlined_and_subgraphs_upgraded():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13, "local" : 1]>
        g (float[2,3] x, bool test) => (float[2,1] y) {
            p = local.Mean(x)
            y = If(test) <
                then_branch = a () => (float[2,1] u) { u = ReduceMax<axes=[1]>(p) },
                else_branch = b () => (float[2,1] v) { v = ReduceMin<axes=[1]>(x) }>
        }
        <domain: "local", opset_import: ["" : 13]>
        Mean (a) => (b) { b = ReduceMean<axes=[1]>(a) }"""
    )
    result = onnx_file.to_proto(normalize(onnx_file.load(model)))
    assert [node.op_type for node in result.graph.node] == ["ReduceMean", "If"]
    assert_same_values(result, model)


def test_a_form_that_was_dropped_is_refused():
    body = "y = Add<broadcast=1, axis=0>(x, k)"
    model = make_model("(float[2,3] x) => (float[2,3] y)", body, 6, k=weights(2))
    with pytest.raises(TvmExtError, match="newer opset"):
        normalize(onnx_file.load(model))


def batch_norm(shape, spatial=0):
    names = ["scale", "bias", "mean", "variance"]
    parameters = {name: np.abs(weights(*shape, seed=seed)) for seed, name in enumerate(names)}
    body = f"y = BatchNormalization<spatial={spatial}, epsilon=0.1>(x, {', '.join(names)})"
    return make_model("(float[2,4,3,5] x) => (float[2,4,3,5] y)", body, 8, **parameters)


def test_a_batch_norm_with_a_number_for_each_channel_is_spatial_whatever_it_says():
    result = onnx_file.to_proto(normalize(onnx_file.load(batch_norm([4]))))
    assert [node.op_type for node in result.graph.node] == ["BatchNormalization"]
    assert_same_values(result, batch_norm([4], spatial=1))


def test_a_batch_norm_with_a_number_for_each_position():
    model = batch_norm([4, 3, 5])
    assert_same_values(onnx_file.to_proto(normalize(onnx_file.load(model))), model)


@pytest.mark.parametrize("shape", [[60], [3, 5]])
def test_a_batch_norm_with_parameters_of_another_shape_is_refused(shape):
    with pytest.raises(TvmExtError, match="spatial=0"):
        normalize(onnx_file.load(batch_norm(shape)))
