"""What a benchmark measured, as JSON, as tables and as a chart."""

import json
import os
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..errors import TvmExtError
from ..system.files import atomic_output
from .peers import OURS, PLAIN_BUILD

FORMAT_VERSION = 1
RIVALS = ("onnxruntime", "openvino")

Table = list[list[str]]  # the first row is the header


@dataclass
class Timing:
    version: str = ""
    compile_seconds: float | None = None
    peak_bytes: int | None = None
    error: float | None = None  # as a share of the largest output
    rounds: list[float] = field(default_factory=list)  # seconds a call
    note: str = ""  # why there are no rounds, or what is wrong with the values

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.rounds) if self.rounds else None

    @property
    def spread(self) -> float | None:
        return self.seconds and (max(self.rounds) - min(self.rounds)) / self.seconds


@dataclass
class Result:
    model: str
    machine: str
    target: str
    threads: int
    precision: str
    engines: dict[str, Timing]

    def ratio(self, *peers: str, engine: str = OURS) -> float | None:
        """How many times as fast we are as the fastest of these peers."""
        times = [t.seconds for name, t in self.engines.items() if name in peers and t.seconds]
        ours = self.engines.get(engine, Timing()).seconds
        return min(times) / ours if times and ours else None

    @property
    def is_right(self) -> bool:
        """Whether each of our own builds ran, and gave the right values."""
        ours = (timing for name, timing in self.engines.items() if name in (OURS, PLAIN_BUILD))
        return all(timing.rounds and not timing.note for timing in ours)


def _cell(number: float | None, pattern: str, scale: float = 1) -> str:
    return "-" if number is None else pattern.format(number * scale)


def _milliseconds(seconds: float | None) -> str:
    return _cell(seconds, "{:.0f}" if seconds and seconds >= 0.1 else "{:#.3g}", 1e3)


def detail(result: Result) -> Table:
    """One row an engine."""
    return [["Engine", "ms", "Spread", "Our speed-up", "Compile s", "Peak MB", "Error"]] + [
        [
            f"{name} ({timing.version})" if timing.version else name,
            _milliseconds(timing.seconds),
            _cell(timing.spread, "{:.0%}"),
            _cell(result.ratio(name), "{:.2f}x"),
            _cell(timing.compile_seconds, "{:.1f}"),
            _cell(timing.peak_bytes, "{:.0f}", 1e-6),
            _cell(timing.error, "{:.0e}"),
        ]
        for name, timing in result.engines.items()
    ]


def summary(results: Sequence[Result]) -> Table:
    """One row a model, thread count and build of ours. A peer's cell has our speed-up over it."""
    names = dict.fromkeys(name for each in results for name in each.engines)
    peers = [name for name in names if name not in (OURS, PLAIN_BUILD)]
    header = ["Model", "Threads", f"{OURS} ms", "Spread", *(f"{name} ms" for name in peers)]
    table = [[*header, "Over the faster peer", "Compile s", "Error"]]
    for result in results:
        table.append([result.model, *_figures(result, OURS, peers)])
        if PLAIN_BUILD in result.engines:
            table.append([f"{result.model}, plain build", *_figures(result, PLAIN_BUILD, peers)])
    return table


def _figures(result: Result, engine: str, peers: Sequence[str]) -> list[str]:
    ours = result.engines[engine]
    row = [str(result.threads), _milliseconds(ours.seconds), _cell(ours.spread, "{:.0%}")]
    for name in peers:
        ratio = result.ratio(name, engine=engine)
        time = _milliseconds(result.engines.get(name, Timing()).seconds)
        row.append(time if ratio is None else f"{time} ({ratio:.2f}x)")
    row.append(_cell(result.ratio(*RIVALS, engine=engine), "{:.2f}x"))
    return [*row, _cell(ours.compile_seconds, "{:.1f}"), _cell(ours.error, "{:.0e}")]


def means(results: Sequence[Result]) -> list[str]:
    lines = []
    for threads in sorted({result.threads for result in results}):
        asked = [result.ratio(*RIVALS) for result in results if result.threads == threads]
        if len(ratios := [ratio for ratio in asked if ratio]) > 1:
            lines.append(
                f"Over the faster peer on {threads} thread{'s' * (threads > 1)}: geometric mean "
                f"{statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x "
                f"({len(ratios)} of {len(asked)} models ran)."
            )
    return lines


def notes(results: Sequence[Result]) -> list[str]:
    found = ((r.model, name, t.note) for r in results for name, t in r.engines.items() if t.note)
    return [f"{model}, {name}: {note}" for model, name, note in dict.fromkeys(found)]


def markdown(table: Table) -> str:
    header, *rows = ([" ".join(c.split()).replace("|", r"\|") for c in row] for row in table)
    widths = [max(3, *map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def require_folder(folder: Path) -> None:
    """Refuse before a long run a folder that `write` could not make or fill."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise TvmExtError(f"Cannot write in {nearest}. Give --output a folder that you can write.")


def write(results: Sequence[Result], folder: Path, name: str) -> list[Path]:
    """Write `name`.json and `name`.png."""
    from .chart import draw

    folder.mkdir(parents=True, exist_ok=True)
    records = [asdict(result) for result in results]
    for result, record in zip(results, records):
        for engine, timing in result.engines.items():
            derived = {"seconds": timing.seconds, "spread": timing.spread}
            record["engines"][engine] |= derived | {"speed_up": result.ratio(engine)}
    paths = [folder / f"{name}.json", folder / f"{name}.png"]
    with atomic_output(paths[0]) as draft:
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "results": records}, indent=1))
    with atomic_output(paths[1]) as draft:
        draw(results, draft)
    return paths
