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
