"""The explicit pads that `auto_pad` stands for."""

import onnx_ir as ir

from .query import attribute, operand, static_shape

WINDOW_OPS = (
    "AveragePool",
    "Conv",
    "ConvInteger",
    "ConvTranspose",
    "LpPool",
    "MaxPool",
    "QLinearConv",
)


def kernel_shape(node: ir.Node) -> tuple[int, ...] | None:
    given = attribute(node, "kernel_shape")
    if given is not None or node.op_type.endswith("Pool"):
        return given and tuple(given)
    weights = static_shape(node.inputs[3 if node.op_type == "QLinearConv" else 1])
    return weights and weights[2:]


def explicit_pads(node: ir.Node) -> list[int] | None:
    """A window op's pads, all starts and then all ends, or None if they depend on unknown sizes."""
    kernel = kernel_shape(node)
    if kernel is None:
        return None
    rank = len(kernel)
    mode = attribute(node, "auto_pad", "NOTSET")
    wanted = attribute(node, "output_shape")
    if not mode.startswith("SAME") and wanted is None:
        return [0] * 2 * rank if mode == "VALID" else list(attribute(node, "pads", [0] * 2 * rank))
    shape = operand(node, 0).shape
    totals = []
    for axis in range(rank):
        size = shape[axis + 2] if shape is not None and len(shape) == rank + 2 else None
        stride = attribute(node, "strides", [1] * rank)[axis]
        reach = (kernel[axis] - 1) * attribute(node, "dilations", [1] * rank)[axis] + 1
        if node.op_type == "ConvTranspose":
            total = reach + attribute(node, "output_padding", [0] * rank)[axis] - stride
            if wanted is not None:
                if not isinstance(size, int):
                    return None
                total += size * stride - wanted[axis - rank]
            if total < 0:
                return None
        elif stride == 1:
            total = reach - 1
        elif isinstance(size, int):
            total = max(reach - (size % stride or stride), 0)
        else:
            return None
        totals.append(total)
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return small + large if mode == "SAME_UPPER" else large + small


def has_implicit_pads(node: ir.Node) -> bool:
    return attribute(node, "auto_pad", "NOTSET") != "NOTSET" or "output_shape" in node.attributes
