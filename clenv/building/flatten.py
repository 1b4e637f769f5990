"""A snapshot as one text, for compilers that can only take headers from a folder.

PoCL cannot search a folder whose path has a space, and a snapshot may be far from its files. So
headers are written out where they are included, and the compiler still judges every condition.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from clenv.building.directives import BRANCHING, OPENING, Directive, guard_of, line_marker, scan
from clenv.building.reading import MAX_SOURCE_SIZE
from clenv.building.snapshot import Include, Snapshot
from clenv.errors import BuildError

DEFINES_NAME = "<defines>"
MAX_INCLUDE_DEPTH = 200

Scope = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Flat:
    """The text, and the file and line that each of its lines came from."""

    text: str
    origins: tuple[tuple[str, int], ...]


def define_lines(snapshot: Snapshot) -> list[str]:
    """Return the defines as source. As -D options, values with spaces would not survive."""
    return [f"#define {name} {value}" for name, value in snapshot.defines.items()]


def flatten(snapshot: Snapshot) -> Flat:
    """Join the defines and the sources, with their headers in place."""
    return _Flattener(snapshot).run()


class _Flattener:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._lines: list[str] = []
        self._origins: list[tuple[str, int]] = []
        self._size = 0
        self._branches = itertools.count()
        self._open_files: list[str] = []
        self._written_in: dict[str, list[Scope]] = {}
        self._directives = {name: scan(file.text) for name, file in snapshot.files.items()}
        self._once = {
            name: f"CLENV_ONCE_{number}"
            for number, (name, directives) in enumerate(self._directives.items())
            if any(map(_is_pragma_once, directives))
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
            self._include(name, ())
        return Flat("\n".join(self._lines) + "\n", tuple(self._origins))

    def _write(self, name: str, line: int, text: str) -> None:
        self._size += len(text) + 100
        if self._size > MAX_SOURCE_SIZE or len(self._open_files) > MAX_INCLUDE_DEPTH:
            raise BuildError(
                f"{name}: the headers of program {self._snapshot.name!r} nest over "
                f"{MAX_INCLUDE_DEPTH} deep or grow past {MAX_SOURCE_SIZE >> 20} MiB. "
                "Give them include guards."
            )
        # The empty line stops a final backslash from swallowing what comes next.
        lines = [line_marker(line, name), *text.split("\n"), ""]
        self._lines += lines
        self._origins += [(name, number) for number in range(line - 1, line - 1 + len(lines))]

    def _include(self, name: str, scope: Scope) -> None:
        if name in self._once or name in self._guarded:
            # Already written under conditions that must hold here too: it would add nothing.
            scopes = self._written_in.setdefault(name, [])
            if any(scope[: len(earlier)] == earlier for earlier in scopes):
                return
            scopes.append(scope)
        elif self._open_files.count(name) > 1:
            self._write(name, 1, "#error this header includes itself. Give it an include guard")
            return
        once = self._once.get(name)
        if once:
            self._write(name, 1, f"#ifndef {once}\n#define {once}")
        self._open_files.append(name)
        self._write_file(name, scope)
        self._open_files.pop()
        if once:
            self._write(name, 1, "#endif")

    def _write_file(self, name: str, scope: Scope) -> None:
        file = self._snapshot.files[name]
        text = answer_has_include(file.text, file.includes)
        includes = {include.start: include for include in file.includes}
        directives = self._directives[name]
        position, line, outer, lines_lost = 0, 1, len(scope), False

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
                if include and include.target:
                    self._include(include.target, scope)
                elif include:  # drivers would go on to search the working directory
                    self._write(name, own_line, f"#error '{include.header}' file not found")
            elif directive.word in OPENING:
                scope = (*scope, next(self._branches))
            elif directive.word in (*BRANCHING, "endif"):
                scope = scope[: max(outer, len(scope) - 1)]
                if directive.word != "endif":
                    scope = (*scope, next(self._branches))
                if lines_lost:  # the markers of a branch that is skipped are skipped with it
                    write_up_to(directive.line_end, directive.line_end + 1)
        write_up_to(len(text), len(text))


def answer_has_include(text: str, includes: tuple[Include, ...]) -> str:
    """Replace each __has_include of a file in the snapshot by 1, keeping offsets."""
    for include in includes:
        if include.asks:
            text = (
                text[: include.start] + "1".ljust(include.end - include.start) + text[include.end :]
            )
    return text


def _is_pragma_once(directive: Directive) -> bool:
    return directive.word == "pragma" and directive.rest == "once"
