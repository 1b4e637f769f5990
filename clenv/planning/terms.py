"""The text of CLENV_DEVICE, read as the keys of a platform and a selector."""

from __future__ import annotations

import re
from pathlib import Path
from typing import get_args

from clenv.config.choices import APIS, DeviceType
from clenv.config.layout import DeviceFilter, PlatformFilter
from clenv.config.python_reader import from_python
from clenv.config.selectors import Platform, Selector
from clenv.config.validation import validate
from clenv.errors import ConfigError, suggest
from clenv.planning.conditions import mistakes

_WORDS = {**dict.fromkeys(APIS, "api"), **dict.fromkeys(get_args(DeviceType), "type")}
_PLATFORM_KEYS = {"api": "api", "platform": "name"}
_LISTS = ("requires", "exclude")
_KEYS = (
    *_PLATFORM_KEYS,
    *(key for key in Selector.model_fields if key not in ("where", "shared", "partition")),
)
_FORMS = "Write it as cpu, cuda:1 or name=RTX, with commas between several terms."


def read_terms(text: str) -> tuple[PlatformFilter, DeviceFilter]:
    """Return what the terms ask for, or raise ValueError."""
    given: dict[str, list[str]] = {}
    # cmd.exe keeps the quotes of `set CLENV_DEVICE="cpu"`.
    for term in filter(None, map(str.strip, text.strip("\"'").split(","))):
        for key, value in _read_term(term):
            if key in given and key not in _LISTS:
                raise ValueError(f"{key} is given twice, and every term must hold. Keep one.")
            given.setdefault(key, []).append(value)
    data = {key: values if key in _LISTS else values[0] for key, values in given.items()}
    of_platform = {name: data.pop(key) for key, name in _PLATFORM_KEYS.items() if key in data}
    try:
        platform = validate(Platform, from_python(of_platform, "", Path(), []), []).plain()
        selector = validate(Selector, from_python(data, "", Path(), []), []).plain()
    except ConfigError as error:
        raise ValueError(str(error)) from None
    if wrong := [message for _, message in mistakes(selector)]:
        raise ValueError(" ".join(wrong))
    if selector.pick == "local_rank":
        raise ValueError("pick takes a number here. Write `pick: local_rank` in the file.")
    return platform, selector


def _read_term(term: str) -> list[tuple[str, str]]:
    key, equals, value = map(str.strip, term.partition("="))
    if equals:
        if key.lower() not in _KEYS:
            raise ValueError(f"unknown key {key!r}. {suggest(key, _KEYS, 'keys')}")
        return [(key.lower(), value.strip("\"'"))]
    parts = [part.strip() for part in term.lower().split(":")]
    if not all(part in _WORDS or re.fullmatch("[0-9]+", part) for part in parts):
        raise ValueError(f"{term!r} is not an API, a type of device or key=value. {_FORMS}")
    return [(_WORDS.get(part, "pick"), part) for part in parts]
