"""Two constant adds from MXNet.

The convolution's bias and the BatchNorm's shift both end up as `add`. Relay's FoldConstant cannot
merge them, as neither has only constant operands.
"""

import mxnet as mx
import numpy as np
import tvm
from mxnet.gluon import nn
from tvm import relay

import tvm_ext
import tvm_ext.relay as ext

net = nn.HybridSequential()
net.add(nn.Conv2D(4, 3, bias_initializer="normal"), nn.BatchNorm(beta_initializer="normal"))
net.initialize()
image = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)
expected = net(mx.nd.array(image)).asnumpy()

module, params = relay.frontend.from_mxnet(net, {"data": image.shape})
module["main"] = relay.build_module.bind_params_by_name(module["main"], params)
stock = [
    relay.transform.CanonicalizeOps(),
    relay.transform.SimplifyInference(),
    relay.transform.FoldConstant(),
    relay.transform.FoldScaleAxis(),
]
with tvm.transform.PassContext(opt_level=3):
    before = tvm.transform.Sequential(stock)(module)
    after = tvm.transform.Sequential([*stock, ext.ReassociateConstants()])(module)

print("Before:", before["main"], "After:", after["main"], sep="\n")
(result,) = tvm_ext.compile(after).run({"data": image})
np.testing.assert_allclose(result, expected, atol=1e-5)
print("The values are MXNet's.")
