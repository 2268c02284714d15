"""Arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ..errors import TvmExtError

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", show_default=False)]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME:1x3x224x224", help="Fix an input's shape. Repeatable."),
]
Target = Annotated[str, typer.Option(help="A name from `tvm-ext targets`, or a TVM target.")]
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
OnnxOutput = Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")]


def parse_shapes(texts: list[str] | None) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts or []:
        # Input names may hold colons themselves, as in TensorFlow's `input:0`.
        name, _, dims = text.rpartition(":")
        sizes = re.split(r"\s*[xX×,]\s*", dims.strip(" []()"))
        if not name or not all(size.isdecimal() and int(size) > 0 for size in sizes):
            raise TvmExtError(f"Cannot read --shape {text!r}. Write it like input:1x3x224x224.")
        shape = tuple(int(size) for size in sizes)
        if shapes.setdefault(name, shape) != shape:
            raise TvmExtError(f"--shape gives {name!r} two different shapes. Keep one.")
    return shapes
