"""`tvm-ext tune`"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from .boards import Batch, Precision, Rpc, RpcKey, Threads, Timeout
from .options import ModelPath, Shapes, Target, parse_shapes

_INTERRUPTED = 130


def tune(
    model: ModelPath,
    db: Annotated[Path, typer.Option(help="The folder of records to add to.")] = Path("tuning"),
    minutes: Annotated[float, typer.Option(help="How long to search.")] = 5,
    target: Target = "host",
    shape: Shapes = None,
    threads: Threads = None,
    batch: Batch = None,
    precision: Precision = "fp32",
    rpc: Rpc = None,
    key: RpcKey = None,
    timeout: Timeout = 120,
) -> None:
    """Search the kernels' options for one model and target. Run it again to go on."""
    from .. import tuning
    from ..runtime.rpc import Board

    options: dict[str, Any] = {"target": target, "shapes": parse_shapes(shape) or None}
    options |= {"threads": threads, "batch": batch, "precision": precision}
    try:
        with ExitStack() as stack:
            if rpc:
                options["load"] = stack.enter_context(Board(rpc, key, timeout)).load
            for progress in tuning.tune(model, db, minutes, **options):
                print(
                    f"{progress.seconds:5.0f} s  {progress.trials} trials  "
                    f"{progress.improved} layers improved  {progress.speedup:.3f}x",
                    flush=True,
                )
    except KeyboardInterrupt:
        print(f"Stopped. Every finished round is in {db}; the same command goes on from there.")
        raise typer.Exit(_INTERRUPTED) from None
    print(f"Use the records with --db {db}.")
