"""The names that structs' members may have, read from source for a compiler to be asked about.

Reading source without its compiler is guesswork, so nothing here decides a type or an offset.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clenv.backends.macros import BRANCH, UNREAD, Macros

_RECORDS = ("struct", "union", "class")
_ATTRIBUTE = re.compile(
    r"__attribute(__)?|__align__|alignas|_Alignas|__declspec|_Pragma|decltype|(__)?typeof(__)?"
)
_NO_DATA = {"static", "typedef", "using", "friend", "template", "operator"}
# What ends a bit field that has no name, or a declaration whose name a macro took away.
_KEYWORDS = {"bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}


@dataclass(slots=True)
class _Body:
    """What stands between a struct's braces."""

    members: dict[str, list[str]] = field(default_factory=dict)
    """The words that may name each member's type."""
    certain: set[str] = field(default_factory=set)
    """The members that are under no condition."""
    hides: bool = False
    """It may have members that cannot be asked about."""
    overlays: bool = False
    """Such members may share their bytes with the others."""

    def absorb(self, other: _Body) -> None:
        self.members |= other.members
        self.certain |= other.certain
        self.hides |= other.hides
        self.overlays |= other.overlays


class Outline:
    """The structs of one unit."""

    def __init__(self, macros: Macros) -> None:
        self.macros = macros
        self.tags: dict[str, str] = {}
        """The keyword that goes before each tag in C."""
        self.typedefs: dict[str, list[str]] = {}
        self._named: dict[str, list[_Body]] = {}
        self._bodies: list[_Body] = []
        self._derived: list[tuple[_Body, list[str]]] = []
        self._read(macros.expanded_code())
        for body, bases in self._derived:
            for base in bases:
                found = list(self._bodies_of([base]))
                body.hides |= len(found) != 1 or not body.members.keys().isdisjoint(
                    found[0].members
                )
                for one in found:
                    body.absorb(one)

    def names(self) -> list[str]:
        """Return the members of every struct."""
        return sorted({name for body in self._bodies for name in body.members})

    def members(self, words: Iterable[str]) -> dict[str, list[str]]:
        """Return the members that a type spelt with these words may have, with their own words."""
        found: dict[str, list[str]] = {}
        for body in self._bodies_of(words):
            for name, its in body.members.items():
                found.setdefault(name, []).extend(its)
        return found

    def is_all(self, found: set[str]) -> bool:
        """Can a struct in which the compiler found these members have no others?"""
        fitting = [body for body in self._bodies if found <= body.members.keys()]
        return any(b.certain <= found for b in fitting) and not any(b.hides for b in fitting)

    def is_overlaid(self, found: set[str]) -> bool:
        """May these members be in a union with one that was not found?"""
        return any(body.overlays and found <= body.members.keys() for body in self._bodies)

    def _bodies_of(self, words: Iterable[str]) -> Iterator[_Body]:
        queue = list(dict.fromkeys(words))
        for word in queue:
            yield from self._named.get(word, ())
            queue += {*self.typedefs.get(word, ()), *self.macros.words_of(word)}.difference(queue)

    def _read(self, tokens: list[str]) -> None:
        """Fold each pair of brackets into one token as it closes, noting structs and typedefs."""
        levels: list[tuple[str, list[str]]] = [("", [])]
        for token in tokens:
            opening, inner = levels[-1]
            if token in _CLOSING:
                levels.append((token, []))
            elif token == _CLOSING.get(opening):
                levels.pop()
                self._fold(levels[-1][1], opening, inner)
            else:
                if token == ";" and "typedef" in (statement := _last_statement(inner)):
                    for name, words in _declarators(statement):
                        self.typedefs.setdefault(name, []).extend(words)
                inner.append(token)

    def _fold(self, outer: list[str], opening: str, inner: list[str]) -> None:
        if opening == "(" and outer and _ATTRIBUTE.fullmatch(outer[-1]):
            outer[-1:] = ["auto"] * ("type" in outer[-1])
        elif opening == "(" and inner[:1] == ["*"]:
            outer += inner
        elif opening != "{":
            outer += [opening] * (inner != ["["])  # [[this]] is an attribute
        elif "=" in (head := _outside_angles(_last_statement(outer))) and "operator" not in head:
            outer.append("{")
        elif "(" in head or outer[-1:] == ["{"]:  # a function's body ends its statement
            outer += ["{", ";"]
        elif keyword := next((word for word in head if word in (*_RECORDS, "enum")), None):
            self._define(outer, keyword, head[head.index(keyword) + 1 :], inner)
        else:
            outer.append("{")

    def _define(self, outer: list[str], keyword: str, head: list[str], inner: list[str]) -> None:
        """Replace a definition by a word that names it, and that says whether it has a tag."""
        own, _, bases = " ".join(head).replace("::", ".").partition(":")
        tags = re.findall(r"\w+", own)
        body = _Body() if keyword == "enum" else self._body(inner, keyword == "class")
        body.overlays |= keyword == "union" and body.hides
        word = f"{{{'tagged' if tags else 'anonymous'} {len(self._bodies)}"
        self._bodies.append(body)
        self.tags |= dict.fromkeys(tags, keyword)
        for name in (word, *tags):
            self._named.setdefault(name, []).append(body)
        if bases and keyword != "enum":
            default = keyword == "class" and bases.count("public") <= bases.count(",")
            body.hides |= default or bool(re.search(r"\b(private|protected|virtual)\b", bases))
            self._derived.append((body, re.findall(r"(\w+) ?(?:,|$)", bases)))
        while outer.pop() != keyword:
            pass
        outer.append(word)

    def _body(self, tokens: list[str], private: bool) -> _Body:
        body = _Body(hides=UNREAD in tokens or "virtual" in tokens)
        statement: list[str] = []
        for token in tokens:
            if token == ":" and statement[-1:] in (["public"], ["private"], ["protected"]):
                private, statement = statement[-1] != "public", []
            elif token == ";":
                self._declare(body, _outside_angles(statement), private)
                statement = []
            elif statement or token != BRANCH:
                statement.append(token)
        if BRANCH in tokens:
            # A member that is not found is then taken to be left out, unless a macro renamed it.
            body.certain = {name for name in body.members if name in self.macros}
        return body

    def _declare(self, body: _Body, tokens: list[str], private: bool) -> None:
        statement = [token for token in tokens if token != BRANCH]
        start = statement[: statement.index("=")] if "=" in statement else statement
        if not start or _NO_DATA.intersection(start) or start[-1].startswith("{tagged"):
            return
        declared = {name: its for name, its in _declarators(statement) if name not in _KEYWORDS}
        if start[-1].startswith("{anonymous"):
            body.absorb(self._named[start[-1]][0])
            body.hides |= private
        elif "(" not in start:
            body.hides |= private or not declared or bool({":", "&", BRANCH}.intersection(tokens))
            body.members |= declared
            body.certain.update(declared)
        elif "*" in start:  # a function pointer, or a method that returns a pointer
            body.members |= declared
            body.hides |= private


def _last_statement(tokens: list[str]) -> list[str]:
    start = len(tokens)
    while start and tokens[start - 1] not in (";", "{"):
        start -= 1
    return tokens[start:]


def _outside_angles(tokens: list[str]) -> list[str]:
    """Leave out templates' arguments. A < that is not closed is an operator."""
    kept: list[str] = []
    opened: list[int] = []
    for token in tokens:
        if token == ">" and opened:
            del kept[opened.pop() :]
        else:
            opened += [len(kept)] * (token == "<" and "".join(kept[-1:]).isidentifier())
            kept.append(token)
    return kept


def _declarators(statement: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each name that is declared, with the words of its type unless it is a pointer."""
    words: list[str] | None = None
    for part in "\n".join(statement).split("\n,\n"):
        tokens = re.split(r"\n[=:[({](?:\n|$)", part)[0].split("\n")
        words = tokens[:-1] if words is None else words
        if tokens[-1].isidentifier():
            yield tokens[-1], [] if "*" in tokens else words
