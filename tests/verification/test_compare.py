"""What `run --compare` needs: any cut compiles, the limit is fair and the layer is found."""

import numpy as np
import onnx
import pytest

from support import make_model, reference, weights
from support.kernels import check, model_of
from tvm_ext.formats import onnx_file
from tvm_ext.verification import tolerances
from tvm_ext.verification.bisection import first_divergence
from tvm_ext.verification.error import error_of, errors_of


@pytest.mark.parametrize(
    "reader",
    [
        "Conv(d, w)",
        "Conv<group=8>(d, depthwise)",
        "MatMul(d, matrix)",
        "MaxPool<kernel_shape=[2,2]>(d)",
        "GlobalAveragePool(d)",
    ],
)
@pytest.mark.parametrize("source", ["Conv(x, first)", "Relu(x)"])
def test_a_dequantized_output_is_also_read_as_bytes(source, reader):
    body = f"""
        p = {source}
        q = QuantizeLinear(p, scale, zero)
        d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(bytes, scale)
        depthwise = DequantizeLinear(taps, scale)
        matrix = DequantizeLinear(rows, scale)
        y = {reader}
    """
    shapes = {"bytes": (8, 8, 1, 1), "taps": (8, 1, 3, 3), "rows": (4, 4)}
    constants = {name: (20 * weights(*shape)).astype(np.int8) for name, shape in shapes.items()}
    # Whole numbers, so that no value lies where it could round either way.
    x, first = (np.round(weights(*shape)) for shape in ((1, 8, 4, 4), (8, 8, 1, 1)))
    constants |= {"first": first, "scale": np.float32(0.25), "zero": np.uint8(128)}
    model, feeds = model_of(body, {"x": x}, "d y", **constants)
    unread = [n for n in model.graph.node[3:6] if n.output[0] not in model.graph.node[6].input]
    for node in unread:
        model.graph.node.remove(node)
    assert check(model, feeds)


def test_the_limit_for_a_quantized_model_allows_for_a_rounding_either_way():
    body = "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)"
    x = np.float32([1.5, 2])  # The first rounds up, and only a smaller input changes that.
    model, feeds = model_of(body, {"x": x}, scale=np.float32(1), zero=np.uint8(0))
    assert tolerances.for_build(onnx_file.load(model), "fp32", feeds) == 1


@pytest.mark.parametrize("faulty", ["Relu", "Neg", "Sigmoid", "Add", None])
def test_bisection_through_branches(faulty):
    proto = make_model(
        "(float[9] x) => (float[9] y)", "a = Relu(x) b = Neg(a) c = Sigmoid(x) y = Add(b, c)"
    )

    def runner(part, feeds):
        part = onnx.ModelProto.FromString(part.SerializeToString())
        for node in part.graph.node:
            if node.op_type == faulty:
                node.op_type = "Sub" if faulty == "Add" else "Abs"
        return reference(part, feeds)

    feeds = {"x": np.linspace(-1, 1, 9, dtype="f")}
    found = first_divergence(onnx_file.load(proto), feeds, runner, 1e-4)
    assert (found and found.op_type) == faulty


def test_errors_see_nans_and_wrong_indices():
    ones, nans = np.ones(2, "f"), np.array([1, np.nan], "f")
    assert errors_of([nans, ones, nans], [ones, nans, nans]) == [np.inf, np.inf, 0]
    assert error_of(np.array([10**6 + 1]), np.array([10**6])) == np.inf
