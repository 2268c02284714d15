"""Lays out Gemm, MatMul and attention."""

import math
from dataclasses import replace

import numpy as np

from ....dtypes import FLOAT32
from ....graph.ops import Gemm
from ....graph.query import operand
from ...layer import Axis
from ...terms import Term
from ..formulas import Formula
from ..match.groups import Attention, DenseGroup, MatMulGroup
from ..numbers import Numbers
from ..values import shape_of
from ..view import View
from .jobs import LayerJob, MatMulJob, Results, SoftmaxOf
from .layers import layer_results, with_merged_pixels
from .state import Layout


def dense(layout: Layout, group: DenseGroup) -> LayerJob:
    numbers = Numbers.of(layout, operand(group.node, 0), group.weights, group.bias)
    if group.gemm.transposes[0]:
        numbers = replace(numbers, source=numbers.source.transpose([1, 0]))
    formula = Formula(layout, rounded=True)
    gemm = group.gemm if group.bias is None else replace(group.gemm, bias=None)
    raw = _gemm_result(formula, gemm, numbers.real_result(formula, inner_axes=0))
    last = len(shape_of(group.result)) - 1
    results = layer_results(
        layout, group, formula, raw, channel_axis=last, largest_total=numbers.largest_total
    )
    return dense_job(numbers, results)


def dense_job(numbers: Numbers, results: Results) -> LayerJob:
    """A source of [..., channels] by weights of [features, channels]."""
    shape = numbers.source.shape
    one_image = replace(numbers, source=numbers.source.reshape([1, *shape]))
    axes = tuple(Axis(size, size) for size in shape[:-1])
    return with_merged_pixels(LayerJob(numbers=one_image, axes=axes, groups=1, results=results))


def batched(layout: Layout, group: MatMulGroup) -> MatMulJob:
    right = _matrices(layout, group, 1)
    return _product_job(layout, group, _matrices(layout, group, 0), right)


def attention(layout: Layout, group: Attention) -> MatMulJob:
    values = _matrices(layout, group.main, 1)
    scores = group.scores
    queries, keys = _matrices(layout, scores, 0), _matrices(layout, scores, 1)
    formula = Formula(layout, rounded=True)
    formula.after(scores.node, Term.result(FLOAT32), (*scores.epilogue, *group.logits))
    term = formula.term(group.softmax.inputs[0])
    logits = Results.of(term, formula.views, View.new(FLOAT32, shape_of(scores.result)))
    softmax = SoftmaxOf(queries, keys, logits, group.clears_nan)
    return _product_job(layout, group.main, softmax, values)


def _product_job(
    layout: Layout, group: MatMulGroup, left: View | SoftmaxOf, right: View
) -> MatMulJob:
    *batch, _, columns = right.shape
    shape = shape_of(group.result)
    rows = math.prod(shape) // math.prod(batch) // columns
    formula = Formula(layout, rounded=True)
    raw = _gemm_result(formula, group.gemm, Term.result(right.dtype))
    term = formula.after(group.node, raw, group.epilogue)
    results = Results.of(term, formula.views, layout.layer_result(group.result, len(shape) - 1))
    as_matrices = results.arranged(lambda view: view.reshape([*batch, rows, columns]))
    return _with_shared_right(MatMulJob(left=left, right=right, results=as_matrices))


def _with_shared_right(job: MatMulJob) -> MatMulJob:
    """Matrices of a batch that have one right operand become one, so that it is packed once."""
    left, results = job.left, job.results
    by_rows, rights = [results.output, *results.operands], [job.right]
    if isinstance(left, SoftmaxOf):
        by_rows += [left.left, left.logits.output, *left.logits.operands]
        rights.append(left.right)
    else:
        by_rows.append(left)
    is_shared = all(view.strides[-3:-2] == (0,) for view in rights)
    if not is_shared or not all(view.try_reshape(_stacked_shape(view)) for view in by_rows):
        return job

    def stacked(view: View) -> View:
        return view.reshape(_stacked_shape(view))

    def first(view: View) -> View:
        return view.slice(-3, range(1)).reshape([*view.shape[:-3], *view.shape[-2:]])

    if isinstance(left, SoftmaxOf):
        logits = left.logits.arranged(stacked)
        left = SoftmaxOf(stacked(left.left), first(left.right), logits, left.clears_nan)
    else:
        left = stacked(left)
    return MatMulJob(left=left, right=first(job.right), results=results.arranged(stacked))


def _stacked_shape(view: View) -> list[int]:
    *batch, matrices, rows, columns = view.shape
    return [*batch, matrices * rows, columns]


def _gemm_result(formula: Formula, gemm: Gemm, product: Term) -> Term:
    scaled = product * gemm.alpha
    return scaled if gemm.bias is None else scaled + formula.term(gemm.bias) * gemm.beta


def _matrices(layout: Layout, group: MatMulGroup, index: int) -> View:
    """An operand as a batch of matrices, one for each of the result's."""
    view = layout.wide_view(operand(group.node, index))
    if len(view.shape) == 1:
        view = view.reshape([view.size, 1] if index else [1, view.size])
    if group.gemm.transposes[index]:
        view = view.transpose([1, 0])
    batch = np.broadcast_shapes(*(shape_of(value)[:-2] for value in group.node.inputs[:2]))
    return view.broadcast([*batch, *view.shape[-2:]])
