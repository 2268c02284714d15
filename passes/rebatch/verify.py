"""Checks a rebatched model against single runs of the original, in ONNX Runtime."""

import numpy as np
import onnx_ir as ir

from tvm_ext import reference
from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Editor, attribute, is_op, rule
from tvm_ext.graph.query import operand
from tvm_ext.graph.rules import rewrite

from .change import Change
from .single import bind_to_one, split_samples, work_out_shapes
from .states import RECURRENT, expose

Feeds = dict[str, np.ndarray]

# A large batch is filled from this many distinct samples, in a random order.
_DISTINCT_SAMPLES = 8
_SIZES_FOR_A_NAME = (3, 2)
_DYNAMIC_SIZE = 32
_TOLERANCE = 1e-4
_SEQUENCE_LENGTHS = 4


def verify(original: ir.Model, rebatched: ir.Model, change: Change, exposed: bool) -> None:
    """Raise unless each sample of a batch gives what it gives alone. `original` is used up."""
    axes = {name: at.axis for name, at in change.inputs.items() if at.axis is not None}
    if exposed:
        _expose_and_compare(original, axes)
    sizes = _SIZES_FOR_A_NAME if isinstance(change.batch, str) else (change.batch,)
    old = change.old_batch
    seeds = range(-(-min(max(sizes), _DISTINCT_SAMPLES) // old))
    runs = [_seeded(original, axes, old, seed) for seed in seeds]
    for feeds in runs:
        feeds.update({name: data for name, data in runs[0].items() if name not in axes})
    samples = [
        [
            split_samples(np.asarray(data), place, old)[n] if place else data
            for data, place in zip(outputs, change.old_outputs)
        ]
        for outputs in _run(original, runs)
        for n in range(old)
    ]

    shuffle = np.random.default_rng(0).permutation
    orders = [shuffle(np.arange(size) % len(samples)) for size in sizes]
    pool = {name: np.concatenate([f[name] for f in runs], axis) for name, axis in axes.items()}
    batches = [
        runs[0] | {name: pool[name].take(order, axis) for name, axis in axes.items()}
        for order in orders
    ]
    for order, outputs in zip(orders, _run(rebatched, batches)):
        for index, (data, (name, at)) in enumerate(zip(outputs, change.outputs.items())):
            for row, sample in enumerate(order):
                got = data if at.axis is None else data.take(row if at.added else [row], at.axis)
                _compare(np.asarray(got), np.asarray(samples[sample][index]), name)


def _expose_and_compare(model: ir.Model, axes: dict[str, int]) -> None:
    """Expose the states with no change of batch, and check that this alone changes no result."""
    graph = model.graph
    bound = {value: axes[value.name] for value in graph.inputs if value.name in axes}
    work_out_shapes(graph)
    bind_to_one(graph, bound)
    feeds = _seeded(model, {}, 1, seed=0)
    (before,) = _run(model, [feeds])
    feeds |= {state.input: state.initial for state in expose(graph)}
    for got, expected, value in zip(_run(model, [feeds])[0], before, graph.outputs):
        _compare(got, expected, str(value.name))


def _run(model: ir.Model, batches: list[Feeds]) -> list[list[np.ndarray]]:
    if any(is_op(node, *RECURRENT) and attribute(node, "layout") for node in model.graph):
        model = model.clone()
        rewrite(model.graph, "Verify", [_time_first])
    return reference.run_each(model, [*batches])


@rule(*RECURRENT)
def _time_first(node: ir.Node, edit: Editor) -> None:
    """ONNX Runtime runs only layout 0, so a batch-first layer goes between transposes."""
    if attribute(node, "layout"):
        inputs = [
            edit.transpose(value, [1, 0, 2]) if value and index in (0, 5, 6) else value
            for index, value in enumerate(node.inputs)
        ]
        new = edit.node(node.op_type, inputs, {**node.attributes, "layout": 0}, len(node.outputs))
        perms = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
        edit.replace(node, *map(edit.transpose, new.outputs, perms))


def _seeded(model: ir.Model, axes: dict[str, int], batch: int, seed: int) -> Feeds:
    feeds = reference.seeded_inputs(model, seed, _DYNAMIC_SIZE)
    for value in model.graph.inputs:
        for node, index in value.uses():
            if is_op(node, *RECURRENT) and index == _SEQUENCE_LENGTHS and value.name in feeds:
                shape = operand(node, 0).shape
                steps = 1 if shape is None else shape[node.attributes.get_int("layout", 0)]
                longest = steps if isinstance(steps, int) else 1
                old = feeds[value.name]
                lengths = 1 + (longest - 1 - seed - np.arange(old.size)) % longest
                feeds[value.name] = lengths.astype(old.dtype)
    return feeds | {name: feeds[name].take(range(batch), axis) for name, axis in axes.items()}


def _compare(got: np.ndarray, expected: np.ndarray, name: str) -> None:
    if got.shape != expected.shape:
        problem = f"has shape {got.shape} where a single run gives {expected.shape}"
    elif expected.dtype.kind != "f":
        problem = "" if np.array_equal(got, expected) else "differs from a single run"
    else:
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        allowed = largest * max(_TOLERANCE, 8 * float(np.finfo(expected.dtype).eps))
        close = np.allclose(got, expected, rtol=0, atol=allowed, equal_nan=True)
        problem = "" if close else f"is off a single run by {np.abs(got - expected).max():.3g}"
    if problem:
        raise TvmExtError(
            f"Verification failed: a sample of output {name!r} {problem}. "
            "Check --axis; if it is right, please report this model."
        )
