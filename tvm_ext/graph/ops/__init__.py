"""What an operator means: its traits, and views of a node that read the same in every opset.

A view such as `Window.of(node)` is an immutable snapshot with ONNX's defaults filled in. Whatever
is not known before the model runs is None.
"""

from .behaviour import is_pure, is_steep_at_zero, is_view
from .movement import Pad, Slice, block_shuffle, measured_axes, permutation_of
from .pointwise import Clip
from .products import Einsum, Gemm, Recurrence
from .reduce import Reduce
from .resize import Resize
from .roundings import may_be_misjudged, runtime_sizes
from .settings import attribute_or_default, axis_of, constant_node_tensor, epsilon_of, ints_of
from .traits import Trait, has_trait, ops_with
from .window import SPATIAL_START, Phase, PoolAxis, Window

__all__ = [
    "SPATIAL_START",
    "Clip",
    "Einsum",
    "Gemm",
    "Pad",
    "Phase",
    "PoolAxis",
    "Recurrence",
    "Reduce",
    "Resize",
    "Slice",
    "Trait",
    "Window",
    "attribute_or_default",
    "axis_of",
    "block_shuffle",
    "constant_node_tensor",
    "epsilon_of",
    "has_trait",
    "ints_of",
    "is_pure",
    "is_steep_at_zero",
    "is_view",
    "may_be_misjudged",
    "measured_axes",
    "ops_with",
    "permutation_of",
    "runtime_sizes",
]
