"""`tvm-ext bench`"""

import sys
from contextlib import nullcontext
from dataclasses import replace

from ..bench import output, tables
from ..bench.engines.ours import options_of
from ..bench.harness import Settings, benchmark
from ..bench.peers import DEFAULT_PEERS, STOCK, Job, parse_peers
from ..codegen.clocks import profile
from ..compiler.driver import kernel_graph
from ..compiler.onnx_source import load_onnx
from ..errors import TvmExtError
from ..runtime.rpc import Board
from ..system.files import refuse_overwrite
from ..targets import resolve
from ..verification.inputs import Feeds
from ..verification.samples import seeded_inputs
from .arguments import BenchArguments
from .arrays import read_arrays
from .options import parse_shapes


def main(given: BenchArguments) -> None:
    if given.kernels and given.rpc:
        raise TvmExtError("--kernels times kernels on this machine. Leave it or --rpc out.")
    if given.key and not given.rpc:
        raise TvmExtError("--key names a board in a tracker. Give the tracker with --rpc.")
    feeds = read_arrays(given.inputs) if given.inputs else None
    if not isinstance(feeds, dict | None):
        raise TvmExtError(f"{given.inputs} does not name its array. Save it with numpy.savez.")
    shapes = {name: data.shape for name, data in (feeds or {}).items()} | parse_shapes(given.shape)
    model = given.model
    for suffix in (".json", ".png"):
        refuse_overwrite(given.output / f"{model.stem}{suffix}", [model])
    output.require_folder(given.output)

    measured = []
    with Board(given.rpc, given.key, given.timeout) if given.rpc else nullcontext() as board:
        settings = _settings(given, board)
        for result in benchmark(
            model, model.stem, settings, shapes=shapes, feeds=feeds, progress=_show
        ):
            measured.append(result)
            print(f"\n{model.name} on {result.machine}; threads: {result.threads}\n")
            print(tables.markdown(tables.detail(result)), *tables.notes([result]), sep="\n")
            if given.kernels:
                job = settings.job(model, result.threads)
                print("\n" + tables.markdown(_kernel_table(job, shapes, feeds)))
    print("\nWrote", " and ".join(map(str, output.write(measured, given.output, model.stem))))


def _settings(given: BenchArguments, board: Board | None) -> Settings:
    default_peers = (STOCK,) if board else DEFAULT_PEERS
    return Settings(
        threads=given.threads or [resolve(given.target).threads],
        peers=default_peers if given.peers is None else parse_peers(given.peers),
        rounds=given.rounds,
        round_seconds=given.round_seconds,
        timeout=given.timeout,
        target=given.target,
        precision=given.precision,
        db=given.db,
        board=board,
    )


def _show(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)


def _kernel_table(
    job: Job, shapes: dict[str, tuple[int, ...]], feeds: Feeds | None
) -> tables.Table:
    _show("timing each kernel")
    options = replace(options_of(job), shapes=shapes)
    feeds = feeds or seeded_inputs(load_onnx(job.path, options))
    rows = profile(kernel_graph(job.path, options), options.cpu, feeds)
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
