"""How large an error may be, and why. A share is of an output's largest value."""

import math

import onnx_ir as ir

from . import reference
from .error import errors_of
from .inputs import Feeds, rescaled

# Any model in 32 or 64 bits: sums taken in another order round differently.
FLOAT32 = 1e-4

# A compiled model against the reference.

# Each side rounds a 16-bit model's values in places of its own.
HALF_BUILD = 1e-2
# Quantized and bf16 arithmetic rounds differently in each layer, and the differences add up.
COARSE_BUILD = 5e-2
# Later layers can magnify one quantized value that rounds the other way. So a build may be off by
# this many times what the reference moves when its inputs change in their last bits.
FLIPPED_ROUNDING_MARGIN = 2
# A tuning candidate may be off by this many times what the untuned build is.
TUNING_MARGIN = 2

# A rewritten or rebatched model against the original, both run by the reference.

# A rewrite moves the roundings of 16-bit values, and changes folded constants in their last bit.
HALF_REWRITE = 2e-2
# An element may be off by this many tolerances of its own size, so that a large one hides no fault.
ELEMENT_TOLERANCES = 10
# An element that is small by chance has the error of its neighbours. It is judged as if it were as
# large as this quantile of them, if its error is within a multiple of the usual one.
SMALL_QUANTILE = 0.1
USUAL_QUANTILE = 0.9
USUAL_ERRORS = 32
# Two right formulas, such as those of a GELU's tail, differ by a few roundings of 1.
ROUNDINGS = 8
# Equal terms all round the same way, so a long sum of them drifts by a share that grows with it.
DRIFT_PER_TERM = 2.0**-28
LARGEST_DRIFT = 5e-3
# An element may be off by this many times the reference's own roundings, as few are sampled.
NOISE_MARGIN = 4
# A model magnifies roundings if inputs nudged by this share of the tolerance move the original
# within this factor of as far as the rewrite did.
NUDGE_SHARE = 0.25
SENSITIVITY_MARGIN = 16


def for_rewrite(graph: ir.Graph) -> float:
    """The tolerance of `optimize` and `rebatch`, by the narrowest float in the graph."""
    types = {value.dtype for node in graph for value in node.outputs if value.dtype}
    is_narrow = any(each.is_floating_point() and each.bitwidth <= 16 for each in types)
    return HALF_REWRITE if is_narrow else FLOAT32


def for_build(model: ir.Model, precision: str, feeds: Feeds) -> float:
    """The tolerance of `run --compare` and `bench`, for a model compiled at `precision`."""
    if any("Quantize" in node.op_type or "QLinear" in node.op_type for node in model.graph):
        return max(COARSE_BUILD, FLIPPED_ROUNDING_MARGIN * _flipped_roundings(model, feeds))
    if precision != "fp32":
        return COARSE_BUILD
    types = {value.dtype for node in model.graph for value in node.outputs}
    return HALF_BUILD if types & {ir.DataType.FLOAT16, ir.DataType.BFLOAT16} else FLOAT32


def _flipped_roundings(model: ir.Model, feeds: Feeds) -> float:
    """How far the reference itself moves when its float inputs change in their last bits."""
    with reference.opened(model) as run:
        want = run(feeds)
        errors = [error for nudged in rescaled(feeds) for error in errors_of(run(nudged), want)]
    return max(filter(math.isfinite, errors), default=0.0)
