"""Tuning records: for each layer, the option that measured fastest on one target.

A database is a folder with one JSON file for each target.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import TvmExtError
from ...system.files import PathLike, atomic_output
from ...targets import Cpu
from ..base import Choice
from . import version1
from .keys import Key, cell_key, fusion_key, layer_key, window_key

__all__ = [
    "FUSED",
    "SEPARATE",
    "Key",
    "Record",
    "Records",
    "RecordsLike",
    "cell_key",
    "fusion_key",
    "layer_key",
    "load_records",
    "read_records",
    "update_records",
    "window_key",
]

VERSION = 2

# The choices where layers could share a kernel.
FUSED: Choice = {"fused": True}
SEPARATE: Choice = {"fused": False}

_TARGET_FIELDS = ("arch", "mcpu", "vector_bytes", "l1_bytes", "l2_bytes", "threads")


class Record(NamedTuple):
    """What is known of one layer."""

    choice: Choice | None = None  # if one beat the default
    tried: tuple[Choice, ...] = ()


class Records(Mapping[Key, Record]):
    """One target's records."""

    def __init__(self, records: Mapping[Key, Record] | None = None) -> None:
        self._records = dict(records or {})
        self._name_sets = sorted({key.names for key in self._records}, key=len, reverse=True)

    def __getitem__(self, key: Key) -> Record:
        return self._records[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def find(self, key: Key) -> Record:
        """The layer's own record, or else one whose key has only some of its facts."""
        candidates = (key, *map(key.with_only, self._name_sets))
        return next((self._records[each] for each in candidates if each in self._records), Record())

    def updated(self, changed: Mapping[Key, Record]) -> "Records":
        return Records({**self._records, **changed})


RecordsLike = PathLike | Records


class _File(NamedTuple):
    target: dict[str, object]
    label: str
    records: dict[Key, Record]


def load_records(source: RecordsLike, cpu: Cpu) -> Records:
    """The records to compile with. A database that has none for this target is an error."""
    if isinstance(source, Records):
        return source
    files = _read_folder(source)
    if all(file.target != _target(cpu) for file in files):
        labels = ", ".join(file.label for file in files)
        held = f"only records for {labels}" if files else "no records"
        raise TvmExtError(
            f"{source} holds {held}, and none for this target ({_label(_target(cpu))}). "
            "Run `tvm-ext tune` with this target and thread count, or leave out the database."
        )
    return _records_for(cpu, files)


def read_records(folder: PathLike, cpu: Cpu) -> Records:
    """This target's records, which may be none."""
    return _records_for(cpu, _read_folder(folder))


def update_records(folder: PathLike, cpu: Cpu, changed: Mapping[Key, Record]) -> None:
    """Write these over the stored records, to which another tuner may have added meanwhile."""
    layers = [
        {"key": key.to_json(), "choice": record.choice, "tried": record.tried}
        for key, record in read_records(folder, cpu).updated(changed).items()
    ]
    target = _target(cpu)
    digest = hashlib.sha256(json.dumps(target).encode()).hexdigest()[:12]
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TvmExtError(f"Cannot create the folder {folder}: {error.strerror}.") from error
    with atomic_output(Path(folder) / f"tuning-{digest}.json") as draft:
        draft.write_text(json.dumps({"version": VERSION, "target": target, "layers": layers}))


def _target(cpu: Cpu) -> dict[str, object]:
    return {name: getattr(cpu, name) for name in _TARGET_FIELDS} | {
        "features": sorted(cpu.features)
    }


def _label(target: Mapping[str, object]) -> str:
    return f"{target['mcpu']} with {target['threads']} thread(s)"


def _records_for(cpu: Cpu, files: list[_File]) -> Records:
    records: dict[Key, Record] = {}
    for file in files:
        if file.target == _target(cpu):
            records |= file.records
    return Records(records)


def _read_folder(folder: PathLike) -> list[_File]:
    return [_read_file(path) for path in sorted(Path(folder).glob("tuning-*.json"))]


def _read_file(path: Path) -> _File:
    try:
        content = json.loads(path.read_bytes())
        version, layers = content["version"], content["layers"]
        if version not in (1, VERSION):
            raise TvmExtError(f"{path} has format version {version}. Upgrade tvm-ext to read it.")
        if version == 1:
            records = {version1.read_key(text): _migrated(each) for text, each in layers.items()}
        else:
            records = {Key.of(**each["key"]): _record(each) for each in layers}
        return _File(content["target"], _label(content["target"]), records)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, SyntaxError) as error:
        raise TvmExtError(f"{path} is not a tuning record ({error!r}). Remove it.") from error


def _record(stored: Mapping[str, Any]) -> Record:
    choice = stored.get("choice")
    return Record(dict(choice) if choice else None, tuple(map(dict, stored.get("tried", ()))))


def _migrated(stored: Mapping[str, Any]) -> Record:
    choice, tried = _record(stored)
    return Record(choice and version1.read_choice(choice), tuple(map(version1.read_choice, tried)))
