"""`tvm-ext optimize`"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import TvmExtError
from ..system.files import refuse_overwrite
from .options import ModelPath, Shapes, parse_shapes


def optimize(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
    profile: Annotated[
        str | None, typer.Option(help="Also repair for qnn, snpe, tidl or a .toml file.")
    ] = None,
    shape: Shapes = None,
    verify: Annotated[bool, typer.Option(help="Compare both models in ONNX Runtime.")] = True,
    inputs: Annotated[
        Path | None,
        typer.Option(help="An .npz to verify with, keyed by input name.  [default: seeded values]"),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(help="As a share of the largest output.  [default: 1e-4; 2e-2 for 16 bits]"),
    ] = None,
    disable: Annotated[
        list[str] | None, typer.Option(metavar="PASS", help="Leave a pass out. Repeatable.")
    ] = None,
    freeze_inputs: Annotated[
        bool, typer.Option("--freeze-inputs", help="Treat inputs that have defaults as constants.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also list the rewrites that declined, and why.")
    ] = False,
) -> None:
    """Simplify an ONNX model, repair it for a vendor's toolchain, and verify the result."""
    from .. import onnx
    from .run import read_arrays

    feeds = None
    if inputs is not None:
        refuse_overwrite(output, [inputs])
        feeds = read_arrays(inputs)
        if not isinstance(feeds, dict):
            raise TvmExtError(f"{inputs} names no input. Use numpy.savez(path, name=array).")
    result = onnx.optimize(
        model,
        output,
        profile=profile,
        shapes=parse_shapes(shape),
        verify=verify,
        inputs=feeds,
        tolerance=tolerance,
        disable=disable or (),
        freeze_inputs=freeze_inputs,
    )
    print(result)
    if explain:
        for event in dict.fromkeys(result.report.declined):
            print(f"Declined {event.pass_name}.{event.rule} at {event.node!r}: {event.reason}")
    print(f"Wrote {output}")
