"""`tvm-ext check`: what a vendor's tool would refuse, before running it."""

import json
from dataclasses import asdict, replace

import typer

from .. import profiles
from ..formats import onnx_file
from ..passes.repair import repair
from ..passes.simplify import SIMPLIFY
from ..profiles import memory
from ..system.files import refuse_overwrite
from .arguments import CheckArguments
from .options import parse_shapes


def main(given: CheckArguments) -> None:
    profile = profiles.load(given.profile)
    bits = profile.bits if given.bits is None else given.bits
    profile = replace(profile, soc=given.soc or profile.soc, bits=bits)
    passes = [*SIMPLIFY, *repair(profile)]
    model = onnx_file.load(given.model, parse_shapes(given.shape))
    findings = left = profiles.check(model.graph, profile)
    if given.plot is not None:
        refuse_overwrite(given.plot, model.meta["files"])
        budget = findings.budget.activation_mib if findings.budget else None
        memory.plot(findings.memory, given.plot, f"{given.model.name} on {profile.name}", budget)
    if findings.problems:
        # A repair may decline, so only trying it tells what `optimize` would leave.
        for each in passes:
            each.run(model.graph)
        left = profiles.check(model.graph, profile)
    if given.as_json:
        after = {"ok": left.ok, "problems": [asdict(problem) for problem in left.problems]}
        print(json.dumps(findings.to_json() | {"after_optimize": after}, indent=2))
    else:
        print(findings)
        if findings.problems:
            print(_outlook(left))
    if not (findings.runs if given.allow_fallback else findings.ok):
        raise typer.Exit(1)


def _outlook(left: profiles.Findings) -> str:
    command = "`tvm-ext optimize` with this profile"
    if not left.problems:
        return f"{command} repairs them all."
    limits = ", ".join(dict.fromkeys(problem.limit for problem in left.problems))
    return f"{command} would leave {len(left.problems)}: {limits}."
