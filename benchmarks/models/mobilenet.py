"""MobileNetV3 under timm's weight names, with BatchNorm unfused and hard-swish spelt out."""

from collections.abc import Callable
from typing import NamedTuple

from .network import Network


class Block(NamedTuple):
    """An inverted residual, as a row of the paper's table."""

    kernel: int
    stride: int
    expanded: int
    outputs: int
    squeezed: int  # 0 for no squeeze-excite
    hard_swish: bool


_SMALL = (
    [Block(3, 2, 16, 16, 8, False)],
    [Block(3, 2, 72, 24, 0, False), Block(3, 1, 88, 24, 0, False)],
    [Block(5, 2, 96, 40, 24, True), *[Block(5, 1, 240, 40, 64, True)] * 2],
    [Block(5, 1, 120, 48, 32, True), Block(5, 1, 144, 48, 40, True)],
    [Block(5, 2, 288, 96, 72, True), *[Block(5, 1, 576, 96, 144, True)] * 2],
)
_LARGE = (
    [Block(3, 1, 16, 16, 0, False)],
    [Block(3, 2, 64, 24, 0, False), Block(3, 1, 72, 24, 0, False)],
    [Block(5, 2, 72, 40, 24, False), *[Block(5, 1, 120, 40, 32, False)] * 2],
    [
        Block(3, 2, 240, 80, 0, True),
        Block(3, 1, 200, 80, 0, True),
        *[Block(3, 1, 184, 80, 0, True)] * 2,
    ],
    [Block(3, 1, 480, 112, 120, True), Block(3, 1, 672, 112, 168, True)],
    [Block(5, 2, 672, 160, 168, True), *[Block(5, 1, 960, 160, 240, True)] * 2],
)


def mobilenetv3(net: Network, large: bool) -> None:
    stages, features = (_LARGE, 1280) if large else (_SMALL, 1024)
    channels = 16
    x = net.conv("input", "conv_stem", (3, channels), kernel=3, stride=2)
    x = _hard_swish(net, net.batch_norm(x, "bn1", channels))
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            x = _inverted_residual(net, x, f"blocks.{stage}.{index}", channels, block)
            channels = block.outputs
    name = f"blocks.{len(stages)}.0"
    wide = 6 * channels
    x = net.batch_norm(net.conv(x, f"{name}.conv", (channels, wide)), f"{name}.bn1", wide)
    x = net.op("GlobalAveragePool", _hard_swish(net, x))
    x = _hard_swish(net, net.conv(x, "conv_head", (wide, features), bias=True))
    net.dense(net.op("Flatten", x), "classifier", features, 1000)


def _inverted_residual(net: Network, x: str, name: str, channels: int, block: Block) -> str:
    activate: Callable[[Network, str], str] = _hard_swish if block.hard_swish else _relu
    wide = block.expanded
    y = x
    norms = (f"{name}.bn{index}" for index in (1, 2, 3))
    expands = wide != channels
    if expands:
        y = net.conv(y, f"{name}.conv_pw", (channels, wide))
        y = activate(net, net.batch_norm(y, next(norms), wide))
    y = net.conv(
        y, f"{name}.conv_dw", (wide, wide), kernel=block.kernel, stride=block.stride, groups=wide
    )
    y = activate(net, net.batch_norm(y, next(norms), wide))
    if block.squeezed:
        gate = net.op("GlobalAveragePool", y)
        gate = net.conv(gate, f"{name}.se.conv_reduce", (wide, block.squeezed), bias=True)
        gate = net.conv(
            _relu(net, gate), f"{name}.se.conv_expand", (block.squeezed, wide), bias=True
        )
        y = net.op("Mul", y, net.op("Div", _relu6_of_plus_3(net, gate), 6.0))
    y = net.conv(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", (wide, block.outputs))
    has_skip = block.stride == 1 and channels == block.outputs
    y = net.batch_norm(y, next(norms), block.outputs, gain=0.4 if has_skip else 1.0)
    return net.op("Add", y, x) if has_skip else y


def _relu(net: Network, x: str) -> str:
    return net.op("Relu", x)


def _relu6_of_plus_3(net: Network, x: str) -> str:
    return net.op("Clip", net.op("Add", x, 3.0), 0.0, 6.0)


def _hard_swish(net: Network, x: str) -> str:
    return net.op("Div", net.op("Mul", x, _relu6_of_plus_3(net, x)), 6.0)
