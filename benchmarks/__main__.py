"""Run a benchmark suite and print a Markdown table: `python -m benchmarks SUITE`."""

import argparse
import sys
from collections.abc import Callable
from contextlib import nullcontext
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from tvm_ext import targets
from tvm_ext.bench import results
from tvm_ext.bench.harness import Settings, benchmark, describe_machine
from tvm_ext.bench.peers import OURS, parse_peers
from tvm_ext.errors import TvmExtError
from tvm_ext.formats.onnx_file import Source

from .busy import busy_cores
from .costs import MEASURES
from .suites import Cases, suites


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


def show(name: str, step: str) -> None:
    print(f"{name}: {step}", file=sys.stderr, flush=True)


def make(name: str, case: Callable[[], Source]) -> Source:
    show(name, "making the model")
    try:
        return case()
    except OSError as error:
        raise TvmExtError(
            f"Cannot fetch the weights of {name} ({type(error).__name__}). "
            "For seeded ones add --offline, or ARGS=--offline to `make bench`."
        ) from error


def time_all(cases: Cases, settings: Settings, output: Path, suite: str) -> bool:
    """Says whether every model compiled and gave the right values."""
    results.require_folder(output)
    measured = []
    for name, case in cases.items():
        source, progress = make(name, case), partial(show, name)
        try:
            for result in benchmark(source, name, settings, progress=progress):
                progress("\n" + results.markdown(results.detail(result)))
                measured.append(result)
        except TvmExtError as failure:
            progress(str(failure))
            threads = settings.threads[sum(result.model == name for result in measured)]
            setup = describe_machine(), settings.target, threads, settings.precision
            measured.append(results.Result(name, *setup, {OURS: results.Timing(note=str(failure))}))
    paths = results.write(measured, output, suite)
    print(f"\n{describe_machine()}\n\n{results.markdown(results.summary(measured))}\n")
    print(*results.means(measured), *results.notes(measured), sep="\n")
    print("Wrote", " and ".join(map(str, paths)))
    return all(result.is_right for result in measured)


def run(options: argparse.Namespace) -> bool:
    suite = suites(options.offline, options.folder)[options.suite]
    cases = {n: c for n, c in suite.cases.items() if any(fnmatch(n, p) for p in options.only)}
    if not cases:
        raise TvmExtError("No model to run. Check --only, or give a folder of .onnx files.")
    settings = Settings(
        options.threads or range(1, min(targets.resolve().threads, 2) + 1),
        suite.peers if options.peers is None else parse_peers(options.peers),
        options.rounds or suite.rounds,
        options.round_seconds or suite.round_seconds,
        options.timeout,
        options.target,
        options.precision,
        options.db,
    )
    if options.suite not in MEASURES:
        with busy_cores() if options.busy else nullcontext():
            return time_all(cases, settings, options.output, options.suite)
    columns, measure = MEASURES[options.suite]
    rows = [[name, *measure(make(name, case), settings)] for name, case in cases.items()]
    print(results.markdown([columns, *rows]))
    return True


def main() -> None:
    try:
        sys.exit(0 if run(parse_arguments()) else 1)
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
