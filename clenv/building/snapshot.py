"""A program's sources and every header they reach, read once and kept as text."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clenv.building.directives import Directive, scan
from clenv.config import files
from clenv.config.programs import Unit
from clenv.config.values import Api

MAX_SOURCE_SIZE = 64 << 20
MAX_FILES = 10_000
INLINE_NAME = "<source>"

# Published OpenCL kernels count on pyopencl's headers, such as pyopencl-complex.h.
_PYOPENCL_HEADERS = files.PACKAGE_SCHEME + "pyopencl/cl"
_HEADER = r'"[^"\n]+"|<[^>\n]+>'
_HAS_INCLUDE = re.compile(rf"__has_include\s*\(\s*({_HEADER})\s*\)")


@dataclass(frozen=True, slots=True)
class Include:
    """`text[start:end]` includes the file named `target`, or only asks whether it exists."""

    start: int
    end: int
    target: str
    asks: bool = False


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file's text. Headers that were not found are left to the compiler."""

    text: str
    includes: tuple[Include, ...]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All that a compiler is given. `roots` are the sources, in order, as keys of `files`."""

    name: str
    api: Api
    roots: tuple[str, ...]
    files: dict[str, SourceFile]
    defines: dict[str, str]
    options: tuple[str, ...]
    kernels: tuple[str, ...]


def take_snapshot(name: str, api: Api, unit: Unit, folder: Path) -> Snapshot:
    """Read a unit's files, naming them relative to `folder`. Raises ValueError if one cannot be."""
    reader = _Reader(api, unit, folder)
    roots = [reader.add_file(path) for path in unit.sources]
    if unit.source is not None:
        roots.append(reader.add_text(INLINE_NAME, unit.source))
    found = reader.follow_includes()
    return Snapshot(name, api, tuple(roots), found, unit.defines, unit.options, unit.kernels)


class _Reader:
    def __init__(self, api: Api, unit: Unit, folder: Path) -> None:
        self._unit = unit
        self._folder = folder
        source_folders = [posixpath.dirname(path) for path in unit.sources] or [folder.as_posix()]
        self._search = [*unit.include_dirs, *dict.fromkeys(source_folders)]
        if api == "opencl":
            self._search.append(_PYOPENCL_HEADERS)
        self._texts: dict[str, str] = {}
        self._own_folders: dict[str, str] = {}
        self._names: dict[Path, str] = {}
        self._unread: list[str] = []
        self._macros: dict[str, set[str]] = {}

    def add_text(self, name: str, text: str) -> str:
        if name not in self._texts:
            if len(self._texts) >= MAX_FILES:
                raise ValueError(f"it includes over {MAX_FILES:,} files. Split the program")
            self._texts[name] = files.decode(text.encode(errors="replace"))
            self._unread.append(name)
        return name

    def add_file(self, anchored: str) -> str:
        path = files.locate(anchored).resolve()
        if path not in self._names:
            name = self._names[path] = files.display_name(anchored, self._folder)
            try:
                text = files.decode(files.read_bytes(path, MAX_SOURCE_SIZE))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
            if "\0" in text:
                raise ValueError(f"{name} is not text. Is it the right file?")
            self._own_folders[name] = posixpath.dirname(anchored)
            self.add_text(name, text)
        return self._names[path]

    def follow_includes(self) -> dict[str, SourceFile]:
        directives: dict[str, list[Directive]] = {}
        includes: dict[str, dict[int, Include]] = {}
        while self._unread:
            batch, self._unread = self._unread, []
            for name in batch:
                directives[name] = scan(self._texts[name])
                self._note_macros(directives[name])
            # A macro that names a header may have been defined in any file read so far.
            for name, found in directives.items():
                known = includes.setdefault(name, {})
                for directive in found:
                    if name in batch or (
                        directive.rest in self._macros and directive.start not in known
                    ):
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
            header = self._expanded(directive.rest)
            if header and (target := self._find(header, name)):
                yield Include(directive.start, directive.end, target)
        elif directive.word in ("if", "elif"):
            for match in _HAS_INCLUDE.finditer(self._texts[name], directive.start, directive.end):
                if target := self._find(match[1], name):
                    yield Include(match.start(), match.end(), target, asks=True)

    def _expanded(self, operand: str) -> str | None:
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
