"""Models that say which platform and device are wanted."""

from __future__ import annotations

from typing import Annotated, Literal

from clenv.config.base import Model
from clenv.config.values import (
    APIS,
    Api,
    Flag,
    OneOrMore,
    Words,
    one_of,
    reference,
    word_or_number,
)

DeviceType = Literal["gpu", "cpu", "accelerator", "custom"]
PickWord = Literal["best"]


class Platform(Model):
    """The drivers that a device may come from."""

    api: OneOrMore[Annotated[Api, one_of(Api)]] = APIS
    """One API, or an order of preference."""
    name: Words | None = None
    """Text that the platform's name contains, in any case."""
    vendor: Words | None = None
    """The platform's vendor."""
    version: Words | None = None
    """Whole words or numbers of the platform's version text, such as `3.0` or `CUDA 13`."""


class Selector(Model):
    """What a device must be. Every key given must hold."""

    platform: Annotated[str, reference("platforms")] | None = None
    """An entry of `platforms`."""
    type: Annotated[DeviceType, one_of(DeviceType)] | None = None
    """The kind of device."""
    name: Words | None = None
    """Text that the device's name or board name contains, in any case."""
    pick: Annotated[PickWord | int, word_or_number(PickWord, least=0)] = "best"
    """Which match to take: the best that is free, or the nth from 0, best first."""
    shared: Flag = False
    """Whether another entry of `devices` may take the same physical device."""
