"""Resolution of a config against an inventory, or the reasons that there is none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from clenv.config.conflicts import primary_conflicts
from clenv.config.layout import DeviceEntry, Layout
from clenv.config.loader import Config
from clenv.config.values import APIS, Api
from clenv.errors import ConfigError, Rejection, SelectionError
from clenv.planning.inventory import Found, Inventory
from clenv.planning.matching import objections
from clenv.planning.plan import Choice, Plan
from clenv.planning.ranking import identities, rank
from clenv.planning.solver import Option, solve
from clenv.planning.wishes import Wishes, launcher_rank


def wanted_apis(layout: Layout) -> list[Api]:
    """Return the APIs that could be chosen. No other driver needs to be loaded."""
    entries = layout.devices.values()
    usable = {api for entry in entries for one in entry.alternatives for api in entry.apis(one)}
    return [api for api in APIS if api in usable]


def resolve(
    config: Config, inventory: Inventory, notes: Sequence[str] = (), wishes: Wishes | None = None
) -> Plan:
    """Choose every device. `notes`, on drivers that are missing, are quoted on failure."""
    return _Selection(config, inventory, notes, wishes or Wishes()).plan()


def count_slots(config: Config, inventory: Inventory, notes: Sequence[str] = ()) -> int:
    """Count the ranks that get devices of their own when the file is spread over a machine."""
    selection = _Selection(config, inventory, notes, Wishes(local_rank=0, spread=True))
    selection.plan()
    return min((count for count in selection.ranked_matches.values() if count > 1), default=1)


class _Selection:
    def __init__(
        self, config: Config, inventory: Inventory, notes: Sequence[str], wishes: Wishes
    ) -> None:
        self._config = config
        self._notes = notes
        self._wishes = wishes
        self._devices = sorted(inventory.found(), key=rank)
        self._identity = identities(self._devices)
        self._groups = [context.devices for context in config.layout.contexts]
        self._lost: dict[tuple[str, int, Found], list[str]] = {}
        self.ranked_matches: dict[str, int] = {}
        entries = config.layout.devices.values()
        ranked = any(a.selector.pick == "local_rank" for e in entries for a in e.alternatives)
        self._spread = next(iter(entries)).name if wishes.spread and not ranked else None

    def plan(self) -> Plan:
        layout = self._config.layout
        options = {name: self._options(entry) for name, entry in layout.devices.items()}
        chosen = solve(options, self._groups)
        if chosen is None:
            raise self._failure(options)
        for gpu in {
            option.found for option in chosen.values() if option.found.platform.api == "cuda"
        }:
            sharing = [c for c in layout.contexts if chosen[c.devices[0]].found is gpu]
            if problems := primary_conflicts(sharing, self._config.tree):
                raise ConfigError(*problems)
        choices = {
            name: Choice(option.found, option.alternative) for name, option in chosen.items()
        }
        return Plan(layout, choices)

    def _candidates(self, entry: DeviceEntry) -> list[Found]:
        pinned = self._wishes.pinned
        if entry.name in pinned:
            return [
                d for d in self._devices if (d.platform_position, d.position) in pinned[entry.name]
            ]
        adopted = {platform for places in pinned.values() for platform, _ in places}
        return [device for device in self._devices if device.platform_position not in adopted]

    def _options(self, entry: DeviceEntry) -> list[Option]:
        options = []
        candidates = self._candidates(entry)
        for index, alternative in enumerate(entry.alternatives):
            selector = alternative.selector
            for found in candidates:
                self._lost[entry.name, index, found] = objections(entry, alternative, found)
            matches = [found for found in candidates if not self._lost[entry.name, index, found]]
            matches.sort(key=lambda found: alternative.platform.api.index(found.platform.api))
            for found in self._picked(entry, index, matches):
                adopted = entry.name in self._wishes.pinned
                # An application's own devices are distinct if it says so, as sub-devices are.
                claim = found if adopted else self._identity[found]
                home = (found.platform_position, alternative.platform_index)
                units = selector.partition.units if selector.partition else 0
                options.append(
                    Option(found, index, None if selector.shared else claim, home, units)
                )
            if entry.name in self.ranked_matches:
                break  # a rank past the last match is an error, not a reason to try the next
        return options

    def _picked(self, entry: DeviceEntry, index: int, matches: list[Found]) -> list[Found]:
        selector = entry.alternatives[index].selector
        by_rank = selector.pick == "local_rank" or (selector.pick, entry.name) == (
            "best",
            self._spread,
        )
        if (
            not matches
            or entry.name in self._wishes.pinned
            or (selector.pick == "best" and not by_rank)
        ):
            return matches
        numbers: dict[Hashable, int] = {}
        for found in matches:
            numbers.setdefault(self._identity[found], len(numbers))
        pick, asked = selector.pick, f"pick is {selector.pick}"
        if by_rank:
            self.ranked_matches[entry.name] = len(numbers)
            given = self._wishes.local_rank
            pick = launcher_rank() if given is None else given
            asked = f"the local rank is {pick}"
            if selector.shared or len(numbers) == 1:
                pick %= len(numbers)
            elif pick >= len(numbers):
                asked += "; `shared: true` lets ranks share devices"
        for found in matches:
            if (number := numbers[self._identity[found]]) != pick:
                self._lost[entry.name, index, found].append(
                    f"is match {number}, counting from 0, and {asked}"
                )
        return [found for found in matches if numbers[self._identity[found]] == pick]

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
                reason += ", and has no room for this part" * bool(option.units)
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
