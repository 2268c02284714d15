"""InsertReshapes, on every host."""

import pytest

from support import make_model
from tvm_ext.formats import onnx_file
from tvm_ext.passes.insert_reshapes import insert_reshapes
from tvm_ext.profiles import DirectEdge, Profile

SAME = "(float[1,4,6,6] x) => (float[1,4,6,6] y)"


def test_one_reshape_serves_only_the_forbidden_edges(host):
    model = make_model(
        "(float[1,4,6,5] x) => (float[1,6,5,4] s, float[1,6,5,8] c, float[1,6,5,4] r)",
        "t = Transpose<perm=[0,2,3,1]>(x) s = Softmax(t) c = Concat<axis=3>(t, t) r = Relu(t)",
    )
    result = host.rewrite(model, insert_reshapes("tidl"))
    nodes = {node.op_type: node for node in onnx_file.load(result.model).graph}
    assert result.ops.count("Reshape") == 1
    assert nodes["Reshape"].outputs[0].shape == (1, 6, 5, 4)
    assert {n.op_type for n in nodes["Reshape"].successors()} == {"Softmax", "Concat"}
    assert nodes["Relu"].predecessors() == (nodes["Transpose"],)


def test_an_indirect_edge_gets_no_reshape(host):
    model = make_model(SAME, "t = Transpose<perm=[0,1,3,2]>(x) r = Relu(t) y = Softmax(r)")
    assert "Reshape" not in host.rewrite(model, insert_reshapes("tidl")).ops


def test_a_reshape_keeps_open_sizes(onnx_host):
    model = make_model(
        "(float[N,3,M] x) => (float[M,N,3] y)", "t = Transpose<perm=[2,0,1]>(x) y = Softmax(t)"
    )
    result = onnx_host.rewrite(model, insert_reshapes("tidl"))
    assert result.ops == ["Transpose", "Reshape", "Softmax"]


def test_an_edge_may_end_at_a_custom_op():
    model = make_model(SAME, "t = Relu(x) y = acme.Mystery(t)")
    model.opset_import.add(domain="acme", version=1)
    mine = Profile("mine", quirks=[DirectEdge(producers=["Relu"], consumers=["acme::Mystery"])])
    graph = onnx_file.load(model).graph
    assert insert_reshapes(mine).run(graph)
    assert [node.op_type for node in graph] == ["Relu", "Reshape", "Mystery"]


def test_layout_transform_counts_as_a_transpose():
    tvm = pytest.importorskip("tvm")
    relay = pytest.importorskip("tvm.relay")
    import tvm_ext.relay as ext

    x = relay.var("x", shape=(1, 4, 6, 5))
    module = tvm.IRModule.from_expr(relay.nn.softmax(relay.layout_transform(x, "NCHW", "NHWC")))
    reshape = ext.InsertReshapes("tidl")(module)["main"].body.args[0]
    assert (reshape.op.name, reshape.args[0].op.name) == ("reshape", "layout_transform")
    assert list(reshape.attrs.newshape) == [1, 6, 5, 4]
