"""Ops that take their result's size as an input, or whose size ONNX cannot infer."""

import numpy as np
import onnx
import pytest

from support import make_model, weights
from support.batching import assert_batch_equals_singles, check_rebatch, ints, model_of
from tvm_ext.passes.rebatch import rebatch_model

PLACES = {"zero": ints(0), "two": ints(2), "four": ints(4)}
SPLIT = "s = Shape(x) lead = Slice(s, zero, two) image = Slice(s, two, four)"
NEW_IMAGE = {
    "times": ("i = Cast<to=6>(image) m = Mul(i, k) new = Cast<to=7>(m)", np.int32(3)),
    "plus": ("new = Add(image, k)", ints(1, 2)),
    "floor": (
        "f = Cast<to=1>(image) m = Mul(f, k) d = Floor(m) new = Cast<to=7>(d)",
        np.float32(0.6),
    ),
}


def check_dynamic(model, batch, draw):
    result = rebatch_model(model, batch)
    assert {position.axis for position in result.inputs.values()} == {0}
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert_batch_equals_singles(model, result, 3, draw=draw)


def image(seed):
    return {"x": weights(1, 3, 5, 7, seed=seed)}


@pytest.mark.parametrize("batch", [3, "N"])
@pytest.mark.parametrize("lead", ["n", "1"])
@pytest.mark.parametrize("name", NEW_IMAGE)
def test_resize_to_computed_sizes(name, lead, batch):
    arithmetic, k = NEW_IMAGE[name]
    body = f"""{SPLIT} {arithmetic} sizes = Concat<axis=0>(lead, new)
        r = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , , sizes)
        y = Relu(r)"""
    model = make_model(f"(float[{lead},3,h,w] x) => (float[] y)", body, k=k, **PLACES)
    check_dynamic(model, batch, image)


@pytest.mark.parametrize("size", [(1, 2, 5, 4), (1, 2, 3, 5, 4)])
def test_affine_grid(size):
    axes = len(size) - 2
    body = "y = AffineGrid<align_corners=1>(theta, size)"
    model = model_of(f"float[1,{axes},{axes + 1}] theta", body, 20, size=ints(*size))
    assert check_rebatch(model).outputs["y"].axis == 0


def test_affine_grid_of_an_image_of_any_size():
    body = "s = Shape(x) g = AffineGrid(theta, s) y = GridSample(x, g)"
    model = make_model("(float[1,3,h,w] x, float[1,2,3] theta) => (float[] y)", body, 20)
    check_dynamic(model, 3, lambda seed: image(seed) | {"theta": weights(1, 2, 3, seed=seed)})


@pytest.mark.parametrize("signal", ["1,64", "1,64,1"])
@pytest.mark.parametrize("stft", ["STFT(x, step, w)", "STFT<onesided=0>(x, step, , n)"])
def test_stft(signal, stft):
    constants = {"step": np.int64(5), "n": np.int64(16), "w": weights(16)}
    body = f"s = {stft} y = Flatten(s)"
    check_rebatch(make_model(f"(float[{signal}] x) => (float[] y)", body, **constants))
