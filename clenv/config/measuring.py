"""A quick look at how large a YAML text would grow, before the slow work of reading it."""

from __future__ import annotations

import re
from contextlib import suppress

import yaml

from clenv.config.tree import RESET, Budget
from clenv.errors import ConfigError, Location, Problem

MAX_ALIASED_TEXT = 4 << 20

# What the reader takes and libyaml stops at, each with a stand-in of the same length and shape.
_STAND_INS = {
    "\t": " ",
    "\ufeff": "_",
    rf"{RESET}(?=[,\]}}])": "_" * len(RESET),
    r"(\\u|\\U0000)[dD]": r"\g<1>0",  # half of a surrogate pair
    r"%(?<![^\n\x85\u2028\u2029]%)(?!TAG )(?=[\w-]++[ \n\x85\u2028\u2029])": "#",  # a directive
}


def for_libyaml(text: str) -> str:
    """Return text with as many keys and values, which libyaml reads wherever the reader does."""
    for pattern, stand_in in _STAND_INS.items():
        text = re.sub(pattern, stand_in, text)
    return text


def measure(text: str, name: str, budget: Budget) -> None:
    """Spend on each key and value with aliases expanded, and raise ConfigError past a limit.

    Bad syntax ends the count quietly, since the reader explains it better.
    """
    # libyaml is some thirty times faster, but PyYAML can be built without it.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    characters = 0
    with suppress(yaml.YAMLError, ValueError, OverflowError):
        for event in yaml.parse(for_libyaml(text), loader):
            if isinstance(event, yaml.CollectionEndEvent):
                anchor, nodes, length = opened.pop()
                anchors[anchor] = (budget.nodes - nodes, characters - length)
                continue
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, budget.nodes, characters))
                nodes, length = 1, 0
            elif isinstance(event, yaml.ScalarEvent):
                nodes, length = anchors[event.anchor] = (1, len(event.value))
            elif isinstance(event, yaml.AliasEvent):
                nodes, length = anchors.get(event.anchor, (1, 0))
            else:
                continue
            mark = event.start_mark
            location = Location(name, mark.line + 1, mark.column + 1) if mark else Location(name)
            budget.spend(len(opened), location, nodes)
            characters += length
            if characters > len(text) + MAX_ALIASED_TEXT:
                message = f"aliases repeat over {MAX_ALIASED_TEXT >> 20} MiB of text. Use fewer."
                raise ConfigError(Problem(message, location))
