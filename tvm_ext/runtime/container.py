"""The file that holds a compiled model.

    sections, back to back | JSON header | footer

The header and footer come last so that the first section can be a shared library, and the whole
file is then one too. shared.c reads the same footer to find the weights.
"""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from ..errors import TvmExtError
from ..files import PathLike, atomic_output

VERSION = 1
_MAGIC = b"\x89tvm-ext"
# Where the header starts, a CRC-32 of all before the footer, the version and the magic.
_FOOTER = struct.Struct("<QII8s")


def write(path: PathLike, header: dict[str, Any], sections: Mapping[str, Any]) -> None:
    views = {name: memoryview(data) for name, data in sections.items()}
    sizes = [[name, view.nbytes] for name, view in views.items()]
    text = json.dumps({**header, "sections": sizes}).encode()
    checksum = 0
    with atomic_output(path) as draft, open(draft, "wb") as file:
        for part in (*views.values(), memoryview(text)):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_FOOTER.pack(file.tell() - len(text), checksum, VERSION, _MAGIC))
        file.flush()
        os.fsync(file.fileno())


def looks_saved(path: PathLike) -> bool:
    """Whether the file ends like a compiled model, or starts like one that was cut short."""
    try:
        with open(path, "rb") as file:
            is_library = file.read(4) == b"\x7fELF"
            file.seek(-len(_MAGIC), os.SEEK_END)
            return is_library or file.read() == _MAGIC
    except OSError:
        return False


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, memoryview]]:
    """The header and the sections, which are views of the mapped file."""
    incomplete = TvmExtError(
        f"{path} is not a whole compiled model: it is truncated, stripped or another kind of "
        "file. Copy it again, or make it with `tvm-ext compile`."
    )
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < _FOOTER.size:
                raise incomplete
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror or error}.") from error
    body = data[: -_FOOTER.size]
    start, checksum, version, magic = _FOOTER.unpack(data[-_FOOTER.size :])
    if magic != _MAGIC:
        raise incomplete
    if version != VERSION:
        raise TvmExtError(
            f"{path} has format version {version}, and this tvm-ext reads version {VERSION}. "
            "Compile the model again."
        )
    damaged = TvmExtError(f"{path} is damaged. Copy it again, or compile the model again.")
    if zlib.crc32(body) != checksum:
        raise damaged
    try:
        header = json.loads(bytes(body[start:]))
        sections, offset = {}, 0
        for name, size in header.pop("sections"):
            sections[name] = body[offset : offset + size]
            offset += size
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged from error
    return header, sections
