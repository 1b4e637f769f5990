"""Writing the files that `lock` and `pack` make."""

from __future__ import annotations

from pathlib import Path

from clenv.atomic import write_atomically
from clenv.errors import ConfigError
from clenv.reproduce.recipe import Packed, Recipe


def save(path: Path, data: bytes) -> None:
    """Replace a file whole, or raise ConfigError and leave it as it was."""
    try:
        write_atomically(path, data)
    except OSError as error:
        raise ConfigError(
            f"{path} cannot be written ({error.strerror}). Check its folder and permissions."
        ) from None


def save_bundle(path: Path, recipe: Recipe, packed: Packed) -> None:
    """Like `save`, for a bundle."""
    from clenv.reproduce.bundle import bundle_bytes

    try:
        data = bundle_bytes(recipe, packed)
    except ValueError as error:
        raise ConfigError(f"{path} was not written: {error}.") from None
    save(path, data)
