"""The search for one device per entry, over the whole file."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from clenv.devices.inventory import Found


class Option(NamedTuple):
    """A device that an entry could take.

    Two options with the same `claim` exclude each other; None claims nothing. The devices of a
    context must all have the same `home`. An option with `units` takes only so many compute
    units, and leaves the rest to other such options on the same `found`.
    """

    found: Found
    alternative: int
    claim: Hashable | None
    home: Hashable
    units: int = 0


Options = Mapping[str, Sequence[Option]]


def solve(options: Options, groups: Sequence[Sequence[str]]) -> dict[str, Option] | None:
    """Give each entry, in order, its first option that leaves something for all the others."""
    groups = [[name for name in group if name in options] for group in groups]
    groups = [group for group in groups if len(group) > 1]
    remaining = dict(options)
    if not _possible(remaining, groups):
        return None
    for name, candidates in options.items():
        remaining[name] = next(
            [option] for option in candidates if _possible({**remaining, name: [option]}, groups)
        )
    return {name: chosen[0] for name, chosen in remaining.items()}


def _possible(options: Options, groups: Sequence[Sequence[str]]) -> bool:
    if not _matchable(options):
        return False
    if not groups:
        return _parts_fit(options, {})
    group, *rest = groups
    for home in dict.fromkeys(option.home for option in options[group[0]]):
        narrowed = {name: [o for o in options[name] if o.home == home] for name in group}
        if _possible({**options, **narrowed}, rest):
            return True
    return False


def _parts_fit(options: Options, taken: Mapping[Found, int]) -> bool:
    """Place the entries that may take a part, given the units already `taken` from each device."""
    name = next((name for name, some in options.items() if any(o.units for o in some)), None)
    if name is None:
        return _matchable(options)
    room = {
        o.found: o.found.facts.max_compute_units or 0 for some in options.values() for o in some
    }
    needed = sum(min((o.units for o in some), default=0) for some in options.values())
    if needed > sum(units - taken.get(found, 0) for found, units in room.items()):
        return False
    rest = {key: some for key, some in options.items() if key != name}
    for option in (option for option in options[name] if option.units):
        used = taken.get(option.found, 0) + option.units
        left = {key: [o for o in some if _may_join(o, option)] for key, some in rest.items()}
        if used <= room[option.found] and _parts_fit(left, {**taken, option.found: used}):
            return True
    return _parts_fit({**rest, name: [o for o in options[name] if not o.units]}, taken)


def _may_join(option: Option, part: Option) -> bool:
    apart = option.claim is None or option.claim != part.claim
    return apart or (option.units > 0 and option.found is part.found)


def _matchable(options: Options) -> bool:
    # Bipartite matching by augmenting paths. Plain backtracking would try 10! orders before
    # refusing eleven entries on ten cards.
    holders: dict[Hashable, str] = {}

    def place(name: str, tried: set[Hashable]) -> bool:
        claims = [None if option.units else option.claim for option in options[name]]
        if None in claims:
            return True
        for claim in sorted(claims, key=holders.__contains__):
            if claim not in tried:
                tried.add(claim)
                if claim not in holders or place(holders[claim], tried):
                    holders[claim] = name
                    return True
        return False

    return all(place(name, set()) for name in options)
