"""`tvm-ext tune`"""

import signal
from contextlib import nullcontext
from typing import cast

import typer

from ..kernels.selection import Precision
from ..runtime.rpc import Board
from ..tuning import tune
from .arguments import TuneArguments
from .options import parse_shapes

_INTERRUPTED = 128 + signal.SIGINT


def main(given: TuneArguments) -> None:
    shapes = parse_shapes(given.shape) or None
    db = given.db
    try:
        with Board(given.rpc, given.key, given.timeout) if given.rpc else nullcontext() as board:
            rounds = tune(
                given.model,
                db,
                given.minutes,
                load=board.load if board else lambda model: model,
                target=given.target,
                shapes=shapes,
                threads=given.threads,
                batch=given.batch,
                precision=cast(Precision, given.precision),  # Selection refuses any other.
            )
            for progress in rounds:
                print(
                    f"{progress.seconds:5.0f} s  {progress.trials} trials  "
                    f"{progress.improved} layers improved  {progress.speedup:.3f}x",
                    flush=True,
                )
    except KeyboardInterrupt:
        print(f"Stopped. Every finished round is in {db}; the same command goes on from there.")
        raise typer.Exit(_INTERRUPTED) from None
    print(f"Use the records with --db {db}.")
