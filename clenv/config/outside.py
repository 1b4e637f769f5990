"""All that loading a file asks of the disk and the environment, and a record of the answers.

While the answers stay the same, so does the Config. Loading must look outside in no other way.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from clenv.config import files

MAX_FILE_SIZE = 1 << 20

# Each is a question's name, its arguments and its answer.
Answers = list[tuple[str, tuple[Any, ...], object]]

_record: ContextVar[Answers | None] = ContextVar("clenv_answers", default=None)


class Place(NamedTuple):
    """Where a typed path leads. `kind` is "file", "folder", "other", or None for nothing."""

    anchored: str
    path: str
    kind: str | None


def variable(name: str) -> str | None:
    """Return an environment variable, or None if it is not set."""
    value = os.environ.get(name)
    _note("variable", (name,), value)
    return value


def place(typed: str, folder: files.Folder) -> Place:
    """Follow a path that was typed in `folder`. Raises ValueError if its package is missing."""
    anchored = files.anchor(typed, folder)
    path = os.fspath(files.locate(anchored))
    found = Place(anchored, path, _kind(path))
    _note("place", (str(typed), folder), found)
    return found


def real_path(path: files.StrPath) -> str:
    """Return an absolute path with no link in it."""
    real = os.path.realpath(path)
    _note("real_path", (os.fspath(path),), real)
    return real


def content(path: Path) -> bytes:
    """Read a config file. Raises ValueError with the reason if it cannot be."""
    data = files.read_bytes(path, MAX_FILE_SIZE)
    _note("content", (os.fspath(path),), hashlib.sha256(data).digest())
    return data


@contextmanager
def recording() -> Iterator[Answers]:
    """Yield a list that gains every answer given in this thread."""
    answers: Answers = []
    token = _record.set(answers)
    try:
        yield answers
    finally:
        _record.reset(token)


def still_hold(answers: Answers) -> bool:
    """Ask each question again, in order, and tell whether all get the same answer."""
    try:
        return all(_AGAIN[name](*arguments) == answer for name, arguments, answer in answers)
    except (OSError, ValueError):
        return False


def _note(name: str, arguments: tuple[Any, ...], answer: object) -> None:
    if (answers := _record.get()) is not None:
        answers.append((name, arguments, answer))


def _kind(path: str) -> str | None:
    # Unlike Path's, these tests are false for a name that the system refuses.
    tests = {"file": os.path.isfile, "folder": os.path.isdir, "other": os.path.exists}
    return next((kind for kind, test in tests.items() if test(path)), None)


def _digest(path: str) -> bytes | None:
    # A pipe can only be read once, so it is left for the loader.
    return hashlib.sha256(content(Path(path))).digest() if _kind(path) == "file" else None


_AGAIN: dict[str, Callable[..., object]] = {
    "variable": variable,
    "place": place,
    "real_path": real_path,
    "content": _digest,
}
