"""SNPE's shared tensor.

Hard-swish, spelt out, adds 3 to a convolution's result that a Mul reads too. SNPE tries to fold the
Add into the convolution, and stops: "Cannot squash node ... which has more than one consumer".
"""

import numpy as np
import onnx
import onnx.parser
from listing import show

import tvm_ext.onnx as ext

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    hard_swish (float[1, 8, 16, 16] x) => (float[1, 8, 16, 16] y)
    <float three = {3}, float zero = {0}, float six = {6}> {
        shared = Conv(x, w, b)
        shifted = Add(shared, three)
        gate = Clip(shifted, zero, six)
        y = Mul(shared, gate)
    }""")
rng = np.random.default_rng(0)
for name, shape in {"w": (8, 8, 1, 1), "b": (8,)}.items():
    weights = rng.standard_normal(shape, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
show("Before:", model)
print(ext.check(model, "snpe"))

# `optimize` runs DuplicateProducers, and compares both models in ONNX Runtime. A copy of the only
# convolution would double this model's work, so the Add becomes a BatchNormalization instead.
result = ext.optimize(model, profile="snpe")
show("After:", result.model)
print(result)

# With no limit on the cost, the Add goes into the bias of a second convolution.
copied = ext.DuplicateProducers("snpe", max_cost=None)(model)
show("With max_cost=None:", copied)
