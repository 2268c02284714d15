"""A TIDL model that fails on the board.

It compiles on the PC, and the board says only "TIVX_CMD_NODE_CREATE failed". `check` looks for the
causes that a graph can show. Here each large MaxPool falls back to the Arm cores, which cuts the
model into more subgraphs than TIDL offloads.
"""

import numpy as np
import onnx
import onnx.parser
from listing import show

import tvm_ext.onnx as ext

BLOCKS = 18
blocks = [
    f"""c{i} = Conv(x{i}, w)
    x{i + 1} = MaxPool<kernel_shape = [5, 5], pads = [2, 2, 2, 2]>(c{i})"""
    for i in range(BLOCKS)
]
model = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    pyramid (float[1, 8, 32, 32] x0) => (float[1, 8, 32, 32] x{BLOCKS}) {{ {" ".join(blocks)} }}""")
w = np.random.default_rng(0).standard_normal((8, 8, 1, 1), np.float32) / 3
model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
show("Before:", model, most=6)
print(ext.check(model, "tidl", soc="tda4vm"))

result = ext.optimize(model, profile="tidl:tda4vm")
show("After:", result.model, most=6)
print(result)
