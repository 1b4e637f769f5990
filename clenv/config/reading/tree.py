"""A document as a tree whose every value remembers where and how it was written."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clenv.config.reading.files import Folder
from clenv.errors import ConfigError, Location, Problem

MAX_DEPTH = 64
MAX_NODES = 50_000
MAX_ALIASED_TEXT = 4 << 20
RESET = "!reset"

KeyPath = tuple[str | int, ...]


class Text(str):
    """A scalar as typed. The field that receives it decides what it means."""

    quoted: bool
    folder: Folder

    def __new__(cls, text: str, quoted: bool = True, folder: Folder = Path()) -> Self:
        self = super().__new__(cls, text)
        self.quoted = quoted
        self.folder = folder
        return self


@dataclass(frozen=True, slots=True)
class Node:
    """A value, where it starts, and where its key is if it has one."""

    value: dict[str, Node] | list[Node] | Text | None
    location: Location
    key_location: Location | None = None

    @property
    def entries(self) -> dict[str, Node]:
        """The entries of a map. Anything else has none."""
        return self.value if isinstance(self.value, dict) else {}

    def data(self) -> object:
        """Return dicts, lists, Text and None, as the models take them."""
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        return self.value

    def find(self, path: Iterable[str | int]) -> tuple[Node, KeyPath]:
        """Follow `path` as far as it was written; return that node and the steps taken."""
        node = self
        taken: list[str | int] = []
        for step in path:
            value = node.value
            if isinstance(value, dict) and step in value:
                node = value[str(step)]
            elif isinstance(value, list) and step in range(len(value)):
                node = value[int(step)]
            elif step == 0:  # one item may stand for a list of one
                continue
            else:
                break
            taken.append(step)
        return node, tuple(taken)

    def problem(self, path: Iterable[str | int], message: str) -> Problem:
        """Locate a message at a scalar, or at the key of anything else."""
        node, taken = self.find(path)
        location = node.location if isinstance(node.value, Text) else node.key_location
        return Problem(message, location or node.location, taken)


class Budget:
    """Stops a document that nests or expands without end."""

    def __init__(self) -> None:
        self.nodes = self._aliased = 0

    def spend(self, depth: int, location: Location, nodes: int = 1, aliased: int = 0) -> None:
        """Count keys and values that reach `depth`, and the characters that an alias repeats."""
        self.nodes += nodes
        self._aliased += aliased
        if depth > MAX_DEPTH:
            message = f"nests over {MAX_DEPTH} levels deep. Does a value contain itself?"
        elif self.nodes > MAX_NODES:
            message = (
                f"expands to over {MAX_NODES:,} keys and values. Use fewer aliases or entries."
            )
        elif self._aliased > MAX_ALIASED_TEXT:
            message = f"aliases repeat over {MAX_ALIASED_TEXT >> 20} MiB of text. Use fewer."
        else:
            return
        raise ConfigError(Problem(message, location))
