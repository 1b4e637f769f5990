"""Why a device won or lost, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from clenv.config.layout import DeviceEntry
from clenv.config.models.selectors import Platform
from clenv.devices.inventory import Found
from clenv.devices.ranking import MERITS, device_class, rank
from clenv.selection.matching import preference
from clenv.selection.solver import Option

# The objections to each device, by entry and alternative. A match has none.
Lost = dict[tuple[str, int, Found], list[str]]


def explain(
    entry: DeviceEntry,
    options: Sequence[Option],
    chosen: Mapping[str, Option],
    lost: Lost,
    identity: Mapping[Found, Hashable],
    picked: str | None,
) -> tuple[str, tuple[tuple[Found, str], ...]]:
    """Return the reason for an entry's device, and the reason against each of the others.

    `picked` is the reason where a number or a rank decided.
    """
    won = chosen[entry.name]
    platform = entry.alternatives[won.alternative].platform
    better = {(option.alternative, option.found) for option in options[: options.index(won)]}
    holders = {o.claim: name for name, o in chosen.items() if o.claim and name != entry.name}
    against: dict[Found, list[str]] = {}
    for (name, index, found), objections in lost.items():
        if name != entry.name or index > won.alternative or found is won.found:
            continue
        if objections:
            reason = "; ".join(objections)
        elif (index, found) not in better:
            same = "the same hardware, and " * (identity[found] == identity[won.found])
            reason = same + advantage(platform, won.found, found)
        elif identity[found] in holders:
            reason = f"goes to {holders[identity[found]]!r}"
        else:
            reason = "does not fit with the file's other devices"
        prefix = f"alternative {index + 1}: " * (won.alternative > 0)
        against.setdefault(found, []).append(prefix + reason)
    matches = len({identity[o.found] for o in options if o.alternative == won.alternative})
    if picked:
        standing = picked
    elif matches == 1:
        standing = "the only device that fits"
    elif any(index == won.alternative for index, _ in better):
        standing = f"the best left of {matches} that fit"
    else:
        standing = f"the best of {matches} that fit"
    passed_over = tuple((found, "; ".join(reasons)) for found, reasons in against.items())
    return f"{standing} ({device_class(won.found)})", passed_over


def labels(devices: Iterable[Found]) -> dict[Found, str]:
    """Name devices so that identical cards can be told apart."""
    places = {d: f"{d.title} ({d.platform.api}, {d.platform.name}" for d in devices}
    counts = Counter(places.values())
    return {
        d: f"{text}, {d.facts.pci or f'device {d.position}'})" if counts[text] > 1 else f"{text})"
        for d, text in places.items()
    }


def table(lost: Sequence[tuple[int, Found, Sequence[str]]]) -> list[str]:
    """Lay out the objections to each device, under each alternative if there are several."""
    label = labels(found for _, found, _ in lost)
    width = max(map(len, label.values()), default=0)
    several = any(alternative for alternative, _, _ in lost)
    lines, heading = [], None
    for alternative, found, reasons in lost:
        if several and heading != alternative:
            heading = alternative
            lines.append(f"  alternative {heading + 1}:")
        lines.append(f"{'    ' if several else '  '}{label[found]:<{width}}   {'; '.join(reasons)}")
    return lines


def advantage(platform: Platform, winner: Found, loser: Found) -> str:
    """Say what puts one match before another."""
    own, other = preference(platform, winner), preference(platform, loser)
    if own[0] == other[0] and own != other:
        return f"{winner.platform.api} comes before {loser.platform.api}"
    if device_class(winner) != device_class(loser):
        return f"{device_class(winner)} comes before {device_class(loser)}"
    for merit, first, second in zip(MERITS, rank(winner), rank(loser), strict=False):
        if first != second:
            return f"the chosen one has {merit}"
    return "an equal, later by name or position"
