"""Renaming symbols in ELF object files, so that several models link into one program.

This is `objcopy --redefine-sym`, which the cross toolchain lacks.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SYMBOL_TABLE = 2  # a section's type
_CLASS_AT = 4  # the byte that tells the file's width
_CLASS_64 = 2


class _ElfSymbol(NamedTuple):
    name: bytes
    position: int  # of its entry in the file
    is_defined: bool


class _Section(NamedTuple):
    """The first fields of a section's header."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int  # for a symbol table, the section that holds its names


class _ElfObject:
    """A little-endian ELF object file, of 32 or 64 bits."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._is_wide = data[_CLASS_AT] == _CLASS_64
        self._word = "Q" if self._is_wide else "I"
        # Where the sections' headers start, the size of each, and their number.
        start, stride, count = struct.unpack_from(
            "<40xQ10xHH" if self._is_wide else "<32xI10xHH", data
        )
        before_extent = f"<II2{self._word}"
        layout = struct.Struct(f"{before_extent}2{self._word}I")
        sections = [_Section(*layout.unpack_from(data, start + n * stride)) for n in range(count)]
        self._table = next(section for section in sections if section.type == _SYMBOL_TABLE)
        names = sections[self._table.link]
        self._names = self.data[names.offset : names.offset + names.size]
        self._names_extent_at = start + self._table.link * stride + struct.calcsize(before_extent)

    def public_symbols(self) -> Iterator[_ElfSymbol]:
        layout = struct.Struct("<IBxH16x" if self._is_wide else "<I8xBxH")
        table = self._table
        for position in range(table.offset, table.offset + table.size, layout.size):
            start, info, section = layout.unpack_from(self.data, position)
            is_local = info >> 4 == 0
            if not is_local:
                name = self._names[start : self._names.index(0, start)]
                yield _ElfSymbol(bytes(name), position, is_defined=section != 0)

    def renamed(self, names: dict[bytes, bytes]) -> bytes:
        """The file with these symbols renamed. The string table grows, so it moves to the end."""
        for symbol in list(self.public_symbols()):
            if symbol.name in names:
                struct.pack_into("<I", self.data, symbol.position, len(self._names))
                self._names += names[symbol.name] + b"\0"
        extent = len(self.data), len(self._names)
        struct.pack_into(f"<2{self._word}", self.data, self._names_extent_at, *extent)
        return bytes(self.data + self._names)


def with_prefix(objects: Sequence[bytes], prefix: str, keep: str) -> list[bytes]:
    """The objects, with `prefix` before every symbol that they define except `keep`."""
    files = [_ElfObject(data) for data in objects]
    defined = {each.name for file in files for each in file.public_symbols() if each.is_defined}
    names = {name: prefix.encode() + name for name in defined - {keep.encode()}}
    return [file.renamed(names) for file in files]
