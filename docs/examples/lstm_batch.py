"""An LSTM's batch.

The export has a batch of one in three places: the input's second axis, the constant initial states,
and the Reshape before the head. Changing the input's shape alone would break the other two.
"""

import numpy as np
import onnx
import onnx.parser
from listing import show

import tvm_ext.onnx as ext

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    gestures (float[150, 1, 6] x) => (float[1, 4] y) <int64[2] one_row = {1, -1}> {
        steps = LSTM<hidden_size = 16>(x, w, r, , , h0, c0)
        flat = Reshape(steps, one_row)
        y = MatMul(flat, head)
    }""")
rng = np.random.default_rng(0)
shapes = {"w": (1, 64, 6), "r": (1, 64, 16), "h0": (1, 1, 16), "c0": (1, 1, 16), "head": (2400, 4)}
for name, shape in shapes.items():
    weights = rng.standard_normal(shape, np.float32) / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
show("Before:", model)

# This raises an error unless the batch gives what single runs give in ONNX Runtime.
result = ext.rebatch(model, 2)
show("After:", result.to_proto())
print(result)
