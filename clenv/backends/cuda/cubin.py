"""The kernels in a cubin, read with no driver."""

from __future__ import annotations

import re
import struct

_SECTION = struct.Struct("<4xI16xQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")
_SYMBOL_TABLE, _FUNCTION, _ENTRY_POINT = 2, 2, 0x10


def entry_symbols(cubin: bytes) -> list[str]:
    """Return the symbols of the kernels that a cubin, which is a 64-bit ELF file, defines."""
    start, count = struct.unpack_from("<Q12xH", cubin, 0x28)
    sections = list(_SECTION.iter_unpack(cubin[start : start + count * _SECTION.size]))
    symbols = []
    for kind, offset, size, link in sections:
        if kind != _SYMBOL_TABLE:
            continue
        for name, info, other, section in _SYMBOL.iter_unpack(cubin[offset : offset + size]):
            if info & 0xF == _FUNCTION and other & _ENTRY_POINT and section:
                at = sections[link][1] + name
                symbols.append(cubin[at : cubin.index(b"\0", at)].decode())
    return symbols


def source_name(symbol: str) -> str:
    """Return `ns::name` for a plain function's symbol. Other symbols stay as they are."""
    start = re.match(r"_Z(N?)L?", symbol)
    if start is None:
        return symbol
    parts, position = [], start.end()
    while length := re.match(r"L?(\d+)", symbol[position:]):
        position += length.end()
        parts.append(symbol[position : position + int(length[1])])
        position += int(length[1])
        if not start[1]:
            break
    if not parts or symbol[position : position + 1] == "I":  # a template instance
        return symbol
    return "::".join(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL")))
