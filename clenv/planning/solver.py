"""The search for one device per entry, over the whole file."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from clenv.planning.inventory import Found


@dataclass(frozen=True, slots=True)
class Option:
    """A device that an entry could take.

    Two options with the same `claim` exclude each other; None claims nothing. The devices of a
    context must all have the same `home`.
    """

    found: Found
    alternative: int
    claim: Hashable | None
    home: Hashable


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
        return True
    group, *rest = groups
    for home in dict.fromkeys(option.home for option in options[group[0]]):
        narrowed = {name: [o for o in options[name] if o.home == home] for name in group}
        if _possible({**options, **narrowed}, rest):
            return True
    return False


def _matchable(options: Options) -> bool:
    # Bipartite matching by augmenting paths. Plain backtracking would try 10! orders before
    # refusing eleven entries on ten cards.
    holders: dict[Hashable, str] = {}

    def place(name: str, tried: set[Hashable]) -> bool:
        claims = [option.claim for option in options[name]]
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
