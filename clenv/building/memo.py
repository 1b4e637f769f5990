"""Configs that were found valid, kept in the cache folder so that the next start skips the work.

Importing pydantic and PyYAML, and preparing the models, takes longer than all else in a warm start.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cache as once
from pathlib import Path
from typing import Any

from clenv import errors
from clenv.building import cache
from clenv.config import layout, outside, tree
from clenv.config.files import StrPath
from clenv.config.loaded import Config

_PLAIN = (
    *(kind for kind in vars(layout).values() if isinstance(kind, type) and issubclass(kind, tuple)),
    *(Config, tree.Node, tree.Text, errors.Location, outside.Place, type(Path())),
)
_BY_NAME = {(kind.__module__, kind.__qualname__): kind for kind in _PLAIN}


class Memo:
    """A config, with all that it was made from. Loading writes nothing, so opening keeps this."""

    def __init__(self, key: str, answers: outside.Answers, config: Config) -> None:
        self._key = key
        self._unkept: tuple[outside.Answers, Config] | None = (answers, config)

    def keep(self) -> None:
        """Store it, once, if there is room. Without it a start is only slower."""
        content, self._unkept = self._unkept, None
        if content:
            cache.store_memo(cache.Entry(self._key, {}, (pickle.dumps(content),)))


def load_or_recall(
    path: StrPath, profiles: Iterable[str], overrides: Iterable[str]
) -> tuple[Config, Memo | None]:
    """Return what `load_file` would, and a memo to keep if there was none that still holds."""
    # Either may be one string, or an iterator.
    profiles, overrides = ((x,) if isinstance(x, str) else tuple(x) for x in (profiles, overrides))
    key = _key(path, profiles, overrides)
    if key and (config := _recall(key)):
        return config, None
    from clenv.config.loader import load_file

    with outside.recording() as answers:
        config = load_file(path, profiles, overrides)
    return config, Memo(key, answers, config) if key else None


def _key(path: StrPath, profiles: tuple[str, ...], overrides: tuple[str, ...]) -> str | None:
    """Name a request. The file's text is no part of it, so an edit replaces the memo."""
    if not all(type(text) is str for text in (os.fspath(path), *profiles, *overrides)):
        return None
    try:
        asker = (_loader_digest(), getattr(os, "getuid", int)(), os.fspath(Path.cwd()))
    except OSError:
        return None
    return hashlib.sha256(ascii((asker, os.fspath(path), profiles, overrides)).encode()).hexdigest()


@once
def _loader_digest() -> str:
    """Hash the code that makes a Config. Raises OSError where it is not installed as files."""
    folder = Path(layout.__file__).parent
    code = [Path(errors.__file__), Path(__file__), *sorted(folder.iterdir())]
    texts = [file.read_bytes() for file in code if file.suffix in (".py", ".pyc")]
    return hashlib.sha256(b"".join(texts)).hexdigest()


def _recall(key: str) -> Config | None:
    if entry := cache.fetch_memo(key):
        # Another Python may spell its paths' class differently.
        with suppress(pickle.UnpicklingError):
            answers, config = _PlainData(io.BytesIO(entry.binaries[0])).load()
            if isinstance(config, Config) and outside.still_hold(answers):
                return config
    return None


class _PlainData(pickle.Unpickler):
    """Makes nothing but a Config's own classes, so that a file in the cache runs no Python."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _BY_NAME:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a config")
        return _BY_NAME[module, name]
