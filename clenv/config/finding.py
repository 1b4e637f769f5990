"""The file that is meant when none is named."""

from __future__ import annotations

import os
from pathlib import Path

from clenv.config import files
from clenv.errors import ConfigError

DEFAULT_FILE = "clenv.yaml"


def find_file() -> Path | None:
    """Return CLENV_FILE, else the nearest clenv.yaml here or above."""
    if named := os.environ.get("CLENV_FILE"):
        if not files.exists(Path(named)):
            raise ConfigError(
                f"CLENV_FILE names {named}, which does not exist. Correct or unset it."
            )
        return Path(named)
    here = Path.cwd()
    candidates = (folder / DEFAULT_FILE for folder in (here, *here.parents))
    return next(filter(files.exists, candidates), None)
