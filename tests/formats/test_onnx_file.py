"""Loading and saving ONNX files."""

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
