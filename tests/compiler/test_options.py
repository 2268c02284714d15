"""`CompileOptions`: its checks, its passes, and the ONNX model that it stands for."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import onnx_ir as ir
import pytest

from support import assert_close, make_model, reference, weights
from tvm_ext import TvmExtError
from tvm_ext.compiler.onnx_source import load_onnx
from tvm_ext.compiler.options import CompileOptions
from tvm_ext.passes.repair import repair
from tvm_ext.passes.simplify import SIMPLIFY


def test_options_keep_their_own_copy_in_plain_numbers():
    shapes = {"x": np.array([2, 3])}
    options = CompileOptions(shapes=shapes, batch=np.int32(4))
    shapes["x"][0] = 5
    assert repr((options.shapes, options.batch)) == "({'x': (2, 3)}, 4)"
    with pytest.raises(FrozenInstanceError):
        options.batch = 1


def test_a_changed_copy_is_checked_and_resolved_again():
    options = CompileOptions(target="cortex-a53", threads=1)
    assert replace(options, threads=3).cpu == replace(options.cpu, threads=3)
    with pytest.raises(TvmExtError, match="at least 1"):
        replace(options, batch=0)


def test_repairs_come_between_simplification_and_selection():
    options = CompileOptions(profile="tidl")
    expected = [*SIMPLIFY, *repair("tidl"), options.selection()]
    assert [each.name for each in options.passes()] == [each.name for each in expected]


@pytest.mark.parametrize(("batch", "rows"), [(None, 1), (3, 3)])
def test_a_model_is_loaded_with_its_shapes_and_batch(batch, rows):
    model = make_model("(float[1,W] x) => (float[1,W] y)", "y = Relu(x)")
    loaded = load_onnx(model, CompileOptions(shapes={"x": (1, 5)}, batch=batch))
    assert loaded.graph.inputs[0].shape == [rows, 5]
    x = weights(rows, 5)
    assert_close(reference(ir.to_proto(loaded), {"x": x}), [np.maximum(x, 0)])
