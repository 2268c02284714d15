"""Each engine's speed as a bar, relative to the fastest on that model."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ..report import counted
from .results import Measurement

_WIDTH_INCHES = 9
_MARGIN_INCHES = 1.6  # for the title, the axis and the legend
_INCHES_A_BAR = 0.2
_LABEL_ROOM = 0.15  # past the longest bar


def draw(results: Sequence[Measurement], path: Path) -> None:
    engines = list(dict.fromkeys(name for result in results for name in result.engines))
    pitch = len(engines) + 1
    height = _MARGIN_INCHES + _INCHES_A_BAR * pitch * len(results)
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    axes = figure.subplots()
    times = [{name: t.seconds for name, t in r.engines.items() if t.seconds} for r in results]
    for offset, name in enumerate(engines):
        rows = [row for row, timed in enumerate(times) if name in timed]
        speeds = [min(times[row].values()) / times[row][name] for row in rows]
        bars = axes.barh([row * pitch + offset for row in rows], speeds, label=name)
        labels = [f"{times[row][name] * 1e3:.4g} ms" for row in rows]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(
        [row * pitch + (len(engines) - 1) / 2 for row in range(len(results))],
        [f"{r.model}\n{counted(r.threads, 'thread')}" for r in results],
        parse_math=False,
    )
    axes.set(xlim=(0, 1 + _LABEL_ROOM), ylim=(len(results) * pitch - 1, -1))
    axes.set_xlabel("Speed relative to the fastest engine (longer is faster)")
    axes.set_title(results[0].machine, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(engines), frameon=False)
    figure.savefig(path)
