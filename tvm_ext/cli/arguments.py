"""What each command takes, and its help. Nothing that is slow to import belongs here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    Batch,
    Database,
    ModelPath,
    OnnxOutput,
    Precision,
    Rpc,
    RpcKey,
    Shapes,
    ShowReport,
    Target,
    Threads,
    Timeout,
)

_PEERS_HELP = (
    "Comma-separated, or `none`: stock, onnxruntime, openvino, openvino-default, pipeline."
    "  [default: the first three; on a board, stock]"
)


@dataclass(frozen=True)
class BenchArguments:
    """Check an ONNX model's values, then time it beside stock TVM, ONNX Runtime and OpenVINO."""

    model: ModelPath
    shape: Shapes = None
    target: Target = "host"
    threads: Annotated[
        list[int] | None,
        typer.Option(help="Threads for every engine. Repeatable.  [default: the target's cores]"),
    ] = None
    peers: Annotated[str | None, typer.Option(help=_PEERS_HELP)] = None
    precision: Precision = "fp32"
    db: Database = None
    inputs: Annotated[
        Path | None, typer.Option(help="An .npz file of inputs.  [default: seeded ones]")
    ] = None
    rounds: Annotated[int, typer.Option(help="Turns that each engine gets.")] = 5
    round_seconds: Annotated[float, typer.Option(help="The length of a turn.")] = 0.3
    timeout: Annotated[float, typer.Option(help="The most seconds for one build or turn.")] = 300
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Also print each kernel's time and share of peak.")
    ] = False
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the JSON and the chart.")
    ] = Path("results")
    rpc: Rpc = None
    key: RpcKey = None


@dataclass(frozen=True)
class CheckArguments:
    """List what a vendor's tool would refuse. Exits with 1 if there is any, and 2 on bad input."""

    model: ModelPath
    profile: Annotated[str, typer.Option(help="snpe, qnn, tidl, or a TOML file.")]
    shape: Shapes = None
    soc: Annotated[str | None, typer.Option(help="The SoC whose budgets apply.")] = None
    bits: Annotated[int | None, typer.Option(help="Bits of a float on the device.")] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False
    plot: Annotated[Path | None, typer.Option(help="Draw memory over the layers.")] = None
    allow_fallback: Annotated[
        bool, typer.Option("--allow-fallback", help="Pass if layers only fall back to the CPU.")
    ] = False


@dataclass(frozen=True)
class CompileArguments:
    """Compile a model into one file, for this machine or another."""

    model: ModelPath
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="[default: MODEL's name, with .so or .a]"),
    ] = None
    target: Target = "host"
    shape: Shapes = None
    threads: Threads = None
    batch: Batch = None
    precision: Precision = "fp32"
    db: Database = None
    standalone: Annotated[
        bool,
        typer.Option("--standalone", help="Write a static library and a C header: no TVM or heap."),
    ] = False
    report: ShowReport = False


@dataclass(frozen=True)
class OptimizeArguments:
    """Simplify an ONNX model, repair it for a vendor's toolchain, and verify the result."""

    model: ModelPath
    output: OnnxOutput
    profile: Annotated[
        str | None, typer.Option(help="Also repair for qnn, snpe, tidl or a .toml file.")
    ] = None
    shape: Shapes = None
    verify: Annotated[bool, typer.Option(help="Compare both models in ONNX Runtime.")] = True
    inputs: Annotated[
        Path | None,
        typer.Option(help="An .npz to verify with, keyed by input name.  [default: seeded values]"),
    ] = None
    tolerance: Annotated[
        float | None,
        typer.Option(help="As a share of the largest output.  [default: 1e-4; 2e-2 for 16 bits]"),
    ] = None
    disable: Annotated[
        list[str] | None, typer.Option(metavar="PASS", help="Leave a pass out. Repeatable.")
    ] = None
    freeze_inputs: Annotated[
        bool, typer.Option("--freeze-inputs", help="Treat inputs that have defaults as constants.")
    ] = False
    explain: Annotated[
        bool, typer.Option("--explain", help="Also list the rewrites that declined, and why.")
    ] = False


@dataclass(frozen=True)
class RebatchArguments:
    """Change the batch size of an ONNX model."""

    model: ModelPath
    output: OnnxOutput
    batch: Annotated[
        str | None, typer.Option(metavar="N", help="A size, or a name for a symbolic batch.")
    ] = None
    axis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:AXIS",
            help="An input's batch axis, or `none` if all samples share it. Repeatable.",
        ),
    ] = None
    expose_states: Annotated[
        bool,
        typer.Option("--expose-states", help="Make recurrent states inputs and outputs."),
    ] = False
    shape: Shapes = None
    verify: Annotated[bool, typer.Option(help="Compare a batch with single runs.")] = True


@dataclass(frozen=True)
class RunArguments:
    """Run a model or a compiled file: here, on a board, or under an emulator."""

    model: ModelPath
    inputs: Annotated[
        Path | None,
        typer.Option(help="An .npz keyed by input name, or one .npy.  [default: seeded values]"),
    ] = None
    outputs: Annotated[Path | None, typer.Option(help="An .npz to write, keyed by name.")] = None
    target: Target = "host"
    shape: Shapes = None
    threads: Threads = None
    batch: Batch = None
    precision: Precision = "fp32"
    db: Database = None
    seed: Annotated[
        int | None, typer.Option(min=0, help="Make the model's random ops repeatable.")
    ] = None
    emulate: Annotated[bool, typer.Option("--emulate", help="Run under qemu-user.")] = False
    rpc: Rpc = None
    key: RpcKey = None
    timeout: Timeout = 300
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Check against ONNX Runtime; name the first wrong layer."),
    ] = False
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="For --compare, as a share of the largest output."),
    ] = None
    report: ShowReport = False


@dataclass(frozen=True)
class TargetsArguments:
    """List the named targets. Any TVM target for a CPU works too."""


@dataclass(frozen=True)
class TuneArguments:
    """Search the kernels' options for one model and target. Run it again to go on."""

    model: ModelPath
    db: Annotated[Path, typer.Option(help="The folder of records to add to.")] = Path("tuning")
    minutes: Annotated[float, typer.Option(help="How long to search.")] = 5
    target: Target = "host"
    shape: Shapes = None
    threads: Threads = None
    batch: Batch = None
    precision: Precision = "fp32"
    rpc: Rpc = None
    key: RpcKey = None
    timeout: Timeout = 120


COMMANDS: dict[str, type] = {
    "bench": BenchArguments,
    "check": CheckArguments,
    "compile": CompileArguments,
    "optimize": OptimizeArguments,
    "rebatch": RebatchArguments,
    "run": RunArguments,
    "targets": TargetsArguments,
    "tune": TuneArguments,
}
