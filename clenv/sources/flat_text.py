"""A snapshot as one text, for compilers that can only take headers from a folder.

PoCL cannot search a folder whose path has a space, and a snapshot may be far from its files. So
headers are written out where they are included, and the compiler still judges every condition.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import Counter
from dataclasses import dataclass

from clenv.errors import BuildError
from clenv.sources.directives import (
    BRANCHING,
    OPENING,
    Directive,
    guard_of,
    line_marker,
    marker_name,
    scan,
    unclosed_comment,
)
from clenv.sources.reader import MAX_INCLUDE_DEPTH, MAX_SOURCE_SIZE
from clenv.sources.snapshot import Include, Snapshot

DEFINES_NAME = "<defines>"
MAX_DIRECTIVES = 100_000


@dataclass(frozen=True, slots=True)
class Flat:
    """The text, and for each of its pieces the line it starts on, its file and its line there."""

    text: str
    pieces: tuple[tuple[int, str, int], ...]

    def origin(self, line: int) -> tuple[str, int] | None:
        """Return the file and line that a line of the text came from."""
        start, name, first = self.pieces[bisect.bisect(self.pieces, line, key=lambda p: p[0]) - 1]
        return (name, first + line - start) if 0 < line < self.pieces[-1][0] else None


def define_lines(snapshot: Snapshot) -> list[str]:
    """Return the defines as source. As -D options, values with spaces would not survive."""
    return [f"#define {name} {value}" for name, value in snapshot.defines.items()]


def flatten(snapshot: Snapshot) -> Flat:
    """Join the defines and the sources, with their headers in place."""
    return _Flattener(snapshot).run()


class _Flattener:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._written: list[tuple[str, int, str]] = []
        self._size = self._steps = 0
        self._branches = itertools.count(1)
        self._open_branches = {0: None}  # a stack that can be searched
        self._open_files: list[str] = []
        self._written_in: dict[str, int] = {}
        self._texts = {
            name: answer_has_include(file.text, file.includes)
            for name, file in snapshot.files.items()
        }
        self._unclosed = {name: unclosed_comment(text) for name, text in self._texts.items()}
        self._directives = {name: scan(file.text) for name, file in snapshot.files.items()}
        self._once = {
            name: f"CLENV_ONCE_{number}"
            for number, (name, directives) in enumerate(self._directives.items())
            if any(map(_is_pragma_once, directives))
        }
        self._always_once = {
            name for name in self._once if _starts_with_once(self._directives[name])
        }
        # A guard that something else defines or undefines does not say "once".
        changes = Counter(
            re.split(r"\W", directive.rest)[0]
            for directives in self._directives.values()
            for directive in directives
            if directive.word in ("define", "undef")
        )
        self._guarded = {
            name
            for name, file in snapshot.files.items()
            if (guard := guard_of(file.text))
            and changes[guard] == 1
            and guard not in snapshot.defines
        }

    def run(self) -> Flat:
        self._write(DEFINES_NAME, 1, "\n".join(define_lines(self._snapshot)))
        for name in self._snapshot.roots:
            self._include(name)
        parts, pieces, start = [], [], 1
        for name, line, text in self._written:
            # The empty line stops a final backslash from swallowing what comes next.
            parts += [line_marker(line, name), "\n", text, "\n\n"]
            pieces.append((start, name, line - 1))
            start += text.count("\n") + 3
        return Flat("".join(parts), (*pieces, (start, "", 0)))

    def _write(self, name: str, line: int, text: str) -> None:
        self._size += len(text)
        if len(self._open_files) > MAX_INCLUDE_DEPTH:
            excess = f"nest over {MAX_INCLUDE_DEPTH} deep"
        elif self._size > MAX_SOURCE_SIZE:
            excess = f"grow past {MAX_SOURCE_SIZE >> 20} MiB"
        elif self._steps > MAX_DIRECTIVES:
            excess = f"expand to over {MAX_DIRECTIVES:,} directives"
        else:
            self._written.append((name, line, text))
            return
        raise BuildError(
            f"{name}: the headers of program {self._snapshot.name!r} {excess}. "
            "Give them include guards, or include fewer."
        )

    def _include(self, name: str) -> None:
        if name in self._guarded or name in self._always_once:
            # Already written under conditions that must hold here too: it would add nothing.
            if self._written_in.get(name) in self._open_branches:
                return
            self._written_in[name] = next(reversed(self._open_branches))
        elif self._open_files.count(name) > 1:
            self._write(name, 1, "#error this header includes itself. Give it an include guard")
            return
        once = self._once.get(name)
        if once:
            self._write(name, 1, f"#ifndef {once}")
        self._open_files.append(name)
        self._write_file(name)
        self._open_files.pop()
        if line := self._unclosed[name]:  # it would swallow code up to another file's */
            self._written[-1] = (*self._written[-1][:2], self._written[-1][2] + " */")
            self._write(name, line, "#error this comment is not closed. Add its end")
        if once:
            self._write(name, 1, "#endif")

    def _write_file(self, name: str) -> None:
        text, branches = self._texts[name], self._open_branches
        includes = {include.start: include for include in self._snapshot.files[name].includes}
        directives = self._directives[name]
        self._steps += len(directives) + len(includes)
        position, line, outer, lines_lost = 0, 1, len(branches), False

        def write_up_to(end: int, resume: int) -> None:
            nonlocal position, line
            self._write(name, line, text[position:end])
            line += text.count("\n", position, resume)
            position = resume

        for directive in directives[1:-1] if name in self._guarded else directives:
            if directive.start in includes or _is_pragma_once(directive):
                own_line = line + text.count("\n", position, directive.start)
                write_up_to(directive.start, directive.end)
                lines_lost = True
                include = includes.get(directive.start)
                if include is None:
                    self._write(name, own_line, f"#define {self._once[name]}")
                elif include.target:
                    self._include(include.target)
                else:  # drivers would go on to search the working directory
                    header = marker_name(include.header).replace("'", "_")
                    self._write(name, own_line, f"#error '{header}' file not found")
            elif directive.word in OPENING:
                branches[next(self._branches)] = None
            elif directive.word in (*BRANCHING, "endif"):
                if len(branches) > outer:
                    branches.popitem()
                if directive.word != "endif":
                    branches[next(self._branches)] = None
                if lines_lost:  # the markers of a branch that is skipped are skipped with it
                    write_up_to(directive.line_end, directive.line_end + 1)
        write_up_to(len(text), len(text))
        while len(branches) > outer:
            branches.popitem()


def answer_has_include(text: str, includes: tuple[Include, ...]) -> str:
    """Replace each __has_include of a file in the snapshot by 1, keeping offsets."""
    parts, position = [], 0
    for include in (include for include in includes if include.asks):
        parts += [text[position : include.start], "1".ljust(include.end - include.start)]
        position = include.end
    return "".join([*parts, text[position:]])


def _starts_with_once(directives: list[Directive]) -> bool:
    """Does #pragma once take effect whatever the conditions, and before any #include?"""
    for directive in directives:
        if _is_pragma_once(directive) or directive.word in (*OPENING, "include"):
            return _is_pragma_once(directive)
    return False


def _is_pragma_once(directive: Directive) -> bool:
    return directive.word == "pragma" and directive.rest == "once"
