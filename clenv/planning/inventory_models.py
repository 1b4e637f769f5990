"""The inventory format, whose devices are also what users get as facts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from clenv.config.choices import Api
from clenv.config.models import Version
from clenv.config.selectors import Capability
from clenv.config.values import one_of
from clenv.planning.fact_values import read_fact
from clenv.planning.facts import Facts, Names, kind_of
from clenv.planning.inventory import Inventory, PlainPlatform

# pydantic 2.9 looks here, and not beside Facts, for the names in its annotations.
_INHERITED_NAMES = (Literal, Names)

RECORD = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class DeviceFacts(BaseModel, Facts):
    """One attribute per fact, under OpenCL's query names. None means unknown."""

    model_config = RECORD

    compute_capability: Capability | None = None

    if TYPE_CHECKING:  # checkers take a model's arguments only from other models

        def __init__(self, **facts: Any) -> None: ...

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: object, info: ValidationInfo) -> object:
        name = str(info.field_name)
        return None if value is None else read_fact(name, kind_of(name), value)


def model_of(facts: Facts) -> DeviceFacts:
    """Return facts as users get them: the same object each time."""
    if isinstance(facts, DeviceFacts):
        return facts
    if (made := _models.get(facts)) is None:
        made = _models.setdefault(facts, DeviceFacts.model_construct(**vars(facts)))
    return made


_models: WeakKeyDictionary[Facts, DeviceFacts] = WeakKeyDictionary()


class PlatformFacts(BaseModel):
    """An OpenCL platform, or the CUDA driver."""

    model_config = RECORD

    api: Annotated[Api, one_of(Api)]
    """The API that it implements."""
    name: str
    """The name that the driver gives."""
    vendor: str | None = None
    """Who makes the driver."""
    version: str | None = None
    """The driver's version text."""
    devices: tuple[DeviceFacts, ...] = ()
    """Its devices, in the driver's order."""


class InventoryRecord(BaseModel):
    """The platforms of one machine."""

    model_config = RECORD

    version: Version = 1
    """The version of the inventory format."""
    platforms: tuple[PlatformFacts, ...]
    """OpenCL platforms and the CUDA driver."""

    def plain(self) -> Inventory:
        """Return this as selection takes it."""
        return Inventory(tuple(PlainPlatform(**dict(platform)) for platform in self.platforms))
