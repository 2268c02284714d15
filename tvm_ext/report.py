"""What fired, what declined and why."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["fired", "declined", "kernel", "fallback"]


@dataclass(frozen=True)
class Event:
    """What one rule did at one node."""

    pass_name: str
    rule: str
    node: str
    outcome: Outcome
    reason: str = ""
    added_flops: int = 0
    added_bytes: int = 0


@dataclass
class Report:
    """The events of some passes, in order."""

    events: list[Event] = field(default_factory=list)

    def _with(self, outcome: Outcome) -> list[Event]:
        return [event for event in self.events if event.outcome == outcome]

    @property
    def fired(self) -> list[Event]:
        return self._with("fired")

    @property
    def declined(self) -> list[Event]:
        return self._with("declined")

    @property
    def kernels(self) -> list[Event]:
        return self._with("kernel")

    @property
    def fallbacks(self) -> list[Event]:
        """The ops left to TVM's own lowering."""
        return self._with("fallback")

    @property
    def added_flops(self) -> int:
        return sum(event.added_flops for event in self.events)

    @property
    def added_bytes(self) -> int:
        return sum(event.added_bytes for event in self.events)

    def __str__(self) -> str:
        counts = Counter((e.outcome, e.pass_name, e.rule) for e in self.fired + self.kernels)
        lines = [f"{outcome} {name}.{rule} x{n}" for (outcome, name, rule), n in counts.items()]
        lines += [
            f"{e.outcome} {e.pass_name}.{e.rule} at {e.node!r}: {e.reason}"
            for e in dict.fromkeys(self.declined + self.fallbacks)
        ]
        if self.added_flops or self.added_bytes:
            lines.append(f"added {self.added_flops:,} FLOPs and {self.added_bytes:,} bytes")
        return "\n".join(lines) or "nothing changed"


_listeners: ContextVar[tuple[Report, ...]] = ContextVar("tvm_ext_reports", default=())


@contextmanager
def explain() -> Iterator[Report]:
    """Collect the events of every pass that runs inside the `with` block."""
    report = Report()
    token = _listeners.set((*_listeners.get(), report))
    try:
        yield report
    finally:
        _listeners.reset(token)


class Stopped(BaseException):
    """Ends a pass between two rewrites, when its graph is whole."""


_rewrites_left: ContextVar[int | None] = ContextVar("tvm_ext_rewrites_left", default=None)


@contextmanager
def stop_after(rewrites: int) -> Iterator[None]:
    """Raise `Stopped` once this many rewrites have fired."""
    token = _rewrites_left.set(rewrites)
    try:
        yield
    finally:
        _rewrites_left.reset(token)


def record(event: Event) -> None:
    """Add an event to every report that is being collected."""
    for report in _listeners.get():
        report.events.append(event)
    left = _rewrites_left.get()
    if left is not None and event.outcome == "fired":
        if left <= 1:
            raise Stopped
        _rewrites_left.set(left - 1)


def counted(number: int, noun: str) -> str:
    """Words like "1 thread" and "2 threads"."""
    return f"{number} {noun}s" if number > 1 else f"{number} {noun}"
