"""The two sizes that ONNX's inference rounds otherwise than runtimes do. The runtimes are right.

1. With `ceil_mode`, a pool has no window that starts past its input. Inference counts one
   before opset 22.
2. A Resize multiplies a size by its scale in float32, where 10 × 0.7 is 7. Newer releases of
   onnx multiply in float64, where it is 6.
"""

import onnx_ir as ir

from ..query import axis_size, subgraphs
from .resize import Resize
from .traits import Trait, has_trait, ops_with
from .window import SPATIAL_START, Window

_ROUNDING_OPS = ops_with(Trait.POOLS) | ops_with(Trait.RESIZES)
# A scale that is a whole number of these has an exact product with any likely size.
_EXACT_STEP = 2**-6


def runtime_sizes(node: ir.Node) -> dict[int, int]:
    """The sizes of the result, by axis, that some release of ONNX's inference gets wrong."""
    if node.op_type not in _ROUNDING_OPS or node.domain != "":
        return {}
    return _pooled_sizes(Window.of(node)) if has_trait(node, Trait.POOLS) else _resized_sizes(node)


def may_be_misjudged(node: ir.Node) -> bool:
    """Whether inference could go wrong at or inside this node, given sizes that we do not have."""
    if node.op_type not in _ROUNDING_OPS or node.domain != "":
        return any(may_be_misjudged(inner) for graph in subgraphs(node) for inner in graph)
    if has_trait(node, Trait.POOLS):
        window = Window.of(node)
        rounded = window.sizes if window.ceil_mode else ()
    else:
        inexact = (axis for axis, scale in Resize.of(node).scales.items() if scale % _EXACT_STEP)
        rounded = tuple(axis_size(node.inputs[0], axis) for axis in inexact)
    return None in rounded or bool(rounded and runtime_sizes(node))


def _pooled_sizes(window: Window) -> dict[int, int]:
    sizes = {}
    if window.ceil_mode and window.is_padded_to_same:
        for axis, (size, stride) in enumerate(zip(window.sizes, window.strides), SPATIAL_START):
            if size is not None and stride > 1:
                sizes[axis] = -(-size // stride)
    for axis, each in enumerate(window.ceil_axes, SPATIAL_START):
        if each.drops_window:
            sizes[axis] = each.windows(each.floor_pad) or 0
    return sizes


def _resized_sizes(node: ir.Node) -> dict[int, int]:
    sizes = {}
    for axis, scale in Resize.of(node).scales.items():
        size = axis_size(node.inputs[0], axis)
        if size is not None and Resize.scaled_size(size, scale) != int(size * float(scale)):
            sizes[axis] = Resize.scaled_size(size, scale)
    return sizes
