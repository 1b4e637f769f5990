"""The manual's pages, and the code blocks in them. docs/contributing.md has the conventions."""

import re
from dataclasses import dataclass

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    needs: tuple[str, ...]

    @property
    def file(self):
        named = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.text)
        return named and named[1]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(page):
    return [
        Block(language, text, tuple(note.split()[1:]) if note.startswith("needs:") else ())
        for note, language, text in FENCE.findall(page.read_text(encoding="utf-8"))
        if not note.startswith("run apart:")
    ]
