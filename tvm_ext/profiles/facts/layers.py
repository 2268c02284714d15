"""Facts about the settings of convolutions, pools, resizes and other layers."""

from math import log2
from string import ascii_lowercase

import onnx_ir as ir

from ...graph import attribute, constant, static_shape
from ...graph.ops import Clip, Resize, Trait, Window, has_trait
from ...graph.query import optional_operand
from .registry import fact


@fact
def kernel(node: ir.Node) -> tuple[int, ...] | None:
    """The window's size along each spatial axis."""
    return (Window.of(node).kernel or None) if has_trait(node, Trait.WINDOW) else None


@fact
def square_kernel(node: ir.Node) -> bool | None:
    """Whether the window has one size along all axes."""
    found = kernel(node)
    return None if found is None else len(set(found)) == 1


@fact
def strides(node: ir.Node) -> tuple[int, ...]:
    """The window's strides."""
    return Window.of(node).strides or (1,)


@fact
def equal_strides(node: ir.Node) -> bool:
    """Whether the window has one stride along all axes."""
    return len(set(strides(node))) == 1


@fact
def depthwise(node: ir.Node) -> bool | None:
    """Whether a convolution has one group for each of several input channels."""
    weights = static_shape(optional_operand(node, 1))
    return None if not weights else Window.of(node).group > 1 and weights[1:2] == (1,)


@fact
def pads_fit(node: ir.Node) -> bool | None:
    """Whether no pad of a window op is wider than its input."""
    shape = static_shape(node.inputs[0])
    pads = Window.of(node).pads if has_trait(node, Trait.WINDOW) else None
    return all(pad <= size for pad, size in zip(pads, shape[2:] * 2)) if shape and pads else None


@fact
def drops_window(node: ir.Node) -> bool | None:
    """Whether `ceil_mode` would start a last window past the input, which ONNX leaves out."""
    if not static_shape(node.inputs[0]):
        return None
    axes = Window.of(node).ceil_axes if has_trait(node, Trait.POOLS) else ()
    return any(axis.drops_window for axis in axes)


@fact
def whole_sizes(node: ir.Node) -> bool | None:
    """Whether a Resize's scales give whole sizes with no rounding."""
    shape = static_shape(node.inputs[0])
    scales = constant(optional_operand(node, 2))
    if shape is None or scales is None or scales.size != len(shape):
        return None
    return all((size * scale).is_integer() for size, scale in zip(shape, scales.tolist()))


@fact
def resize_mode(node: ir.Node) -> str:
    """`linear/half_pixel`, or with the rounding, `nearest/asymmetric/floor`."""
    resize = Resize.of(node)
    rounding = f"/{resize.rounding}" if resize.mode == "nearest" else ""
    return f"{resize.mode}/{resize.coordinates}{rounding}"


@fact
def outer_axes_kept(node: ir.Node) -> bool | None:
    """Whether the first two axes keep their sizes."""
    old, new = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    return None if old is None or new is None else old[:2] == new[:2]


@fact
def doubles_plane(node: ir.Node) -> bool | None:
    """Whether height and width grow by one power of two, and no other axis changes."""
    old, new = static_shape(node.inputs[0]), static_shape(node.outputs[0])
    if not old or not new or len(old) != len(new) or 0 in (*old, *new):
        return None
    scales = {after / before for before, after in zip(old[-2:], new[-2:])}
    scale = max(scales)
    return old[:-2] == new[:-2] and len(scales) == 1 and scale >= 1 and log2(scale).is_integer()


@fact
def clip_spans_zero(node: ir.Node) -> bool | None:
    """Whether a Clip has min ≤ 0 < max."""
    clip = Clip.of(node)
    return None if clip.low is None or clip.high is None else clip.low <= 0 < clip.high


@fact
def vector_bias(node: ir.Node) -> bool | None:
    """Whether a Gemm's bias has the shape [N] or [1, N]."""
    bias = static_shape(optional_operand(node, 2))
    result = static_shape(node.outputs[0])
    return None if bias is None or not result else bias in (result[-1:], (1, result[-1]))


@fact
def equation(node: ir.Node) -> str:
    """An Einsum's equation, with its letters renamed a, b, c in order of appearance."""
    text = attribute(node, "equation", "").replace(" ", "")
    letters = dict(zip(dict.fromkeys(filter(str.isalpha, text)), ascii_lowercase))
    return "".join(letters.get(each, each) for each in text)
