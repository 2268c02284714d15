"""Edits that leave a graph tidy."""

from support import make_model, weights
from tvm_ext.formats import onnx_file
from tvm_ext.graph import drop_unread_initializers


def test_only_unread_initializers_are_dropped():
    constants = dict.fromkeys(("read", "default", "result", "first", "second"), weights(2))
    signature = "(float[2] x, float[2] default) => (float[2] y, float[2] result)"
    graph = onnx_file.load(make_model(signature, "y = Add(x, read)", **constants)).graph
    among = [graph.inputs[0], graph.initializers["read"], graph.initializers["first"]]
    drop_unread_initializers(graph, among)
    assert set(graph.initializers) == {"read", "default", "result", "second"}
    drop_unread_initializers(graph)
    assert set(graph.initializers) == {"read", "default", "result"}
