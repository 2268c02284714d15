"""What the checker found, as data, as JSON and as text."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from .entries import Budget
from .memory import MIB, Memory

JSON_FORMAT = 1
_NAMES_SHOWN = 3
_LIVE_TENSORS_SHOWN = 6
_PARTS_SHOWN = 20
_HEADINGS = {"error": "error", "fallback": "CPU fallback", "slow": "slow"}


@dataclass(frozen=True)
class Problem:
    """One node that breaks one entry of a profile, or one budget that is exceeded."""

    node: str  # empty for a budget
    op_type: str
    limit: str
    effect: str  # "error", "fallback" or "slow"
    message: str
    note: str  # the entry's own words
    repair: Sequence[str]
    sdk: str
    source: str
    tested: bool


@dataclass(frozen=True)
class Part:
    """Layers that run together on one side, with no trip to the other in between."""

    on_cpu: bool
    nodes: list[str]
    op_types: list[str]
    flops: int


@dataclass(frozen=True)
class Findings:
    """The result of checking a graph against a profile."""

    profile: str
    budget: Budget | None
    problems: list[Problem]
    parts: list[Part]
    layers: int
    subgraphs: int
    memory: Memory

    @property
    def ok(self) -> bool:
        """Whether the whole graph would run on the accelerator."""
        return all(problem.effect == "slow" for problem in self.problems)

    @property
    def runs(self) -> bool:
        """Whether the graph would run at all, if need be with parts on the CPU."""
        return all(problem.effect != "error" for problem in self.problems)

    def to_json(self) -> dict[str, Any]:
        return {"format": JSON_FORMAT, "ok": self.ok, "runs": self.runs, **asdict(self)}

    def __str__(self) -> str:
        lines = [*self._problem_lines(), *self._part_lines(), *self._size_lines()]
        count = len(self.problems)
        verdict = "1 problem" if count == 1 else f"{count or 'no'} problems"
        lines.append(f"{self.profile}: {verdict}.")
        # Names come from the model, and must not drive the terminal.
        return "\n".join(
            "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)
            for line in lines
        )

    def _problem_lines(self) -> Iterable[str]:
        by_limit: dict[str, list[Problem]] = defaultdict(list)
        for problem in self.problems:
            by_limit[problem.limit].append(problem)
        for name, problems in by_limit.items():
            first = problems[0]
            basis = "run against" if first.tested else "not run against"
            tool = f" ({basis} {first.sdk})" if first.sdk else ""
            yield f"{_HEADINGS[first.effect]}: {name}{tool}"
            if first.note:
                yield f"  {first.note}"
            alike: dict[tuple[str, str], list[str]] = defaultdict(list)
            for problem in problems:
                alike[problem.op_type, problem.message].append(problem.node)
            for (op_type, message), nodes in alike.items():
                yield f"  - {op_type} {_some(nodes)}: {message}" if op_type else f"  - {message}"

    def _part_lines(self) -> Iterable[str]:
        on_cpu = [part for part in self.parts if part.on_cpu]
        if on_cpu:
            share = sum(p.flops for p in on_cpu) / max(sum(p.flops for p in self.parts), 1)
            yield f"On the CPU: {len(on_cpu)} part(s), with {share:.1%} of the FLOPs"
        for part in on_cpu[:_PARTS_SHOWN]:
            ops = ", ".join(f"{n} {op}" for op, n in Counter(part.op_types).items())
            yield f"  - {_some(part.nodes)}: {ops}"
        if len(on_cpu) > _PARTS_SHOWN:
            yield f"  - and {len(on_cpu) - _PARTS_SHOWN} more, which the JSON lists"

    def _size_lines(self) -> Iterable[str]:
        memory = self.memory
        budget = self.budget or Budget(name="")

        def of(limit: float | None, unit: str = "") -> str:
            return "" if limit is None else f" of {limit:g}{unit}"

        yield (
            f"{f'On {budget.name}: ' if budget.name else ''}{self.layers}{of(budget.layers)} "
            f"layers in {self.subgraphs}{of(budget.subgraphs)} subgraph(s); at {memory.bits} bits, "
            f"weights {_size(memory.weight_bytes)}{of(budget.weight_mib, ' MiB')}, "
            f"peak activations {_size(memory.peak_bytes)}{of(budget.activation_mib, ' MiB')}"
        )
        if memory.peak_bytes:
            live = [f"{name} ({_size(size)})" for name, size in memory.peak_tensors.items()]
            yield f"  live at {memory.peak_layer}: {_some(live, _LIVE_TENSORS_SHOWN)}"
        if memory.unknown_tensors:
            yield f"  not counted, as their shapes are unknown: {_some(memory.unknown_tensors)}"


def _some(names: Sequence[str], shown: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def _size(count: int) -> str:
    return f"{count / MIB:.1f} MiB" if count >= MIB else f"{count / 1024:.1f} KiB"
