"""The contract of a change of batch, checked without the product's own verification."""

import numpy as np
import onnx

from tvm_ext.passes.rebatch import rebatch, rebatch_model

from . import assert_close, make_model, random_inputs, reference


def ints(*values):
    return np.array(values, np.int64)


def model_of(inputs, body, opset=17, **constants):
    """The output's type and shape are left to inference."""
    model = make_model(f"({inputs}) => (float y)", body, opset, **constants)
    model.graph.output[0].ClearField("type")
    return onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)


def assert_batch_equals_singles(single, result, size, run=reference, draw=None):
    """`run` runs the rebatched model, and `draw` makes one sample's inputs from a seed."""
    draw = draw or (lambda seed: random_inputs(single, seed))
    axes = {name: at.axis for name, at in result.inputs.items() if at.axis is not None}
    shared = {name: data for name, data in draw(0).items() if name not in axes}
    samples = [draw(seed) | shared for seed in range(size)]
    feeds = {name: np.concatenate([s[name] for s in samples], axis) for name, axis in axes.items()}
    singles = [reference(single, sample) for sample in samples]
    expected = [
        parts[0] if at.axis is None else (np.stack if at.added else np.concatenate)(parts, at.axis)
        for parts, at in zip(zip(*singles), result.outputs.values())
    ]
    assert_close(run(result.to_proto(), feeds | shared), expected, 1e-4)


def check_rebatch(model, axes=None, draw=None):
    """To a size, to a name, and from that size on to another. Returns the first result."""
    results = [rebatch_model(model, batch, axes, verify=False) for batch in (3, "N")]
    for result, size in zip(results, (3, 2)):
        onnx.checker.check_model(result.to_proto(), full_check=True)
        assert_batch_equals_singles(model, result, size, draw=draw)
    fixed = results[0]
    axes = {name: at.axis for name, at in fixed.inputs.items()}
    if draw is None:
        again = rebatch_model(fixed.to_proto(), 2, axes, verify=False)
        again.outputs.update(fixed.outputs)
        assert_batch_equals_singles(model, again, 2)
    assert not rebatch(3, axes).run(fixed.model.graph)
    return fixed
