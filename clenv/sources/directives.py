"""Just enough of the C preprocessor to find directives. Conditions are never evaluated."""

from __future__ import annotations

import re
from typing import NamedTuple

# Every repeat is possessive, and nothing that opens can fail to close, so the time is linear.
_SPLICE = r"\\[ \t]*+\n"
_KEPT = "|".join(
    (
        r"\#[ \t]*+include[ \t]*+<[^<>\n]*+>",
        r"\b\d(?:'?\w|\.)*+",  # the apostrophe of 1'000 opens nothing
        r'\b(?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16}+)\(.*?(?:\)(?P=tag)"|\Z)',
        # As for compilers, a quote that is not closed runs to the end of its line.
        *(rf"{q}(?:[^{q}\\\n]++|{_SPLICE}|\\(?:{_SPLICE})*+[^\n]?)*+{q}?" for q in "\"'"),
    )
)
_FIRST = r"""(?=[#\d"'/\\uULR])"""  # passes over most characters with one test
_COMMENT = rf"//(?:[^\\\n]++|{_SPLICE}|\\)*+|/\*.*?(?:\*/|(?P<unclosed>\Z))"
_TOKEN = re.compile(rf"{_FIRST}(?:({_KEPT})|{_COMMENT}|{_SPLICE})", re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t\f\v]*+(#[ \t]*+(\w+)[ \t]*+([^\n]*))", re.MULTILINE)

OPENING = ("if", "ifdef", "ifndef")
BRANCHING = ("elif", "elifdef", "elifndef", "else")


class Directive(NamedTuple):
    """`text[start:end]` is the directive; its logical line, with comments, ends at `line_end`."""

    word: str
    rest: str
    start: int
    end: int
    line_end: int


def blank_comments(text: str) -> str:
    """Turn comments and line continuations into spaces, so that offsets stay as they are."""
    return _TOKEN.sub(_blank, text)


def _blank(match: re.Match[str]) -> str:
    # What follows a line break inside a literal starts no line.
    return match[1].replace("\n", " ") if match[1] else " " * len(match[0])


def unclosed_comment(text: str) -> int | None:
    """Return the line of a comment that is still open at the end of the text."""
    if text.rfind("/*") < 0 or text.rfind("*/") > text.rfind("/*") + 1:
        return None
    opened = (match.start() for match in _TOKEN.finditer(text) if match["unclosed"] is not None)
    return next((text.count("\n", 0, start) + 1 for start in opened), None)


def scan(text: str) -> list[Directive]:
    """Return the directives outside comments, in order."""
    return [
        Directive(m[2], m[3].rstrip(), m.start(1), m.start(1) + len(m[1].rstrip()), m.end())
        for m in _DIRECTIVE.finditer(blank_comments(text))
    ]


def guard_of(text: str) -> str | None:
    """Return the macro of an include guard that wraps the whole text."""
    found = scan(text)
    if len(found) < 3:
        return None
    first, second, last = found[0], found[1], found[-1]
    tested = re.fullmatch(
        r"ifndef (\w+)|if !\s*+defined\b\s*+\(?\s*+(\w++)\s*+\)?", f"{first.word} {first.rest}"
    )
    macro = tested and (tested[1] or tested[2])
    if not macro or second.word != "define" or second.rest.split()[:1] != [macro]:
        return None
    code = blank_comments(text)
    if code[: first.start].strip() or code[last.end :].strip():
        return None
    depth = 0
    for directive in found[:-1]:
        depth += (directive.word in OPENING) - (directive.word == "endif")
        if depth == 0 or (depth == 1 and directive.word in BRANCHING):
            return None
    return macro if last.word == "endif" else None


def line_marker(line: int, name: str) -> str:
    """Return the directive that makes the next line count as `line` of `name`."""
    return f'#line {line} "{marker_name(name)}"'


def marker_name(name: str) -> str:
    """Return a file's name as a compiler will print it."""
    return "".join(c if c.isprintable() and c not in '"\\?' else "_" for c in name)
