"""`tvm-ext check`: what a vendor's tool would refuse, before running it."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import ModelPath, Shapes, parse_shapes

if TYPE_CHECKING:
    from ..profiles import Findings


def check(
    model: ModelPath,
    profile: Annotated[str, typer.Option(help="snpe, qnn, tidl, or a TOML file.")],
    shape: Shapes = None,
    soc: Annotated[str | None, typer.Option(help="The SoC whose budgets apply.")] = None,
    bits: Annotated[int | None, typer.Option(help="Bits of a float on the device.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    plot: Annotated[Path | None, typer.Option(help="Draw memory over the layers.")] = None,
    allow_fallback: Annotated[
        bool, typer.Option("--allow-fallback", help="Pass if layers only fall back to the CPU.")
    ] = False,
) -> None:
    """List what a vendor's tool would refuse. Exits with 1 if there is any, and 2 on bad input."""
    from .. import profiles
    from ..formats import onnx_file
    from ..passes.repair import repair
    from ..passes.simplify import SIMPLIFY
    from ..profiles import memory
    from ..system.files import refuse_overwrite

    chosen = profiles.load(profile)
    chosen = replace(chosen, soc=soc or chosen.soc, bits=chosen.bits if bits is None else bits)
    passes = [*SIMPLIFY, *repair(chosen)]
    loaded = onnx_file.load(model, parse_shapes(shape))
    findings = left = profiles.check(loaded.graph, chosen)
    if plot is not None:
        refuse_overwrite(plot, loaded.meta["files"])
        budget = findings.budget.activation_mib if findings.budget else None
        memory.plot(findings.memory, plot, f"{model.name} on {chosen.name}", budget)
    if findings.problems:
        # A repair may decline, so only trying it tells what `optimize` would leave.
        for each in passes:
            each.run(loaded.graph)
        left = profiles.check(loaded.graph, chosen)
    if as_json:
        after = {"ok": left.ok, "problems": [asdict(problem) for problem in left.problems]}
        print(json.dumps(findings.to_json() | {"after_optimize": after}, indent=2))
    else:
        print(findings)
        if findings.problems:
            print(_outlook(left))
    if not (findings.runs if allow_fallback else findings.ok):
        raise typer.Exit(1)


def _outlook(left: "Findings") -> str:
    command = "`tvm-ext optimize` with this profile"
    if not left.problems:
        return f"{command} repairs them all."
    limits = ", ".join(dict.fromkeys(problem.limit for problem in left.problems))
    return f"{command} would leave {len(left.problems)}: {limits}."
