"""Run a benchmark suite and print a Markdown table: `python -m benchmarks SUITE`."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from tvm_ext import targets
from tvm_ext.bench import output, tables
from tvm_ext.bench.harness import Settings, benchmark, describe_machine
from tvm_ext.bench.peers import parse_peers
from tvm_ext.errors import TvmExtError

from .busy import busy_cores
from .costs import MEASURES
from .running import exit_after, failed, make, matching, show
from .suites import Suite, suites


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=suites(offline=True, folder=None))
    parser.add_argument("folder", nargs="?", type=Path, help="ONNX files, for folder and rebatch")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="model names")
    parser.add_argument("--offline", action="store_true", help="use seeded weights")
    parser.add_argument("--threads", nargs="+", type=int, help="default: 1 and 2")
    parser.add_argument("--peers", help="comma-separated, or none")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--round-seconds", type=float)
    parser.add_argument("--timeout", type=float, default=300, help="for one build or round")
    parser.add_argument("--target", default="host")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--db", type=Path, help="tuning records")
    parser.add_argument("--busy", action="store_true", help="pin a busy process to each core")
    parser.add_argument("--output", type=Path, default=Path("results"))
    return parser.parse_args()


def time_all(suite: Suite, settings: Settings, folder: Path, title: str) -> bool:
    """Time and report every case. Says whether each compiled and gave the right values."""
    output.require_folder(folder)
    measured = []
    for name, case in suite.cases.items():
        source = make(name, case)
        feeds = suite.feeds[name]() if name in suite.feeds else None
        try:
            for result in benchmark(source, name, settings, None, feeds, partial(show, name)):
                show(name, "\n" + tables.markdown(tables.detail(result)))
                measured.append(result)
        except TvmExtError as failure:
            show(name, str(failure))
            finished = sum(result.model == name for result in measured)
            measured.append(failed(name, settings.threads[finished], settings, failure))
    paths = output.write(measured, folder, title)
    print(f"\n{describe_machine()}\n\n{tables.markdown(tables.summary(measured))}\n")
    print(*tables.means(measured), *tables.notes(measured), sep="\n")
    print("Wrote", " and ".join(map(str, paths)))
    return all(result.is_right for result in measured)


def run(options: argparse.Namespace) -> bool:
    suite = suites(options.offline, options.folder)[options.suite]
    cases = matching(suite.cases, options.only)
    settings = Settings(
        threads=options.threads or range(1, min(targets.resolve().threads, 2) + 1),
        peers=suite.peers if options.peers is None else parse_peers(options.peers),
        rounds=options.rounds or suite.rounds,
        round_seconds=options.round_seconds or suite.round_seconds,
        timeout=options.timeout,
        target=options.target,
        precision=options.precision,
        db=options.db,
    )
    if options.suite not in MEASURES:
        with busy_cores() if options.busy else nullcontext():
            return time_all(replace(suite, cases=cases), settings, options.output, options.suite)
    columns, measure = MEASURES[options.suite]
    rows = [[name, *measure(make(name, case), settings)] for name, case in cases.items()]
    print(tables.markdown([columns, *rows]))
    return True


if __name__ == "__main__":
    exit_after(lambda: run(parse_arguments()))
