"""The value of a fact, as a person or a tool writes it."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from clenv.config.selectors import DeviceType, device_uuid, pci_address
from clenv.config.values import Flag, byte_size, one_of, text_of, whole_number

Kind = Literal["text", "number", "flag", "names", "numbers", "capability", "map"]

_NOT_BYTES = ("max_work_group_size", "warp_size", "image_max_buffer_size", "image_max_array_size")
_CANONICAL: dict[str, Callable[[Any], Any]] = {
    "pci": pci_address,
    "uuid": device_uuid,
    "type": one_of(DeviceType).func,  # type: ignore[dict-item]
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
        return _flag(text)
    if kind == "number":
        return _number(name, text)
    return _CANONICAL.get(name, str)(text)


def _split(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


@cache
def _flags() -> TypeAdapter[bool]:
    return TypeAdapter(Flag)


def _flag(text: str) -> bool:
    try:
        return _flags().validate_python(text)
    except ValidationError:
        raise ValueError(f"{text!r} is not a yes or no. Write true or false") from None


def _number(name: str, text: str) -> int:
    if re.fullmatch(r"0x[\da-f]{1,16}", text.lower(), re.ASCII):
        return int(text, 16)
    if name.endswith("_size") and name not in _NOT_BYTES and not text.isdecimal():
        return byte_size(text)
    return whole_number(text.removesuffix(".0"))
