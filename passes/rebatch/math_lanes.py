"""Lanes of ops that compute: elementwise, reductions, products, windows and recurrences."""

import string
from collections.abc import Iterator

import numpy as np

from tvm_ext.graph import require
from tvm_ext.graph.ops import Einsum, Gemm, Recurrence, Reduce, Trait, has_trait, ops_with
from tvm_ext.graph.query import is_read

from .lanes import Lane, OpCall, Setting, batched_sizes, free_axes, lanes_of

# The batch passes through an Identity as through a Reshape, and a quantizer may have an axis.
_UNARY = ops_with(Trait.POINTWISE).difference(
    ops_with(Trait.BROADCASTS), ops_with(Trait.VIEW), ops_with(Trait.QUANTIZES)
)
_REDUCTIONS = ops_with(Trait.REDUCES) - ops_with(Trait.SPANS_IMAGE)


@lanes_of(*_UNARY, "Dropout")
def unary(call: OpCall) -> Iterator[Lane]:
    for axis, _ in free_axes(call.rank):
        yield Lane({0: axis}, call.on_outputs(axis))


@lanes_of(*ops_with(Trait.BROADCASTS))
def broadcasting(call: OpCall) -> Iterator[Lane]:
    require(call.opset >= 7, "it broadcasts as opset 6 did; convert the model to a later opset")
    # PRelu broadcasts only its slope.
    broadcasts = call.node.op_type != "PRelu" or 0 in call.batched
    for axis, _ in free_axes(len(call.result)):
        yield Lane(dict.fromkeys(call.present(), axis), [axis], broadcasts=broadcasts)


@lanes_of(*ops_with(Trait.QUANTIZES))
def quantizing(call: OpCall) -> Iterator[Lane]:
    require(not call.setting("block_size"), "it has a scale for each block")
    if call.shape(1) in ((), (1,)):
        return iter(unary(call))
    return _along(call, call.axis)


def _along(call: OpCall, busy: int, operands: tuple[int, ...] = (0,)) -> Iterator[Lane]:
    for axis, added in free_axes(call.rank, [busy]):
        inputs = dict.fromkeys(operands, axis)
        yield Lane(inputs, call.on_outputs(axis), {"axis": busy + added})


@lanes_of("LpNormalization", "Split", "TopK")
def along_one_operand(call: OpCall) -> Iterator[Lane]:
    return _along(call, call.axis)


@lanes_of("Concat", "GatherElements", "Scatter", "ScatterElements")
def along_all_operands(call: OpCall) -> Iterator[Lane]:
    return _along(call, call.axis, tuple(call.present()))


@lanes_of("CumSum")
def running_sum(call: OpCall) -> Iterator[Lane]:
    return _along(call, int(np.ravel(call.setting("axis"))[0]) % call.rank)


@lanes_of("DFT")
def fourier_transform(call: OpCall) -> Iterator[Lane]:
    signal = call.setting("axis", 1 if call.opset < 20 else -2) % call.rank
    # The last axis holds the real and imaginary parts.
    return (lane for lane in _along(call, signal) if lane.inputs[0] != -1)


@lanes_of(*ops_with(Trait.SOFTMAX))
def softmax(call: OpCall) -> Iterator[Lane]:
    if call.opset >= 13:
        return _along(call, call.axis)
    return _from_axis_on(call, call.axis, [0])


@lanes_of(*ops_with(Trait.FROM_AXIS))
def layer_norm(call: OpCall) -> Iterator[Lane]:
    require(call.batched == {0}, "its scale or bias would differ from sample to sample")
    return _from_axis_on(call, call.axis, call.present())


def _from_axis_on(call: OpCall, first: int, operands: list[int]) -> Iterator[Lane]:
    for axis, added in free_axes(call.rank, range(first, call.rank)):
        inputs = dict.fromkeys(operands, axis)
        yield Lane(inputs, call.on_outputs(axis), {"axis": first + added}, broadcasts=True)


@lanes_of(*_REDUCTIONS, *ops_with(Trait.SEARCHES))
def reducing(call: OpCall) -> Iterator[Lane]:
    rank = call.rank
    view = Reduce.of(call.node)
    keeps = view.keepdims
    finds_index = has_trait(call.node, Trait.SEARCHES)
    given = [call.axis] if finds_index else call.setting("axes")
    if view.is_idle:
        yield from unary(call)
        return
    if rank == 0:
        # An empty list of axes would mean all of them, so a scalar gets an axis to lose.
        yield Lane({0: -2}, [-2 if keeps else -1], {"axes": [1]})
        return
    busy = [axis % rank for axis in given or range(rank)]
    for axis, added in free_axes(rank, busy):
        dropped_after = 0 if keeps else sum(each - rank > axis for each in set(busy))
        axes = [each + added for each in busy]
        settings: dict[str, Setting] = {"axis": axes[0]} if finds_index else {"axes": axes}
        yield Lane({0: axis}, [axis + dropped_after], settings)


@lanes_of("MatMul", "MatMulInteger", "QLinearMatMul")
def matrix_product(call: OpCall) -> Iterator[Lane]:
    right = 3 if call.node.op_type == "QLinearMatMul" else 1
    a = call.shape(0)
    b = call.shape(right)
    result = call.result
    if len(b) == 1:
        b = (*b, 1)
        result = (*result, 1)
    if len(a) == 1:
        a = (1, *a)
        result = (*result[:-1], 1, result[-1])
    for axis, _ in free_axes(len(result)):
        inputs = {-1: {right: -1}, -2: {0: -2}}.get(axis, {0: axis, right: axis})
        yield Lane(inputs, [axis], broadcasts=True, views={0: a, right: b}, results=[result])


@lanes_of("Gemm")
def gemm(call: OpCall) -> Iterator[Lane]:
    flips_a, flips_b = Gemm.of(call.node).transposes
    rows = -1 if flips_a else -2
    columns = -2 if flips_b else -1
    for operand, own, axis in ((0, rows, -2), (1, columns, -1)):
        yield Lane({operand: own, **dict.fromkeys(call.present(2), axis)}, [axis], broadcasts=True)


@lanes_of("Einsum")
def einsum(call: OpCall) -> Iterator[Lane]:
    given = Einsum.of(call.node)
    used = "".join(given.terms) + given.result
    spare = "".join(letter for letter in string.ascii_letters if letter not in used)

    def spell(term: str, rank: int) -> str:
        return term.replace("...", spare[len(spare) - (rank - len(term) + 3) :])

    terms = [spell(term, len(call.shape(index))) for index, term in enumerate(given.terms)]
    output = spell(given.result, len(call.result))
    for axis, letter in enumerate(output, -len(output)):
        if all(term.count(letter) <= 1 for term in terms):
            inputs = {i: t.index(letter) - len(t) for i, t in enumerate(terms) if letter in t}
            yield Lane(inputs, [axis])
    lifted = [spare[0] + term if i in call.batched else term for i, term in enumerate(terms)]
    yield Lane(
        {index: -len(lifted[index]) for index in call.batched},
        [-len(output) - 1],
        {"equation": f"{','.join(lifted)}->{spare[0]}{output}"},
    )


@lanes_of(*ops_with(Trait.BATCH_FIRST), names_its_batch=True)
def batch_first(call: OpCall) -> Iterator[Lane]:
    require(
        not call.setting("training_mode") and not any(map(is_read, call.node.outputs[1:])),
        "its indices or statistics run over the whole batch",
    )
    operands = {"GridSample": (0, 1), "DeformConv": (0, 2, 4)}.get(call.node.op_type, (0,))
    inputs = {index: -len(call.shape(index)) for index in call.present(*operands)}
    yield Lane(inputs, call.on_outputs(-len(call.result)))


@lanes_of("AffineGrid", names_its_batch=True)
def affine_grid(call: OpCall) -> Iterator[Lane]:
    count, *image, _ = call.result
    # The number of channels has no effect on the grid.
    yield Lane({0: -3}, [-len(call.result)], {"size": batched_sizes(call, [count, 1, *image], 0)})


@lanes_of("Attention", names_its_batch=True)
def attention(call: OpCall) -> Iterator[Lane]:
    inputs = {index: -len(call.shape(index)) for index in call.present(0, 1, 2, 4, 5, 6)}
    # Only the mask broadcasts.
    if call.present(3) and (3 in call.batched or call.shape(3)[-4:-3] not in ((), (1,))):
        inputs[3] = -4
    yield Lane(inputs, [-len(result or (1,)) for result in call.results])


@lanes_of("RotaryEmbedding", names_its_batch=True)
def rotary_embedding(call: OpCall) -> Iterator[Lane]:
    # With no position ids, the tables of sines and cosines hold a row for each sample.
    operands = (0, 3) if call.present(3) else (0, 1, 2)
    yield Lane({index: -len(call.shape(index)) for index in operands}, [-call.rank])


@lanes_of(*ops_with(Trait.RECURRENT), names_its_batch=True)
def recurrent(call: OpCall) -> Iterator[Lane]:
    axis, sequence_axis = (-3, -4) if Recurrence.of(call.node).batch_first else (-2, -2)
    inputs = dict.fromkeys(call.present(0, 5, 6), axis) | dict.fromkeys(call.present(4), -1)
    yield Lane(inputs, [sequence_axis, axis, axis])


@lanes_of("ReverseSequence", names_its_batch=True)
def reverse_sequence(call: OpCall) -> Iterator[Lane]:
    axis = call.setting("batch_axis", 1) - call.rank
    yield Lane({0: axis, 1: -1}, [axis])
