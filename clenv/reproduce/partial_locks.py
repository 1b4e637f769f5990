"""Locks from the first release, which did not record all that a compiler may be given.

It knew one header for each macro, and lost bytes that are not UTF-8. Such a lock still passes, and
the headers that it lacks are withheld, so that none can reach a locked build.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from clenv.config.reading.files import portable_name, without_kept_bytes
from clenv.reproduce.formats import Setup
from clenv.reproduce.recipe import Recipe
from clenv.sources.snapshot import Snapshot, SourceFile


def needs_complete_lock(recipe: Recipe) -> bool:
    """Might the first release have recorded less of this recipe?"""
    units = (unit for by_api in recipe.snapshots for one in by_api.values() for unit in one.units)
    return any(
        any(include.spelled for include in file.includes)
        or without_kept_bytes(file.text) != file.text
        for unit in units
        for file in unit.files.values()
    )


def within(recipe: Recipe, setup: Setup) -> Recipe:
    """Return a recipe without the headers that a lock could not have known of."""
    return _changed(recipe, setup, _withheld)


def as_recorded(recipe: Recipe, setup: Setup) -> Recipe:
    """Return a recipe as whatever wrote a lock would have read it."""

    def read(unit: Snapshot, locked: Collection[str]) -> Snapshot:
        found = _withheld(unit, locked).files.items()
        files = {name: SourceFile(without_kept_bytes(file.text), ()) for name, file in found}
        return replace(unit, files=files)

    return _changed(recipe, setup, read)


def _changed(
    recipe: Recipe, setup: Setup, change: Callable[[Snapshot, Collection[str]], Snapshot]
) -> Recipe:
    if setup.complete:
        return recipe

    def program(snapshot: Snapshot) -> Snapshot:
        code = setup.programs.get(snapshot.name, {}).get(snapshot.api)
        if code is None or len(code.link) != len(snapshot.links):
            return snapshot
        pairs = zip(snapshot.links, code.link, strict=True)
        links = tuple(change(unit, record.files) for unit, record in pairs)
        return replace(change(snapshot, code.files), links=links)

    snapshots = ({api: program(one) for api, one in by_api.items()} for by_api in recipe.snapshots)
    return replace(recipe, snapshots=tuple(snapshots))


def _withheld(unit: Snapshot, locked: Collection[str]) -> Snapshot:
    reached, unread = set(unit.roots), list(unit.roots)
    while unread:
        for include in unit.files[unread.pop()].includes:
            target = include.target
            if target is None or target in reached or target not in unit.files:
                continue
            if not include.spelled or portable_name(target) in locked:
                reached.add(target)
                unread.append(target)
    return replace(unit, files={name: file for name, file in unit.files.items() if name in reached})
