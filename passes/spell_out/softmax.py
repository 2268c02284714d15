"""Mends a Softmax of an old opset that was upgraded before the rank of its input was known."""

import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, rule, static_shape
from tvm_ext.graph.ops import Trait, ops_with
from tvm_ext.graph.query import producer


@rule("Reshape")
def unflatten_softmax(node: ir.Node, edit: Editor) -> None:
    """Reshape(Softmax(Flatten(x)))  →  Softmax(x), where the rows are those of the last axis"""
    softmax = producer(node.inputs[0], *ops_with(Trait.SOFTMAX))
    flatten = softmax and producer(softmax.inputs[0], "Flatten")
    if softmax is None or flatten is None or attribute(softmax, "axis", -1) not in (1, -1):
        return
    x = flatten.inputs[0]
    shape, rows = static_shape(x), static_shape(flatten.outputs[0])
    if shape and rows and shape[-1] == rows[-1] and static_shape(node.outputs[0]) == shape:
        edit.replace(node, edit.like(softmax, x, axis=-1))
