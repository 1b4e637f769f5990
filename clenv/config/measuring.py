"""A quick look at how large a YAML text would grow, before the slow work of reading it."""

from __future__ import annotations

from contextlib import suppress

import yaml

from clenv.config.tree import RESET, Budget
from clenv.errors import ConfigError, Location, Problem

MAX_ALIASED_TEXT = 4 << 20


def measure(text: str, name: str, budget: Budget) -> None:
    """Spend on each key and value with aliases expanded, and raise ConfigError past a limit.

    Bad syntax ends the count quietly, since the reader explains it better.
    """
    # libyaml is some thirty times faster, but PyYAML can be built without it.
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    anchors: dict[str | None, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    characters = 0
    # The reader takes tabs and a comma after !reset, at which libyaml would stop.
    text = text.replace("\t", " ").replace(RESET, "_" * len(RESET))
    with suppress(yaml.YAMLError, ValueError, OverflowError):
        for event in yaml.parse(text, loader):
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
