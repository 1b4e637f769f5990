"""The value of a fact, as a person or a tool writes it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from clenv.config.models.selectors import DeviceType
from clenv.config.reading.scalars import (
    byte_size,
    choice,
    device_uuid,
    flag,
    pci_address,
    text_of,
    whole_number,
)

Kind = Literal["text", "number", "flag", "names", "numbers", "capability", "map"]

_NOT_BYTES = ("max_work_group_size", "warp_size", "image_max_buffer_size", "image_max_array_size")
_CANONICAL: dict[str, Callable[[Any], Any]] = {
    "pci": pci_address,
    "uuid": device_uuid,
    "type": partial(choice, DeviceType),
}


def is_exact(name: str) -> bool:
    """Has this text fact one spelling, so that it is never matched in part?"""
    return name in _CANONICAL


def read_fact(name: str, kind: Kind, value: object) -> Any:
    """Return a value in the form that DeviceFacts holds, or raise ValueError."""
    if kind in ("capability", "map"):  # their own types read these
        return value
    if kind in ("names", "numbers"):
        items = value if isinstance(value, list | tuple) else _split(text_of(value))
        return tuple(map(text_of if kind == "names" else whole_number, items))
    text = text_of(value).strip()
    if not text and (kind != "text" or is_exact(name)):
        return None
    if kind == "flag":
        return flag(text)
    if kind == "number":
        return _number(name, text)
    return _CANONICAL.get(name, str)(text)


def _split(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _number(name: str, text: str) -> int:
    if re.fullmatch(r"0x[\da-f]{1,16}", text.lower(), re.ASCII):
        return int(text, 16)
    if name.endswith("_size") and name not in _NOT_BYTES and not text.isdecimal():
        return byte_size(text)
    return whole_number(text.removesuffix(".0"))
