"""Where the noise of Winograd's and Strassen's algorithms would show.

A direct product of zeros or of whole numbers is exact, and equal inputs give equal results. Those
algorithms mix unrelated numbers first, which leaves a noise of about 1e-6 of the largest. Among
learned weights it is lost in the rounding of any sum. It shows in three cases:

1. The weights were made by hand, or pruned.
2. The data are whole numbers or masked. One sweep follows those forwards, up to a learned layer.
3. A reader decides by the result, or magnifies what should be zero. One sweep follows those back.
"""

from enum import IntEnum

import numpy as np
import onnx_ir as ir

from ....graph import constant, is_op, producer, rank_of
from ....graph.ops import Reduce, Trait, epsilon_of, has_trait, is_steep_at_zero, ops_with
from ....graph.query import is_read, optional_operand, subgraphs

# The ops with learned weights, each with the position of its bias.
_LAYERS = dict.fromkeys(ops_with(Trait.LINEAR), 2) | dict.fromkeys(ops_with(Trait.RECURRENT), 3)
# Norms of a few elements, which divide by a root of their variance and an epsilon.
_NORMS = ops_with(Trait.NORMALIZES) - ops_with(Trait.SPANS_IMAGE) - {"LpNormalization"}
# Ops that take a mean over the image, as against an extreme or a norm.
_IMAGE_WIDE = ops_with(Trait.SPANS_IMAGE) - {"GlobalMaxPool", "GlobalLpPool"}
# Their results are not floats, but they decide nothing that the order of a sum would not.
_INDIFFERENT = (
    *ops_with(Trait.MEASURES),
    "IsNaN",
    "IsInf",
    "QuantizeLinear",
    "DynamicQuantizeLinear",
)
# One masked operand is enough to put its zeros in their result.
_MASKING = ("Mul", "Where", "Concat", "Min", "ScatterND", "ScatterElements")

_SMALL = 1e-2  # an offset below this is an epsilon: it does not hide the noise
_STRAY_ZEROS = 1e-5  # the share of learned weights that may be zero by chance
_LARGEST_WEIGHT = 1e30  # whose transform cannot overflow
_LEAST_SAMPLE, _SAMPLE = 4, 64  # values that are enough to see whether they repeat
_GRID_BITS = 8  # of a fraction that is as good as a whole number


class Shows(IntEnum):
    """Which noise changes what a model gives. Each includes the one before."""

    NONE = 0
    ON_ZEROS = 1  # the noise on a result whose inputs are all zero
    ANY = 2


class Noise:
    """For each layer of a graph, whether its data are exact and what its readers would notice."""

    def __init__(self, graph: ir.Graph) -> None:
        self._exact: set[ir.Value] = set()
        self._shows: dict[ir.Node, Shows] = {}  # on a node's result, before its bias
        self._operands_show: dict[ir.Node, list[Shows]] = {}
        for node in graph:
            if self._gives_exact(node):
                self._exact.update(node.outputs)
        for node in reversed(graph):
            self._shows[node] = _through_offset(node, self._shown_by_readers(node))
            self._operands_show[node] = _shown_on_operands(node, self._shows[node])

    def objection(self, layer: ir.Node, weights: np.ndarray, keeps_zeros: bool) -> str | None:
        """Why an algorithm may not compute this layer. `weights` have their features first."""
        if layer.inputs[0] in self._exact:
            return "its data are whole numbers or masked"
        if self._shows[layer] == Shows.ANY:
            return "its result is compared or rounded"
        if self._shows[layer] == Shows.ON_ZEROS and not keeps_zeros:
            return "a later op tells a zero in its result from a small number"
        return _unlike_learned(weights)

    def _gives_exact(self, node: ir.Node) -> bool:
        if has_trait(node, Trait.ROUNDS) or is_op(node, "OneHot", "Trilu"):
            return True
        if is_op(node, "Cast", "CastLike") and not _is_float(node.inputs[0]):
            return True
        if has_trait(node, Trait.LIFTS_ZERO) or is_op(node, *_NORMS):
            return False
        floats = [value for value in node.inputs if value is not None and _is_float(value)]
        computed = [value in self._exact for value in floats if _stored(value) is None]
        if is_op(node, *_MASKING) or not computed:
            # With no float to compute from, it picks among constants, as a table does.
            picks = is_op(node, "Where") and not computed
            return picks or any(computed) or any(_is_mask(constant(value)) for value in floats)
        if is_op(node, "Div"):
            return node.inputs[0] in self._exact
        return all(computed) and not _is_learned(node)

    def _shown_by_readers(self, node: ir.Node) -> Shows:
        # A reader that the sweep has not met is inside a branch or a loop.
        shown = (
            self._operands_show[reader][index] if reader in self._operands_show else Shows.ANY
            for value in node.outputs
            for reader, index in value.uses()
        )
        return max(shown, default=Shows.NONE)


def _through_offset(node: ir.Node, shown: Shows) -> Shows:
    """What shows before the node's offset, which may turn a zero into an ordinary number."""
    if shown != Shows.ON_ZEROS:
        return shown
    if has_trait(node, Trait.LIFTS_ZERO):
        return Shows.NONE
    offsets: list[ir.Value | None] = []
    if is_op(node, *_LAYERS):
        offsets = [optional_operand(node, _LAYERS[node.op_type])]
    elif is_op(node, "Add", "Sub", "Sum"):
        offsets = list(node.inputs)
    elif is_op(node, "BatchNormalization"):
        offsets = list(node.inputs[2:4])
    for offset in map(_stored, offsets):
        if offset is None or not offset.size:
            continue
        if offset.all() and np.median(np.abs(offset.astype(float))) >= _SMALL:
            return Shows.NONE
    return shown


def _shown_on_operands(node: ir.Node, shown: Shows) -> list[Shows]:
    """What shows on each operand, given what shows on the result."""
    if _decides(node):
        shown = Shows.ANY
    elif has_trait(node, Trait.MEASURES):
        shown = Shows.NONE
    elif shown == Shows.ANY:
        # A learned layer turns whole numbers into ordinary ones, but may keep a zero.
        shown = _through_offset(node, Shows.ON_ZEROS) if _is_learned(node) else shown
    elif _spans_image(node):
        # The noise is small beside the values that made it, and those are in the same sum.
        shown = Shows.NONE
    elif _magnifies(node):
        shown = Shows.ON_ZEROS
    if is_op(node, "Div"):
        return [shown, max(shown, Shows.ON_ZEROS)]
    return [shown if _is_float(value) else Shows.NONE for value in node.inputs]


def _decides(node: ir.Node) -> bool:
    """Whether this compares, casts to integers, searches or steps, or is unknown to us."""
    if node.domain != "" or subgraphs(node) or has_trait(node, Trait.JUMPS):
        return True
    read = filter(is_read, node.outputs)
    return not is_op(node, *_INDIFFERENT) and not all(map(_is_float, read))


def _magnifies(node: ir.Node) -> bool:
    return epsilon_of(node) < _SMALL if is_op(node, *_NORMS) else is_steep_at_zero(node)


def _spans_image(node: ir.Node) -> bool:
    """Whether the node sums over all axes after the batch and the channels."""
    if is_op(node, *_IMAGE_WIDE):
        return True
    is_sum = is_op(node, "ReduceMean", "ReduceSum", "ReduceL2")
    if not (is_sum or has_trait(node, Trait.FROM_AXIS)):
        return False
    rank, reduce = rank_of(node.inputs[0]), Reduce.of(node)
    if rank is None or rank < 4 or (is_sum and not reduce.stated_axes):
        return False
    return set(reduce.axes or ()) >= set(range(2, rank))


def _is_float(value: ir.Value | None) -> bool:
    """Whether the value is a float, or may be one."""
    dtype = None if value is None else value.dtype
    return dtype in (None, ir.DataType.UNDEFINED) or bool(dtype and dtype.is_floating_point())


def _stored(value: ir.Value | None) -> np.ndarray | None:
    """A constant, or the integers that it is dequantized from."""
    source = producer(value, "DequantizeLinear")
    return constant(source.inputs[0] if source else value)


def _is_learned(node: ir.Node) -> bool:
    if not is_op(node, *_LAYERS):
        return False
    for value in node.inputs[:2]:
        weights = _stored(value)
        if weights is not None and weights.size:
            return constant(value) is None or not _repeats(_sample(weights)).any()
    return False


def _is_mask(data: np.ndarray | None) -> bool:
    if data is None:
        return False
    # Too few values to repeat count as a mask too, like the zero of a Where.
    plain = data.size < _LEAST_SAMPLE or bool(_repeats(_sample(data)).all())
    return plain and not data.all()


def _sample(data: np.ndarray) -> np.ndarray:
    """One row of values from all over a tensor."""
    places = np.linspace(0, data.size - 1, min(data.size, _SAMPLE)).astype(int)
    return data.flat[places][None]


def _repeats(rows: np.ndarray) -> np.ndarray:
    """For each row, whether at most half of its values are distinct."""
    ordered = np.sort(rows, axis=1)
    distinct = 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
    return distinct <= rows.shape[1] // 2


def _live(weights: np.ndarray) -> np.ndarray:
    """The weights as a matrix, without the all-zero features and channels, which stay exact."""
    filters = weights.reshape(*weights.shape[:2], -1)
    if not filters.all():
        filters = filters[filters.any(axis=(1, 2))][:, filters.any(axis=(0, 2))]
    return filters.reshape(len(filters), filters.shape[1] * filters.shape[2])


def _unlike_learned(weights: np.ndarray) -> str | None:
    if not -_LARGEST_WEIGHT < weights.min() <= weights.max() < _LARGEST_WEIGHT:
        return "a weight is huge or not finite"
    live = _live(weights)
    if not live.size or np.count_nonzero(live == 0) > _STRAY_ZEROS * live.size:
        return "some of its weights are zero"
    rows = live[:, :_SAMPLE]
    _, exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))
    steps = np.ldexp(rows, np.maximum(_GRID_BITS - exponents, 0))
    if (_repeats(rows) | (steps == np.rint(steps)).all(axis=1)).any():
        return "a feature's weights are whole numbers, or repeat"
    return None
