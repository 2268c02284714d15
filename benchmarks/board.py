"""Run a suite on a board, beside stock TVM, and write the same JSON and chart as on the host.

python -m benchmarks.board SUITE --target cortex-a72 --rpc board:9090
"""

import argparse
import sys
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from tvm_ext import targets
from tvm_ext.bench import results
from tvm_ext.bench.harness import Settings, benchmark
from tvm_ext.bench.peers import OURS, parse_peers
from tvm_ext.errors import TvmExtError
from tvm_ext.formats.onnx_file import Source
from tvm_ext.runtime.rpc import Board

from .__main__ import make, show
from .suites import suites

SUITES = ("main", "full", "int8", "lstm", "odd", "folder")


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.board", description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("folder", nargs="?", type=Path, help="ONNX files, for the folder suite")
    parser.add_argument("--target", required=True, help="the board's, from `tvm-ext targets`")
    parser.add_argument("--rpc", required=True, metavar="HOST:PORT", help="a server or tracker")
    parser.add_argument("--key", help="the board's key in the tracker")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="model names")
    parser.add_argument("--offline", action="store_true", help="use seeded weights")
    parser.add_argument("--threads", nargs="+", type=int, help="default: 1 and the target's cores")
    parser.add_argument("--peers", default="stock", help="stock, or none")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--round-seconds", type=float, default=1.0)
    parser.add_argument("--timeout", type=float, default=300, help="for one step on the board")
    parser.add_argument("--db", type=Path, help="tuning records")
    parser.add_argument("--output", type=Path, default=Path("results"))
    return parser.parse_args(words)


def measure(options: argparse.Namespace, name: str, source: Source, threads: int) -> results.Result:
    """Each measurement has its own session, which frees the board's memory when it ends."""
    with Board(options.rpc, options.key, options.timeout) as board:
        board.require_runs(targets.resolve(options.target))
        settings = Settings(
            [threads],
            parse_peers(options.peers),
            options.rounds,
            options.round_seconds,
            options.timeout,
            options.target,
            db=options.db,
            board=board,
        )
        try:
            progress = partial(show, f"{name}, threads: {threads}")
            [result] = benchmark(source, name, settings, progress=progress)
            return result
        except TvmExtError as failure:
            # If the board is gone for good, the next connection says so and ends the run.
            failed = {OURS: results.Timing(note=str(failure))}
            return results.Result(name, board.description, options.target, threads, "fp32", failed)


def run(options: argparse.Namespace) -> bool:
    """Says whether every model gave the right values. Results are saved as they come."""
    cases = suites(options.offline, options.folder)[options.suite].cases
    names = [name for name in cases if any(fnmatch(name, pattern) for pattern in options.only)]
    if not names:
        raise TvmExtError("No model to run. Check --only, or give a folder of .onnx files.")
    results.require_folder(options.output)
    measured: list[results.Result] = []
    paths: list[Path] = []
    try:
        for name in names:
            source = make(name, cases[name])
            for threads in options.threads or sorted({1, targets.resolve(options.target).threads}):
                measured.append(measure(options, name, source, threads))
                paths = results.write(measured, options.output, f"board-{options.suite}")
    finally:
        if paths:
            print(f"\n{measured[0].machine}\n\n{results.markdown(results.summary(measured))}\n")
            print(*results.notes(measured), f"Wrote {' and '.join(map(str, paths))}", sep="\n")
    return all(result.engines[OURS].rounds for result in measured)


if __name__ == "__main__":
    try:
        sys.exit(0 if run(parse_arguments()) else 1)
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
