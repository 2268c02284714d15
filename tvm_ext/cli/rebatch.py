"""`tvm-ext rebatch`"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ..errors import TvmExtError
from ..system.files import atomic_output, refuse_overwrite
from .options import ModelPath, Shapes, parse_shapes


def rebatch(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    batch: Annotated[
        str | None, typer.Option(metavar="N", help="A size, or a name for a symbolic batch.")
    ] = None,
    axis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:AXIS",
            help="An input's batch axis, or `none` if all samples share it. Repeatable.",
        ),
    ] = None,
    expose_states: Annotated[
        bool,
        typer.Option("--expose-states", help="Make recurrent states inputs and outputs."),
    ] = False,
    shape: Shapes = None,
    verify: Annotated[bool, typer.Option(help="Compare a batch with single runs.")] = True,
) -> None:
    """Change the batch size of an ONNX model."""
    import numpy as np

    from ..passes.rebatch import rebatch_model

    if batch is None and not expose_states:
        raise TvmExtError("Give --batch with a size or a name, or give --expose-states.")
    refuse_overwrite(output, [model])
    size = int(batch) if batch and re.fullmatch(r"-?[0-9]+", batch) else batch
    result = rebatch_model(
        model, size, parse_axes(axis), expose_states, parse_shapes(shape), verify
    )
    states = output.with_name(f"{output.stem}.states.npz")
    with ExitStack() as stack:
        if result.states:
            refuse_overwrite(states, result.model.meta["files"])
            np.savez(stack.enter_context(atomic_output(states)), **result.initial_states)  # type: ignore[arg-type]
        result.save(output)
    print(result)
    print("Verified against single runs." if verify else "Not verified.")
    print(f"Wrote {output}" + (f", and the initial states to {states}" if result.states else ""))


def parse_axes(texts: list[str] | None) -> dict[str, int | None]:
    axes: dict[str, int | None] = {}
    for text in texts or []:
        name, _, where = text.rpartition(":")
        if not name or not re.fullmatch(r"-?[0-9]+|none", where.lower()):
            raise TvmExtError(f"Cannot read --axis {text!r}. Write it like input:1 or mask:none.")
        axis = None if where.lower() == "none" else int(where)
        if axes.setdefault(name, axis) != axis:
            raise TvmExtError(f"--axis gives {name!r} two different axes. Keep one.")
    return axes
