"""`sdot`, `bfdot` and `vrmpy` under QEMU, at widths that fill no register."""

import os
import shutil

import numpy as np
import pytest

import tvm_ext
from support import assert_close, reference, weights
from support.kernels import described, model_of, run_kernels
from tvm_ext.runtime.emulator import emulate

pytest.importorskip("ziglang")
pytestmark = pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="needs qemu-user")

WIDTHS = [int(width) for width in os.environ.get("TVM_EXT_WIDTHS", "40,19").split(",")]


def quantized_block(width):
    """A residual convolution, a depthwise one, a mean and a gate. Every stage is an output."""
    rng = np.random.default_rng(width)
    body = f"""x = Transpose<perm=[0, 3, 1, 2]>(given) xf = DequantizeLinear(x, s, z)
        wf = DequantizeLinear(w, sw) c = Conv(xf, wf) r = Add(c, xf) a = QuantizeLinear(r, s, z)
        af = DequantizeLinear(a, s, z) vf = DequantizeLinear(v, sw)
        d = Conv<group={width}, pads=[1, 1, 1, 1]>(af, vf) b = QuantizeLinear(d, s, z)
        bf = DequantizeLinear(b, s, z) m = GlobalAveragePool(bf) g = QuantizeLinear(m, s, z)
        gf = DequantizeLinear(g, s, z) p = Mul(bf, gf) y = QuantizeLinear(p, s, z)"""
    constants = {
        name: rng.integers(-127, 128, shape).astype(np.int8)
        for name, shape in (("w", (width, width, 1, 1)), ("v", (width, 1, 3, 3)))
    }
    scalars = {"s": np.float32(0.05), "sw": np.float32(0.0021), "z": np.uint8(117)}
    given = rng.integers(0, 256, (1, 5, 7, width)).astype(np.uint8)
    return model_of(body, {"given": given}, "a b g y", **constants, **scalars)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("target", ["hexagon-v66", "cortex-a76"])
def test_integer_kernels_give_the_hosts_bits(target, width):
    model, feeds = quantized_block(width)
    compiled = tvm_ext.compile(model, target=target, threads=1)
    like_it = described(threads=1, like_dsp=target.startswith("hexagon"))
    expected, _ = run_kernels(model, feeds, like_it)
    assert np.abs(expected[0].astype(int) - reference(model, feeds)[0]).max() <= 1
    assert_close(emulate(compiled).run(feeds), expected)


def test_bfdot():
    x, w = (np.round(weights(*shape) * 8) for shape in ((1, 7, 9, 9), (19, 7, 3, 3)))
    model, feeds = model_of("y = Conv<pads=[1, 1, 1, 1]>(x, w)", {"x": x}, w=w)
    target = "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76 -mattr=+neon,+bf16"
    compiled = tvm_ext.compile(model, target=target, threads=1, precision="bf16")
    assert "bf16" in compiled.report.kernels[0].reason
    assert_close(emulate(compiled).run(feeds), reference(model, feeds))
