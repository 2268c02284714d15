"""Build a model on each engine, check its values, then time the engines in turn."""

import math
import platform
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir

from .. import targets
from ..errors import TvmExtError, suggest
from ..formats import onnx_file
from ..hosts import refusals
from ..runtime.rpc import Board
from ..targets.machine import allowed_cpus
from ..verification import reference
from ..verification.compare import default_tolerance, errors_of
from ..verification.inputs import Data
from .peers import DEFAULT_PEERS, OURS, PEERS, PLAIN_BUILD, Feeds, Job
from .results import Result, Timing
from .stock_remote import load_stock
from .worker import Built, Worker

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Settings:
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
        known = ["stock"] if self.board else PEERS
        for name in self.peers:
            if name not in known:
                where = " on a board" * bool(self.board)
                raise TvmExtError(f"There is no peer {name!r}{where}. {suggest(name, known)}")
        if self.rounds < 1 or not all(0 < s < 1e6 for s in (self.round_seconds, self.timeout)):
            raise TvmExtError("--rounds, --round-seconds and --timeout must be numbers above 0.")
        if min(self.threads) < 1:
            raise TvmExtError("--threads must be at least 1.")
        if not self.board and max(self.threads) > len(allowed_cpus()):
            raise TvmExtError(f"--threads can be at most {len(allowed_cpus())}, the CPUs here.")


@dataclass(frozen=True)
class _Case:
    model: ir.Model
    feeds: Feeds
    expected: Sequence[Data]


class _OnBoard:
    """A Worker's methods, for an engine that runs on a board."""

    def __init__(self, board: Board) -> None:
        self._board = board

    def build(self, engine: str, job: Job, feeds: Feeds) -> Built:
        start = time.perf_counter()
        if engine == OURS:
            self._model = self._board.load(job.compile())
        else:
            cpu = targets.resolve(job.target, job.threads)
            self._model = load_stock(self._board, onnx.load(job.path), cpu)
        self._feeds = feeds
        return Built("", time.perf_counter() - start, self._model.run(feeds))

    def time(self, seconds: float) -> float:
        return self._model.time(self._feeds, rounds=1, round_seconds=seconds)[0]

    def peak_bytes(self) -> None:
        return None

    def close(self) -> None:
        """The board frees its models when the session ends."""


def benchmark(
    source: onnx_file.Source,
    name: str,
    settings: Settings,
    shapes: Mapping[str, Sequence[int]] | None = None,
    feeds: Feeds | None = None,
    progress: Progress = lambda _: None,
) -> Iterator[Result]:
    """One result for each thread count.

    A peer that fails gets a note. If our own build fails or is wrong, nothing is timed.
    """
    target = targets.resolve(settings.target).name
    machine = settings.board.description if settings.board else describe_machine()
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        progress("running the reference")
        model, path = onnx_file.load(source, shapes), Path(folder) / "model.onnx"
        refusals.require_plain_interface(model.graph)
        onnx_file.save(model, path)
        feeds = feeds or reference.seeded_inputs(model)
        case = _Case(model, feeds, reference.run(path, feeds))
        earlier: dict[str, Timing] = {}
        for threads in settings.threads:
            job = Job(path, threads, settings.target, settings.precision, settings.db)
            timings = _measure(case, job, settings, earlier, progress)
            earlier = earlier or timings
            yield Result(name, machine, target, threads, settings.precision, timings)


def _measure(
    case: _Case, job: Job, settings: Settings, earlier: dict[str, Timing], progress: Progress
) -> dict[str, Timing]:
    timings = {engine: Timing() for engine in (OURS, *settings.peers)}
    ready: dict[str, Worker | _OnBoard] = {}
    with ExitStack() as stack:
        for engine, timing in timings.items():
            if engine in earlier and not earlier[engine].rounds:
                timing.note = earlier[engine].note
                continue
            progress(f"building with {engine}, threads: {job.threads}")
            runner = _OnBoard(settings.board) if settings.board else Worker(settings.timeout)
            stack.enter_context(closing(runner))
            try:
                built = runner.build(engine, job, case.feeds)
            except TvmExtError as failure:
                if engine == OURS:
                    raise
                timing.note = str(failure)
                continue
            precision = {OURS: settings.precision, "openvino-default": "bf16"}.get(engine, "fp32")
            check(
                built, case.expected, default_tolerance(case.model, precision, case.feeds), timing
            )
            if engine == OURS and timing.note:
                advice = "`tvm-ext run --compare` names the first wrong layer."
                raise TvmExtError(f"Our build is not timed, as {timing.note}. {advice}")
            if not (engine == PLAIN_BUILD and timing.note):
                ready[engine] = runner
        alternate(ready, timings, settings, progress)
    if "stock" in earlier:
        # Later runs load the library that the first one built.
        timings["stock"].compile_seconds = earlier["stock"].compile_seconds
        timings["stock"].peak_bytes = earlier["stock"].peak_bytes
    return timings


def check(built: Built, expected: Sequence[Data], tolerance: float, timing: Timing) -> None:
    timing.version, timing.compile_seconds = built.version, built.seconds
    error = math.inf
    if len(built.outputs) == len(expected):
        error = max(errors_of(built.outputs, expected))
    timing.error = error if math.isfinite(error) else None
    if error > tolerance:
        timing.note = f"its values are off by {error:.2g} of the largest, above {tolerance:g}"


def alternate(
    ready: dict[str, Worker | _OnBoard],
    timings: dict[str, Timing],
    settings: Settings,
    progress: Progress,
) -> None:
    """Each round starts with another engine, so that drift of the machine favours none."""
    for number in range(settings.rounds):
        progress(f"round {number + 1} of {settings.rounds}")
        order = list(ready)
        for engine in order[number % len(order) :] + order[: number % len(order)]:
            try:
                timings[engine].rounds.append(ready[engine].time(settings.round_seconds))
                timings[engine].peak_bytes = ready[engine].peak_bytes()
            except TvmExtError as failure:
                if engine == OURS:
                    raise
                timings[engine].note = str(failure)
                del ready[engine]


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{found[1] if found else platform.machine()}, {len(allowed_cpus())} CPUs"
