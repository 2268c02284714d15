"""Renaming symbols in ELF object files, so that several models link into one program.

This is `objcopy --redefine-sym`, which the cross toolchain lacks.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SYMBOL_TABLE = 2


class _Symbol(NamedTuple):
    name: bytes
    position: int
    is_defined: bool


class _Object:
    """A little-endian ELF object file, of 32 or 64 bits."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._is_wide = data[4] == 2
        self._word = "Q" if self._is_wide else "I"
        before_extent = f"<II2{self._word}"
        start, stride, count = struct.unpack_from(
            f"<24x{'16' if self._is_wide else '8'}x{self._word}10xHH", data
        )
        layout = struct.Struct(f"{before_extent}2{self._word}I")
        sections = [layout.unpack_from(data, start + index * stride) for index in range(count)]
        *_, self._table, self._table_size, link = next(s for s in sections if s[1] == _SYMBOL_TABLE)
        *_, offset, size, _ = sections[link]
        self._names = self.data[offset : offset + size]
        self._names_extent_at = start + link * stride + struct.calcsize(before_extent)

    def public_symbols(self) -> Iterator[_Symbol]:
        layout = struct.Struct("<IBxH16x" if self._is_wide else "<I8xBxH")
        for position in range(self._table, self._table + self._table_size, layout.size):
            start, info, section = layout.unpack_from(self.data, position)
            if info >> 4:
                name = self._names[start : self._names.index(0, start)]
                yield _Symbol(bytes(name), position, section != 0)

    def renamed(self, names: dict[bytes, bytes]) -> bytes:
        """The string table grows, so it moves to the end of the file."""
        for symbol in list(self.public_symbols()):
            if symbol.name in names:
                struct.pack_into("<I", self.data, symbol.position, len(self._names))
                self._names += names[symbol.name] + b"\0"
        extent = len(self.data), len(self._names)
        struct.pack_into(f"<2{self._word}", self.data, self._names_extent_at, *extent)
        return bytes(self.data + self._names)


def with_prefix(objects: Sequence[bytes], prefix: str, keep: str) -> list[bytes]:
    """The objects, with `prefix` before every symbol that they define except `keep`."""
    files = [_Object(data) for data in objects]
    defined = {each.name for file in files for each in file.public_symbols() if each.is_defined}
    names = {name: prefix.encode() + name for name in defined - {keep.encode()}}
    return [file.renamed(names) for file in files]
