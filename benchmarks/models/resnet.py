"""ResNet-18 and -50 under timm's weight names, with BatchNorm unfused."""

from .network import Network


def resnet(net: Network, bottleneck: bool) -> None:
    channels = 64
    x = net.batch_norm(
        net.conv("input", "conv1", (3, channels), kernel=7, stride=2), "bn1", channels
    )
    x = net.op("MaxPool", net.op("Relu", x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate((3, 4, 6, 3) if bottleneck else (2, 2, 2, 2)):
        width = 64 << stage
        for index in range(depth):
            stride = 2 if stage and not index else 1
            if bottleneck:
                layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                layers = [(width, 3, stride), (width, 3, 1)]
            x = _residual(net, x, f"layer{stage + 1}.{index}", channels, layers)
            channels = layers[-1][0]
    net.dense(net.op("Flatten", net.op("GlobalAveragePool", x)), "fc", channels, 1000)


def _residual(
    net: Network, x: str, name: str, channels: int, layers: list[tuple[int, int, int]]
) -> str:
    """`layers` holds each convolution's output channels, kernel size and stride."""
    y = x
    width = channels
    for number, (outputs, kernel, stride) in enumerate(layers, 1):
        last = number == len(layers)
        y = net.conv(y, f"{name}.conv{number}", (width, outputs), kernel=kernel, stride=stride)
        y = net.batch_norm(y, f"{name}.bn{number}", outputs, gain=0.25 if last else 1.0)
        y = y if last else net.op("Relu", y)
        width = outputs
    stride = max(layer[2] for layer in layers)
    if stride > 1 or width != channels:
        x = net.conv(x, f"{name}.downsample.0", (channels, width), stride=stride)
        x = net.batch_norm(x, f"{name}.downsample.1", width, gain=0.7)
    return net.op("Relu", net.op("Add", y, x))
