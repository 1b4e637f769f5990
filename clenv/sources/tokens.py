"""Source text without what a compiler passes over."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable

from clenv.config.models.fields import C_LITERAL
from clenv.sources.directives import scan

_PREFIX = r"(?:u8|[uUL])?"
_TOKEN = re.compile(
    r"(?P<blank>[ \t\f\v]+|//[^\n]*|/\*.*?\*/)"
    r"|/\*.*"
    rf"|{_PREFIX}(?:{C_LITERAL})\w*"
    r"|\.?\d(?:[eEpP][+-]|'\w|[\w.])*+"
    r"|[\w$]+"
    r"|<<<|>>>|<<=|>>=|<=>|->\*|\.\.\.|%:%:|\+\+|--|->|<<|>>|&&|\|\||##|::|\.\*"
    r"|[-+*/%&|^<>=!]=|<:|:>|<%|%>|%:"
    r"|.",
    re.DOTALL,
)
# Line numbers, raw strings, trigraphs, and a line that only some compilers would continue.
_SEES_LAYOUT = re.compile(
    r'__LINE__|__builtin_(?:LINE|COLUMN)|\b(?:u8|[uUL])?R"|\?\?[/=]|\\[ \t]+\n'
)
_STRINGIFIES = re.compile(r"(?<!#)#(?!#)")


def sees_layout(texts: Iterable[str]) -> bool:
    """Could comments or spacing change what these texts compile to, when joined?"""
    return any(
        _SEES_LAYOUT.search(text)
        or any(d.word == "define" and _stringifies(d.rest) for d in scan(text))
        for text in texts
    )


def code_digest(text: str, exact: bool = False) -> str:
    """Return the SHA-256 of a text's tokens, or if `exact`, of all of it."""
    return hashlib.sha256(json.dumps(text if exact else _tokens(text)).encode()).hexdigest()


def _stringifies(definition: str) -> bool:
    return bool(_STRINGIFIES.search(re.sub(C_LITERAL, "", definition)))


def _tokens(text: str) -> list[str]:
    tokens: list[str] = []
    line: list[str] = []
    spaced = False
    for match in _TOKEN.finditer(text.replace("\\\n", "") + "\n"):
        if match[0] == "\n":
            # Only a directive cares where its line starts and ends.
            is_directive = line[:1] in (["#"], ["%:"])
            tokens += ["\n", *line, "\n"] if is_directive else line
            line = []
        elif not match["blank"]:
            # `#define F (x)` is not `#define F(x)`.
            if spaced and match[0] == "(" and len(line) == 3 and line[1] == "define":
                line.append(" ")
            line.append(match[0])
        spaced = bool(match["blank"])
    return tokens
