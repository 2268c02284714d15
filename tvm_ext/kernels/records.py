"""Tuning records: for each layer, the option that measured fastest on one target.

A database is a folder with one JSON file for each target.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from ..errors import TvmExtError
from ..system.files import PathLike, atomic_output
from ..targets import Cpu

VERSION = 1

RecordsLike = PathLike

# By layer: the "choice", if one beat the default, and those "tried".
Records = dict[str, dict[str, Any]]


def _target(cpu: Cpu) -> dict[str, Any]:
    keys = ("arch", "mcpu", "vector_bytes", "l1_bytes", "l2_bytes", "threads")
    return {key: getattr(cpu, key) for key in keys} | {"features": sorted(cpu.features)}


def _label(target: dict[str, Any]) -> str:
    return f"{target['mcpu']} with {target['threads']} thread(s)"


def _read_all(folder: PathLike) -> list[dict[str, Any]]:
    found = []
    for path in sorted(Path(folder).glob("tuning-*.json")):
        try:
            content = json.loads(path.read_bytes())
            version, layers = content["version"], content["layers"]
            if version == VERSION:
                _label(content["target"])
                content["layers"] = {key: dict(record) for key, record in layers.items()}
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise TvmExtError(f"{path} is not a tuning record ({error!r}). Remove it.") from error
        if version != VERSION:
            raise TvmExtError(f"{path} has format version {version}. Upgrade tvm-ext to read it.")
        found.append(content)
    return found


def read_records(folder: PathLike, cpu: Cpu) -> Records:
    """This target's records, which may be none."""
    ours = (each["layers"] for each in _read_all(folder) if each["target"] == _target(cpu))
    return {key: record for layers in ours for key, record in layers.items()}


def write_records(folder: PathLike, cpu: Cpu, records: Records) -> None:
    target = _target(cpu)
    digest = hashlib.sha256(json.dumps(target).encode()).hexdigest()[:12]
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TvmExtError(f"Cannot create the folder {folder}: {error.strerror}.") from error
    with atomic_output(Path(folder) / f"tuning-{digest}.json") as draft:
        draft.write_text(json.dumps({"version": VERSION, "target": target, "layers": records}))


def update_records(folder: PathLike, cpu: Cpu, changed: Records) -> None:
    """Another tuner may have added other layers since we read them."""
    write_records(folder, cpu, read_records(folder, cpu) | changed)


def load_choices(folder: PathLike, cpu: Cpu) -> dict[str, dict[str, Any]]:
    """The choices to compile with. A database that has none for this target is an error."""
    targets = [each["target"] for each in _read_all(folder)]
    if _target(cpu) not in targets:
        held = f"only records for {', '.join(map(_label, targets))}" if targets else "no records"
        raise TvmExtError(
            f"{folder} holds {held}, and none for this target ({_label(_target(cpu))}). "
            "Run `tvm-ext tune` with this target and thread count, or leave out the database."
        )
    records = read_records(folder, cpu)
    return {key: record["choice"] for key, record in records.items() if record.get("choice")}
