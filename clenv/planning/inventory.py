"""What a machine has: its platforms and their devices, as plain records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from clenv.config.choices import Api
from clenv.config.files import StrPath
from clenv.planning.facts import Facts

if TYPE_CHECKING:
    from clenv.planning.inventory_models import PlatformFacts


class PlainPlatform(NamedTuple):
    """An OpenCL platform, or the CUDA driver."""

    api: Api
    name: str
    vendor: str | None
    version: str | None
    devices: tuple[Facts, ...]

    def record(self) -> PlatformFacts:
        """Return this as the inventory format has it."""
        from clenv.planning.inventory_models import PlatformFacts

        devices = tuple(facts._model() for facts in self.devices)
        return PlatformFacts.model_construct(**self._replace(devices=devices)._asdict())


@dataclass(frozen=True, slots=True, eq=False)
class Found:
    """One device of an inventory, with its position there."""

    platform: PlainPlatform
    facts: Facts
    platform_position: int
    position: int

    @property
    def title(self) -> str:
        """The device's name, after its board's where that is given."""
        facts = self.facts
        renamed = facts.board_name and facts.board_name != facts.name
        return f"{facts.board_name} ({facts.name})" if renamed else facts.name


class Inventory(NamedTuple):
    """The platforms of one machine."""

    platforms: tuple[PlainPlatform, ...]

    def found(self) -> Iterator[Found]:
        """Yield every device."""
        for platform_position, platform in enumerate(self.platforms):
            for position, facts in enumerate(platform.devices):
                yield Found(platform, facts, platform_position, position)

    def data(self) -> dict[str, Any]:
        """Return JSON data, leaving unknown facts out."""
        from clenv.planning.inventory_models import InventoryRecord

        record = InventoryRecord.model_construct(
            platforms=tuple(p.record() for p in self.platforms)
        )
        return record.model_dump(mode="json", exclude_none=True)


InventorySource = Inventory | StrPath | Mapping[str, Any]
