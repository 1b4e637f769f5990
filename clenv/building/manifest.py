"""The format of a bundle's table of contents."""

from __future__ import annotations

from pydantic import Field

from clenv.building.snapshot import Include
from clenv.config.choices import Api
from clenv.config.models import Version
from clenv.planning.records import Record


class Tools(Record):
    """What made CUDA binaries, as a lock names it."""

    compiler: str | None = None
    linker: str | None = None


class PackedFile(Record):
    """The member that holds a source or a header, and what each of its includes came to."""

    member: str
    includes: tuple[Include, ...] = ()


class PackedUnit(Record):
    """A unit's code. Its settings are in the config."""

    sources: tuple[str, ...] = ()
    files: tuple[tuple[str, PackedFile], ...] = ()
    header_macros: tuple[str, ...] = ()
    binary: str | None = None


class Bundle(Record):
    """`programs` has each unit and then those linked to it; `members` has every SHA-256."""

    version: Version
    profiles: tuple[str, ...]
    programs: dict[str, dict[Api, tuple[PackedUnit, ...]]]
    binaries: tuple[str, ...] = ()
    cuda_tools: dict[str, Tools] = Field(default_factory=dict)
    members: dict[str, str]
