"""What a benchmark measured."""

import statistics
from dataclasses import dataclass, field

from .peers import OURS, PLAIN_BUILD

RIVALS = ("onnxruntime", "openvino")


@dataclass
class Timing:
    """One engine on one model."""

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
        """The range of the rounds, as a share of their median."""
        return self.seconds and (max(self.rounds) - min(self.rounds)) / self.seconds


@dataclass(kw_only=True)
class Measurement:
    """Every engine on one model, at one number of threads."""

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
