"""The directives through which a unit's files reach for other files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from clenv.apis import Api
from clenv.config.models.options import parse_options
from clenv.sources.directives import INCLUDING, Directive, dialect_of, joined, scan
from clenv.sources.macros import QUESTIONS, Macros
from clenv.sources.readings import HEADER, Expander, Reading, Request
from clenv.sources.snapshot import Snapshot

# More than is needed, but it spares most sources that have no header from being scanned.
_MAY_REACH = re.compile(r"(?:#|%:|\*/)[ \t\f\v]*+(?:pragma\s*+)?(?:include|import|embed|once)")

_STARTS = "|".join(QUESTIONS[1][1:end] for end in range(1, len(QUESTIONS[1])))
# A word that is the start of __has_include_next. A fixed first character makes the search quick.
_START_OF_QUESTION = re.compile(rf"_(?<!\w_)(?:{_STARTS})\b")


class Site(NamedTuple):
    """An #include, or a condition that may ask about headers, with all that it may come to."""

    directive: Directive
    readings: list[Reading]

    @property
    def asks(self) -> bool:
        return self.directive.word not in INCLUDING

    @property
    def requests(self) -> list[Request]:
        parts = (part for reading in self.readings for part in reading.parts)
        return list(dict.fromkeys(part for part in parts if isinstance(part, Request)))


class Sites:
    """The sites in a unit's files. Those that use macros can change as files are added."""

    def __init__(self, api: Api, options: Sequence[str], defines: Mapping[str, str]) -> None:
        self.dialect = dialect_of(api, options)
        self._options = options
        self._defines = defines
        self._texts: dict[str, str] = {}
        self._scanned: dict[str, Sequence[Directive]] = {}
        self._reaching: set[str] = set()
        self._computing: set[str] = set()
        self._given = " ".join((*options, *defines.values()))
        self._names_question = self._pastes = self._starts_question = False
        self._notice(self._given)

    @classmethod
    def of(cls, unit: Snapshot) -> Sites:
        """Return the sites of a unit that has been read."""
        sites = cls(unit.api, unit.options, unit.defines)
        for name, file in unit.files.items():
            sites.add(name, file.text)
        return sites

    def add(self, name: str, text: str) -> None:
        """Take in a file, whose macros any other may use."""
        self._texts[name] = text
        whole = joined(text, self.dialect)[0]
        if QUESTIONS[0] in whole or _MAY_REACH.search(whole):
            self._reaching.add(name)
        self._notice(whole)
        for stale in ("macros", "_expander", "_pastes_question"):
            vars(self).pop(stale, None)

    def _notice(self, text: str) -> None:
        self._names_question |= QUESTIONS[0] in text
        self._pastes = self._pastes or "##" in text or "%:%:" in text
        self._starts_question = self._starts_question or bool(_START_OF_QUESTION.search(text))

    @property
    def _asks(self) -> bool:
        return self._names_question or self._pastes_question

    @cached_property
    def _pastes_question(self) -> bool:
        """Could ## make __has_include out of the words in the directives?"""
        if not (self._pastes and self._starts_question):
            return False
        rests = (one.rest for name in self._texts for one in self.directives(name))
        words = set(re.findall(r"\w+", " ".join((self._given, *rests))))
        return any(_can_be_spelled(name, words - {name}) for name in QUESTIONS)

    @property
    def are_possible(self) -> bool:
        """False if no file can reach for another, so that none needs a closer look."""
        return self._asks or bool(self._reaching)

    def directives(self, name: str) -> Sequence[Directive]:
        """Return all of a file's directives."""
        if name not in self._scanned:
            self._scanned[name] = scan(self._texts[name], self.dialect)
        return self._scanned[name]

    @cached_property
    def macros(self) -> Macros:
        files = {name: self.directives(name) for name in self._texts}
        options = parse_options(self._options)
        return Macros(
            options, self._defines, files, self.dialect.options_lose_quotes, self._pastes_question
        )

    @cached_property
    def _expander(self) -> Expander:
        return Expander(self.macros)

    def within(self, name: str) -> Iterator[Site]:
        """Yield a file's sites. Raises ValueError for macros that are past the limits."""
        for directive in self.directives(name) if self._asks or name in self._reaching else ():
            if directive.word in INCLUDING and (written := re.match(HEADER, directive.rest)):
                request = Request(written[0], directive.word == "include_next")
                yield Site(directive, [Reading({}, (request,))])
            elif directive.word in INCLUDING or self._may_ask(directive):
                self._computing.add(name)
                try:
                    yield Site(directive, self._expander.readings(directive, name))
                except ValueError as error:
                    line = self._texts[name].count("\n", 0, directive.start) + 1
                    raise ValueError(f"{name}:{line}: {error}. Name headers more simply") from None

    def are_fixed(self, name: str) -> bool:
        """Are a file's sites the same whatever macros there are? Adding a file may undo that."""
        return not self._asks and name not in self._computing

    def _may_ask(self, directive: Directive) -> bool:
        if not self._asks or directive.word not in ("if", "elif"):
            return False
        return not self.macros.asking.isdisjoint(re.findall(r"[\w$]+", directive.rest))


def _can_be_spelled(name: str, words: set[str]) -> bool:
    starts = (at for at in range(1, len(name) + 1) if name[:at] in words)
    return not name or any(_can_be_spelled(name[at:], words) for at in starts)
