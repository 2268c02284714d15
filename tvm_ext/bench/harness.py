"""Build a model on each engine, check its values, then time the engines in turn."""

import math
import platform
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from .. import targets
from ..compiler import refusals
from ..errors import TvmExtError, suggest
from ..formats import onnx_file
from ..runtime.rpc.board import MOST_SECONDS, Board
from ..targets.machine import allowed_cpus
from ..verification import reference, tolerances
from ..verification.error import largest_error
from ..verification.inputs import Data
from ..verification.samples import seeded_inputs
from .on_board import BoardWorker
from .peers import DEFAULT_PEERS, OURS, PEERS, PLAIN_BUILD, STOCK, Feeds, Job
from .results import Measurement, Timing
from .worker import Built, Worker

ShowStep = Callable[[str], None]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What to time, where, and for how long."""

    threads: Sequence[int] = (1,)  # one run for each
    peers: Sequence[str] = DEFAULT_PEERS
    rounds: int = 5
    round_seconds: float = 0.3
    timeout: float = 300  # for one build or round
    target: str = "host"
    precision: str = "fp32"
    db: Path | None = None
    board: Board | None = None

    def __post_init__(self) -> None:
        known = [STOCK] if self.board else PEERS
        for name in self.peers:
            if name not in known:
                where = " on a board" if self.board else ""
                raise TvmExtError(f"There is no peer {name!r}{where}. {suggest(name, known)}")
        if self.rounds < 1 or not all(
            0 < s < MOST_SECONDS for s in (self.round_seconds, self.timeout)
        ):
            raise TvmExtError("--rounds, --round-seconds and --timeout must be numbers above 0.")
        if min(self.threads) < 1:
            raise TvmExtError("--threads must be at least 1.")
        if not self.board and max(self.threads) > len(allowed_cpus()):
            raise TvmExtError(f"--threads can be at most {len(allowed_cpus())}, the CPUs here.")

    def job(self, path: Path, threads: int) -> Job:
        return Job(path, threads, target=self.target, precision=self.precision, db=self.db)


@dataclass(frozen=True)
class _Workload:
    """A model, its inputs and the right outputs."""

    model: ir.Model
    feeds: Feeds
    expected: Sequence[Data]


def benchmark(
    source: onnx_file.Source,
    name: str,
    settings: Settings,
    shapes: Mapping[str, Sequence[int]] | None = None,
    feeds: Feeds | None = None,
    progress: ShowStep = lambda _: None,
) -> Iterator[Measurement]:
    """One result for each thread count.

    A peer that fails gets a note. If our own build fails or is wrong, nothing is timed.
    """
    target = targets.resolve(settings.target).name
    machine = settings.board.description if settings.board else describe_machine()
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        progress("running the reference")
        model = onnx_file.load(source, shapes)
        graph = model.graph
        refusals.refuse([*refusals.in_input_shapes(graph), *refusals.in_interface(graph)])
        path = Path(folder) / "model.onnx"
        onnx_file.save(model, path)
        feeds = feeds or seeded_inputs(model)
        workload = _Workload(model, feeds, reference.run(path, feeds))
        earlier: dict[str, Timing] = {}
        for threads in settings.threads:
            job = settings.job(path, threads)
            timings = _measure(workload, job, settings, earlier, progress)
            earlier = earlier or timings
            yield Measurement(
                model=name,
                machine=machine,
                target=target,
                threads=threads,
                precision=settings.precision,
                engines=timings,
            )


def _measure(
    workload: _Workload,
    job: Job,
    settings: Settings,
    earlier: dict[str, Timing],
    progress: ShowStep,
) -> dict[str, Timing]:
    """Each engine's timing on one job. One that failed an `earlier` job is not tried again."""
    timings = {engine: Timing() for engine in (OURS, *settings.peers)}
    ready: dict[str, Worker | BoardWorker] = {}
    with ExitStack() as stack:
        for engine, timing in timings.items():
            if engine in earlier and not earlier[engine].rounds:
                timing.note = earlier[engine].note
                continue
            progress(f"building with {engine}, threads: {job.threads}")
            runner = BoardWorker(settings.board) if settings.board else Worker(settings.timeout)
            stack.enter_context(closing(runner))
            try:
                built = runner.build(engine, job, workload.feeds)
            except TvmExtError as failure:
                if engine == OURS:
                    raise
                timing.note = str(failure)
                continue
            precision = {OURS: settings.precision, "openvino-default": "bf16"}.get(engine, "fp32")
            tolerance = tolerances.for_build(workload.model, precision, workload.feeds)
            check(built, workload.expected, tolerance, timing)
            if engine == OURS and timing.note:
                advice = "`tvm-ext run --compare` names the first wrong layer."
                raise TvmExtError(f"Our build is not timed, as {timing.note}. {advice}")
            if not (engine == PLAIN_BUILD and timing.note):
                ready[engine] = runner
        alternate(ready, timings, settings, progress)
    if STOCK in earlier:
        # Later runs load the library that the first one built.
        timings[STOCK].compile_seconds = earlier[STOCK].compile_seconds
        timings[STOCK].peak_bytes = earlier[STOCK].peak_bytes
    return timings


def check(built: Built, expected: Sequence[Data], tolerance: float, timing: Timing) -> None:
    """Enter a build in its timing, with a note if its values are wrong."""
    timing.version, timing.compile_seconds = built.version, built.seconds
    error = math.inf
    if len(built.outputs) == len(expected):
        error = largest_error(built.outputs, expected)
    timing.error = error if math.isfinite(error) else None
    if error > tolerance:
        timing.note = f"its values are off by {error:.2g} of the largest, above {tolerance:g}"


def alternate(
    ready: Mapping[str, Worker | BoardWorker],
    timings: dict[str, Timing],
    settings: Settings,
    progress: ShowStep,
) -> None:
    """Time the engines in turns, and drop a peer that fails.

    Each round starts with another engine, so that drift of the machine favours none.
    """
    running = list(ready)
    for number in range(settings.rounds):
        progress(f"round {number + 1} of {settings.rounds}")
        first = number % len(running)
        for engine in running[first:] + running[:first]:
            try:
                timings[engine].rounds.append(ready[engine].time(settings.round_seconds))
                timings[engine].peak_bytes = ready[engine].peak_bytes()
            except TvmExtError as failure:
                if engine == OURS:
                    raise
                timings[engine].note = str(failure)
                running.remove(engine)


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{found[1] if found else platform.machine()}, {len(allowed_cpus())} CPUs"
