"""The file that holds a compiled model.

    sections, back to back | JSON header | footer

The header and footer come last so that the first section can be a shared library, and the whole
file is then one too. shared.c reads the same footer to find the weights.
"""

import itertools
import json
import os
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

from ..errors import TvmExtError
from ..system.files import PathLike, atomic_output
from . import memory
from .memory import ALIGNMENT

# What `json` reads and writes. Its shape is known only from the keys.
JsonObject = dict[str, Any]

# Version 2 gave the code a thread pool of its own.
VERSION = 2
_MAGIC = b"\x89tvm-ext"
# Where the header starts, a CRC-32 of all before the footer, the version and the magic.
_FOOTER = struct.Struct("<QII8s")


def write(path: PathLike, header: JsonObject, sections: Mapping[str, memoryview]) -> None:
    sizes = [[name, view.nbytes] for name, view in sections.items()]
    text = json.dumps({**header, "sections": sizes}).encode()
    checksum = 0
    with atomic_output(path) as draft, open(draft, "wb") as file:
        for part in (*sections.values(), memoryview(text)):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_FOOTER.pack(file.tell() - len(text), checksum, VERSION, _MAGIC))
        file.flush()
        os.fsync(file.fileno())


def is_saved_model(path: PathLike) -> bool:
    """Whether the file ends like a compiled model, or starts like one that was cut short."""
    try:
        with open(path, "rb") as file:
            is_library = file.read(4) == b"\x7fELF"
            file.seek(-len(_MAGIC), os.SEEK_END)
            return is_library or file.read() == _MAGIC
    except OSError:
        return False


def read(path: PathLike) -> tuple[JsonObject, dict[str, memoryview]]:
    """The header and the sections. The last is aligned, so that weights can run where they lie."""
    damaged = TvmExtError(f"{path} is damaged. Copy it again, or compile the model again.")
    try:
        with open(path, "rb") as file:
            start, checksum, size = _read_footer(file, path)
            file.seek(min(start, size))
            text = file.read(max(size - start, 0))
            header = json.loads(text)
            sizes = header.pop("sections")
            last_start = start - sizes[-1][1]
            lead = -last_start % ALIGNMENT
            body = memory.allocate(lead + start)[lead:].data
            file.seek(0)
            file.readinto(body)
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged from error
    if zlib.crc32(text, zlib.crc32(body)) != checksum:
        raise damaged
    ends = itertools.accumulate(length for _, length in sizes)
    return header, {name: body[end - length : end] for (name, length), end in zip(sizes, ends)}


def _read_footer(file: BinaryIO, path: PathLike) -> tuple[int, int, int]:
    """Where the header starts, the checksum, and where the header ends."""
    size = file.seek(max(os.fstat(file.fileno()).st_size - _FOOTER.size, 0))
    footer = file.read()
    if len(footer) < _FOOTER.size or not footer.endswith(_MAGIC):
        raise TvmExtError(
            f"{path} is not a whole compiled model: it is truncated, stripped or another kind of "
            "file. Copy it again, or make it with `tvm-ext compile`."
        )
    start, checksum, version, _ = _FOOTER.unpack(footer)
    if not 1 <= version <= VERSION:
        raise TvmExtError(
            f"{path} has format version {version}, and this tvm-ext reads up to {VERSION}. "
            "Upgrade tvm-ext, or compile the model again."
        )
    return start, checksum, size
