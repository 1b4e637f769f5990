"""Models that say which platform and device are wanted."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import model_validator

from clenv.config.base import Model
from clenv.config.values import (
    APIS,
    Api,
    Flag,
    OneOrMore,
    Words,
    between,
    one_of,
    reference,
    word_or_number,
)

DeviceType = Literal["gpu", "cpu", "accelerator", "custom"]
PickWord = Literal["best", "local_rank"]
Affinity = Literal["numa", "l4_cache", "l3_cache", "l2_cache", "l1_cache", "next_partitionable"]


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


class Partition(Model):
    """A part of a device. Entries that partition one device get disjoint parts."""

    compute_units: Annotated[int, between(1, 1 << 20)] | None = None
    """A part with this many compute units. CUDA rounds the count up."""
    equally: Annotated[int, between(1, 1 << 20)] | None = None
    """One of the equal parts that have this many compute units each."""
    affinity: Annotated[Affinity, one_of(Affinity)] | None = None
    """One of the parts that share a NUMA node or a cache. OpenCL only."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give exactly one of compute_units, equally and affinity")
        return self

    @property
    def units(self) -> int:
        """The fewest compute units that the part takes."""
        return self.compute_units or self.equally or 1


class Selector(Model):
    """What a device must be. Every key given must hold."""

    platform: Annotated[str, reference("platforms")] | None = None
    """An entry of `platforms`."""
    type: Annotated[DeviceType, one_of(DeviceType)] | None = None
    """The kind of device."""
    name: Words | None = None
    """Text that the device's name or board name contains, in any case."""
    pick: Annotated[PickWord | int, word_or_number(PickWord, least=0)] = "best"
    """Which match to take: the best that is free, the nth from 0, or the one for this rank."""
    shared: Flag = False
    """Whether another entry of `devices` may take the same physical device."""
    partition: Partition | None = None
    """Take only a part: an OpenCL sub-device, or a CUDA green context."""
