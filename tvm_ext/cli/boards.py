"""Arguments of the commands that compile a model, or reach a board."""

from pathlib import Path
from typing import Annotated

import typer

Threads = Annotated[
    int | None, typer.Option(help="Threads to compile for.  [default: the target's cores]")
]
Batch = Annotated[int | None, typer.Option(help="Rewrite the model for a batch of this size.")]
Precision = Annotated[str, typer.Option(help="fp32, or bf16 with fp32 accumulation.")]
Database = Annotated[Path | None, typer.Option(help="A folder of records from `tvm-ext tune`.")]
ShowReport = Annotated[
    bool, typer.Option("--report", help="Print what fired, what declined and what fell back.")
]
Rpc = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="A board's TVM RPC server, or with --key a tracker."),
]
RpcKey = Annotated[str | None, typer.Option("--key", help="The board's key in the tracker.")]
Timeout = Annotated[
    float, typer.Option(help="The most seconds for one step on a board or in the emulator.")
]
