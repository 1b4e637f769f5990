"""A unit's own macros: keeping them out of our questions, and guessing at what they expand to."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clenv.sources.directives import blank_comments
from clenv.sources.snapshot import Snapshot

# Stand among tokens for a choice that only the compiler can make, and for text that was not read.
BRANCH, UNREAD = "#", "?unread"

_TOKEN = re.compile(r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])'|\w+|::|\#\#|\.\.\.|\S""")
_DIRECTIVE = re.compile(r"^[ \t]*+(?:#|%:)[ \t]*+(\w*)(.*)", re.MULTILINE)
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^()]*)\))?(.*)", re.DOTALL)
_OPTION = re.compile(r"""(?:-D|-define-macro)[\s='"]*(\w+)(?:=(\S*))?""")
_MOST_TOKENS = 200_000
_DEEPEST = 32


class Macros:
    """Every definition in a unit, whichever conditions hold and wherever it stands."""

    def __init__(self, unit: Snapshot) -> None:
        texts = (re.sub(r"\\[ \t]*\r?\n", "", file.text) for file in unit.files.values())
        self._code = "\n;\n".join(map(blank_comments, texts))
        lines = [rest for word, rest in _DIRECTIVE.findall(self._code) if word == "define"]
        given = [*unit.defines.items(), *_OPTION.findall(" ".join(unit.options))]
        self._definitions: dict[str, list[tuple[str | None, str]]] = {}
        for line in dict.fromkeys([*lines, *map(" ".join, given)]):
            if match := _DEFINITION.match(line):
                self._definitions.setdefault(match[1], []).append((match[2], match[3]))
        self._budget = _MOST_TOKENS

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    def within(self, text: str) -> list[str]:
        """Return the macros that could change a text, but for those that a compiler may define."""
        words = set(re.findall(r"\b(?!__(?:global|device|kernel|constant|CUDA)|cl_khr_)\w+", text))
        return sorted(words & self._definitions.keys())

    def words_of(self, name: str) -> list[str]:
        """Return the words that a macro may stand for."""
        return [w for _, text in self._definitions.get(name, ()) for w in re.findall(r"\w+", text)]

    def expanded_code(self) -> list[str]:
        """Return the unit's tokens. Macros that only rename something are left as they are."""

        def mark(directive: re.Match[str]) -> str:
            if directive[1].startswith(("include", "import")):
                return " @ ; "
            return BRANCH * directive[1].startswith(("if", "el", "endif"))

        tokens = _TOKEN.findall(_DIRECTIVE.sub(mark, self._code))
        return [UNREAD if token == "@" else token for token in self._expand(tokens, ())]

    def _expand(self, tokens: list[str], active: tuple[str, ...]) -> Iterator[str]:
        at = 0
        while at < len(tokens):
            name, at = tokens[at], at + 1
            called = tokens[at : at + 1] == ["("]
            forms = [f for f in self._definitions.get(name, ()) if called or f[0] is None]
            if name in active or not forms:
                yield name
                continue
            if self._budget < 0 or len(active) > _DEEPEST:
                yield UNREAD
                continue
            arguments: list[list[str]] = []
            if any(parameters is not None for parameters, _ in forms):
                arguments, at = _arguments(tokens, at)
            made = []
            for parameters, text in forms:
                body = _substitute(parameters, text, arguments)
                self._budget -= len(body) + sum(map(len, arguments)) + 1
                made += [*self._expand(body, (*active, name)), *[BRANCH] * (len(forms) > 1)]
            is_call = "(" in made and made[0] != "("
            shapes = arguments or is_call or {";", ",", "{", ":", "[", UNREAD}.intersection(made)
            yield from made if shapes or set(made) <= {BRANCH} else [name]


def _arguments(tokens: list[str], opening: int) -> tuple[list[list[str]], int]:
    """Return a call's arguments, and where it ends."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for at in range(opening + 1, len(tokens)):
        depth += (tokens[at] == "(") - (tokens[at] == ")")
        if depth < 0:
            return arguments, at + 1
        if tokens[at] == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(tokens[at])
    return arguments, len(tokens)


def _substitute(parameters: str | None, text: str, arguments: list[list[str]]) -> list[str]:
    names = _TOKEN.findall((parameters or "").replace(",", " "))
    values = dict(zip(names, arguments, strict=False))
    values["__VA_ARGS__"] = [t for one in arguments[len(names) - 1 :] for t in (",", *one)][1:]
    words = (word for token in _TOKEN.findall(text) for word in values.get(token, [token]))
    return _TOKEN.findall(re.sub(r" ?## ?", "", " ".join(words)))
