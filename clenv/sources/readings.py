"""All that one directive may come to, under each choice of definitions for its macros."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from clenv.sources.directives import Directive
from clenv.sources.macros import QUESTIONS, Definition, Macros

MAX_READINGS = 1_000
MAX_STEPS = 100_000
HEADER = r'"[^"\n]++"|<[^<>\n]++>'

_TOKEN = re.compile(
    r"""(\s*+)("(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
    r"|\.?\d(?:[eEpP][+-]|[\w.])*+|[\w$]++|##|%:%:|%:|&&|\|\||<<|>>|[<>=!]=|\S)"
)
_NAME = re.compile(r"(?!\d)[\w$]+")
_PASTE, _STRINGIFY = ("##", "%:%:"), ("#", "%:")
# C++ does not let these be macros, or even be tested as such.
_OPERATORS = {"and", "and_eq", "bitand", "bitor", "compl", "not", "not_eq", "or", "or_eq", "xor"}


class Request(NamedTuple):
    """A header's name with its quotes or brackets. `onward` is for #include_next."""

    spelled: str
    onward: bool = False


class Reading(NamedTuple):
    """What a directive comes to while each name in `assumed` has the definition of that number.

    None stands for no definition. `parts` is the one request of an #include, or the text of a
    condition with a request in place of each __has_include.
    """

    assumed: dict[str, int | None]
    parts: tuple[str | Request, ...]


class _Token(NamedTuple):
    text: str
    spaced: bool = False
    hidden: frozenset[str] = frozenset()
    """The macros that it came out of, which do not expand again."""
    unknown: bool = False
    """It would have been expanded, were it one of the compiler's own macros."""


class _Undecided(Exception):
    """The macro `args[0]` has several states, and none has been assumed."""


class _Malformed(Exception):
    """Under these assumptions the compiler would refuse the directive."""


class Expander:
    """Expands directives. It evaluates no condition, so it gives every possibility."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._steps = 0
        self._chosen: dict[str, Definition | None] = {}
        self._file = ""

    def readings(self, directive: Directive, file: str) -> list[Reading]:
        """Read an #include, #if or #elif in `file`. Raises ValueError past the limits."""
        self._file = file.rpartition("/")[2]
        found, tried = [], 0
        choices: deque[dict[str, Definition | None]] = deque([{}])
        while choices:
            if (tried := tried + 1) > 2 * MAX_READINGS:
                raise ValueError(f"its macros can be combined in over {MAX_READINGS:,} ways")
            self._chosen = choices.popleft()
            try:
                parts = self._parts(directive)
            except _Undecided as undecided:
                (name,) = undecided.args
                choices += ({**self._chosen, name: one} for one in self._macros.states(name))
            except _Malformed:
                continue
            except RecursionError:
                raise ValueError("its macros nest too deeply") from None
            else:
                assumed = {name: one and one.number for name, one in self._chosen.items()}
                if any(isinstance(part, Request) for part in parts):
                    found.append(Reading(assumed, parts))
        return found

    def _parts(self, directive: Directive) -> tuple[str | Request, ...]:
        tokens = deque(_tokens(directive.rest))
        if directive.word not in ("if", "elif"):
            return (
                Request(self._header(self._expanded(tokens)), directive.word == "include_next"),
            )
        # Only what leads to a question is expanded. The rest of the condition is the compiler's.
        parts: list[str | Request] = []
        while tokens:
            token = tokens.popleft()
            if token.text == "defined":
                parts += (one.text for one in (token, *_operand_of_defined(tokens)))
            elif token.text not in self._macros.asking or not self._replace(token, tokens):
                asks = token.text in QUESTIONS and tokens and tokens[0].text == "("
                parts.append(self._question(token, tokens) if asks else token.text)
        return tuple(parts)

    def _question(self, name: _Token, tokens: deque[_Token]) -> Request:
        (operand,), _ = _arguments(tokens, 1)
        as_written = not name.hidden and operand and operand[0].text == "<"
        spelled = self._header(operand if as_written else self._expanded(deque(operand)))
        return Request(spelled, name.text == QUESTIONS[1])

    def _header(self, tokens: Sequence[_Token]) -> str:
        if not (match := re.match(HEADER, self._spelling(tokens))):
            raise _Malformed
        return match[0]

    def _spelling(self, tokens: Sequence[_Token]) -> str:
        """Return tokens as text, which holds only if the compiler has no macro among them."""
        self._chosen.update((token.text, None) for token in tokens if token.unknown)
        return "".join(" " * token.spaced + token.text for token in tokens).strip()

    def _expanded(self, tokens: deque[_Token]) -> list[_Token]:
        result = []
        while tokens:
            token = tokens.popleft()
            if token.text == "__FILE__":
                result.append(token._replace(text=f'"{self._file}"'))
            elif not _NAME.fullmatch(token.text) or token.text in _OPERATORS:
                result.append(token)
            elif self._macros.states(token.text) == [None]:
                result.append(token._replace(unknown=True))
            elif not self._replace(token, tokens):
                result.append(token)
        return result

    def _replace(self, token: _Token, rest: deque[_Token]) -> bool:
        """If a macro is used here, put its text at the front of `rest`."""
        name = token.text
        if name in token.hidden or (states := self._macros.states(name)) == [None]:
            return False
        if name not in self._chosen and len(states) > 1:
            raise _Undecided(name)
        if (definition := self._chosen.setdefault(name, states[0])) is None:
            return False
        hidden, values = token.hidden, {}
        if (parameters := definition.parameters) is not None:
            if not rest or rest[0].text != "(":
                return False
            variadic = bool(parameters) and parameters[-1].endswith("...")
            given, closing = _arguments(rest, len(parameters) if variadic else None)
            given += [[]] * (variadic and len(given) < len(parameters))
            if len(given) != len(parameters) and (parameters or given != [[]]):
                raise _Malformed
            names = (one.removesuffix("...") or "__VA_ARGS__" for one in parameters)
            hidden, values = hidden & closing.hidden, dict(zip(names, given, strict=False))
        body = self._substituted(_tokens(definition.body), values)
        self._steps += len(body) + 1
        if self._steps > MAX_STEPS:
            raise ValueError(f"the macros that name headers expand to over {MAX_STEPS:,} tokens")
        body = [one._replace(hidden=one.hidden | hidden | {name}) for one in body]
        if not body and rest and token.spaced:
            rest[0] = rest[0]._replace(spaced=True)
        rest.extendleft(reversed(_led(body, token.spaced)))
        return True

    def _substituted(self, body: list[_Token], values: dict[str, list[_Token]]) -> list[_Token]:
        result: list[_Token] = []
        tokens, pasting = deque(body), False
        while tokens:
            token = tokens.popleft()
            following = tokens[0].text if tokens else ""
            if token.text in _PASTE:
                pasting = True
                continue
            if token.text == "__VA_OPT__" and "__VA_ARGS__" in values and following == "(":
                (inner,), _ = _arguments(tokens, 1)
                present = self._expanded(deque(values["__VA_ARGS__"]))
                piece = self._substituted(inner, values) if present else []
            elif token.text in _STRINGIFY and following in values:
                text = self._spelling(values[tokens.popleft().text])
                piece = [_Token('"' + re.sub(r'(["\\])', r"\\\1", text) + '"')]
            elif token.text not in values:
                piece = [token]
            elif pasting or following in _PASTE:
                piece = values[token.text]
            else:
                piece = self._expanded(deque(values[token.text]))
            first, *others = _led(piece or [_Token("")], token.spaced)
            if pasting and result:
                left = result.pop()
                text = self._spelling([left]) + self._spelling([first])
                first = _Token(text, left.spaced, left.hidden & first.hidden)
            result += [first, *others]
            pasting = False
        return _without_empties(result)


def _tokens(text: str) -> list[_Token]:
    return [_Token(token, bool(space)) for space, token in _TOKEN.findall(text)]


def _led(tokens: list[_Token], spaced: bool) -> list[_Token]:
    return [tokens[0]._replace(spaced=spaced), *tokens[1:]] if tokens else []


def _without_empties(tokens: Iterable[_Token]) -> list[_Token]:
    kept, spaced = [], False
    for token in tokens:
        spaced |= token.spaced
        if token.text:
            kept.append(token._replace(spaced=spaced))
            spaced = False
    return kept


def _operand_of_defined(tokens: deque[_Token]) -> list[_Token]:
    count = 3 if tokens and tokens[0].text == "(" else 1
    return [tokens.popleft() for _ in range(min(count, len(tokens)))]


def _arguments(tokens: deque[_Token], most: int | None) -> tuple[list[list[_Token]], _Token]:
    """Take a bracketed list off the front, and return its items and the closing bracket."""
    tokens.popleft()
    arguments: list[list[_Token]] = [[]]
    depth = 0
    while tokens:
        token = tokens.popleft()
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            return arguments, token
        if token.text == "," and not depth and len(arguments) != most:
            arguments.append([])
        else:
            arguments[-1].append(token)
    raise _Malformed
