"""What the original model computes, and the verdict on a rewritten one.

1. If the outputs agree on a sample, it passes.
2. If not, the model may only magnify roundings, or be random. So each rewritten region is checked
   on the original's own intermediate values, and one that differs there is wrong.
3. A region may agree in all but its smallest values. The sample then passes only if the original
   moves as far when its inputs are nudged.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError
from ..formats.onnx_file import Source
from ..graph import is_pure
from . import decoders, reference, tolerances
from .closeness import Sample, loses_numbers
from .inputs import Data, Feeds, floats_of, is_float
from .reference import Unverifiable
from .regions import check_regions
from .samples import DYNAMIC_SIZE, check_inputs, make_samples, seeded_inputs
from .sensitivity import is_as_sensitive

# Sizes to try for dynamic dimensions, and for a decoder's new tokens, until the model accepts one.
_DYNAMIC_SIZES = (DYNAMIC_SIZE, 224, 1)
_NEW_TOKENS = (3, 1)


@dataclass(frozen=True)
class Verdict:
    """Whether a rewritten model is right."""

    error: float  # the largest, as a share of the largest value
    by_regions: bool = False
    # If the model is wrong: how, and on what.
    problem: str | None = None
    sample: Sample | None = None


@dataclass(frozen=True)
class _Mismatch:
    """A sample on which the outputs differ."""

    sample: Sample
    outputs: dict[int, Data]  # those that differ, by their index
    verdict: Verdict  # unless a closer look explains it


@dataclass(frozen=True)
class Baseline:
    """The original's results, to which rewritten models are held."""

    source: Source
    load: Callable[[], ir.Model]  # gives the original again
    samples: list[Sample]
    names: list[str]  # of the outputs
    tolerance: float
    # A tolerance that the user set also binds the outputs of a model that magnifies roundings.
    binding: bool

    def compare(self, model: ir.Model) -> Verdict:
        """The verdict on a rewritten model. Raises `Unverifiable` if there can be none."""
        found = []
        sample = self.samples[0]
        try:
            with reference.opened(model) as run:
                for sample in self.samples:
                    found.append(self._compare_outputs(run(sample.feeds), sample))
        except TvmExtError as error:
            return Verdict(np.inf, problem=str(error), sample=sample)

        verdicts = [each for each in found if isinstance(each, Verdict)]
        mismatches = [each for each in found if isinstance(each, _Mismatch)]
        original = self.load() if mismatches else model
        for mismatch in mismatches:
            verdict = self._look_closer(original, model, mismatch)
            if verdict.problem is not None:
                return verdict
            verdicts.append(verdict)
        return Verdict(max(v.error for v in verdicts), any(v.by_regions for v in verdicts))

    def _compare_outputs(self, results: Sequence[Data], sample: Sample) -> Verdict | _Mismatch:
        differences, wrong = [], {}
        for index, result in enumerate(results):
            got, difference = sample.judge(index, result, self.tolerance)
            differences.append(difference)
            if difference.problem:
                wrong[index] = got
        error = max(each.error for each in differences)
        if not wrong:
            return Verdict(error)
        worst = max(wrong, key=lambda index: differences[index].error)
        problem = f"Output {self.names[worst]!r} {differences[worst].problem}{_describe(sample)}."
        return _Mismatch(sample, wrong, Verdict(error, problem=problem, sample=sample))

    def _look_closer(self, old: ir.Model, new: ir.Model, mismatch: _Mismatch) -> Verdict:
        sample, failure = mismatch.sample, mismatch.verdict
        if self.binding and not sample.extreme and failure.error > self.tolerance:
            return failure
        if any(loses_numbers(got, sample.outputs[n]) for n, got in mismatch.outputs.items()):
            return failure
        try:
            regions = check_regions(old, new, sample, self.tolerance)
        except Unverifiable:
            if self._is_as_sensitive(old, mismatch):
                raise
            return failure
        if regions.problem is not None:
            return replace(failure, problem=f"{failure.problem} {regions.problem}")
        # Integers cannot be nudged.
        doubtful = regions.doubtful and bool(floats_of(sample.feeds))
        if (doubtful or regions.incomplete) and not self._is_as_sensitive(old, mismatch):
            return failure
        return Verdict(regions.error, by_regions=True)

    def _is_as_sensitive(self, old: ir.Model, mismatch: _Mismatch) -> bool:
        sample = mismatch.sample
        tolerance = tolerances.for_rewrite(old.graph)
        with reference.opened(self.source) as run:
            return is_as_sensitive(run, sample.feeds, mismatch.outputs, sample.outputs, tolerance)


def _describe(sample: Sample) -> str:
    """The range of an extreme sample, to end a sentence with."""
    floats = [data for data in floats_of(sample.feeds).values() if data.size]
    if not sample.extreme or not floats:
        return ""
    low, high = min(data.min() for data in floats), max(data.max() for data in floats)
    return f", on inputs from {low:.6g} to {high:.6g}"


def run_original(
    source: Source,
    load: Callable[[], ir.Model],
    model: ir.Model,
    inputs: Feeds | None,
    tolerance: float | None,
) -> Baseline:
    """Run `source`, of which `model` is the form that `load` gives, still unchanged."""
    graph = model.graph
    if inputs is not None:
        check_inputs(graph, inputs)
    try:
        with reference.opened(source) as run:
            if inputs is None:
                samples = _seeded_samples(run, model)
            else:
                samples = [Sample(inputs, run(inputs))]
    except TvmExtError as error:
        raise Unverifiable(str(error).rstrip(".")) from error
    if not any(map(_has_numbers, samples)):
        raise Unverifiable("the original gives no finite value for these inputs; try --inputs")
    names = [str(value.name) for value in graph.outputs]
    is_random = any(node.domain == "" and not is_pure(node) for node in graph)
    return Baseline(
        source=source,
        load=load,
        samples=samples,
        names=names,
        tolerance=tolerances.for_rewrite(graph) if tolerance is None else tolerance,
        binding=tolerance is not None and not is_random,
    )


def _has_numbers(sample: Sample) -> bool:
    return any(not is_float(each) or np.isfinite(each).any() for each in sample.outputs)


def _seeded_samples(run: reference.Run, model: ir.Model) -> list[Sample]:
    errors = []
    for seeded in _ways_to_seed(model):
        first, *others = make_samples(model.graph, seeded)
        try:
            samples = [Sample(first, run(first))]
        except TvmExtError as error:
            errors.append(error)
            continue
        for feeds in others:
            with suppress(TvmExtError):  # The model need not take every value.
                samples.append(Sample(feeds, run(feeds), samples[0].outputs))
        return samples
    raise errors[0]


def _ways_to_seed(model: ir.Model) -> Iterator[Callable[[int], Feeds]]:
    """Functions from a seed to ordinary inputs, the likeliest to be accepted first."""
    graph = model.graph

    def step(tokens: int, seed: int) -> Feeds:
        seeded = seeded_inputs(model, seed, DYNAMIC_SIZE)
        return decoders.decoding_step(graph, seeded, tokens, cached=seed % 2 == 0)

    if decoders.has_cache(graph):
        yield from (partial(step, tokens) for tokens in _NEW_TOKENS)
    dynamic = any(v.shape is not None and not v.shape.is_static() for v in graph.inputs)
    for size in _DYNAMIC_SIZES if dynamic else (1,):
        yield partial(seeded_inputs, model, dynamic_size=size)
