"""`tvm_ext.onnx.optimize` and its command."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import tvm_ext.onnx as ext
from support import make_model, op_types, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.graph import rule, rule_pass
from tvm_ext.passes.simplify import SIMPLIFY

WITHOUT_TVM = "import sys; sys.modules['tvm'] = None; from tvm_ext.cli import main; main()"


def chain(dims="2,4"):
    body = "p = Add(x, a) q = Add(p, a) r = Relu(q) u = Exp(r) y = Identity(u)"
    model = make_model(f"(float[{dims}] x) => (float[{dims}] y)", body, 13, a=weights(4))
    for node in model.graph.node:
        node.name = f"my {node.output[0]}"
    return model


def command(*arguments):
    words = [sys.executable, "-c", WITHOUT_TVM, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_keeps_the_interface_and_untouched_names():
    model = chain("N,4")
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    model.doc_string = "hello"
    result = ext.optimize(model)
    new = result.model
    assert result.verified
    assert op_types(new) == ["Add", "Relu", "Exp"]
    assert [node.name for node in new.graph.node[1:]] == ["my r", "my u"]
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert (new.opset_import, new.metadata_props) == (model.opset_import, model.metadata_props)
    assert new.doc_string == "hello"


def test_names_the_rewrite_at_fault_and_writes_nothing(tmp_path, monkeypatch):
    @rule("Relu")
    def drop_relu(node, edit):
        edit.replace(node, node.inputs[0])

    first, *rest = SIMPLIFY
    monkeypatch.setattr(ext, "SIMPLIFY", [first, rule_pass("Bad", [drop_relu]), *rest])
    output = tmp_path / "out.onnx"
    output.write_bytes(b"earlier")
    with pytest.raises(TvmExtError, match=r"Output 'y' differs.*Bad\.drop_relu at node 'my r'"):
        ext.optimize(chain(), output)
    assert output.read_bytes() == b"earlier"
    assert ext.optimize(chain(), output, disable=["Bad"]).verified


def test_a_custom_op_is_kept_and_cannot_be_verified():
    model = chain()
    model.graph.node[2].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    result = ext.optimize(model)
    assert [node.domain for node in result.model.graph.node] == ["", "acme", ""]
    assert "NOT VERIFIED: ONNX Runtime cannot run" in str(result)


def test_says_when_there_is_nothing_to_compare():
    model = make_model("(float[4] x) => (float[4] y)", "p = Sub(x, x) y = Log(p)")
    assert "no finite" in ext.optimize(model).unverified


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"X": weights(2, 4)}}, "Did you mean 'x'"),
        ({"inputs": {}}, "lack 'x'"),
        ({"inputs": {"x": np.zeros((2, 4))}}, "must be float32"),
        ({"inputs": {"x": weights(3, 4)}}, "of shape"),
        ({"inputs": {"x": weights(2, 4)}, "verify": False}, "only used to verify"),
        ({"disable": ["FoldConstant"]}, "Did you mean 'FoldConstants'"),
        ({"tolerance": -1}, "0 or more"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(TvmExtError, match=message):
        ext.optimize(chain(), **options)


def test_a_default_input_stays_unless_frozen():
    model = chain()
    model.graph.input.append(onnx.helper.make_tensor_value_info("a", 1, [4]))
    assert op_types(ext.optimize(model).model).count("Add") == 2
    assert op_types(ext.optimize(model, freeze_inputs=True).model).count("Add") == 1


def test_single_passes():
    assert op_types(ext.ReassociateConstants()(chain())) == ["Add", "Relu", "Exp", "Identity"]
    assert op_types(ext.simplify()(chain())) == ["Add", "Relu", "Exp"]


def test_a_profile_repairs_and_warns():
    body = "p = Transpose<perm=[0,2,3,1]>(x) y = Softmax<axis=3>(p)"
    model = make_model("(float[1,4,6,6] x) => (float[1,6,6,4] y)", body)
    assert not ext.check(model, "tidl").ok
    result = ext.optimize(model, profile="tidl")
    assert result.verified and result.findings.ok
    assert "would undo the workarounds" in str(result)
    assert op_types(ext.InsertReshapes("tidl")(model)) == ["Transpose", "Reshape", "Softmax"]


def test_the_command_needs_no_tvm(tmp_path):
    source, output, inputs = (tmp_path / name for name in ("in.onnx", "out.onnx", "x.npz"))
    onnx.save(chain("N,4"), source)
    np.savez(inputs, x=weights(3, 4))
    options = ["--shape", "x:3x4", "--inputs", inputs, "--profile", "qnn"]
    done = command("optimize", source, "-o", output, *options)
    assert done.returncode == 0, done.stderr
    assert "Nodes: 5 -> 3" in done.stdout and "Verified" in done.stdout
    assert onnx.load(output).graph.output[0].type.tensor_type.shape.dim[0].dim_value == 3


def test_the_command_fails_with_one_line(tmp_path):
    onnx.save(chain(), tmp_path / "in.onnx")
    done = command("optimize", tmp_path / "in.onnx", "-o", tmp_path / "in.onnx")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1 and "also an input" in done.stderr


@pytest.mark.parametrize("node", ["Add(x)", "Slice(x, far, far, far)"])
def test_an_invalid_node_is_named(node):
    body = f"p = {node} y = Relu(p)"
    model = make_model("(float[4] x) => (float[4] y)", body, far=np.array([7]))
    with pytest.raises(TvmExtError, match="computes 'p' is not valid ONNX"):
        ext.optimize(model)
