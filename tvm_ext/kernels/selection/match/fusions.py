"""Joins groups that run faster as one kernel. Each fusion has a method here and a type of group."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import onnx_ir as ir

from ....dtypes import FLOAT32, FLOAT64
from ....graph import constant, is_op, sole_consumer, static_shape
from ....graph.ops import Window
from ....graph.query import operand
from ...base import ceil_div
from ...records import SEPARATE, Key, fusion_key
from ...window.slide import MOST_SUMMED_TILES, USUAL_TILE
from ..formulas.reductions import MEANS, is_reduction, reduced_axes
from ..quantized import FixedTensor, byte_source
from ..settings import SelectionSettings
from ..values import shape_of, working_type
from .dataflow import Dataflow
from .groups import (
    AnchorGroup,
    Attention,
    ConvGroup,
    ExpandedWindow,
    FormulaGroup,
    GatedConv,
    Group,
    MatMulGroup,
    MeanOfSums,
    PoolGroup,
    SummedWindow,
)

# What a fusion does to the list: each group that it names is replaced, or dropped for None.
Changes = dict[Group, Group | None]


class _Softmax(NamedTuple):
    """A formula that ends in a Softmax."""

    logits: tuple[ir.Node, ...]
    node: ir.Node
    clears_nan: bool


class Fuser:
    """Applies every fusion, but for those that a tuner found slower."""

    def __init__(self, dataflow: Dataflow, settings: SelectionSettings) -> None:
        self._dataflow, self._settings = dataflow, settings
        self.keys: dict[ir.Node, list[Key]] = defaultdict(list)  # of the choices, by their nodes

    def fuse(self, groups: Sequence[Group]) -> list[Group]:
        for fusion in (self._attention, self._gates, self._expansions, self._means):
            changes = fusion(groups)
            groups = [new for group in groups if (new := changes.get(group, group)) is not None]
        return list(groups)

    def _is_wanted(self, kind: str, nodes: Sequence[ir.Node]) -> bool:
        shapes = [static_shape(v) for node in nodes for v in (*node.inputs[:2], *node.outputs)]
        window = Window.of(nodes[-1])
        key = fusion_key(kind, shapes, self._settings.precision, window)
        for node in nodes:
            self.keys[node].append(key)
        return self._settings.records.find(key).choice != SEPARATE

    def _attention(self, groups: Sequence[Group]) -> Changes:
        """MatMul, Softmax, MatMul."""
        homes = {node: group for group in groups for node in _nodes_of(group)}

        def next_group(group: Group) -> Group | None:
            readers = {homes.get(node) for node in group.result.consumers()}
            is_private = len(readers) == 1 and group.result not in self._dataflow.exposed
            return readers.pop() if is_private else None

        changes: Changes = {}
        for scores in filter(_multiplies_tensors, groups):
            weights = next_group(scores)
            if scores in changes or weights in changes or not isinstance(weights, FormulaGroup):
                continue
            softmax, values = _final_softmax(weights.nodes), next_group(weights)
            if not (softmax and _multiplies_tensors(values)):
                continue
            shape = shape_of(scores.result)
            by_rows = weights.shape == shape and weights.axes == (len(shape) - 1,)
            left_only = {use[:2] for use in weights.result.uses()} == {(values.node, 0)}
            same_batch = shape_of(values.result)[:-1] == shape[:-1]
            fits = by_rows and left_only and same_batch
            if fits and self._is_wanted("attention", [scores.node, weights.last, values.node]):
                changes[scores] = changes[weights] = None
                changes[values] = Attention(
                    main=values,
                    scores=scores,
                    logits=softmax.logits,
                    softmax=softmax.node,
                    clears_nan=softmax.clears_nan,
                )
        return changes

    def _gates(self, groups: Sequence[Group]) -> Changes:
        """A squeeze-excite gate, which the convolution after it applies as it stages its input."""
        products = {group.result: group for group in groups if _is_lone_product(group)}
        changes: Changes = {}
        for conv in (group for group in groups if isinstance(group, ConvGroup)):
            product = products.get(operand(conv.node, 0))
            if conv.weights is None or not _is_single(conv):
                continue
            if product is None or sole_consumer(product.result) is not conv.node:
                continue
            shape = shape_of(product.result)
            is_pointwise = (
                conv.groups == 1 and math.prod(conv.weights.data.shape[1:]) == shape[1] > 1
            )
            factors = operand(product.last, 0), operand(product.last, 1)
            data, gate = sorted(factors, key=lambda value: -math.prod(shape_of(value)))
            per_channel = shape_of(gate) == (*shape[:2], *[1] * len(shape[2:])) != shape
            fits = is_pointwise and per_channel and shape_of(data) == shape
            if fits and self._is_wanted("gate", [product.last, conv.node]):
                changes[product] = None
                changes[conv] = GatedConv(main=conv, data=data, gate=gate)
        return changes

    def _expansions(self, groups: Sequence[Group]) -> Changes:
        """A pointwise convolution that only a sliding one reads."""
        convs = {group.node: group for group in groups if isinstance(group, ConvGroup)}
        changes: Changes = {}
        for expansion in convs.values():
            readers = self._dataflow.readers(expansion.result)
            if expansion.result in self._dataflow.exposed or len(readers) != 1:
                continue
            window = convs.get(readers[0])
            is_pointwise = expansion.groups == 1 and all(axis.is_plain for axis in expansion.axes)
            fits = is_pointwise and window and window.slides and _loads(window, expansion.result)
            fits = fits and window and _is_single(expansion) and _is_single(window)
            if window and fits and self._is_wanted("expansion", [expansion.node, window.node]):
                changes[expansion] = None
                changes[window] = ExpandedWindow(main=window, expansion=expansion)
        return changes

    def _means(self, groups: Sequence[Group]) -> Changes:
        """A mean over the image that follows a sliding window, as in a squeeze-excite block."""
        if not self._settings.cpu.isa.float_vectors:
            return {}
        means = {group.nodes[0]: group for group in groups if _is_global_mean(group)}
        changes: Changes = {}
        for window in filter(_slides, groups):
            if working_type(window.result) is FLOAT64:
                continue
            *rows, columns = shape_of(window.result)[2:]
            if math.prod(rows) * ceil_div(columns, USUAL_TILE) > MOST_SUMMED_TILES:
                continue
            mean = next((n for n in self._dataflow.readers(window.result) if n in means), None)
            if mean and (mean.inputs[0] is window.result or byte_source(mean.inputs[0])):
                sums = ir.Value()
                changes[window] = SummedWindow(main=window, mean=mean, sums=sums)
                changes[means[mean]] = MeanOfSums(main=means[mean], sums=sums)
        return changes


def _nodes_of(group: Group) -> tuple[ir.Node, ...]:
    if isinstance(group, AnchorGroup):
        return group.node, *group.epilogue
    return group.nodes if isinstance(group, FormulaGroup) else ()


def _multiplies_tensors(group: Group | None) -> TypeGuard[MatMulGroup]:
    """Whether this is a MatMul of matrices, of which the second is computed."""
    if not isinstance(group, MatMulGroup) or not is_op(group.node, "MatMul"):
        return False
    matrices = all(len(shape_of(value)) > 1 for value in group.node.inputs)
    return matrices and _is_single(group) and FixedTensor.of(group.node.inputs[1]) is None


def _is_single(group: AnchorGroup) -> bool:
    """Whether it computes in float32."""
    return working_type(group.node.inputs[0]) is FLOAT32


def _final_softmax(nodes: tuple[ir.Node, ...]) -> _Softmax | None:
    """The formula, if its one reduction is a Softmax at its end, perhaps in PyTorch's NaN guard."""
    clears_nan = _guards_against_nan(nodes[-3:])
    *logits, last = nodes[:-2] if clears_nan else nodes
    if not is_op(last, "Softmax") or any(map(is_reduction, logits)):
        return None
    return _Softmax(tuple(logits), last, clears_nan)


def _guards_against_nan(nodes: Sequence[ir.Node]) -> bool:
    """Whether the nodes are Where(IsNaN(p), 0, p) of a Softmax p."""
    if [node.op_type for node in nodes] != ["Softmax", "IsNaN", "Where"]:
        return False
    softmax, is_nan, where = nodes
    condition, filler, kept = where.inputs
    zero = constant(filler)
    wired = is_nan.inputs[0] is kept is softmax.outputs[0] and condition is is_nan.outputs[0]
    return wired and zero is not None and not zero.any()


def _is_lone_product(group: Group) -> bool:
    return isinstance(group, FormulaGroup) and len(group.nodes) == 1 and is_op(group.last, "Mul")


def _loads(conv: ConvGroup, value: ir.Value) -> bool:
    """Whether the convolution's kernel reads this very tensor: as floats, or as its bytes."""
    data = conv.node.inputs[0]
    multiplies_bytes = conv.weights is not None and conv.weights.multiplies_bytes
    return data is value or (byte_source(data) is not None and multiplies_bytes)


def _slides(group: Group) -> TypeGuard[ConvGroup | PoolGroup | ExpandedWindow]:
    if isinstance(group, ConvGroup):
        return group.slides
    return isinstance(group, PoolGroup | ExpandedWindow)


def _is_global_mean(group: Group) -> TypeGuard[FormulaGroup]:
    """Whether the group starts with a mean over the image, and needs no other full tensor."""
    if not isinstance(group, FormulaGroup) or not is_op(group.nodes[0], *MEANS):
        return False
    mean, *rest = group.nodes
    over_image = reduced_axes(mean) == tuple(range(2, len(group.shape)))
    shrinks = all(shape_of(node.outputs[0]) != group.shape for node in group.nodes)
    return over_image and shrinks and not any(map(is_reduction, rest))
