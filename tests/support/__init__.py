"""What the tests share: models from ONNX text, and the reference to compare with."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort


def weights(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def make_model(signature, body, opset=17, **constants):
    """`make_model("(float[2] x) => (float[2] y)", "y = Add(x, a)", a=array)`"""
    ir_version = 8 if opset < 19 else 10
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} test {signature} {{ {body} }}")
    for name, data in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(data), name))
    return model


def random_inputs(model, seed=0):
    fixed = {tensor.name for tensor in model.graph.initializer}
    rng = np.random.default_rng(seed)
    feeds = {}
    for value in model.graph.input:
        if value.name not in fixed:
            tensor = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = [dim.dim_value if dim.dim_value > 0 else 2 for dim in tensor.shape.dim]
            if dtype.kind in "iub":
                data = rng.integers(
                    -50 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 100, shape
                )
            else:
                data = rng.standard_normal(shape)
            feeds[value.name] = np.asarray(data).astype(dtype)
    return feeds


def reference(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_close(actual, expected, tolerance=1e-5):
    """Floats may differ by `tolerance` of the largest expected value; all else must be equal."""
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            share = max(tolerance, 4 * float(np.finfo(want.dtype).eps))
            np.testing.assert_allclose(got, want, rtol=0, atol=share * largest)
        else:
            np.testing.assert_array_equal(got, want)


def op_types(model):
    return [node.op_type for node in model.graph.node]
