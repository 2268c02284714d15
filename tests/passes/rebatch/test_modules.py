"""The same pass on a module from the installed TVM's own importer."""

import numpy as np
import pytest

import tvm_ext
from support import assert_close, reference, weights
from support.batching import ints, model_of
from tvm_ext.bench.tvm_build import import_onnx
from tvm_ext.system.installed import HOST_NAME, tvm

CASES = {
    "baked reshape": (
        (1, 2, 5, 5),
        "c = Conv(x, w) r = Reshape(c, s) y = Softmax(r)",
        {"w": weights(4, 2, 3, 3), "s": ints(1, 4, 9)},
    ),
    "head flattens over time": (
        (5, 1, 4),
        "t = Tanh(x) r = Reshape(t, s) y = MatMul(r, w)",
        {"w": weights(20, 2), "s": ints(1, -1)},
    ),
    "attention with a class token": (
        (1, 3, 4),
        """c = Concat<axis=1>(token, x) h = Reshape(c, s) q = Transpose<perm=[0, 2, 1, 3]>(h)
        k = Transpose<perm=[0, 2, 3, 1]>(h) a = MatMul(q, k) p = Softmax(a) o = MatMul(p, q)
        y = ReduceMean<axes=[1]>(o)""",
        {"token": weights(1, 1, 4), "s": ints(1, 4, 2, 2)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_module_gives_what_single_runs_give(name):
    shape, body, constants = CASES[name]
    model, axis = model_of(f"float{list(shape)} x", body, **constants), shape.index(1)
    rebatch = getattr(tvm_ext, HOST_NAME).Rebatch(3, axes={"x": axis})
    module = rebatch(import_onnx(model))
    tvm.ir.assert_structural_equal(rebatch(module), module)
    samples = [weights(*shape, seed=seed) for seed in range(3)]
    compiled = tvm_ext.compile(module, threads=1)
    expected = np.concatenate([reference(model, {"x": sample})[0] for sample in samples])
    assert_close(compiled.run({"x": np.concatenate(samples, axis)}), [expected], 1e-4)
