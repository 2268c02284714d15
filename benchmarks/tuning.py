"""Latency against tuning time, for us and for stock MetaSchedule: `python -m benchmarks.tuning`.

It needs Relay and the `metaschedule` extra. A finished MetaSchedule search is kept and reused.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import onnx
from matplotlib.figure import Figure

from tvm_ext import targets, tuning
from tvm_ext.bench import harness, output, results, tables
from tvm_ext.bench.engines.stock import stock_library
from tvm_ext.bench.peers import OURS, STOCK, Job
from tvm_ext.bench.worker import Worker
from tvm_ext.formats import onnx_file
from tvm_ext.system.files import atomic_output
from tvm_ext.verification import reference, tolerances
from tvm_ext.verification.samples import seeded_inputs

from . import metaschedule, models

THEIRS = "MetaSchedule"
_SHARES_OF_THE_TIME = (1 / 6, 1 / 3, 1 / 2, 2 / 3, 1)


class Point(NamedTuple):
    """A build's place on the chart."""

    series: str
    minutes: float
    trials: int


Builds = dict[Point, tuple[str, Job]]  # the engine and its job
Timings = dict[Point, results.Timing]


def our_builds(path: Path, threads: int, minutes: float) -> Builds:
    builds = {Point(OURS, 0, 0): (OURS, Job(path, threads))}
    db = path.with_name("records")
    due = [share * minutes * 60 for share in _SHARES_OF_THE_TIME]

    def keep(progress: tuning.Progress) -> None:
        copy = shutil.copytree(db, db.with_name(f"records-{progress.trials}"), dirs_exist_ok=True)
        point = Point(OURS, progress.seconds / 60, progress.trials)
        builds[point] = OURS, Job(path, threads, db=copy)

    for progress in tuning.tune(path, db, minutes, threads=threads):
        if progress.seconds >= due[0]:
            due = [each for each in due if each > progress.seconds] or [float("inf")]
            keep(progress)
    keep(progress)
    return builds


def their_builds(path: Path, threads: int, minutes: float, folder: Path) -> Builds:
    source = onnx.load(path)
    cpu = targets.resolve("host", threads)
    metaschedule.search(source, cpu, folder, minutes)
    builds = {Point(THEIRS, 0, 0): (STOCK, Job(path, threads))}
    for seconds, trials in metaschedule.moments(folder, minutes, _SHARES_OF_THE_TIME):
        alias = path.with_stem(f"after-{trials}")
        alias.symlink_to(path)
        metaschedule.build(source, cpu, folder, trials, stock_library(alias))
        builds[Point(THEIRS, seconds / 60, trials)] = STOCK, Job(alias, threads)
    return builds


def time_together(path: Path, builds: Builds) -> Timings:
    feeds = seeded_inputs(onnx_file.load(path))
    expected = reference.run(path, feeds)
    settings = harness.Settings()
    timings = {str(point): results.Timing() for point in builds}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(settings.timeout))) for name in timings}
        for point, (engine, job) in builds.items():
            built = workers[str(point)].build(engine, job, feeds)
            harness.check(built, expected, tolerances.FLOAT32, timings[str(point)])
        harness.alternate(workers, timings, settings, lambda _: None)
    return {point: timings[str(point)] for point in builds}


def draw(measured: dict[str, Timings], title: str, path: Path) -> None:
    figure = Figure((4.6 * len(measured), 3.8), layout="constrained")
    [panels] = figure.subplots(1, len(measured), squeeze=False)
    for axes, (name, timings) in zip(panels, measured.items()):
        for series in dict.fromkeys(point.series for point in timings):
            curve = [
                (point.minutes, timing.seconds * 1e3)
                for point, timing in timings.items()
                if point.series == series and timing.seconds
            ]
            if series in results.RIVALS and curve:
                style = "--" if series == results.RIVALS[0] else ":"
                axes.axhline(curve[0][1], color="grey", linestyle=style, label=series)
            else:
                axes.plot(*zip(*curve), marker="o", markersize=4, label=series)
        axes.set(title=name, xlabel="Minutes of tuning", ylabel="Milliseconds", ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.suptitle(title, parse_math=False)
    figure.savefig(path)


def report(measured: dict[str, Timings], threads: int, folder: Path) -> None:
    rows = [(name, *pair) for name, timings in measured.items() for pair in timings.items()]
    table = [["Model", "Engine", "Minutes", "Trials", "ms", "Error", "Note"]]
    for name, (series, minutes, trials), timing in rows:
        figures = f"{(timing.seconds or 0) * 1e3:#.3g}", f"{timing.error or 0:.0e}"
        table.append([name, series, f"{minutes:.1f}", str(trials), *figures, timing.note])
    print(tables.markdown(table))
    points = [{"model": name, **point._asdict(), **asdict(timing)} for name, point, timing in rows]
    with atomic_output(folder / "tuning.json") as draft:
        draft.write_text(json.dumps({"version": 1, "threads": threads, "points": points}, indent=1))
    with atomic_output(folder / "tuning.png") as draft:
        draw(measured, f"{harness.describe_machine()}; threads: {threads}", draft)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    names = ["mobilenetv3_small", "resnet18"]
    parser.add_argument("--only", nargs="+", default=names, choices=models.NAMES, metavar="MODEL")
    parser.add_argument("--minutes", type=float, default=30, help="for MetaSchedule, a model")
    parser.add_argument("--our-minutes", type=float, default=5)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--offline", action="store_true", help="use seeded weights")
    parser.add_argument("--output", type=Path, default=Path("results"))
    options = parser.parse_args()
    output.require_folder(options.output)
    measured = {}
    threads = options.threads
    for name in options.only:
        print(f"{name}: tuning", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
            path = Path(folder) / "model.onnx"
            onnx.save(models.build(name, options.offline), path)
            search = options.output / "tuning" / name / f"metaschedule-{threads}"
            builds = our_builds(path, threads, options.our_minutes)
            builds |= their_builds(path, threads, options.minutes, search)
            builds |= {Point(peer, 0, 0): (peer, Job(path, threads)) for peer in results.RIVALS}
            measured[name] = time_together(path, builds)
    report(measured, threads, options.output)


if __name__ == "__main__":
    main()
