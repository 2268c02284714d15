"""The entries of a profile. The checker and the rewrites both ask an entry's `violation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from types import UnionType
from typing import Any

import onnx
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..graph import is_shared
from ..graph.query import is_constant
from .conditions import Condition, describe, holds, validate_condition
from .facts import FACTS, FactValue, fact_of, op_name

EFFECTS = ("error", "fallback", "slow")
# For each annotation of a field: what its value must be an instance of, and that in words.
_KINDS: dict[object, tuple[type | UnionType, str]] = {
    str: (str, "a string in quotes"),
    bool: (bool, "true or false"),
    int: (int, "a whole number"),
    int | None: (int | None, "a whole number"),
    float | None: (int | float | None, "a number"),
    Mapping[str, Condition]: (Mapping, "a table such as { rank = { max = 4 } }"),
}


@cache
def _attributes_by_op() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "":
            found.setdefault(schema.name, set()).update(schema.attributes)
    # A profile may name ops that are newer than the installed onnx.
    for newer in ("Swish", "TensorScatter"):
        found.setdefault(newer, set())
    return found


def validate_fields(entry: Any, label: str) -> None:
    """Check each field against its annotation. One name may stand for a list of names."""
    for each in fields(entry):
        value = getattr(entry, each.name)
        if each.type == Sequence[str]:
            names = [value] if isinstance(value, str) else value
            if not isinstance(names, list | tuple | set) or not all(type(n) is str for n in names):
                raise TvmExtError(f"{label}: {each.name} must be a list of names, not {value!r}.")
            object.__setattr__(entry, each.name, tuple(names))
        elif each.type in _KINDS:
            kind, wording = _KINDS[each.type]
            if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
                raise TvmExtError(f"{label}: {each.name} must be {wording}, not {value!r}.")
            if isinstance(value, int | float) and kind is not bool and not value > 0:
                raise TvmExtError(f"{label}: {each.name} must be above 0, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Where an entry's claim comes from. A profile fills in what is left out."""

    name: str
    message: str = ""
    sdk: str = ""
    source: str = ""
    tested: bool = False  # run against the vendor's tool

    def __post_init__(self) -> None:
        validate_fields(self, self.label)

    @property
    def label(self) -> str:
        return f"{type(self).__name__} {self.name!r}"


@dataclass(frozen=True, kw_only=True)
class NodeEntry(Entry):
    """An entry that each node either meets or breaks."""

    effect: str = "error"
    enabled: bool = True
    socs: Sequence[str] = ()  # empty for all

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.effect not in EFFECTS:
            hint = suggest(self.effect, EFFECTS)
            raise TvmExtError(f"{self.label}: unknown effect {self.effect!r}. {hint}")

    def _validate_ops(self, *ops: str) -> None:
        for op in ops:
            if "::" not in op and op not in _attributes_by_op():
                raise TvmExtError(
                    f"{self.label}: {op!r} is not an ONNX op. {suggest(op, _attributes_by_op())} "
                    "Write a custom op as domain::Op, and an op that only TVM has as tvm::name."
                )

    def covers(self, op: str) -> bool:
        raise NotImplementedError

    def violation(self, node: ir.Node) -> str | None:
        """What is wrong with a node, or None."""
        raise NotImplementedError

    def repairs(self) -> Sequence[str]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Limit(NodeEntry):
    """A restriction: nodes of `ops` that match `when`, and not `unless`, must meet `require`.

    With no `require` they are refused outright. With no `ops`, the limit covers every op but
    `except_ops`.
    """

    ops: Sequence[str] = ()
    except_ops: Sequence[str] = ()
    when: Mapping[str, Condition] = field(default_factory=dict)
    unless: Mapping[str, Condition] = field(default_factory=dict)
    require: Mapping[str, Condition] = field(default_factory=dict)
    repair: Sequence[str] = ()  # tried in order

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_ops(*self.ops, *self.except_ops)
        if not (self.ops or self.except_ops or self.when or self.require):
            raise TvmExtError(f"{self.label} would refuse every node. Give it ops or require.")
        known = set(FACTS).union(*(_attributes_by_op().get(op, ()) for op in self.ops))
        has_custom_op = any("::" in op for op in self.ops)
        for name, condition in (*self.when.items(), *self.unless.items(), *self.require.items()):
            if name not in known and not has_custom_op:
                hint = suggest(name, known)
                raise TvmExtError(f"{self.label}: {name!r} is no fact or attribute. {hint}")
            validate_condition(name, condition, self.label)

    def covers(self, op: str) -> bool:
        return (op in self.ops or not self.ops) and op not in self.except_ops

    def violation(self, node: ir.Node) -> str | None:
        if not self.covers(op_name(node)) or not self._matches(node, self.when):
            return None
        broken = [] if self.require else [f"{op_name(node)} is not supported"]
        for name, condition in self.require.items():
            found = fact_of(node, name)
            if found is not None and not holds(condition, found):
                broken.append(describe(name, condition, found))
        if not broken or (self.unless and self._matches(node, self.unless)):
            return None
        return "; ".join(broken)

    def repairs(self) -> Sequence[str]:
        return self.repair

    def allows(self, name: str, value: FactValue) -> bool:
        """Whether `require` lets this fact have this value."""
        return name not in self.require or holds(self.require[name], value)

    @staticmethod
    def _matches(node: ir.Node, conditions: Mapping[str, Condition]) -> bool:
        facts = ((fact_of(node, name), condition) for name, condition in conditions.items())
        return all(found is not None and holds(condition, found) for found, condition in facts)


@dataclass(frozen=True, kw_only=True)
class Quirk(NodeEntry):
    """A valid edge that a tool trips over. Any simplifier undoes its workaround."""

    consumers: Sequence[str]
    producers: Sequence[str] = ()  # empty for any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_ops(*self.consumers, *self.producers)
        if not self.consumers:
            raise TvmExtError(f"{self.label}: consumers must name at least one op.")

    def covers(self, op: str) -> bool:
        return op in self.consumers

    def is_produced(self, value: ir.Value | None) -> bool:
        """Whether one of `producers` computes the value."""
        source = None if value is None else value.producer()
        return source is not None and (not self.producers or op_name(source) in self.producers)


@dataclass(frozen=True, kw_only=True)
class SharedTensor(Quirk):
    """One of `consumers` may not apply constants to a layer's output that others read too."""

    name: str = "shared-tensor"
    consumers: Sequence[str] = ("Add",)

    def shared_input(self, node: ir.Node) -> int | None:
        given = [(index, value) for index, value in enumerate(node.inputs) if value is not None]
        variables = [(index, value) for index, value in given if not is_constant(value)]
        if not self.covers(op_name(node)) or len(variables) != 1 or len(given) < 2:
            return None
        index, value = variables[0]
        return index if self.is_produced(value) and is_shared(value) else None

    def violation(self, node: ir.Node) -> str | None:
        index = self.shared_input(node)
        shared = None if index is None else node.inputs[index]
        if shared is None:
            return None
        return f"applies a constant to {shared.name!r}, which has other readers"

    def repairs(self) -> Sequence[str]:
        return ("duplicate_producers",)


@dataclass(frozen=True, kw_only=True)
class DirectEdge(Quirk):
    """One of `consumers` may not read straight from one of `producers`."""

    name: str = "direct-edge"
    consumers: Sequence[str] = ("Softmax", "Concat")
    producers: Sequence[str] = ("Transpose",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.producers or "Reshape" in (*self.producers, *self.consumers):
            raise TvmExtError(
                f"{self.label}: the cure is a Reshape, so name producers and consumers other "
                "than Reshape."
            )

    def forbids(self, value: ir.Value | None, reader: ir.Node) -> bool:
        return self.covers(op_name(reader)) and self.is_produced(value)

    def violation(self, node: ir.Node) -> str | None:
        sources = [v.producer() for v in node.inputs if v is not None and self.forbids(v, node)]
        return f"reads straight from a {op_name(sources[0])}" if sources and sources[0] else None

    def repairs(self) -> Sequence[str]:
        return ("insert_reshapes",)


@dataclass(frozen=True, kw_only=True)
class Budget(Entry):
    """What one SoC can hold. A figure that is left out is not checked."""

    aliases: Sequence[str] = ()
    layers: int | None = None
    subgraphs: int | None = None
    layers_per_subgraph: int | None = None  # a longer subgraph is split
    activation_mib: float | None = None
    weight_mib: float | None = None
