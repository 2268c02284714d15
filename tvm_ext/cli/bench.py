"""`tvm-ext bench`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import TvmExtError
from ..system.files import refuse_overwrite
from .boards import Database, Precision, Rpc, RpcKey
from .options import ModelPath, Shapes, Target, parse_shapes

_PEERS_HELP = (
    "Comma-separated, or `none`: stock, onnxruntime, openvino, openvino-default, pipeline."
    "  [default: the first three; on a board, stock]"
)


def bench(
    model: ModelPath,
    shape: Shapes = None,
    target: Target = "host",
    threads: Annotated[
        list[int] | None,
        typer.Option(help="Threads for every engine. Repeatable.  [default: the target's cores]"),
    ] = None,
    peers: Annotated[str | None, typer.Option(help=_PEERS_HELP)] = None,
    precision: Precision = "fp32",
    db: Database = None,
    inputs: Annotated[
        Path | None, typer.Option(help="An .npz file of inputs.  [default: seeded ones]")
    ] = None,
    rounds: Annotated[int, typer.Option(help="Turns that each engine gets.")] = 5,
    round_seconds: Annotated[float, typer.Option(help="The length of a turn.")] = 0.3,
    timeout: Annotated[float, typer.Option(help="The most seconds for one build or turn.")] = 300,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Also print each kernel's time and share of peak.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the JSON and the chart.")
    ] = Path("results"),
    rpc: Rpc = None,
    key: RpcKey = None,
) -> None:
    """Check an ONNX model's values, then time it beside stock TVM, ONNX Runtime and OpenVINO."""
    from .. import targets
    from ..bench import results
    from ..bench.harness import Settings, benchmark
    from ..bench.peers import DEFAULT_PEERS, parse_peers
    from ..runtime.rpc import Board
    from .run import read_arrays

    if kernels and rpc:
        raise TvmExtError("--kernels times kernels on this machine. Leave it or --rpc out.")
    if key and not rpc:
        raise TvmExtError("--key names a board in a tracker. Give the tracker with --rpc.")
    feeds = read_arrays(inputs) if inputs else None
    if not isinstance(feeds, dict | None):
        raise TvmExtError(f"{inputs} does not name its array. Save it with numpy.savez.")
    shapes = {name: data.shape for name, data in (feeds or {}).items()} | parse_shapes(shape)
    chosen: tuple[str, ...] = ("stock",) if rpc else DEFAULT_PEERS
    if peers is not None:
        chosen = parse_peers(peers)
    for suffix in (".json", ".png"):
        refuse_overwrite(output / f"{model.stem}{suffix}", [model])

    results.require_folder(output)
    measured = []
    with Board(rpc, key, timeout) if rpc else nullcontext() as board:
        counts = threads or [targets.resolve(target).threads]
        turns = rounds, round_seconds, timeout
        settings = Settings(counts, chosen, *turns, target, precision, db, board)
        for result in benchmark(model, model.stem, settings, shapes, feeds, _show):
            measured.append(result)
            print(f"\n{model.name} on {result.machine}; threads: {result.threads}\n")
            print(results.markdown(results.detail(result)), *results.notes([result]), sep="\n")
            if kernels:
                options = {"threads": result.threads, "precision": precision, "db": db}
                print("\n" + results.markdown(_kernel_table(model, target, shapes, **options)))
    print("\nWrote", " and ".join(map(str, results.write(measured, output, model.stem))))


def _show(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)


def _kernel_table(*arguments: Any, **options: Any) -> list[list[str]]:
    from ..codegen.clocks import profile
    from ..compiler.driver import prepare

    _show("timing each kernel")
    graph, cpu, _ = prepare(*arguments, **options)
    rows = profile(graph, cpu)
    total = sum(row.seconds for row in rows)
    return [["Kernel", "Work", "µs", "Of the model", "GFLOP/s", "Of peak"]] + [
        [
            row.name,
            row.description,
            f"{row.seconds * 1e6:.1f}",
            f"{row.seconds / total:.1%}",
            f"{row.flops / row.seconds / 1e9:.1f}",
            f"{row.share_of_peak:.0%}",
        ]
        for row in rows
    ]
