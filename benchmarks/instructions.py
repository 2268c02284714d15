"""Executed instructions under QEMU, ours beside stock Relay's. Counts are not latency.

    python -m benchmarks.instructions [MODEL@TARGET ...] [--offline] [--json FILE]

It needs the `relay` and `boards` extras, and qemu-user. On Hexagon, QEMU counts packets, each of
up to four instructions that issue together.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

from tvm_ext.compiler.driver import compile
from tvm_ext.errors import TvmExtError, suggest
from tvm_ext.runtime.base import Model
from tvm_ext.runtime.emulator import emulate, qemu_command
from tvm_ext.runtime.rpc.client import gist
from tvm_ext.system.files import atomic_output
from tvm_ext.system.installed import HAS_RELAY
from tvm_ext.targets import Cpu, resolve
from tvm_ext.verification import reference
from tvm_ext.verification.error import largest_error
from tvm_ext.verification.samples import seeded_inputs

from . import models
from .stock_program import stock_program

CASES = (
    "mobilenetv3_small@cortex-a53",
    "resnet18@cortex-a53",
    "mobilenetv3_small_int8@hexagon-v66",
    "resnet18_int8@hexagon-v66",
)
STOCK_SCHEDULES = {
    "aarch64": {"stock Relay, ARM schedules": ["arm_cpu", "cpu"]},
    "hexagon": {
        "stock Relay, Hexagon schedules": ["hexagon", "cpu"],
        "stock Relay, generic schedules": ["cpu"],
    },
}
_HOUR = 3600
_FIRST_QEMU_OF_API_2 = 9

# For each way to build: what it executed and its error, or why it failed.
Counts = dict[str, dict[str, float | str]]


def count(
    model: Model, feeds: dict[str, np.ndarray], libc: bool = True
) -> tuple[int, list[np.ndarray]]:
    """The instructions in one call, and its outputs."""
    program = emulate(model, _HOUR, libc)
    banner = subprocess.check_output([qemu_command(model.cpu)[0], "--version"], text=True)
    qemu_version = int(re.findall(r"version (\d+)", banner)[0])
    api_version = 2 if qemu_version >= _FIRST_QEMU_OF_API_2 else 1
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        source = Path(__file__).with_name("count_instructions.c")
        plugin = f"{folder}/count.so"
        flags = ["-O2", "-shared", "-fPIC", f"-DAPI_VERSION={api_version}"]
        subprocess.run(["cc", *flags, source, "-o", plugin], check=True)
        # The run with no call does the same start-up and input and output.
        idle, busy = (program.execute(feeds, calls, ["-plugin", plugin]) for calls in (0, 1))
    before, after = (int(run.stderr.split()[-1]) for run in (idle, busy))
    return after - before, program.outputs_in(busy.stdout)


def measure(source: onnx.ModelProto, cpu: Cpu) -> Counts:
    feeds = seeded_inputs(source)
    expected = reference.run(source, feeds)
    builders: dict[str, Callable[[], Model]] = {"tvm-ext": partial(compile, source, target=cpu)}
    for name, keys in STOCK_SCHEDULES[cpu.arch].items():
        builders[name] = partial(stock_program, source, cpu, keys)
    results: Counts = {}
    ours = 0
    for name, build in builders.items():
        try:
            executed, outputs = count(build(), feeds)
        except Exception as error:  # Stock TVM fails in every way, and that is a result too.
            if name == "tvm-ext":
                raise
            results[name] = {"failed": gist(error)}
            print(f"  {name:32} failed: {gist(error)}", flush=True)
            continue
        worst = largest_error(outputs, expected)
        results[name] = {"executed": executed, "error": worst}
        if name == "tvm-ext":
            ours = executed
        ratio = executed / ours
        print(f"  {name:32} {executed:>15,}  {ratio:6.2f}x  error {worst:.1e}", flush=True)
    return results


def main(
    cases: Annotated[list[str] | None, typer.Argument(metavar="MODEL@TARGET")] = None,
    offline: Annotated[bool, typer.Option(help="Use seeded weights.")] = False,
    output: Annotated[Path, typer.Option("--json")] = Path("instructions.json"),
) -> None:
    """MODEL is an ONNX file or a name from the suite; TARGET is for AArch64 or Hexagon."""
    if not HAS_RELAY:
        raise TvmExtError("The baseline is stock Relay. Run this with the `relay` extra.")
    results = {}
    for case in cases or CASES:
        name, _, target = case.rpartition("@")
        if not name or (cpu := resolve(target, threads=1)).arch not in STOCK_SCHEDULES:
            raise TvmExtError(f"Cannot count {case!r}. Write it like {CASES[0]}.")
        if name not in models.NAMES and not Path(name).is_file():
            raise TvmExtError(f"There is no model {name!r}. {suggest(name, models.NAMES)}")
        print(case, flush=True)
        source = models.build(name, offline) if name in models.NAMES else onnx.load(name)
        results[case] = measure(source, cpu)
        with atomic_output(output) as draft:
            draft.write_text(json.dumps({"version": 1, "results": results}, indent=2) + "\n")


if __name__ == "__main__":
    try:
        typer.run(main)
    except TvmExtError as error:
        raise SystemExit(f"error: {error}") from None
