"""What a health check finds."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Level = Literal["error", "warning", "note"]


@dataclass(frozen=True, slots=True)
class Finding:
    """Something wrong or worth knowing. `code` names its kind, for programs."""

    level: Level
    code: str
    message: str
    remedy: str


def cache_findings(owner: str, folder: Path, variable: str, effect: str) -> Iterator[Finding]:
    """Yield a finding if a cache cannot be written. `variable` moves it."""
    # The nearest part that exists, so that looking leaves nothing behind.
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)), folder)
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        message = f"{owner}'s cache, {folder}, cannot be written ({error.strerror}). {effect}"
        remedy = f"Make it writable, or set {variable} to a folder that is."
        yield Finding("warning", "cache-unwritable", message, remedy)
