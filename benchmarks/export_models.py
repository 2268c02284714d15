"""Export real architectures from PyTorch: `python benchmarks/export_models.py FOLDER [NAME ...]`.

Run it in a scratch venv: `pip install torch torchvision timm transformers onnx onnxscript`.
The weights are seeded, and nothing is downloaded.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import timm
import torch
import torchvision
import transformers
from torch import nn

Tensors: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]


class Outputs(nn.Module):
    """Keeps the tensors that `select` takes from a model and its input."""

    def __init__(
        self, model: nn.Module, select: Callable[[nn.Module, torch.Tensor], Tensors]
    ) -> None:
        super().__init__()
        self.model = model
        self.select = select

    def forward(self, x: torch.Tensor) -> Tensors:
        return self.select(self.model, x)


def conv_block(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    """Ronneberger et al., 2015, with padded convolutions. Each level holds the ones below it."""

    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.encode = nn.Sequential(conv_block(inputs, width), conv_block(width, width))
        if depth:
            up = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
            self.below = nn.Sequential(nn.MaxPool2d(2), UNet(width, 2 * width, depth - 1), up)
            self.decode = nn.Sequential(conv_block(2 * width, width), conv_block(width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.encode(x)
        return self.decode(torch.cat([x, self.below(x)], 1)) if self.depth else x


class Crnn(nn.Module):
    """Shi et al., 2015, at half width: convolutions, then two bidirectional LSTMs over columns."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *(conv_block(1, 32), nn.MaxPool2d(2), conv_block(32, 64), nn.MaxPool2d(2)),
            *(conv_block(64, 128), conv_block(128, 128), nn.MaxPool2d(2, (2, 1), (0, 1))),
            *(conv_block(128, 256), conv_block(256, 256), nn.MaxPool2d(2, (2, 1), (0, 1))),
            *(nn.Conv2d(256, 256, 2), nn.ReLU()),
        )
        self.recurrent = nn.LSTM(256, 128, num_layers=2, bidirectional=True)
        self.head = nn.Linear(256, 37)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        sequence, _ = self.recurrent(self.features(x).squeeze(2).permute(2, 0, 1))
        steps, batch, width = sequence.shape
        return self.head(sequence.view(steps * batch, width)).view(steps, batch, -1).log_softmax(2)


def unet() -> nn.Module:
    return nn.Sequential(UNet(3, 16, depth=3), nn.Conv2d(16, 2, 1))


def espcn() -> nn.Module:
    """Shi et al., 2016: three-fold super-resolution by pixel shuffle."""
    return nn.Sequential(
        *(nn.Conv2d(1, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()),
        *(nn.Conv2d(32, 9, 3, padding=1), nn.PixelShuffle(3)),
    )


def ssdlite() -> nn.Module:
    """The boxes and scores, before non-maximum suppression."""
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return Outputs(model, lambda m, x: tuple(m.head(list(m.backbone(x).values())).values()))


def lraspp() -> nn.Module:
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    return Outputs(model, lambda m, x: m(x)["out"])


def _encoder(model: nn.Module) -> nn.Module:
    return Outputs(model, lambda m, x: m(x).last_hidden_state)


def wav2vec2() -> nn.Module:
    config = transformers.Wav2Vec2Config(
        hidden_size=256,
        num_hidden_layers=4,
        num_attention_heads=4,
        intermediate_size=1024,
        conv_dim=(128,) * 7,
    )
    return _encoder(transformers.Wav2Vec2Model(config))


def distilbert() -> nn.Module:
    config = transformers.DistilBertConfig(
        vocab_size=8000, dim=256, n_layers=4, n_heads=4, hidden_dim=1024
    )
    return _encoder(transformers.DistilBertModel(config))


def gpt2() -> nn.Module:
    config = transformers.GPT2Config(
        vocab_size=8000, n_embd=384, n_layer=4, n_head=6, use_cache=False
    )
    return _encoder(transformers.GPT2Model(config))


def whisper() -> nn.Module:
    config = transformers.WhisperConfig(d_model=384, encoder_layers=2, max_source_positions=500)
    return _encoder(transformers.WhisperModel(config).encoder)


@dataclass(frozen=True)
class Export:
    """A model, the shape of one sample, and the exporter to use."""

    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    dynamo: bool  # else TorchScript
    vocabulary: int = 0  # 0 for float inputs

    def sample(self, batch: int) -> torch.Tensor:
        shape = (batch, *self.shape)
        return torch.randint(self.vocabulary, shape) if self.vocabulary else torch.randn(shape)


IMAGE = (3, 224, 224)
from_timm = partial(partial, timm.create_model)
EXPORTS = {
    "crnn": Export(Crnn, (1, 32, 100), dynamo=False),
    "squeezenet": Export(torchvision.models.squeezenet1_1, IMAGE, dynamo=False),
    "shufflenet_v2": Export(torchvision.models.shufflenet_v2_x1_0, IMAGE, dynamo=False),
    "efficientnet_b0": Export(from_timm("efficientnet_b0"), IMAGE, dynamo=False),
    "densenet121": Export(torchvision.models.densenet121, (3, 128, 128), dynamo=False),
    "googlenet": Export(
        partial(torchvision.models.googlenet, aux_logits=False, init_weights=False),
        IMAGE,
        dynamo=False,
    ),
    "vit_tiny": Export(from_timm("vit_tiny_patch16_224"), IMAGE, dynamo=False),
    "swin": Export(
        from_timm("swin_tiny_patch4_window7_224", embed_dim=48, depths=(2, 2, 2, 2)),
        IMAGE,
        dynamo=False,
    ),
    "ssdlite": Export(ssdlite, (3, 320, 320), dynamo=False),
    "wav2vec2": Export(wav2vec2, (16000,), dynamo=False),
    "unet": Export(unet, (3, 128, 128), dynamo=True),
    "espcn": Export(espcn, (1, 128, 128), dynamo=True),
    "convnext_atto": Export(from_timm("convnext_atto", ls_init_value=0.3), IMAGE, dynamo=True),
    "regnet_y": Export(torchvision.models.regnet_y_400mf, IMAGE, dynamo=True),
    "lraspp": Export(lraspp, (3, 256, 256), dynamo=True),
    "distilbert": Export(distilbert, (128,), dynamo=True, vocabulary=8000),
    "gpt2": Export(gpt2, (64,), dynamo=True, vocabulary=8000),
    "whisper": Export(whisper, (80, 1000), dynamo=True),
    "mobilenet_v2": Export(torchvision.models.mobilenet_v2, IMAGE, dynamo=False),
    "resnext50": Export(torchvision.models.resnext50_32x4d, (3, 160, 160), dynamo=False),
    "mobilevit": Export(from_timm("mobilevit_xxs"), (3, 256, 256), dynamo=False),
    "ghostnet": Export(from_timm("ghostnet_100"), IMAGE, dynamo=False),
    "cspdarknet": Export(from_timm("cs3darknet_focus_s"), (3, 256, 256), dynamo=False),
    "poolformer": Export(from_timm("poolformer_s12"), IMAGE, dynamo=False),
    "mnasnet": Export(torchvision.models.mnasnet1_0, IMAGE, dynamo=True),
    "inception_v3": Export(from_timm("inception_v3"), (3, 171, 171), dynamo=False),
    "edgenext": Export(from_timm("edgenext_xx_small", ls_init_value=0.3), IMAGE, dynamo=False),
    "res2net": Export(from_timm("res2net50_26w_4s"), (3, 128, 128), dynamo=False),
    "mixer": Export(from_timm("mixer_s32_224", num_classes=0), IMAGE, dynamo=True),
    "hrnet": Export(from_timm("hrnet_w18_small"), IMAGE, dynamo=False),
}


@torch.no_grad()
def condition(model: nn.Module, samples: torch.Tensor) -> None:
    """Leave no parameter at a neutral 0 or 1, and give each BatchNorm its real statistics."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.05 * torch.randn_like(parameter))
    model.eval()
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(samples)
    for norm in norms:
        # Exact whitening makes a random network chaotic, which would magnify rounding errors.
        norm.running_var.mul_(1.2).add_(0.05 * norm.running_var.mean())
    model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"of: {', '.join(EXPORTS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXPORTS):
        parser.error(f"unknown model {min(unknown)!r}; choose from {', '.join(EXPORTS)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or EXPORTS:
        torch.manual_seed(0)
        export = EXPORTS[name]
        model = export.build()
        condition(model, export.sample(batch=4))
        path = options.folder / f"{name}.onnx"
        torch.onnx.export(
            model,
            (export.sample(batch=1),),
            path,
            input_names=["input"],
            dynamo=export.dynamo,
            opset_version=None if export.dynamo else 17,
            external_data=False,
            verbose=False,
        )
        print(path, flush=True)


if __name__ == "__main__":
    main()
