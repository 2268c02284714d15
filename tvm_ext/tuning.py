"""Searches the kernels' own options for a model, by timing them inside it.

One build tries a new option at many layers at once, with a clock between the kernels. So a trial
costs a fraction of a compile, and sees the caches as the model leaves them.
"""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .codegen.clocks import Timed
from .compiler import driver as compiler
from .errors import TvmExtError
from .formats import onnx_file
from .kernels.records import Records, read_records, update_records, write_records
from .kernels.selection.lowering import FUSED, SEPARATE
from .passes.rebatch import rebatch_model
from .runtime.base import Model
from .system.files import PathLike
from .targets import Cpu, resolve
from .verification import reference
from .verification.compare import default_tolerance, errors_of

_LEAST_GAIN = 0.02  # less is noise
_LEAST_TOLERANCE = 1e-4
_SECONDS_PER_COMPARISON = 0.6
_TURNS = 4
# Each layer gets this many trials for every percent of the model's time, before any gets more.
_TRIALS_PER_PERCENT = 4

_WHOLE_MODEL = ""  # among the keys of the layers

Choices = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Progress:
    seconds: float
    trials: int  # in this run
    improved: int  # layers whose record beats the default
    speedup: float  # over the model as this run found it


class _Build:
    def __init__(self, prepare: Callable[..., Any], cpu: Cpu, choices: Choices) -> None:
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            write_records(folder, cpu, {key: {"choice": each} for key, each in choices.items()})
            graph, _, _ = prepare(db=folder)
        self.choices, self.timed = choices, Timed(graph, cpu)
        self.options: dict[str, list[dict[str, Any]]] = {}
        self.fusions: set[str] = set()
        keys: dict[str | None, list[str]] = defaultdict(list)
        for node in graph:
            self.fusions.update(fusions := node.meta.get("fusions", ()))
            keys[node.name] += fusions
            if site := node.meta.get("site"):
                keys[node.name].append(site.key)
                self.options.setdefault(site.key, [option.choice for option in site.options])
        self.options |= {key: [FUSED, SEPARATE] for key in self.fusions}
        # The choices that each step's time counts for.
        self.keys = [[_WHOLE_MODEL, *keys[step.label]] for step in self.timed.steps[1:]]

    def by_layer(self, runs: list[np.ndarray]) -> dict[str, float]:
        seconds: dict[str, float] = defaultdict(float)
        # The lower quartile: other load on the machine only ever adds time.
        for keys, each in zip(self.keys, np.quantile(runs, 0.25, axis=0)[1:]):
            for key in keys:
                seconds[key] += each
        return seconds


class _Search:
    def __init__(
        self, source: Any, db: PathLike, load: Callable[[Model], Model], options: Mapping[str, Any]
    ) -> None:
        self.db, self.load = db, load
        self.cpu = resolve(options.get("target", "host"), options.get("threads"))
        self.prepare = lambda db: compiler.prepare(source, db=db, **options)
        self.records: Records = read_records(db, self.cpu)
        self.first = self.best = self.build(self.choices)
        batch, shapes = options.get("batch"), options.get("shapes")
        if batch is None:
            model = onnx_file.load(source, shapes)
        else:
            model = rebatch_model(source, batch, shapes=shapes).model
        self.feeds = reference.seeded_inputs(model, 0)
        # Candidates answer to the reference, with as much room as the default build needs.
        self.expected = reference.run(model, self.feeds)
        rounds = options.get("precision") == "bf16"
        least = default_tolerance(model, "bf16", self.feeds) if rounds else _LEAST_TOLERANCE
        self.tolerance = max(least, 2 * self.error(self.best))
        if self.tolerance >= 1:
            raise TvmExtError(
                "The untuned build is too far from ONNX Runtime to check candidates by. "
                "`tvm-ext run --compare` names the first layer that differs."
            )
        self.seconds = self.compare(self.best)[0]
        self.speedup, self.trials = 1.0, 0

    @property
    def choices(self) -> Choices:
        return {key: each["choice"] for key, each in self.records.items() if each.get("choice")}

    def build(self, choices: Choices) -> _Build:
        built = _Build(self.prepare, self.cpu, choices)
        built.timed.model = self.load(built.timed.model)
        return built

    def error(self, built: _Build) -> float:
        return max(errors_of(built.timed.run(self.feeds)[0], self.expected), default=0.0)

    def compare(self, *builds: _Build) -> list[dict[str, float]]:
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

    def candidates(self) -> Choices:
        """An untried option for each layer that has not had its share of trials."""
        total, due = self.seconds[_WHOLE_MODEL], {}
        for key, options in self.best.options.items():
            record = self.records.get(key, {})
            current, tried = record.get("choice") or options[0], record.get("tried", [])
            fresh = [each for each in options if each != current and each not in tried]
            if fresh:
                # In turn: the cost model's favourite, and its favourite among the nearest.
                distances = [sum(v != current.get(k) for k, v in each.items()) for each in fresh]
                pick = fresh[distances.index(min(distances)) if len(tried) % 2 else 0]
                allowance = _TRIALS_PER_PERCENT * 100 * self.seconds[key] / total
                due[key] = int(len(tried) / max(allowance, 1)), pick
        # Fusions get a round of their own, as they change which layers there are.
        due = {key: due[key] for key in due.keys() & self.best.fusions} or due
        earliest = min((turn for turn, _ in due.values()), default=0)
        return {key: pick for key, (turn, pick) in due.items() if turn <= earliest + 1}

    def faster(self, trial: Choices) -> tuple[Choices, _Build, dict[str, float]]:
        """The part of `trial` that beats the best build, its build, and its times."""
        built = self.build(self.choices | trial)
        if self.error(built) > self.tolerance:
            return {}, built, {}
        self.seconds, new = self.compare(self.best, built)
        won = {k: v for k, v in trial.items() if new[k] < self.seconds[k] * (1 - _LEAST_GAIN)}
        return won, built, new

    def step(self) -> bool:
        trial = self.candidates()
        if not trial:
            return False
        winners = self.faster(trial)[0]
        # A winner stays only once it has won again, with no loser beside it, and the model gains.
        while winners:
            again, built, seconds = self.faster(winners)
            if again == winners:
                if seconds[_WHOLE_MODEL] < self.seconds[_WHOLE_MODEL]:
                    for key, choice in winners.items():
                        self.records.setdefault(key, {})["choice"] = choice
                    # Measured afresh: the gains that picked the winners have their luck in them.
                    self.best, (before, self.seconds) = built, self.compare(self.first, built)
                    self.speedup = before[_WHOLE_MODEL] / self.seconds[_WHOLE_MODEL]
                break
            winners = again
        for key, choice in trial.items():
            self.records.setdefault(key, {}).setdefault("tried", []).append(choice)
        self.trials += len(trial)
        update_records(self.db, self.cpu, {key: self.records[key] for key in trial})
        return True


def tune(
    source: Any,
    db: PathLike,
    minutes: float = 5,
    load: Callable[[Model], Model] = lambda model: model,
    **options: Any,
) -> Iterator[Progress]:
    """Tune an ONNX model, and yield the progress after each round, whose records are then saved.

    `load` puts a model where it is to be timed, such as `Board.load`. `options` are `compile`'s.
    """
    if not minutes > 0:
        raise TvmExtError(f"The time to tune must be above 0 minutes, not {minutes}.")
    start = time.monotonic()
    search = _Search(source, db, load, options)
    update_records(db, search.cpu, {})
    while True:
        elapsed = time.monotonic() - start
        improved = len(search.choices.keys() & search.best.options.keys())
        yield Progress(elapsed, search.trials, improved, search.speedup)
        if (elapsed >= minutes * 60 and search.trials) or not search.step():
            return
