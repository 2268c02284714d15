"""Spells a model's ops out, and compares the result with ONNX Runtime's."""

import numpy as np
import onnx

import tvm_ext
from support import assert_close, op_types, reference
from support.kernels import model_of
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.graph import static_shape
from tvm_ext.graph.query import INSTALLED_OPSET, full_op_type
from tvm_ext.passes.spell_out import OP_TYPES, SPELL_OUT
from tvm_ext.report import explain


def case(body, inputs, outputs="y", opset=18, **constants):
    """A model and its feeds, as `model_of` gives them. `ms.` stands for ONNX Runtime's domain."""
    model, feeds = model_of(
        body.replace("ms.", "com.microsoft."), inputs, outputs, opset, **constants
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds


def call(op, names, given, **attributes):
    """The text of a call with those of the named inputs that are given."""
    inputs = [name if name in given else '""' for name in names.split()]
    while inputs[-1] == '""':
        inputs.pop()
    settings = ", ".join(f"{k}={v!r}".replace("'", '"') for k, v in attributes.items())
    return f"{op}{f'<{settings}>' if settings else ''}({', '.join(inputs)})"


def noise(rng, *shape, dtype=np.float32):
    """Numbers with a mean and a spread of their own."""
    return rng.normal(rng.uniform(-0.5, 0.5), rng.uniform(0.5, 2), shape).astype(dtype)


def spelt(model):
    """The model in plain ops of static shape, on which a second run has nothing to do."""
    loaded = normalize(onnx_file.load(model))
    with explain() as report:
        SPELL_OUT.run(loaded.graph)
    assert OP_TYPES.isdisjoint(map(full_op_type, loaded.graph)), str(report)
    assert all(static_shape(y) is not None for node in loaded.graph for y in node.outputs)
    assert not SPELL_OUT.run(loaded.graph)
    result = onnx_file.to_proto(loaded)
    assert not any(op.startswith(("Sequence", "Optional")) for op in op_types(result))
    if loaded.opset_imports[""] <= INSTALLED_OPSET:
        onnx.checker.check_model(result, full_check=True)
    return result


def check(model, feeds, expected=None, tolerance=1e-5):
    """Returns the model that was spelt out."""
    result = spelt(model)
    assert_close(reference(result, feeds), expected or reference(model, feeds), tolerance)
    return result


def check_compiled(model, feeds, expected=None, tolerance=1e-5):
    outputs = tvm_ext.compile(model).run(feeds)
    assert_close(outputs, expected or reference(model, feeds), tolerance)


def reason_for(model):
    """Why the model's one op to spell out stays, or None if it stays with no reason given."""
    graph = normalize(onnx_file.load(model)).graph
    with explain() as report:
        SPELL_OUT.run(graph)
    assert not OP_TYPES.isdisjoint(map(full_op_type, graph))
    names = {rule.name for rule in SPELL_OUT.rules}
    return next((event.reason for event in report.declined if event.rule in names), None)
