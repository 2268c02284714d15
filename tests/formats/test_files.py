"""Loading, saving and normalizing ONNX files."""

import numpy as np
import onnx
import pytest

from support import assert_close, make_model, random_inputs, reference, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.graph import constant, static_shape


def dense(batch="2"):
    signature = f"(float[{batch},64] x) => (float[{batch},64] y)"
    return make_model(signature, "p = MatMul(x, W) y = Add(p, b)", W=weights(64, 64), b=weights(64))


def assert_same(path_or_model, original):
    feeds = random_inputs(original)
    model = (
        path_or_model if isinstance(path_or_model, onnx.ModelProto) else onnx.load(path_or_model)
    )
    onnx.checker.check_model(model, full_check=True)
    assert_close(reference(model, feeds), reference(original, feeds))


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)


@pytest.mark.parametrize("save", [onnx.save, save_external])
def test_round_trip(tmp_path, save):
    save(dense(), tmp_path / "in.onnx")
    onnx_file.save(onnx_file.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
    assert_same(tmp_path / "out.onnx", dense())


def test_what_one_file_cannot_hold_goes_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "LARGEST_INLINE_BYTES", 1000)
    onnx_file.save(onnx_file.load(dense()), tmp_path / "out.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.onnx", "out.onnx.data"]
    assert_same(tmp_path / "out.onnx", dense())


def test_a_proto_is_not_altered():
    model = dense("N")
    loaded = onnx_file.load(model, {"x": (3, 64)})
    loaded.graph.initializers["b"].name = "renamed"
    assert static_shape(loaded.graph.outputs[0]) == (3, 64)
    assert model == dense("N")


@pytest.mark.parametrize("victim", ["in.onnx", "w.bin"])
def test_saving_over_a_source_is_refused(tmp_path, victim):
    save_external(dense(), tmp_path / "in.onnx")
    with pytest.raises(TvmExtError, match="also an input"):
        onnx_file.save(onnx_file.load(tmp_path / "in.onnx"), tmp_path / victim)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "not an ONNX model"),
        (b"PK\x03\x04 a zip file", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (dense().SerializeToString()[:5000], "truncated"),
    ],
    ids=["missing", "empty", "zip", "pointer", "truncated"],
)
def test_bad_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(TvmExtError, match=message):
        onnx_file.load(tmp_path / "m.onnx")


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, how):
    save_external(dense(), tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/link").symlink_to(tmp_path / "w.bin")
    location = {"parent": "../w.bin", "absolute": str(tmp_path / "w.bin"), "link": "link"}[how]
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (tmp_path / "inner/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(TvmExtError, match="outside its own folder"):
        onnx_file.load(tmp_path / "inner/m.onnx")


def test_missing_and_short_external_data(tmp_path):
    save_external(dense(), tmp_path / "m.onnx")
    (tmp_path / "w.bin").write_bytes(bytes(100))
    with pytest.raises(TvmExtError, match="truncated"):
        onnx_file.load(tmp_path / "m.onnx")
    (tmp_path / "w.bin").unlink()
    with pytest.raises(TvmExtError, match="Copy it beside"):
        onnx_file.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"X": (1, 64)}, "Did you mean 'x'"),
        ({"x": (64,)}, "has 2 dimensions"),
        ({"x": (1, 65)}, "does not allow 1x65"),
        ({"x": (-1, 64)}, "must be sizes"),
        ({"x": 3}, "must be sizes"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(TvmExtError, match=message):
        onnx_file.load(dense("N"), shapes)


def test_minus_one_is_dynamic():
    model = dense()
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = -1
    assert onnx_file.load(model).graph.inputs[0].shape.is_dynamic()
    assert static_shape(onnx_file.load(model, {"x": (5, 64)}).graph.outputs[0]) == (5, 64)


def test_stale_shapes_are_not_trusted():
    model = dense()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("p", 1, [1, 64]))
    assert static_shape(onnx_file.load(model).graph[0].outputs[0]) == (2, 64)


@pytest.mark.parametrize(("ir_version", "fixed"), [(3, True), (8, False)])
def test_an_initializer_that_is_an_input(ir_version, fixed):
    model = dense()
    model.ir_version = ir_version
    model.graph.input.append(onnx.helper.make_tensor_value_info("b", 1, [64]))
    loaded = onnx_file.load(model)
    assert (constant(loaded.graph.initializers["b"]) is not None) == fixed
    assert [value.name for value in normalize(loaded).graph.inputs] == ["x"]


def test_nodes_are_sorted():
    model = make_model("(float[2] x) => (float[2] y)", "y = Relu(p) p = Neg(x)")
    assert [node.op_type for node in onnx_file.load(model).graph] == ["Neg", "Relu"]


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Relu(q)", "nothing computes 'q'"), ("y = Relu(p) p = Neg(y)", "cycle")],
)
def test_broken_graphs(body, message):
    with pytest.raises(TvmExtError, match=message):
        onnx_file.load(make_model("(float[2] x) => (float[2] y)", body))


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
    assert_same(result, model)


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
    assert_same(result, model)


def test_a_form_that_was_dropped_is_refused():
    body = "y = Add<broadcast=1, axis=0>(x, k)"
    model = make_model("(float[2,3] x) => (float[2,3] y)", body, 6, k=weights(2))
    with pytest.raises(TvmExtError, match="newer opset"):
        normalize(onnx_file.load(model))
