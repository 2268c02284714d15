"""Measurements as text."""

import statistics
from collections.abc import Sequence

from ..report import counted
from .peers import OURS, PLAIN_BUILD
from .results import RIVALS, Measurement, Timing

Table = list[list[str]]  # the first row is the header

_NARROWEST_COLUMN = 3  # Markdown needs as many dashes


def _cell(number: float | None, pattern: str, scale: float = 1) -> str:
    return "-" if number is None else pattern.format(number * scale)


def _milliseconds(seconds: float | None) -> str:
    return _cell(seconds, "{:.0f}" if seconds and seconds >= 0.1 else "{:#.3g}", 1e3)


def detail(result: Measurement) -> Table:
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


def summary(results: Sequence[Measurement]) -> Table:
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


def _figures(result: Measurement, engine: str, peers: Sequence[str]) -> list[str]:
    ours = result.engines[engine]
    row = [str(result.threads), _milliseconds(ours.seconds), _cell(ours.spread, "{:.0%}")]
    for name in peers:
        ratio = result.ratio(name, engine=engine)
        time = _milliseconds(result.engines.get(name, Timing()).seconds)
        row.append(time if ratio is None else f"{time} ({ratio:.2f}x)")
    row.append(_cell(result.ratio(*RIVALS, engine=engine), "{:.2f}x"))
    return [*row, _cell(ours.compile_seconds, "{:.1f}"), _cell(ours.error, "{:.0e}")]


def means(results: Sequence[Measurement]) -> list[str]:
    """A sentence on our mean speed-up, for each thread count with several models."""
    lines = []
    for threads in sorted({result.threads for result in results}):
        asked = [result.ratio(*RIVALS) for result in results if result.threads == threads]
        ratios = [ratio for ratio in asked if ratio]
        if len(ratios) > 1:
            lines.append(
                f"Over the faster peer on {counted(threads, 'thread')}: geometric mean "
                f"{statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x "
                f"({len(ratios)} of {len(asked)} models ran)."
            )
    return lines


def notes(results: Sequence[Measurement]) -> list[str]:
    """A line for each engine that failed or was wrong on a model."""
    found = ((r.model, name, t.note) for r in results for name, t in r.engines.items() if t.note)
    return [f"{model}, {name}: {note}" for model, name, note in dict.fromkeys(found)]


def markdown(table: Table) -> str:
    header, *rows = ([" ".join(c.split()).replace("|", r"\|") for c in row] for row in table)
    widths = [max(_NARROWEST_COLUMN, *map(len, column)) for column in zip(header, *rows)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
