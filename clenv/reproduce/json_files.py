"""Locks and provenance records as JSON text."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from clenv.config.models.document import format_version
from clenv.config.reading import files
from clenv.config.reading.files import StrPath
from clenv.errors import ConfigError, Location, Problem
from clenv.reproduce.formats import Lock, Record

R = TypeVar("R", bound=Record)

RESTORE_LOCK = "Restore it from version control, or delete it and run `clenv lock`."
_MAX_SIZE = 64 << 20
_MOST_PROBLEMS = 5
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)


def encode(data: object) -> bytes:
    """Return JSON that reads well in a diff, and is the same on every system."""
    return (json.dumps(data, indent=2) + "\n").encode()


def read_lock(path: StrPath) -> Lock:
    """Read a lock, or raise ConfigError."""
    return as_record(Lock, read_json(path, RESTORE_LOCK), str(path), RESTORE_LOCK)


def read_json(path: StrPath, advice: str) -> Any:
    """Read a JSON file in any usual encoding, or raise ConfigError that ends with `advice`."""
    try:
        data = files.read_bytes(Path(path), _MAX_SIZE)
    except ValueError as error:
        raise ConfigError(Problem(f"{error}.", Location(str(path)))) from None
    return parse_json(data, str(path), advice)


def parse_json(data: bytes, name: str, advice: str) -> Any:
    """Like `read_json`, for the content of the file `name`."""
    text = files.decode(data)
    if conflict := _CONFLICT.search(text):
        where = Location(name, text.count("\n", 0, conflict.start()) + 1)
        message = "a merge left a conflict here. Keep one side, then run `clenv lock` again."
        raise ConfigError(Problem(message, where))
    where = Location(name)
    try:
        if files.UNDECODABLE in text:
            raise ValueError("it is not UTF-8")
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at").lower()
        where = Location(name, error.lineno, error.colno, text.split("\n")[error.lineno - 1])
    except (ValueError, RecursionError) as error:
        reason = str(error)
    raise ConfigError(Problem(f"this is not valid JSON ({reason}). {advice}", where))


def as_record(model: type[R], data: Any, name: str, advice: str) -> R:
    """Validate JSON data. A newer format is refused alone, as the rest of it cannot be judged."""
    where = Location(name)
    if not isinstance(data, dict) or "version" not in data:
        message = f"this is not a clenv {model.__name__.lower()}, as it has no 'version'. {advice}"
        raise ConfigError(Problem(message, where))
    try:
        format_version(data["version"])
    except ValueError as error:
        raise ConfigError(Problem(f"{error}.", where, ("version",))) from None
    try:
        return model.model_validate(data)
    except ValidationError as error:
        words = {"missing": "this key is missing", "extra_forbidden": "this key is unknown"}
        problems = [
            Problem(f"{words.get(d['type'], d['msg'].lower())}.", where, d["loc"])
            for d in error.errors()[:_MOST_PROBLEMS]
        ]
        raise ConfigError(*problems, advice) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {key!r} is given twice")
        entries[key] = value
    return entries
