"""Every definition that a program's macros may have. Which one holds is for the compiler."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from clenv.config.models.options import DEFINE, UNDEFINE, Option
from clenv.sources.directives import BRANCHING, OPENING, Directive, blank_comments, undefined_in

QUESTIONS = ("__has_include", "__has_include_next")
DEFINES_NAME = "<defines>"
# The number of a definition that an option makes, before any of the text is read.
FROM_OPTION = 0

_HEAD = re.compile(r"([\w$]+)(?:\(([^)]*)\))?(.*)", re.DOTALL)


class Definition(NamedTuple):
    """A #define. `number` tells it from its macro's others, and `place` is its file and offset."""

    number: int
    parameters: tuple[str, ...] | None
    body: str
    place: tuple[str, int] | None = None


def macro_name(head: str) -> str:
    """Return the name at the start of a #define, #undef or -D."""
    return re.split(r"[^\w$]", head, maxsplit=1)[0]


def final_macros(options: Iterable[Option]) -> dict[str, Option]:
    """Return the last -D of each macro that the options leave defined."""
    last = {macro_name(o.value): o for o in options if o.flag in (DEFINE, UNDEFINE)}
    return {name: option for name, option in last.items() if option.flag == DEFINE}


class Macros:
    """The macros of one unit: those of its options, its defines and all of its files."""

    def __init__(
        self,
        options: Iterable[Option],
        defines: Mapping[str, str],
        files: Mapping[str, Sequence[Directive]],
        drops_quotes: bool,
        pastes_question: bool,
    ) -> None:
        """With `drops_quotes`, the compiler may take the double quotes out of an option."""
        self._pastes_question = pastes_question
        self._undefined = {
            macro_name(d.rest) for found in files.values() for d in found if d.word == "undef"
        }
        self._given: dict[str, list[Definition]] = defaultdict(list)
        for name, option in final_macros(options).items():
            head, text = option.macro
            for body in dict.fromkeys([text, text.replace('"', "") if drops_quotes else text]):
                self._given[name].append(_parsed(FROM_OPTION, f"{head} {blank_comments(body)}"))
        for index, (head, text) in enumerate(defines.items()):
            line = f"{head} {blank_comments(text)}"
            self._given[macro_name(head)] = [_parsed(1, line, (DEFINES_NAME, index))]
        self._written: dict[str, list[Definition]] = defaultdict(list)
        for file, found in files.items():
            for directive in self._reachable_defines(found):
                if name := macro_name(directive.rest):
                    others = self._written[name]
                    others.append(_parsed(len(others) + 2, directive.rest, (file, directive.start)))

    def states(self, name: str) -> list[Definition | None]:
        """Return all that a name may stand for at some point. None is for no macro."""
        defined = [*self._given.get(name, ()), *self._written.get(name, ())]
        return [*defined] if self._always_defined(name) else [*defined, None]

    @cached_property
    def asking(self) -> frozenset[str]:
        """The names that may expand to a question about a header."""
        bodies = [
            (name, definition.body)
            for table in (self._given, self._written)
            for name, definitions in table.items()
            for definition in definitions
        ]
        if not self._pastes_question and not any(QUESTIONS[0] in body for _, body in bodies):
            return frozenset(QUESTIONS)
        users = defaultdict(set)
        for name, body in bodies:
            for word in re.findall(r"[\w$]+|##", body.replace("%:%:", "##")):
                users[word].add(name)
        found = {*QUESTIONS, "##"}  # pasting can make any name
        unseen = list(found)
        while unseen:
            new = users[unseen.pop()] - found
            found |= new
            unseen += new
        return frozenset(found - {"##"})

    def _always_defined(self, name: str | None) -> bool:
        return name in self._given and name not in self._undefined

    def _reachable_defines(self, directives: Sequence[Directive]) -> Iterator[Directive]:
        """Leave out defaults that a given macro rules out, so that their headers do not count."""
        branches: list[tuple[bool, bool]] = []  # is this branch ruled out? are the later ones?
        for directive in directives:
            if directive.word in OPENING:
                outer = bool(branches) and branches[-1][0]
                taken = directive.word == "ifdef" and self._always_defined(directive.rest)
                skipped = self._always_defined(undefined_in(directive))
                branches.append((outer or skipped, outer or taken))
            elif directive.word in BRANCHING and branches:
                branches[-1] = (branches[-1][1], branches[-1][1])
            elif directive.word == "endif":
                del branches[-1:]
            elif directive.word == "define" and not (branches and branches[-1][0]):
                yield directive


def _parsed(number: int, line: str, place: tuple[str, int] | None = None) -> Definition:
    match = _HEAD.match(line)
    listed, body = (match[2], match[3]) if match else (None, "")
    names = None if listed is None else tuple(filter(None, "".join(listed.split()).split(",")))
    return Definition(number, names, body.strip(), place)
