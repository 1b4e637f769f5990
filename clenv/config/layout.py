"""An environment's structure with every default filled in and every reference an index.

It is plain data, so that opening an environment needs no pydantic. Where a class here stands for
one of the file's models, that model says what its fields mean.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from clenv.config.choices import (
    Affinity,
    Api,
    CacheConfig,
    ContextFlag,
    DeviceType,
    PickWord,
    PriorityWord,
    Schedule,
)


class PlatformFilter(NamedTuple):
    """An entry of `platforms`."""

    api: tuple[Api, ...]
    name: str | None
    vendor: str | None
    version: str | None


class Part(NamedTuple):
    """A selector's `partition`."""

    compute_units: int | None
    equally: int | None
    affinity: Affinity | None

    @property
    def units(self) -> int:
        """The fewest compute units that the part takes."""
        return self.compute_units or self.equally or 1


class DeviceFilter(NamedTuple):
    """A selector, apart from its platform."""

    type: DeviceType | None
    name: str | None
    vendor: str | None
    exclude: tuple[str, ...]
    requires: tuple[str, ...]
    min_memory: int | None
    min_compute_units: int | None
    min_compute_capability: tuple[int, int] | None
    min_opencl_c: str | None
    uuid: str | None
    pci: str | None
    where: dict[str, tuple[str, ...]]
    pick: PickWord | int
    shared: bool
    partition: Part | None


class Alternative(NamedTuple):
    """A selector with its platform. `platform_index` is None if the file has no platforms."""

    selector: DeviceFilter
    platform: PlatformFilter
    platform_index: int | None


class DeviceEntry(NamedTuple):
    """An entry of `devices`.

    `barred` gives the reason for each API that it cannot use, and `compiles` names a program
    that needs a compiler, for each API that has one.
    """

    name: str
    alternatives: tuple[Alternative, ...]
    barred: dict[Api, str]
    compiles: dict[Api, str]

    def apis(self, alternative: Alternative) -> list[Api]:
        """Return the APIs open to one alternative, preferred first."""
        return [api for api in alternative.platform.api if api not in self.barred]


class QueueEntry(NamedTuple):
    """A queue. `device` counts within its context, and CUDA's keys are None if left out."""

    name: str
    device: int
    declared: bool = False
    profiling: bool = False
    out_of_order: bool = False
    priority: PriorityWord | int | None = None
    non_blocking: bool | None = None


class CudaSettings(NamedTuple):
    """A context's `cuda` block. `limits` has only those that are given."""

    primary: bool
    schedule: Schedule | None
    flags: tuple[ContextFlag, ...]
    cache_config: CacheConfig | None
    limits: dict[str, int]

    def stated(self) -> dict[str, object]:
        """Return each setting that has one value and is given."""
        limits = {f"limits.{name}": value for name, value in self.limits.items()}
        settings = {"schedule": self.schedule, "cache_config": self.cache_config, **limits}
        return {name: value for name, value in settings.items() if value is not None}


class ContextEntry(NamedTuple):
    """A context, with the names of its devices and the indices of its programs."""

    name: str
    devices: tuple[str, ...]
    queues: tuple[QueueEntry, ...]
    programs: tuple[int, ...]
    cuda: CudaSettings


class UnitEntry(NamedTuple):
    """Code for one API, with its merged keys. `jit` has only the options that are given."""

    sources: tuple[str, ...]
    source: str | None
    binary: str | None
    defines: dict[str, str]
    include_dirs: tuple[str, ...]
    headers: dict[str, str]
    options: tuple[str, ...]
    kernels: tuple[str, ...]
    jit: dict[str, Any]
    link: tuple[UnitEntry, ...] = ()
    lto: bool = False
    device_runtime: bool = False


class ProgramEntry(NamedTuple):
    """A program, with a unit for each API that has code."""

    name: str
    context: int
    units: dict[Api, UnitEntry]
    lazy: bool


class HandleEntry(NamedTuple):
    """The indices from which all of a handle's follow."""

    context: int
    queues: tuple[int, ...]
    program: int | None


class Layout(NamedTuple):
    """The same on every machine: it comes from the file alone."""

    platforms: tuple[str, ...]
    devices: dict[str, DeviceEntry]
    contexts: tuple[ContextEntry, ...]
    programs: tuple[ProgramEntry, ...]
    handles: dict[str, HandleEntry]
