"""Profiles from TOML."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import TvmExtError, suggest
from ..system.files import PathLike
from .entries import Budget, DirectEdge, Limit, SharedTensor
from .profile import Profile

FORMAT = 1
ProfileLike = PathLike | Profile
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_TABLES = {
    "limit": Limit,
    "shared_tensor": SharedTensor,
    "direct_edge": DirectEdge,
    "budget": Budget,
}
_SETTINGS = ("name", "soc", "bits")
# At the top of a file, these hold for every entry that does not give its own.
_INHERITED = ("sdk", "source", "tested", "effect")


def load(profile: ProfileLike) -> Profile:
    """A built-in profile by name, a TOML file, or a `Profile`. `tidl:am62a` also picks a SoC."""
    if isinstance(profile, Profile):
        return profile
    if not isinstance(profile, str | os.PathLike):
        raise TvmExtError(f"A profile is a name, a path or a Profile, not {profile!r}.")
    text = os.fspath(profile)
    if isinstance(profile, str) and text.lower() in BUILT_IN:
        return _built_in(text.lower())
    if os.path.exists(text):
        return _read(Path(text))
    base, _, soc = text.rpartition(":")
    if base.lower() in BUILT_IN or os.path.isfile(base):
        return replace(load(base), soc=soc)
    if text.endswith(".toml") or os.sep in text:
        raise TvmExtError(f"There is no profile at {text}. Check the path.")
    raise TvmExtError(f"Unknown profile {text!r}. {suggest(text, BUILT_IN)} A TOML path works too.")


@cache
def _built_in(name: str) -> Profile:
    return _read(BUILT_IN[name])


def _read(path: Path) -> Profile:
    try:
        return _parse(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.stem)
    except OSError as error:
        raise TvmExtError(f"Cannot read the profile {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise TvmExtError(f"{path} is not UTF-8 text. Save the profile as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise TvmExtError(f"{path} is not valid TOML: {error}.") from error
    except TvmExtError as error:
        raise TvmExtError(f"{path}: {error}") from error


def _parse(document: dict[str, Any], stem: str) -> Profile:
    version = document.get("format")
    if type(version) is int and version > FORMAT:
        raise TvmExtError(f"format {version} is newer than this tvm-ext reads. Upgrade tvm-ext.")
    _require_known(document, ["format", *_SETTINGS, *_INHERITED, *_TABLES], "the top level")
    if type(version) is not int or version != FORMAT:
        raise TvmExtError(f"a profile starts with `format = {FORMAT}`, with no quotes around it.")
    found = {table: _entries(document, table) for table in _TABLES}
    if not any(found.values()):
        raise TvmExtError("the profile has no entries, so it would pass every model.")
    settings = {key: document[key] for key in _SETTINGS if key in document}
    settings.setdefault("name", stem)
    quirks = found["shared_tensor"] + found["direct_edge"]
    return Profile(limits=found["limit"], quirks=quirks, budgets=found["budget"], **settings)


def _entries(document: dict[str, Any], table: str) -> list[Any]:
    rows = document.get(table, [])
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise TvmExtError(f"start each {table} with [[{table}]], in double brackets.")
    kind = _TABLES[table]
    keys = [each.name for each in fields(kind)]
    inherited = {key: document[key] for key in _INHERITED if key in document and key in keys}
    for number, row in enumerate(rows, 1):
        _require_known(row, keys, f"[[{table}]] {row.get('name', number)!r}")
        if "name" not in row and not hasattr(kind, "name"):
            raise TvmExtError(f"[[{table}]] number {number} needs a name.")
    return [kind(**inherited | row) for row in rows]


def _require_known(table: Mapping[str, object], keys: Iterable[str], place: str) -> None:
    for key in table:
        if key not in keys:
            raise TvmExtError(f"unknown key {key!r} in {place}. {suggest(key, keys)}")
