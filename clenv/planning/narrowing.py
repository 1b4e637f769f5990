"""CLENV_DEVICE and PYOPENCL_CTX: the devices that a variable leaves to choose from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from clenv.errors import ConfigError, SelectionError
from clenv.planning.identity import identities
from clenv.planning.inventory import Found, Inventory
from clenv.planning.matching import mismatches
from clenv.planning.ranking import preference, rank


class Narrowing(NamedTuple):
    """A variable as it was set, and the (platform, device) positions that it keeps."""

    setting: str
    positions: frozenset[tuple[int, int]]

    def keeps(self, found: Found) -> bool:
        return (found.platform_position, found.position) in self.positions


def by_clenv_device(text: str, inventory: Inventory) -> Narrowing:
    """Keep the devices that fit every term. A number keeps only the nth of those, best first."""
    from clenv.planning.terms import read_terms

    setting = f'CLENV_DEVICE="{text}"'
    try:
        platform, selector = read_terms(text)
    except ValueError as error:
        raise ConfigError(f"{setting}: {error}") from None
    devices = sorted(inventory.found(), key=rank)
    kept = [found for found in devices if not mismatches(platform, selector, found)]
    if isinstance(selector.pick, int):
        identity = identities(devices)
        kept.sort(key=lambda found: preference(platform, found))
        wanted = list(dict.fromkeys(identity[found] for found in kept))[selector.pick :][:1]
        kept = [found for found in kept if identity[found] in wanted]
    return Narrowing(setting, frozenset((d.platform_position, d.position) for d in kept))


def by_pyopencl_ctx(
    text: str, inventory: Inventory, loader_order: Sequence[int | None] | None = None
) -> Narrowing:
    """Keep what pyopencl would take: PLATFORM[:DEVICE,...], by the driver's index or by name."""
    setting = f'PYOPENCL_CTX="{text}"'
    platform_answer, _, device_answers = text.partition(":")
    if ":" in device_answers:
        raise ConfigError(f"{setting} has too many parts. Write PLATFORM:DEVICE, as in 0:1.")
    if loader_order is None:
        loader_order = [i for i, p in enumerate(inventory.platforms) if p.api == "opencl"]
    names = ["(failed)" if i is None else inventory.platforms[i].name for i in loader_order]
    # Of several names that fit, pyopencl takes the last platform and the first device.
    position = loader_order[_answered(setting, platform_answer, names, "platform")[-1]]
    if position is None:
        return Narrowing(setting, frozenset())
    names = [facts.name for facts in inventory.platforms[position].devices]
    kept = (_answered(setting, answer, names, "device")[0] for answer in device_answers.split(","))
    return Narrowing(setting, frozenset((position, device) for device in kept))


def _answered(setting: str, answer: str, names: Sequence[str], what: str) -> list[int]:
    answer = answer.strip() or "0"
    if re.fullmatch("[0-9]{1,9}", answer) and int(answer) < len(names):
        return [int(answer)]
    if fitting := [index for index, name in enumerate(names) if answer.lower() in name.lower()]:
        return fitting
    listed = ", ".join(f"{index} {name}" for index, name in enumerate(names)) or "none"
    raise SelectionError(
        f"{setting} names no OpenCL {what} here. The {what}s are: {listed}. Correct or unset it."
    )
