"""The models of which tests/routes/stored holds files in format version 1."""

import numpy as np

from . import make_model, weights


def layers():
    """Two threads, a last panel that is narrow, scratch memory and a mask."""
    return make_model(
        "(float[1,8,24,24] x, float[1,256] v, bool[1,100] mask) => "
        "(float[1,8,24,24] y, float[1,100] z)",
        """c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c)
        p = MatMul(v, m) z = Where(mask, p, zero)""",
        w=weights(8, 8, 3, 3),
        m=np.tile(weights(16, 100), (16, 1)),
        zero=np.float32(0),
    )


def filtered():
    """A shape that depends on data, and so a virtual machine."""
    return make_model(
        "(float[1,8,24,24] x) => (int64[4,n] y)",
        "c = Conv(x, w) g = Greater(c, limit) y = NonZero(g)",
        w=weights(8, 8, 3, 3),
        limit=np.float32(20),
    )


def tuned():
    """A layer for every form of key that tuning records have."""
    body = """x = Transpose<perm=[0, 3, 1, 2]>(image) c = Conv<pads=[1, 1, 1, 1]>(x, w3)
        e = Conv(c, we) d = Conv<group=24, strides=[2, 2]>(e, wd) m = GlobalAveragePool(d)
        g = Conv(m, wg) gated = Mul(d, g) p = Conv(gated, wp) small = Conv<group=4>(p, ws)
        wide = Conv<group=2, pads=[1, 1, 1, 1]>(small, wr) big = MaxPool<kernel_shape=[2, 2]>(wide)
        a = AveragePool<kernel_shape=[2, 2]>(big) s = MatMul(a, a) n = Softmax(s) y = MatMul(n, a)
        line = Conv<dilations=[2]>(signal, w1) states, h = LSTM<hidden_size=8>(line, wi, wh)"""
    shapes = {"w3": (16, 16, 3, 3), "we": (24, 16, 1, 1), "wd": (24, 1, 3, 3), "wg": (24, 24, 1, 1)}
    shapes |= {"wp": (8, 24, 1, 1), "ws": (8, 2, 1, 1), "wr": (6, 4, 3, 3), "w1": (5, 4, 3)}
    shapes |= {"wi": (1, 32, 26), "wh": (1, 32, 8)}
    constants = {name: weights(*shape) / 4 for name, shape in shapes.items()}
    inputs = "float[1,19,19,16] image, float[3,4,30] signal"
    return make_model(f"({inputs}) => (float[1,6,7,7] y, float[1,5,8] h)", body, **constants)
