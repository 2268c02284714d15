"""Every kind of kernel must also work in TVM's own build, after `ext.pipeline`."""

import numpy as np

from support import assert_close, reference, weights
from support.hosts import as_module, stock_build
from support.kernels import kernels_of, model_of, selected
from tvm_ext import explain
from tvm_ext.compiler import tvm_passes
from tvm_ext.kernels.convolution import Convolution
from tvm_ext.kernels.window import SlidingWindow

BODY = """a = Conv<pads=[1, 1, 1, 1]>(x, w3) r = Relu(a) e = Conv(r, w1)
    d = Conv<group=16, pads=[1, 1, 1, 1]>(e, wg) m = GlobalAveragePool(d) f = Conv(m, wf)
    gate = Sigmoid(f) g = Mul(d, gate) p = Conv(g, wp)
    b = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(p)
    j = Concat<axis=1>(p, b) s = Conv(j, ws) t = Reshape(s, rows) k = Transpose<perm=[0, 2, 1]>(t)
    q = MatMul(k, t) n = Softmax(q) y = MatMul(n, k)"""


def test_a_plain_build_gives_the_right_values(seed, monkeypatch):
    monkeypatch.setattr(Convolution, "cycles", lambda *_: 1000)
    shapes = {"w3": (16, 16, 3, 3), "w1": (64, 16, 1, 1), "wg": (64, 4, 3, 3), "wf": (64, 64, 1, 1)}
    shapes |= {"wp": (32, 64, 1, 1), "ws": (64, 64, 1, 1)}
    constants = {
        name: weights(*s) / np.float32(np.sqrt(np.prod(s[1:]) * 2)) for name, s in shapes.items()
    }
    model, feeds = model_of(
        BODY, {"x": [1, 16, 5 + seed % 3, 7]}, rows=np.array([1, 64, -1]), **constants
    )
    with explain() as report:
        module = tvm_passes.pipeline("host", threads=1 + seed % 2)(as_module(model))
    algorithms = {event.rule for event in report.kernels}
    assert algorithms >= {"Winograd", "Window", "Convolution", "Strassen", "MatMul"}
    windows = [each for each in kernels_of(selected(model)[0]) if isinstance(each, SlidingWindow)]
    assert [bool(each.slide.expansion) for each in windows] == [True, False]
    assert_close(stock_build(module, feeds), reference(model, feeds), 1e-4)
