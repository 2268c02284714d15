"""Compiled models on disk, under a hash of everything that they were made from."""

import hashlib
import mmap
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy
import onnx
import onnx_ir
import platformdirs
import psutil

from .. import passes
from ..errors import TvmExtError
from ..formats import onnx_file
from ..profiles import BUILT_IN, ProfileLike
from ..report import record
from ..runtime.base import Model
from ..runtime.model import read
from ..system.files import DRAFTS
from ..system.installed import tvm
from .options import CompileOptions

FOLDER_VARIABLE = "TVM_EXT_CACHE"
SIZE_VARIABLE = "TVM_EXT_CACHE_MB"
DEFAULT_MEGABYTES = 2048
_SUFFIX = ".tvm-ext-model"
_LARGEST_PROTO_BYTES = 2**30


def folder() -> Path | None:
    """Where compiled models are kept, or None if the cache is off."""
    setting = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_path("tvm-ext") / "models"
    return None if str(setting).lower() in ("0", "off") else Path(setting)


def cached(source: onnx_file.Source, options: CompileOptions, build: Callable[[], Model]) -> Model:
    """The model that `build` makes of an ONNX source. Trouble with the cache is never an error."""
    home = folder()
    limit = _limit()
    key = None if home is None else _key(source, options)
    if home is None or key is None:
        return build()
    with suppress(OSError):
        _remove_abandoned_drafts(home)
    entry = home / f"{key}{_SUFFIX}"
    with suppress(TvmExtError, OSError):
        model = read(entry)
        with suppress(OSError):
            os.utime(entry)
        for event in model.report.events:
            record(event)
        return model
    model = build()
    # A file that changed during the build leaves it unknown what was compiled.
    if _key(source, options) == key:
        with suppress(TvmExtError, OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            model.save(entry)
            _trim(home, limit)
    return model


def _limit() -> int:
    setting = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise TvmExtError(f"{SIZE_VARIABLE} must be a whole number of megabytes, not {setting!r}.")
    return int(setting) << 20


def _remove_abandoned_drafts(home: Path) -> None:
    """Remove the half-written models of processes that were killed."""
    for drafts in home.glob(f"{DRAFTS}*"):
        writer, dash, _ = drafts.name.removeprefix(DRAFTS).partition("-")
        if not (dash and writer.isdecimal() and psutil.pid_exists(int(writer))):
            shutil.rmtree(drafts, ignore_errors=True)


def _trim(home: Path, limit: int) -> None:
    """Keep the most recently used models that fit."""
    entries = [(path.stat(), path) for path in home.glob(f"*{_SUFFIX}")]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if status.st_size <= limit:
            limit -= status.st_size
        else:
            path.unlink(missing_ok=True)


def _key(source: onnx_file.Source, options: CompileOptions) -> str | None:
    """A hash of all inputs, or None if one cannot be hashed. The build reports unreadable ones."""
    records = options.db
    if not _is_built_in(options.profile) or not isinstance(records, str | os.PathLike | None):
        return None
    try:
        parts = [_tools(), _settings(options), os.environ.get("CC", ""), *_model_digests(source)]
        if records is not None:
            parts += _digests(Path(records))
    except (OSError, ValueError):
        return None
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _settings(options: CompileOptions) -> str:
    """Every option as text, with the CPU in place of the many ways to name it."""
    settings = dict(vars(options))
    del settings["target"], settings["threads"]
    settings["cpu"] = options.cpu.to_json()
    return repr(settings)


def _is_built_in(profile: ProfileLike | None) -> bool:
    """Whether the profile is part of our own source, which the key covers."""
    if not isinstance(profile, str):
        return profile is None
    return profile.partition(":")[0].lower() in BUILT_IN and not os.path.exists(profile)


def _model_digests(source: onnx_file.Source) -> Iterator[str]:
    if isinstance(source, onnx.ModelProto):
        if sum(tensor.ByteSize() for tensor in source.graph.initializer) >= _LARGEST_PROTO_BYTES:
            raise ValueError("serializing it would cost as much memory again")
        yield hashlib.sha256(source.SerializeToString()).hexdigest()
        return
    if not os.path.isfile(source):
        raise ValueError("it is not a file")
    with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield hashlib.sha256(data).hexdigest()
        # Every reference to external data has this key, so most files need no parsing.
        may_refer = data.find(b"location") >= 0
    if may_refer:
        for path in onnx_file.load(source).meta["files"][1:]:
            yield from _digests(path)


def _digests(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
        if path.is_file() and "__pycache__" not in path.parts:
            with path.open("rb") as file:
                yield f"{path.name} {hashlib.file_digest(file, 'sha256').hexdigest()}"


@cache
def _tools() -> str:
    """Our own source, and the libraries that have a say in the code. TVM may be a local build."""
    # `passes` may lie outside the package's folder.
    ours = [*_digests(Path(__file__).parents[1]), *_digests(Path(passes.__path__[0]))]
    mapped = {Path(region.path) for region in psutil.Process().memory_maps()}
    binaries = [(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in mapped if _is_compiler(p)]
    versions = [library.__version__ for library in (tvm, onnx, onnx_ir, numpy)]
    return repr([ours, sorted(binaries), versions])


def _is_compiler(path: Path) -> bool:
    return path.name.startswith(("libtvm.", "libtvm_compiler.", "libLLVM"))
