"""A program's sources and every header they reach, read once and kept as text."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from clenv.apis import Api, traits
from clenv.config.models.programs import Linked, Unit
from clenv.config.reading import files
from clenv.sources.directives import Directive, scan
from clenv.sources.snapshot import COMPUTED_HEADER, Include, Snapshot, SourceFile

MAX_SOURCE_SIZE = 64 << 20
MAX_BINARY_SIZE = 2 << 30
MAX_FILES = 4_000
MAX_INCLUDE_DEPTH = 200
INLINE_NAME = "<source>"

_HEADER = r'"[^"\n]++"|<[^<>\n]++>'
_HAS_INCLUDE = re.compile(rf"__has_include\s*\(\s*({_HEADER})\s*\)")


def take_snapshot(name: str, api: Api, unit: Linked, folder: Path) -> Snapshot:
    """Read a unit's files, naming them relative to `folder`. Raises ValueError if one cannot be."""
    return assemble(unit, lambda part: _read_code(Snapshot(name, api), part, folder))


def assemble(unit: Linked, code_of: Callable[[Unit], Snapshot]) -> Snapshot:
    """Join a unit's settings to its code. `code_of` is asked for it, then for each linked unit."""

    def joined(part: Unit) -> Snapshot:
        code = code_of(part)
        defines = part.defines if code.binary is None else {}
        return replace(
            code, defines=defines, options=part.options, kernels=part.kernels, **part.api_settings()
        )

    return replace(joined(unit), links=tuple(map(joined, unit.link)))


def _read_code(empty: Snapshot, unit: Unit, folder: Path) -> Snapshot:
    if unit.binary is not None:
        return replace(empty, binary=_read_binary(unit.binary, folder))
    reader = _Reader(empty.api, unit, folder)
    roots = [reader.add_file(path) for path in unit.sources]
    if unit.source is not None:
        roots.append(reader.add_text(INLINE_NAME, unit.source))
    found = reader.follow_includes()
    macros = frozenset(reader.header_macros)
    return replace(empty, roots=tuple(roots), files=found, header_macros=macros)


def _read_binary(anchored: str, folder: Path) -> bytes:
    if anchored.startswith(files.INLINE_SCHEME):
        name, data = "the binary", base64.b64decode(anchored.removeprefix(files.INLINE_SCHEME))
    else:
        name = files.display_name(anchored, folder)
        try:
            path = files.locate(anchored)
            data = files.read_bytes(path, min(path.stat().st_size, MAX_BINARY_SIZE))
        except (OSError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from None
    if not data:
        raise ValueError(f"{name} is empty. Build it again")
    return data


class _Reader:
    def __init__(self, api: Api, unit: Unit, folder: Path) -> None:
        self._unit = unit
        self._folder = folder
        source_folders = [posixpath.dirname(path) for path in unit.sources] or [folder.as_posix()]
        self._search = [*unit.include_dirs, *dict.fromkeys(source_folders)]
        self._search += traits(api).header_folders
        self._texts: dict[str, str] = {}
        self._own_folders: dict[str, str] = {}
        self._names: dict[Path, str] = {}
        self._unread: list[str] = []
        self._size = 0
        self._macros: dict[str, set[str]] = {}
        self.header_macros: set[str] = set()

    def add_text(self, name: str, text: str) -> str:
        if name not in self._texts:
            self._add(name, text.encode(errors="replace"))
        return name

    def _add(self, name: str, data: bytes) -> None:
        self._size += len(data)
        if len(self._texts) >= MAX_FILES or self._size > MAX_SOURCE_SIZE:
            raise ValueError(
                f"with {name}, it passes the limit of {MAX_FILES:,} files or "
                f"{MAX_SOURCE_SIZE >> 20} MiB of source. Split the program"
            )
        self._texts[name] = files.decode(data)
        if "\0" in self._texts[name]:
            raise ValueError(f"{name} is not text. Compiled code goes under 'binary'")
        self._unread.append(name)

    def add_file(self, anchored: str) -> str:
        path = files.locate(anchored).resolve()
        if path not in self._names:
            name = self._names[path] = files.display_name(anchored, self._folder)
            try:
                data = files.read_bytes(path, MAX_SOURCE_SIZE)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            self._own_folders[name] = posixpath.dirname(anchored)
            self._add(name, data)
        return self._names[path]

    def follow_includes(self) -> dict[str, SourceFile]:
        directives: dict[str, list[Directive]] = {}
        includes: dict[str, dict[int, Include]] = {}
        depth = 0
        while self._unread:
            batch, self._unread = dict.fromkeys(self._unread), []
            if (depth := depth + 1) > MAX_INCLUDE_DEPTH:
                raise ValueError(
                    f"at {next(iter(batch))}, its headers nest over {MAX_INCLUDE_DEPTH} deep. "
                    "Include the inner ones from further up"
                )
            for name in batch:
                directives[name] = scan(self._texts[name])
                self._note_macros(directives[name])
            # A macro that names a header may have been defined in any file read so far.
            for name, found in directives.items():
                known = includes.setdefault(name, {})
                for directive in found:
                    earlier = known.get(directive.start)
                    waiting = earlier is not None and earlier.header == COMPUTED_HEADER
                    if name in batch or (waiting and directive.rest in self._macros):
                        known.update((i.start, i) for i in self._includes(name, directive))
        return {
            name: SourceFile(text, tuple(include for _, include in sorted(includes[name].items())))
            for name, text in self._texts.items()
        }

    def _note_macros(self, directives: list[Directive]) -> None:
        for directive in directives:
            match = re.fullmatch(rf"(\w+)\s+({_HEADER})", directive.rest)
            if directive.word == "define" and match:
                self._macros.setdefault(match[1], set()).add(match[2])

    def _includes(self, name: str, directive: Directive) -> Iterator[Include]:
        if directive.word == "include":
            if header := self._expanded(directive.rest):
                yield Include(
                    directive.start, directive.end, header[1:-1], self._find(header, name)
                )
            else:  # the compiler must not reach a file that the snapshot and its hash lack
                yield Include(directive.start, directive.end, COMPUTED_HEADER, None)
        elif directive.word in ("if", "elif"):
            for match in _HAS_INCLUDE.finditer(self._texts[name], directive.start, directive.end):
                if target := self._find(match[1], name):
                    yield Include(match.start(), match.end(), match[1][1:-1], target, asks=True)

    def _expanded(self, operand: str) -> str | None:
        if operand.isidentifier():
            self.header_macros.add(operand)
        if operand in self._unit.defines:
            operand = self._unit.defines[operand]
        elif len(values := self._macros.get(operand, set())) == 1:
            (operand,) = values
        elif values:
            raise ValueError(
                f"'#include {operand}' could mean {' or '.join(sorted(values))}. "
                f"Set {operand} under 'defines', or write each #include in its own #if"
            )
        match = re.match(_HEADER, operand)
        return match[0] if match else None

    def _find(self, header: str, includer: str) -> str | None:
        typed = header[1:-1]
        if typed in self._unit.headers:
            return self.add_text(f"<headers>/{typed}", self._unit.headers[typed])
        own = self._own_folders.get(includer) if header.startswith('"') else None
        for folder in filter(None, (own, *self._search)):
            if folder.startswith(files.PACKAGE_SCHEME):
                inside = posixpath.join(
                    folder.removeprefix(files.PACKAGE_SCHEME), typed.replace("\\", "/")
                )
                anchored = files.PACKAGE_SCHEME + posixpath.normpath(inside)
            else:
                anchored = files.anchor(typed, Path(folder))
            try:
                path = files.locate(anchored)
            except ValueError:
                continue
            if files.exists(path) and path.is_file():
                return self.add_file(anchored)
        return None
