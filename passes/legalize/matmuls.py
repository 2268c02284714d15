"""Matrix products in the forms that a target takes."""

from math import prod

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import Editor, attribute, constant, require, rule
from tvm_ext.graph.ops import Einsum, Gemm, Recurrence
from tvm_ext.graph.query import operand, optional_operand
from tvm_ext.profiles import Limit

from ..drafting import (
    arithmetic,
    dims,
    finish,
    float_type,
    joined,
    known,
    reduced,
    reshaped,
    sliced,
    swapped,
    transposed,
)

_MOST_STEPS = 512


def _scaled(edit: Editor, value: ir.Value, factor: float) -> ir.Value:
    if factor == 1:
        return value
    dtype = float_type(value)
    data = constant(value)
    # In half precision the scaled constant could overflow where the product does not.
    if data is None or dtype.itemsize < 4:
        return arithmetic(edit, "Mul", value, factor)
    return edit.constant(np.asarray(data * factor, dtype))


@rule("Gemm")
def gemm_to_matmul(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Gemm(A, B, C)  →  MatMul(A, α · B) + β · C"""
    gemm = Gemm.of(node)
    a, b = (
        transposed(edit, operand(node, index), [1, 0] if flipped else [0, 1])
        for index, flipped in enumerate(gemm.transposes)
    )
    alpha = gemm.alpha
    if constant(b) is not None and alpha != 1 and float_type(b).itemsize >= 4:
        b = _scaled(edit, b, alpha)
        alpha = 1
    elif abs(alpha) < 1 and float_type(a).itemsize < 4:
        # In half precision the product could overflow before it is scaled down.
        a = _scaled(edit, a, alpha)
        alpha = 1
    result = _scaled(edit, edit.op("MatMul", a, b), alpha)
    if gemm.bias is not None:
        result = edit.op("Add", result, _scaled(edit, gemm.bias, gemm.beta))
    edit.replace(node, result)


@rule("MatMul")
def matmul_of_matrices(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """MatMul(x, vector)  →  MatMul(x, column)"""
    a, b = operand(node, 0), operand(node, 1)
    if len(dims(b)) == 1:
        finish(edit, node, edit.op("MatMul", a, reshaped(edit, b, (*dims(b), 1))))


@rule("MatMul")
def matmul_to_conv(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """MatMul(x, W)  →  a 1×1 Conv over x's rows"""
    x = operand(node, 0)
    weights = known(constant(node.inputs[1]), "the weights")
    require(float_type(x).itemsize <= 4, "runtimes have no convolution in double precision")
    require(weights.ndim == 2, "the weights are not one matrix")
    columns = swapped(edit, reshaped(edit, x, (1, prod(dims(x)[:-1]), dims(x)[-1], 1)), 1, 2)
    result = edit.op("Conv", columns, weights.T[:, :, None, None].copy(), kernel_shape=[1, 1])
    finish(edit, node, swapped(edit, result, 1, 2))


@rule("Einsum")
def einsum_to_matmul(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """Einsum  →  Transposes, sums and batched MatMuls, from left to right"""
    values = [operand(node, index) for index in range(len(node.inputs))]
    terms, wanted = Einsum.of(node).letters([len(dims(value)) for value in values])
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    sizes: dict[str, int] = {}
    for value, term in zip(values, terms):
        for letter, size in zip(term, dims(value)):
            require(sizes.setdefault(letter, size) == size, "its operands broadcast")

    def arranged(value: ir.Value, term: str, *groups: str) -> ir.Value:
        """Sum over the letters in no group, and give the tensor one axis for each group."""
        order = "".join(groups)
        summed = [axis for axis, letter in enumerate(term) if letter not in order]
        value = reshaped(edit, value, [sizes[letter] for letter in term])
        value = reduced(edit, "ReduceSum", value, summed) if summed else value
        value = transposed(edit, value, [term.index(letter) for letter in order] + summed)
        return reshaped(edit, value, [prod(sizes[letter] for letter in each) for each in groups])

    result = values[0]
    held = terms[0]
    for index in range(1, len(values)):
        term = terms[index]
        needed = wanted + "".join(terms[index + 1 :])
        batch = "".join(c for c in held if c in term and c in needed)
        inner = "".join(c for c in held if c in term and c not in needed)
        rows = "".join(c for c in held if c not in term and c in needed)
        columns = "".join(c for c in term if c not in held and c in needed)
        left = arranged(result, held, batch, rows, inner)
        result = edit.op("MatMul", left, arranged(values[index], term, batch, inner, columns))
        held = batch + rows + columns
    finish(edit, node, arranged(result, held, *wanted))


@rule("RNN")
def unroll_rnn(node: ir.Node, edit: Editor, limit: Limit) -> None:
    """RNN  →  one MatMul for all inputs, then a MatMul, an Add and an activation a step"""
    x = operand(node, 0)
    steps, batch, _ = dims(x)
    require(steps <= _MOST_STEPS, f"it has more than {_MOST_STEPS} steps")
    course = Recurrence.of(node)
    plain = optional_operand(node, 4) is None and not course.batch_first
    require(plain and "clip" not in node.attributes, "it has lengths, a clip or another layout")
    weights, recurrence = (known(constant(node.inputs[i]), "the weights") for i in (1, 2))
    given = optional_operand(node, 3)
    first = optional_operand(node, 5)
    directions, hidden, _ = weights.shape
    activations = attribute(node, "activations", ["Tanh"] * directions)
    require(set(activations) <= {"Tanh", "Relu", "Sigmoid"}, "its activation has parameters")
    sequences = []
    finals = []
    for side in range(directions):
        driven = edit.op("MatMul", x, weights[side].T.copy())
        if given is not None:
            bias = known(constant(given), "the bias")[side]
            driven = edit.op("Add", driven, bias[:hidden] + bias[hidden:])
        state = first and sliced(edit, first, {0: range(side, side + 1)})
        matrix = edit.constant(recurrence[side].T.copy())
        states = {}
        order = reversed(range(steps)) if course.runs_backwards(side) else range(steps)
        for step in order:
            total = sliced(edit, driven, {0: range(step, step + 1)})
            if state is not None:
                total = edit.op("Add", total, edit.op("MatMul", state, matrix))
            state = states[step] = edit.op(activations[side], total)
        sequence = joined(edit, [states[step] for step in range(steps)], 0)
        sequences.append(reshaped(edit, sequence, (steps, 1, batch, hidden)))
        finals.append(known(state, "the last state"))
    results = joined(edit, sequences, 1), joined(edit, finals, 0)
    edit.replace(node, *(new if old.name else None for old, new in zip(node.outputs, results)))
