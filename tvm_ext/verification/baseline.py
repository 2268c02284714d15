"""What the original model computes, and the verdict on a rewritten one.

1. If the outputs agree on a sample, it passes.
2. If not, the model may only magnify roundings, or be random. So each rewritten region is checked
   on the original's own intermediate values, and one that differs there is wrong.
3. A region may agree in all but its smallest values. The sample then passes only if the original
   moves as far when its inputs are nudged.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError
from ..formats.onnx_file import Source
from ..graph import GraphPass, is_pure
from ..report import Event, Stopped, stop_after
from . import decoders, reference
from .closeness import default_tolerance, is_float, loses_numbers
from .reference import Feeds
from .regions import Unverifiable, check_regions
from .samples import Case, check_inputs, make_samples
from .sensitivity import is_as_sensitive

# Sizes to try for dynamic dimensions, and for a decoder's new tokens, until the model accepts one.
_DYNAMIC_SIZES = (32, 224, 1)
_NEW_TOKENS = (3, 1)


@dataclass(frozen=True)
class Verdict:
    error: float  # the largest, as a share of the largest value
    by_regions: bool = False
    # If the model is wrong: how, and on what.
    problem: str | None = None
    case: Case | None = None


@dataclass(frozen=True)
class Baseline:
    source: Source
    load: Callable[[], ir.Model]  # gives the original again
    cases: list[Case]
    names: list[str]
    tolerance: float
    # A tolerance that the user set also binds the outputs of a model that magnifies roundings.
    binding: bool

    def compare(self, model: ir.Model) -> Verdict:
        verdicts, differing = [], []
        case = self.cases[0]
        try:
            with reference.opened(model) as run:
                for case in self.cases:
                    verdict, wrong = self._compare_outputs(run(case.feeds), case)
                    if wrong:
                        differing.append((case, verdict, wrong))
                    else:
                        verdicts.append(verdict)
        except TvmExtError as error:
            return Verdict(np.inf, problem=str(error), case=case)

        original = self.load() if differing else model
        for case, verdict, wrong in differing:
            verdicts.append(self._look_closer(original, model, case, verdict, wrong))
            if verdicts[-1].problem is not None:
                return verdicts[-1]
        return Verdict(max(v.error for v in verdicts), any(v.by_regions for v in verdicts))

    def _compare_outputs(self, results: list[Any], case: Case) -> tuple[Verdict, dict[int, Any]]:
        """The verdict, and the outputs that differ, by their index."""
        outputs, found = zip(*(case.judge(*each, self.tolerance) for each in enumerate(results)))
        error = max(each.error for each in found)
        wrong = {index: outputs[index] for index, each in enumerate(found) if each.problem}
        if not wrong:
            return Verdict(error), wrong
        worst = max(wrong, key=lambda index: found[index].error)
        problem = f"Output {self.names[worst]!r} {found[worst].problem}{_describe(case)}."
        return Verdict(error, problem=problem, case=case), wrong

    def _look_closer(
        self, old: ir.Model, new: ir.Model, case: Case, failure: Verdict, wrong: dict[int, Any]
    ) -> Verdict:
        if self.binding and not case.extreme and failure.error > self.tolerance:
            return failure
        if any(loses_numbers(got, case.outputs[index]) for index, got in wrong.items()):
            return failure
        try:
            regions = check_regions(old, new, case.feeds, self.tolerance, case.drift)
        except Unverifiable:
            if self._is_as_sensitive(old, case, wrong):
                raise
            return failure
        if regions.problem is not None:
            return replace(failure, problem=f"{failure.problem} {regions.problem}")
        # Integers cannot be nudged.
        doubtful = regions.doubtful and any(map(is_float, case.feeds.values()))
        if (doubtful or regions.incomplete) and not self._is_as_sensitive(old, case, wrong):
            return failure
        return Verdict(regions.error, by_regions=True)

    def _is_as_sensitive(self, old: ir.Model, case: Case, wrong: dict[int, Any]) -> bool:
        with reference.opened(self.source) as run:
            tolerance = default_tolerance(old.graph)
            return is_as_sensitive(run, case.feeds, wrong, case.outputs, tolerance)


def _describe(case: Case) -> str:
    floats = [data for data in case.feeds.values() if is_float(data) and data.size]
    if not case.extreme or not floats:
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
            cases = _seeded_cases(run, model) if inputs is None else [Case(inputs, run(inputs))]
    except TvmExtError as error:
        raise Unverifiable(str(error).rstrip(".")) from error
    if not any(map(_has_numbers, cases)):
        raise Unverifiable("the original gives no finite value for these inputs; try --inputs")
    names = [str(value.name) for value in graph.outputs]
    if tolerance is None:
        return Baseline(source, load, cases, names, default_tolerance(graph), binding=False)
    is_random = any(node.domain == "" and not is_pure(node) for node in graph)
    return Baseline(source, load, cases, names, tolerance, binding=not is_random)


def _has_numbers(case: Case) -> bool:
    return any(not is_float(each) or np.isfinite(each).any() for each in case.outputs)


def _seeded_cases(run: reference.Run, model: ir.Model) -> list[Case]:
    errors = []
    for seeded in _ways_to_seed(model):
        first, *others = make_samples(model.graph, seeded)
        try:
            cases = [Case(first, run(first))]
        except TvmExtError as error:
            errors.append(error)
            continue
        for feeds in others:
            with suppress(TvmExtError):  # The model need not take every value.
                cases.append(Case(feeds, run(feeds), cases[0].outputs))
        return cases
    raise errors[0]


def _ways_to_seed(model: ir.Model) -> Iterator[Callable[[int], Feeds]]:
    graph = model.graph

    def step(tokens: int, seed: int) -> Feeds:
        seeded = reference.seeded_inputs(model, seed, _DYNAMIC_SIZES[0])
        return decoders.decoding_step(graph, seeded, tokens, cached=seed % 2 == 0)

    if decoders.has_cache(graph):
        yield from (partial(step, tokens) for tokens in _NEW_TOKENS)
    dynamic = any(v.shape is not None and not v.shape.is_static() for v in graph.inputs)
    for size in _DYNAMIC_SIZES if dynamic else (1,):
        yield partial(reference.seeded_inputs, model, dynamic_size=size)


def blame(
    passes: Sequence[GraphPass], fired: list[Event], right: Baseline, failure: Verdict
) -> str:
    """Replay ever fewer of the rewrites on a fresh model, to find the first that breaks it."""
    assert failure.case is not None
    right = replace(right, cases=[failure.case])

    def breaks(count: int) -> bool:
        model = right.load()
        with suppress(Stopped), stop_after(count):
            for each in passes if count else ():
                each.run(model.graph)
        try:
            return right.compare(model).problem is not None
        except Unverifiable:
            return False

    count = bisect_left(range(len(fired) + 1), True, key=breaks)
    if count == 0:
        return "It differs before any rewrite, so reading or writing it is at fault."
    if count > len(fired):
        return "The pass at fault records no rewrites."
    event = fired[count - 1]
    return (
        f"The rewrite at fault is {event.pass_name}.{event.rule} at node {event.node!r}; "
        f"leave it out with --disable {event.pass_name}."
    )
