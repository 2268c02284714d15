"""A profile: the limits, quirks and budgets of one vendor tool."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ..errors import TvmExtError, suggest
from .entries import Budget, Entry, Limit, NodeEntry, Quirk, validate_fields

Kind = TypeVar("Kind", bound=NodeEntry)


@dataclass(frozen=True)
class Profile:
    """What one vendor's tool accepts.

    `Profile("mine", quirks=[DirectEdge(producers=["Transpose"], consumers=["MatMul"])])`
    """

    name: str
    limits: Sequence[Limit] = ()
    quirks: Sequence[Quirk] = ()
    budgets: Sequence[Budget] = ()
    soc: str = ""  # the budget in force; the first by default
    bits: int = 32  # of each float, once the vendor's tool has converted the model

    def __post_init__(self) -> None:
        label = f"Profile {self.name!r}"
        validate_fields(self, label)
        for key, kind in (("limits", Limit), ("quirks", Quirk), ("budgets", Budget)):
            entries = getattr(self, key)
            if not isinstance(entries, Sequence) or not all(isinstance(e, kind) for e in entries):
                raise TvmExtError(f"{label}: {key} must be a list of {kind.__name__} entries.")
            object.__setattr__(self, key, tuple(entries))
        named: list[Entry] = [*self.limits, *self.budgets]
        for name, count in Counter(entry.name for entry in named).items():
            if count > 1:
                raise TvmExtError(f"{label} has {count} entries named {name!r}. Rename one.")
        for soc in (self.soc, *(s for entry in (*self.limits, *self.quirks) for s in entry.socs)):
            self._budget_of(soc)

    @property
    def budget(self) -> Budget | None:
        return self._budget_of(self.soc)

    @property
    def has_workarounds(self) -> bool:
        """Whether a simplifier that runs after the repairs could undo some."""
        return any(entry.repairs() for entry in self.active(NodeEntry))

    def active(self, kind: type[Kind]) -> list[Kind]:
        """The entries of one kind that are enabled and hold on the chosen SoC."""
        return [
            entry
            for entry in (*self.limits, *self.quirks)
            if isinstance(entry, kind)
            and entry.enabled
            and (not entry.socs or any(self._budget_of(soc) is self.budget for soc in entry.socs))
        ]

    def enabling(self, *names: str) -> "Profile":
        """A copy with these limits switched on."""
        known = [limit.name for limit in self.limits]
        for name in names:
            if name not in known:
                raise TvmExtError(f"Profile {self.name!r} has no {name!r}. {suggest(name, known)}")
        limits = [replace(e, enabled=True) if e.name in names else e for e in self.limits]
        return replace(self, limits=limits)

    def _budget_of(self, soc: str) -> Budget | None:
        if not soc:
            return self.budgets[0] if self.budgets else None
        by_name = {n.lower(): each for each in self.budgets for n in (each.name, *each.aliases)}
        if soc.lower() not in by_name:
            hint = suggest(soc, by_name) if by_name else "Add a [[budget]] of that name."
            raise TvmExtError(f"Profile {self.name!r} has no SoC {soc!r}. {hint}")
        return by_name[soc.lower()]
