"""Models that say which platform and device are wanted."""

from __future__ import annotations

import re
import uuid
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from clenv.config.base import Model
from clenv.config.values import (
    APIS,
    Api,
    Count,
    Flag,
    Many,
    OneOrMore,
    Words,
    between,
    byte_size,
    one_of,
    reference,
    text_of,
    word_or_number,
)

DeviceType = Literal["gpu", "cpu", "accelerator", "custom"]
PickWord = Literal["best", "local_rank"]
Affinity = Literal["numa", "l4_cache", "l3_cache", "l2_cache", "l1_cache", "next_partitionable"]


def pci_address(value: object) -> str:
    """Read an address as lspci, nvidia-smi or clinfo prints it, and spell it as 0000:41:00.0."""
    text = text_of(value).strip()
    pattern = r"(?:pci-e, *)?(?:([\da-f]{1,8}):)?([\da-f]{1,2}):([\da-f]{1,2})\.([0-7])"
    if not (match := re.fullmatch(pattern, text.lower(), re.ASCII)):
        raise ValueError(f'expected a PCI address such as "0000:41:00.0", found {text!r}')
    return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part or "0", 16) for part in match.groups()))


def device_uuid(value: object) -> str:
    """Read a UUID, with or without nvidia-smi's prefix, and spell it in lower case with dashes."""
    text = text_of(value).strip()
    try:
        return str(uuid.UUID(re.sub(r"^(gpu|mig)-", "", text.lower())))
    except ValueError:
        raise ValueError(
            f"expected a UUID of 32 hex digits, found {text!r}. Copy it from `clenv devices --all`"
        ) from None


def capability(value: object) -> tuple[int, int]:
    """Read a compute capability: 9.0, 9, sm_90 or a pair."""
    if isinstance(value, list | tuple):
        value = ".".join(map(str, value))
    text = text_of(value).strip()
    # No major number is near 30, so 90 is a mistake that would otherwise match nothing.
    match = re.fullmatch(r"([12]?\d)(?:\.(\d))?", text, re.ASCII)
    if not (match := match or re.fullmatch(r"sm_?(\d\d?)(\d)", text.lower(), re.ASCII)):
        raise ValueError(f"expected a compute capability such as 9.0 or sm_90, found {text!r}")
    return int(match[1]), int(match[2] or 0)


def _language_version(value: object) -> str:
    text = text_of(value).strip()
    if not (match := re.fullmatch(r"(?:opencl c |cl)?(\d)(?:\.(\d))?", text.lower(), re.ASCII)):
        raise ValueError(f"expected an OpenCL C version such as 1.2, found {text!r}")
    return f"{match[1]}.{match[2] or 0}"


def _memory(value: object) -> int:
    if 0 < (size := byte_size(value)) < 1000:
        raise ValueError(f"this is {size} bytes. Add a unit, as in {size} GB")
    return size


Capability = Annotated[
    tuple[int, int],
    BeforeValidator(capability),
    PlainSerializer(lambda pair: f"{pair[0]}.{pair[1]}", return_type=str, when_used="json"),
]


class Platform(Model):
    """The drivers that a device may come from."""

    api: OneOrMore[Annotated[Api, one_of(Api)]] = APIS
    """One API, or an order of preference."""
    name: Words | None = None
    """Text that the platform's name contains, in any case."""
    vendor: Words | None = None
    """The platform's vendor, in any spelling that drivers use."""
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
    vendor: Words | None = None
    """The device's vendor: its id, such as 0x10de, or any spelling that drivers use."""
    exclude: Many[Words] = ()
    """Parts of a device's or platform's name, or types, vendors, UUIDs or addresses, to avoid."""
    requires: Many[Words] = ()
    """Features, such as `fp64`, and OpenCL extensions."""
    min_memory: Annotated[int, BeforeValidator(_memory)] | None = None
    """The least global memory, such as `4 GB`."""
    min_compute_units: Count | None = None
    """The fewest compute units."""
    min_compute_capability: Capability | None = None
    """NVIDIA's lowest compute capability, such as `8.0`."""
    min_opencl_c: Annotated[str, BeforeValidator(_language_version)] | None = None
    """The lowest OpenCL C version, such as `1.2`."""
    uuid: Annotated[str, BeforeValidator(device_uuid)] | None = None
    """The device's UUID."""
    pci: Annotated[str, BeforeValidator(pci_address)] | None = None
    """The device's PCI address, such as `0000:41:00.0`."""
    where: dict[str, OneOrMore[Words]] = Field(default_factory=dict)
    """Conditions on any facts, as in `{max_work_group_size: ">= 512"}`."""
    pick: Annotated[PickWord | int, word_or_number(PickWord, least=0)] = "best"
    """Which match to take: the best that is free, the nth from 0, or the one for this rank."""
    shared: Flag = False
    """Whether another entry of `devices` may take the same physical device."""
    partition: Partition | None = None
    """Take only a part: an OpenCL sub-device, or a CUDA green context."""
