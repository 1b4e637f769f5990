"""Resolution of a config against an inventory, or the reasons that there is none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from clenv.config.layout import DeviceEntry, Layout
from clenv.config.loader import Config
from clenv.config.values import APIS, Api
from clenv.errors import Rejection, SelectionError
from clenv.planning.inventory import Found, Inventory
from clenv.planning.matching import objections
from clenv.planning.plan import Choice, Plan
from clenv.planning.ranking import identities, rank
from clenv.planning.solver import Option, solve


def wanted_apis(layout: Layout) -> list[Api]:
    """Return the APIs that could be chosen. No other driver needs to be loaded."""
    entries = layout.devices.values()
    usable = {api for entry in entries for one in entry.alternatives for api in entry.apis(one)}
    return [api for api in APIS if api in usable]


def resolve(config: Config, inventory: Inventory, notes: Sequence[str] = ()) -> Plan:
    """Choose every device. `notes`, on drivers that are missing, are quoted on failure."""
    return _Selection(config, inventory, notes).plan()


class _Selection:
    def __init__(self, config: Config, inventory: Inventory, notes: Sequence[str]) -> None:
        self._config = config
        self._notes = notes
        self._devices = sorted(inventory.found(), key=rank)
        self._identity = identities(self._devices)
        self._groups = [context.devices for context in config.layout.contexts]
        self._lost: dict[tuple[str, int, Found], list[str]] = {}

    def plan(self) -> Plan:
        layout = self._config.layout
        options = {name: self._options(entry) for name, entry in layout.devices.items()}
        chosen = solve(options, self._groups)
        if chosen is None:
            raise self._failure(options)
        choices = {
            name: Choice(option.found, option.alternative) for name, option in chosen.items()
        }
        return Plan(layout, choices)

    def _options(self, entry: DeviceEntry) -> list[Option]:
        options = []
        for index, alternative in enumerate(entry.alternatives):
            for found in self._devices:
                self._lost[entry.name, index, found] = objections(entry, alternative, found)
            matches = [found for found in self._devices if not self._lost[entry.name, index, found]]
            matches.sort(key=lambda found: alternative.platform.api.index(found.platform.api))
            for found in self._picked(entry, index, matches):
                claim = None if alternative.selector.shared else self._identity[found]
                home = (found.platform_position, alternative.platform_index)
                options.append(Option(found, index, claim, home))
        return options

    def _picked(self, entry: DeviceEntry, index: int, matches: list[Found]) -> list[Found]:
        pick = entry.alternatives[index].selector.pick
        if pick == "best":
            return matches
        numbers: dict[Hashable, int] = {}
        picked = []
        for found in matches:
            number = numbers.setdefault(self._identity[found], len(numbers))
            if number == pick:
                picked.append(found)
            else:
                reason = f"is match {number}, and pick is {pick} (matches count from 0)"
                self._lost[entry.name, index, found].append(reason)
        return picked

    def _failure(self, options: dict[str, list[Option]]) -> SelectionError:
        unfit = [name for name, candidates in options.items() if not candidates]
        advice = "Loosen the selector or add an alternative"
        if not unfit:
            unfit = [self._first_crowded_out(options)]
            advice = "Add `shared: true` if one device may serve twice, or add an alternative"
        lines, rejections = [], []
        for name in unfit:
            where = self._config.tree.problem(("devices", name), "").location
            lines.append(f"{where}: no device fits {name!r}")
            lost = [
                Rejection(name, i, d.platform.api, d.platform.name, d.facts.name, tuple(reasons))
                for (wanted, i, d), reasons in self._lost.items()
                if wanted == name
            ]
            lines += _table(lost) or ["  No device was found."]
            rejections += lost
        lines += self._notes
        if self._devices:
            lines.append(f"{advice} under devices.{unfit[0]}. `clenv devices` lists what is here.")
        return SelectionError("\n".join(lines), rejections)

    def _first_crowded_out(self, options: dict[str, list[Option]]) -> str:
        """Find the first entry that cannot join those before it, and record what is in its way."""
        earlier: dict[str, Option] = {}
        for name in options:
            solved = solve({key: options[key] for key in (*earlier, name)}, self._groups)
            if solved is None:
                break
            earlier = solved
        holders = {option.claim: key for key, option in earlier.items() if option.claim is not None}
        for option in options[name]:
            if option.claim in holders:
                reason = f"is the physical device that {holders[option.claim]!r} takes"
            else:
                reason = "is not on one platform with the other devices of its context"
            self._lost[name, option.alternative, option.found].append(reason)
        return name


def _table(rejections: Sequence[Rejection]) -> list[str]:
    labels = [f"{r.device} ({r.api}, {r.platform})" for r in rejections]
    width = max(map(len, labels), default=0)
    several = any(rejection.alternative for rejection in rejections)
    lines, heading = [], None
    for label, rejection in zip(labels, rejections, strict=True):
        if several and heading != rejection.alternative:
            heading = rejection.alternative
            lines.append(f"  alternative {heading + 1}:")
        lines.append(
            f"{'    ' if several else '  '}{label:<{width}}   {'; '.join(rejection.reasons)}"
        )
    return lines
