"""TIDL's Transpose.

A detection head moves its classes last and takes their Softmax. TIDL's importer loses the shape on
that edge: "Unknown input dimension". A Reshape to the same shape gives it back.
"""

import onnx.parser
from listing import show

import tvm_ext.onnx as ext

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    head (float[1, 21, 10, 10] scores) => (float[1, 10, 10, 21] classes) {
        moved = Transpose<perm = [0, 2, 3, 1]>(scores)
        classes = Softmax<axis = -1>(moved)
    }""")
show("Before:", model)
print(ext.check(model, "tidl"))

# `optimize` runs InsertReshapes, and compares both models in ONNX Runtime.
result = ext.optimize(model, profile="tidl")
show("After:", result.model)
print(result)
