"""A valid environment, as plain data. Using one needs neither pydantic nor PyYAML."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clenv.config.layout import Layout
from clenv.config.tree import Node

if TYPE_CHECKING:
    from clenv.config.models import Document


@dataclass(frozen=True, slots=True)
class Config:
    """`written` has the keys that were given, validated, and `tree` locates them.

    `folder` is where it came from. `profiles` are those that were applied and `layers` names the
    files, each in merging order.
    """

    written: dict[str, Any]
    layout: Layout
    tree: Node
    folder: Path
    profiles: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()

    @property
    def document(self) -> Document:
        """The models of what was written, made anew without looking for any file."""
        from clenv.config.models import Document
        from clenv.config.values import SKIP_FILES

        return Document.model_validate(self.written, context={SKIP_FILES: True})
