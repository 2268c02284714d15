"""Checks a rebatched model against single runs of the original, in ONNX Runtime."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tvm_ext.errors import TvmExtError
from tvm_ext.graph import Editor, rule
from tvm_ext.graph.limits import require_tensors_fit
from tvm_ext.graph.ops import Recurrence, Trait, has_trait, ops_with
from tvm_ext.graph.query import operand
from tvm_ext.graph.rules import rewrite
from tvm_ext.verification import reference, tolerances
from tvm_ext.verification.closeness import Sample, difference, loses_numbers
from tvm_ext.verification.error import is_alike
from tvm_ext.verification.inputs import Data, Feeds, NamedData
from tvm_ext.verification.reference import Run
from tvm_ext.verification.samples import DYNAMIC_SIZE, make_samples, seeded_inputs
from tvm_ext.verification.sensitivity import is_as_sensitive, rounding_noise

from .change import Change
from .single import bind_to_one, split_samples, work_out_shapes
from .states import expose

# A large batch is filled from this many distinct samples, in a random order.
_DISTINCT_SAMPLES = 8
_SIZES_FOR_A_NAME = (3, 2)
# Inputs of a recurrent layer: the lengths, and those that `layout` orders (X and the states).
_SEQUENCE_LENGTHS = 4
_LAID_OUT = (0, 5, 6)


class _Suspect(NamedTuple):
    """One output of a sample, which is not what a single run gives."""

    sample: Sample
    output: int
    got: np.ndarray
    error: float
    problem: str


def verify(original: ir.Model, rebatched: ir.Model, change: Change, exposed: bool) -> None:
    """Raise unless each sample of a batch gives what it gives alone. `original` is used up."""
    require_tensors_fit(rebatched.graph)
    axes = _axes_of(change)
    tolerance = tolerances.for_rewrite(original.graph)
    if exposed:
        _expose_and_compare(original, axes, tolerance)
    sizes = _SIZES_FOR_A_NAME if isinstance(change.batch, str) else (change.batch,)
    samples = _samples(original, change, min(max(sizes), _DISTINCT_SAMPLES))

    suspects = []
    shuffle = np.random.default_rng(0).permutation
    with _opened(rebatched) as run:
        for size in sizes:
            # Every sample gets a turn at the first size. One batch shows that another size works.
            batches = -(-len(samples) // size) if size == sizes[0] else 1
            for order in shuffle(np.arange(batches * size) % len(samples)).reshape(batches, size):
                suspects += _check_batch(run, [samples[n] for n in order], change, tolerance)
    if suspects:
        with _opened(original) as run:
            # A sample that stands in several rows is judged on the worst of them.
            worst = {(id(s.sample), s.output): s for s in sorted(suspects, key=lambda s: s.error)}
            for suspect in worst.values():
                if not _is_rounding(suspect, run, change, tolerance):
                    raise _failure(list(change.outputs)[suspect.output], suspect.problem)


def _axes_of(change: Change) -> dict[str, int]:
    return {name: at.axis for name, at in change.inputs.items() if at.axis is not None}


def _samples(original: ir.Model, change: Change, count: int) -> list[Sample]:
    """At least `count` samples of one row each, the ordinary one first."""
    axes = _axes_of(change)
    old = change.old_batch
    seeded = partial(_seeded, original, axes)

    def run_all(run: Run, singles: list[Feeds]) -> list[Sample]:
        shared = {name: data for name, data in singles[0].items() if name not in axes}
        singles = [{**feeds, **shared} for feeds in singles]
        groups = (singles[start : start + old] for start in range(0, len(singles), old))
        outputs = [each for group in groups for each in _run_singles(run, group, change)]
        extreme = [
            Sample(feeds, each, ordinary=outputs[0])
            for feeds, each in zip(singles[1:], outputs[1:])
        ]
        return [Sample(singles[0], outputs[0]), *extreme]

    fixed = change.inputs.keys() - axes.keys()
    with _opened(original) as run:
        try:
            return run_all(run, make_samples(original.graph, seeded, fixed, count))
        except TvmExtError:  # The model need not take extreme values.
            return run_all(run, make_samples(original.graph, seeded, change.inputs, count))


def _stacked(singles: Sequence[NamedData], change: Change) -> NamedData:
    """The inputs of one batch. Those that samples share come from the first."""
    axes = _axes_of(change).items()
    stacked = {
        name: np.concatenate([np.asarray(f[name]) for f in singles], axis) for name, axis in axes
    }
    return {**singles[0], **stacked}


def _run_singles(run: Run, singles: Sequence[NamedData], change: Change) -> list[list[np.ndarray]]:
    """Each one's outputs from the original, whose own batch may be larger than their number."""
    old = change.old_batch
    outputs = run(_stacked([singles[n % len(singles)] for n in range(old)], change))
    split = [
        split_samples(np.asarray(data), place, old) if place else [data] * old
        for data, place in zip(outputs, change.old_outputs)
    ]
    return [[np.asarray(rows[n]) for rows in split] for n in range(len(singles))]


def _row(outputs: Sequence[Data], row: int, change: Change) -> list[np.ndarray]:
    """The outputs of one sample of a batch."""
    return [
        np.asarray(data if at.axis is None else data.take(row if at.added else [row], at.axis))
        for data, at in zip(map(np.asarray, outputs), change.outputs.values())
    ]


def _check_batch(run: Run, batch: list[Sample], change: Change, tolerance: float) -> list[_Suspect]:
    """The outputs of a batch that differ. Raises if samples mix, which no rounding explains."""
    outputs = run(_stacked([sample.feeds for sample in batch], change))
    suspects = []
    seen = set()
    for row, sample in enumerate(batch):
        results = _row(outputs, row, change)
        for index, name in enumerate(change.outputs):
            got, (error, problem) = sample.judge(index, results[index], tolerance)
            if problem is None:
                continue
            if id(sample) not in seen:
                seen.add(id(sample))
                copies = _row(run(_stacked([sample.feeds] * len(batch), change)), row, change)
                if difference(results, copies, tolerance).problem:
                    raise _failure(name, "depends on the other samples")
            suspects.append(_Suspect(sample, index, np.asarray(got), error, problem))
    return suspects


def _is_rounding(suspect: _Suspect, run: Run, change: Change, tolerance: float) -> bool:
    """Whether the original's own roundings, or a nudge of its inputs, move it as far."""

    def alone(feeds: NamedData) -> list[np.ndarray]:
        return _run_singles(run, [feeds], change)[0]

    feeds, outputs, _ = suspect.sample
    index, got = suspect.output, suspect.got
    want = np.asarray(outputs[index])
    if not is_alike(got, want) or loses_numbers(got, want):
        return False
    if is_as_sensitive(alone, feeds, {index: got}, outputs, tolerance):
        return True
    noise = rounding_noise(alone, feeds, outputs)[index]
    return difference(got, want, tolerance, noise).problem is None


def _failure(name: str, problem: str) -> TvmExtError:
    return TvmExtError(
        f"Verification failed: a sample of output {name!r} {problem}. "
        "Check --axis; if it is right, please report this model."
    )


def _expose_and_compare(model: ir.Model, axes: dict[str, int], tolerance: float) -> None:
    """Expose the states with no change of batch, and check that this alone changes no result."""
    graph = model.graph
    bound = {value: axes[value.name] for value in graph.inputs if value.name in axes}
    work_out_shapes(graph)
    bind_to_one(graph, bound)
    feeds = _seeded(model, {}, seed=0)
    with _opened(model) as run:
        before = run(feeds)
    states = {state.input: state.initial for state in expose(graph)}
    with _opened(model) as run:
        after = run({**feeds, **states})
    for got, want, value in zip(after, before, graph.outputs):
        if problem := difference(got, want, tolerance).problem:
            raise _failure(str(value.name), problem)


def _opened(model: ir.Model) -> AbstractContextManager[Run]:
    if any(map(_is_batch_first, model.graph)):
        model = model.clone()
        rewrite(model.graph, "Verify", [_time_first])
    return reference.opened(model)


def _is_batch_first(node: ir.Node) -> bool:
    return has_trait(node, Trait.RECURRENT) and Recurrence.of(node).batch_first


@rule(*ops_with(Trait.RECURRENT))
def _time_first(node: ir.Node, edit: Editor) -> None:
    """Put a batch-first layer between transposes, as ONNX Runtime runs only layout 0."""
    if _is_batch_first(node):
        inputs = [
            edit.transpose(value, [1, 0, 2]) if value and index in _LAID_OUT else value
            for index, value in enumerate(node.inputs)
        ]
        new = edit.node(node.op_type, inputs, {**node.attributes, "layout": 0}, len(node.outputs))
        perms = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
        edit.replace(node, *map(edit.transpose, new.outputs, perms))


def _seeded(model: ir.Model, axes: dict[str, int], seed: int) -> Feeds:
    """Ordinary inputs for one sample, with sequence lengths that differ from seed to seed."""
    feeds = seeded_inputs(model, seed, DYNAMIC_SIZE)
    for value in model.graph.inputs:
        for node, index in value.uses():
            if (
                has_trait(node, Trait.RECURRENT)
                and index == _SEQUENCE_LENGTHS
                and value.name in feeds
            ):
                shape = operand(node, 0).shape
                steps = 1 if shape is None else shape[Recurrence.of(node).time_axis]
                longest = steps if isinstance(steps, int) else 1
                old = feeds[value.name]
                lengths = 1 + (longest - 1 - seed - np.arange(old.size)) % longest
                feeds[value.name] = lengths.astype(old.dtype)
    return feeds | {name: feeds[name].take([0], axis) for name, axis in axes.items()}
