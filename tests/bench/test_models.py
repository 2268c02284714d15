"""The benchmark's models with seeded weights."""

import numpy as np
import onnx
import pytest

from benchmarks import models
from support import op_types, random_inputs, reference

# The counts of learnt parameters that timm publishes.
PARAMETERS = {
    "mobilenetv3_small": 2_542_856,
    "mobilenetv3_large": 5_483_032,
    "resnet18": 11_689_512,
    "resnet50": 25_557_032,
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_classifier_has_the_published_size_and_follows_its_input(name):
    model = models.classifier(name, offline=True, size=(32, 32))
    learnt = [t for t in model.graph.initializer if t.name.endswith((".weight", ".bias"))]
    assert sum(np.prod(tensor.dims) for tensor in learnt) == PARAMETERS[name]
    assert "BatchNormalization" in op_types(model) and "HardSwish" not in op_types(model)
    first, second = (reference(model, random_inputs(model, seed))[0] for seed in (0, 1))
    assert 0.01 < np.abs(first).max() < 100
    assert np.abs(first - second).max() > 0.01 * np.abs(first).max()


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_model(kind):
    model = models.recurrent(kind, hidden=8, batch=2, steps=3)
    onnx.checker.check_model(model, full_check=True)
    assert reference(model, random_inputs(model))[0].shape == (3, 2, 8)


def test_quantized_model_is_near_the_float_one():
    model = models.tiny()
    quantized, feeds = models.quantize(model), random_inputs(model)
    assert "DequantizeLinear" in op_types(quantized)
    np.testing.assert_allclose(reference(quantized, feeds), reference(model, feeds), atol=0.2)
