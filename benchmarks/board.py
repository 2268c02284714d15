"""Run a suite on a board, beside stock TVM, and write the same JSON and chart as on the host.

python -m benchmarks.board SUITE --target cortex-a72 --rpc board:9090
"""

import argparse
from functools import partial
from pathlib import Path

from tvm_ext import targets
from tvm_ext.bench import output, tables
from tvm_ext.bench.harness import Settings, benchmark
from tvm_ext.bench.peers import OURS, parse_peers
from tvm_ext.bench.results import Measurement
from tvm_ext.errors import TvmExtError
from tvm_ext.formats.onnx_file import Source
from tvm_ext.runtime.rpc import Board

from .running import exit_after, failed, make, matching, show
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


def measure(options: argparse.Namespace, name: str, source: Source, threads: int) -> Measurement:
    """Time one model in a session of its own, which frees the board's memory when it ends."""
    with Board(options.rpc, options.key, options.timeout) as board:
        board.require_runs(targets.resolve(options.target))
        settings = Settings(
            threads=[threads],
            peers=parse_peers(options.peers),
            rounds=options.rounds,
            round_seconds=options.round_seconds,
            timeout=options.timeout,
            target=options.target,
            db=options.db,
            board=board,
        )
        try:
            progress = partial(show, f"{name}, threads: {threads}")
            [result] = benchmark(source, name, settings, progress=progress)
            return result
        except TvmExtError as failure:
            # If the board is gone for good, the next connection says so and ends the run.
            return failed(name, threads, settings, failure)


def run(options: argparse.Namespace) -> bool:
    """Time the suite, and save results as they come. Says whether every model was right."""
    cases = matching(suites(options.offline, options.folder)[options.suite].cases, options.only)
    output.require_folder(options.output)
    measured: list[Measurement] = []
    paths: list[Path] = []
    try:
        for name, case in cases.items():
            source = make(name, case)
            for threads in options.threads or sorted({1, targets.resolve(options.target).threads}):
                measured.append(measure(options, name, source, threads))
                paths = output.write(measured, options.output, f"board-{options.suite}")
    finally:
        if paths:
            print(f"\n{measured[0].machine}\n\n{tables.markdown(tables.summary(measured))}\n")
            print(*tables.notes(measured), f"Wrote {' and '.join(map(str, paths))}", sep="\n")
    return all(result.engines[OURS].rounds for result in measured)


if __name__ == "__main__":
    exit_after(lambda: run(parse_arguments()))
