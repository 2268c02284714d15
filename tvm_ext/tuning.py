"""Searches the kernels' own options for a model, by timing them inside it.

One build tries a new option at many layers at once, with a clock between the kernels. So a trial
costs a fraction of a compile, and sees the caches as the model leaves them.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .codegen.clocks import Timed
from .compiler.driver import kernel_graph
from .compiler.onnx_source import load_onnx
from .compiler.options import CompileOptions
from .errors import TvmExtError
from .formats.onnx_file import Source
from .formats.onnx_types import Shapes
from .kernels.base import Choice
from .kernels.records import FUSED, SEPARATE, Key, Records, read_records, update_records
from .kernels.selection import Precision
from .profiles import ProfileLike
from .runtime.base import Model
from .system.files import PathLike
from .targets import TargetLike
from .verification import reference, tolerances
from .verification.error import largest_error
from .verification.samples import seeded_inputs

__all__ = ["Progress", "tune"]

_LEAST_GAIN = 0.02  # less is noise
_SECONDS_PER_COMPARISON = 0.6
_TURNS = 4
# Each layer gets this many trials for every percent of the model's time, before any gets more.
_TRIALS_PER_PERCENT = 4

_WHOLE_MODEL = Key.of("model")  # among the keys of the layers

_Choices = dict[Key, Choice]
_Seconds = dict[Key, float]


@dataclass(frozen=True)
class Progress:
    """How far a search has come."""

    seconds: float
    trials: int  # in this run
    improved: int  # layers whose record beats the default
    speedup: float  # over the model as this run found it


def tune(
    source: Source,
    db: PathLike,
    minutes: float = 5,
    load: Callable[[Model], Model] = lambda model: model,
    *,
    target: TargetLike = "host",
    threads: int | None = None,
    shapes: Shapes | None = None,
    batch: int | None = None,
    profile: ProfileLike | None = None,
    precision: Precision = "fp32",
) -> Iterator[Progress]:
    """Tune an ONNX model, and yield the progress after each round, whose records are then saved.

    `load` puts a model where it is to be timed, such as `Board.load`. The rest are as in `compile`.
    """
    if not minutes > 0:
        raise TvmExtError(f"The time to tune must be above 0 minutes, not {minutes}.")
    start = time.monotonic()
    options = CompileOptions(
        target=target,
        threads=threads,
        shapes=shapes,
        batch=batch,
        profile=profile,
        precision=precision,
    )
    search = _Search(source, db, load, options)
    update_records(db, options.cpu, {})
    while True:
        elapsed = time.monotonic() - start
        yield Progress(elapsed, search.trials, search.improved, search.speedup)
        if (elapsed >= minutes * 60 and search.trials) or not search.step():
            return


class _Build:
    """The model with one set of choices, and a clock between its kernels."""

    def __init__(self, source: Source, options: CompileOptions, records: Records) -> None:
        graph = kernel_graph(source, replace(options, db=records))
        self.records, self.timed = records, Timed(graph, options.cpu)
        self.options: dict[Key, list[Choice]] = {}
        self.fusions: set[Key] = set()
        keys: dict[str | None, list[Key]] = defaultdict(list)
        for node in graph:
            keys[node.name] += node.meta.get("fusions", ())
            self.fusions.update(keys[node.name])
            if site := node.meta.get("site"):
                keys[node.name].append(site.key)
                self.options.setdefault(site.key, [option.choice for option in site.options])
        self.options |= {key: [FUSED, SEPARATE] for key in self.fusions}
        # The choices that each step's time counts for.
        self.keys = [[_WHOLE_MODEL, *keys[step.label]] for step in self.timed.steps[1:]]

    def by_layer(self, runs: list[np.ndarray]) -> _Seconds:
        seconds: _Seconds = defaultdict(float)
        # The lower quartile: other load on the machine only ever adds time.
        for keys, each in zip(self.keys, np.quantile(runs, 0.25, axis=0)[1:]):
            for key in keys:
                seconds[key] += each
        return seconds


class _Search:
    """The best build so far, and the records of all that was tried."""

    def __init__(
        self, source: Source, db: PathLike, load: Callable[[Model], Model], options: CompileOptions
    ) -> None:
        self.source, self.db, self.load, self.options = source, db, load, options
        self.records = read_records(db, options.cpu)
        self.first = self.best = self.build(self.records)
        model = load_onnx(source, options)
        self.feeds = seeded_inputs(model, 0)
        # Candidates answer to the reference, with as much room as the default build needs.
        self.expected = reference.run(model, self.feeds)
        least = tolerances.FLOAT32
        if options.precision == "bf16":
            least = tolerances.for_build(model, options.precision, self.feeds)
        self.tolerance = max(least, tolerances.TUNING_MARGIN * self.error(self.best))
        if self.tolerance >= 1:
            raise TvmExtError(
                "The untuned build is too far from ONNX Runtime to check candidates by. "
                "`tvm-ext run --compare` names the first layer that differs."
            )
        self.seconds = self.compare(self.best)[0]
        self.speedup, self.trials = 1.0, 0

    @property
    def improved(self) -> int:
        return sum(self.records.find(key).choice is not None for key in self.best.options)

    def build(self, records: Records) -> _Build:
        built = _Build(self.source, self.options, records)
        built.timed.model = self.load(built.timed.model)
        return built

    def choosing(self, choices: Mapping[Key, Choice]) -> Records:
        """The records so far, with these choices in them."""
        changed = {key: self.records.find(key)._replace(choice=c) for key, c in choices.items()}
        return self.records.updated(changed)

    def error(self, built: _Build) -> float:
        return largest_error(built.timed.run(self.feeds)[0], self.expected)

    def compare(self, *builds: _Build) -> list[_Seconds]:
        """Seconds by layer, from alternating turns."""
        runs: list[list[np.ndarray]] = [[] for _ in builds]
        for _ in range(_TURNS):
            for built, times in zip(builds, runs):
                built.timed.run(self.feeds)
                end = time.monotonic() + _SECONDS_PER_COMPARISON / _TURNS / len(builds)
                times.append(built.timed.run(self.feeds)[1])
                while time.monotonic() < end:
                    times.append(built.timed.run(self.feeds)[1])
        return [built.by_layer(times) for built, times in zip(builds, runs)]

    def candidates(self) -> _Choices:
        """An untried option for each layer that has not had its share of trials."""
        picks: _Choices = {}
        rounds: dict[Key, int] = {}  # how many times its share of trials each layer has had
        for key, options in self.best.options.items():
            choice, tried = self.records.find(key)
            current = choice or options[0]
            fresh = [each for each in options if each != current and each not in tried]
            if fresh:
                # In turn: the cost model's favourite, and its favourite among the nearest.
                picks[key] = _nearest(fresh, current) if len(tried) % 2 else fresh[0]
                percent = 100 * self.seconds[key] / self.seconds[_WHOLE_MODEL]
                rounds[key] = int(len(tried) / max(_TRIALS_PER_PERCENT * percent, 1))
        # Fusions get a round of their own, as they change which layers there are.
        due = (picks.keys() & self.best.fusions) or picks.keys()
        earliest = min((rounds[key] for key in due), default=0)
        return {key: picks[key] for key in due if rounds[key] <= earliest + 1}

    def faster(self, trial: _Choices) -> tuple[_Choices, _Build, _Seconds]:
        """The part of `trial` that beats the best build, its build, and its times."""
        built = self.build(self.choosing(trial))
        if self.error(built) > self.tolerance:
            return {}, built, {}
        self.seconds, new = self.compare(self.best, built)
        won = {k: v for k, v in trial.items() if new[k] < self.seconds[k] * (1 - _LEAST_GAIN)}
        return won, built, new

    def step(self) -> bool:
        """Run one round and save it. Says whether there was anything left to try."""
        trial = self.candidates()
        if not trial:
            return False
        winners, _, _ = self.faster(trial)
        # A winner stays only once it has won again, with no loser beside it, and the model gains.
        while winners:
            again, built, seconds = self.faster(winners)
            if again == winners:
                if seconds[_WHOLE_MODEL] < self.seconds[_WHOLE_MODEL]:
                    self.adopt(built)
                break
            winners = again
        changed = {}
        for key, choice in trial.items():
            record = self.records.find(key)
            changed[key] = record._replace(tried=(*record.tried, choice))
        self.records = self.records.updated(changed)
        self.trials += len(trial)
        update_records(self.db, self.options.cpu, changed)
        return True

    def adopt(self, built: _Build) -> None:
        self.best, self.records = built, built.records
        # Measured afresh: the gains that picked the winners have their luck in them.
        before, self.seconds = self.compare(self.first, built)
        self.speedup = before[_WHOLE_MODEL] / self.seconds[_WHOLE_MODEL]


def _nearest(options: list[Choice], current: Choice) -> Choice:
    """The first of the options that differ from the current one in the fewest settings."""
    return min(options, key=lambda each: sum(v != current.get(k) for k, v in each.items()))
