"""An environment's structure with every default filled in and every reference an index."""

from __future__ import annotations

from dataclasses import dataclass

from clenv.config.models import Context, Queue
from clenv.config.programs import Linked
from clenv.config.selectors import Platform, Selector
from clenv.config.values import Api


@dataclass(frozen=True, slots=True)
class Alternative:
    """A selector with its platform. `platform_index` is None if the file has no platforms."""

    selector: Selector
    platform: Platform
    platform_index: int | None


@dataclass(frozen=True, slots=True)
class DeviceEntry:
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


@dataclass(frozen=True, slots=True)
class QueueEntry:
    """A queue. `device` counts within its context."""

    name: str
    device: int
    settings: Queue


@dataclass(frozen=True, slots=True)
class ContextEntry:
    """A context, with the names of its devices and the indices of its programs."""

    name: str
    devices: tuple[str, ...]
    queues: tuple[QueueEntry, ...]
    programs: tuple[int, ...]
    settings: Context


@dataclass(frozen=True, slots=True)
class ProgramEntry:
    """A program, with its merged keys for each API that has code."""

    name: str
    context: int
    units: dict[Api, Linked]
    lazy: bool


@dataclass(frozen=True, slots=True)
class HandleEntry:
    """The indices from which all of a handle's follow."""

    context: int
    queues: tuple[int, ...]
    program: int | None


@dataclass(frozen=True, slots=True)
class Layout:
    """The same on every machine: it comes from the file alone."""

    platforms: tuple[str, ...]
    devices: dict[str, DeviceEntry]
    contexts: tuple[ContextEntry, ...]
    programs: tuple[ProgramEntry, ...]
    handles: dict[str, HandleEntry]
