"""The benchmark's models, as ONNX. Nothing here needs PyTorch."""

from functools import partial

import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from .int8 import quantize
from .mobilenet import mobilenetv3
from .network import Network
from .resnet import resnet
from .small import recurrent, tiny

__all__ = ["CLASSIFIERS", "NAMES", "build", "classifier", "minilm", "quantize", "recurrent", "tiny"]

CLASSIFIERS = {
    "mobilenetv3_small": (
        "timm/mobilenetv3_small_100.lamb_in1k",
        partial(mobilenetv3, large=False),
    ),
    "mobilenetv3_large": ("timm/mobilenetv3_large_100.ra_in1k", partial(mobilenetv3, large=True)),
    "resnet18": ("timm/resnet18.a1_in1k", partial(resnet, bottleneck=False)),
    "resnet50": ("timm/resnet50.a1_in1k", partial(resnet, bottleneck=True)),
}
NAMES = (*CLASSIFIERS, "minilm", "lstm", "gru", "rnn", "tiny", *(f"{n}_int8" for n in CLASSIFIERS))


def classifier(
    name: str, offline: bool = False, batch: int = 1, size: tuple[int, int] = (224, 224)
) -> onnx.ModelProto:
    """With timm's published weights, or with seeded ones if `offline`."""
    repository, add_layers = CLASSIFIERS[name]
    net = Network(None if offline else load_file(hf_hub_download(repository, "model.safetensors")))
    add_layers(net)
    return net.model(name, (batch, 3, *size), (batch, 1000))


def minilm(batch: int = 1, tokens: int = 128) -> onnx.ModelProto:
    """The published export of all-MiniLM-L6-v2, with its input shapes bound."""
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for value in (*model.graph.input, *model.graph.output):
        for dim, size in zip(value.type.tensor_type.shape.dim, (batch, tokens)):
            dim.dim_value = size
    del model.graph.value_info[:]
    return model


def build(name: str, offline: bool = False) -> onnx.ModelProto:
    """The model with this name from `NAMES`. MiniLM alone has no offline form."""
    if name.endswith("_int8"):
        return quantize(build(name.removesuffix("_int8"), offline))
    if name in CLASSIFIERS:
        return classifier(name, offline)
    if name == "minilm":
        return minilm()
    return tiny() if name == "tiny" else recurrent(name.upper())
