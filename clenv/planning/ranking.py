"""Which devices are better."""

from __future__ import annotations

import re
from typing import Any

from clenv.config.choices import APIS
from clenv.config.layout import PlatformFilter
from clenv.planning.facts import Facts
from clenv.planning.inventory import Found
from clenv.planning.names import numbers_in, vendors_of

CLASSES = ("discrete GPU", "integrated GPU", "accelerator", "CPU", "other device", "emulator")

_EMULATOR = re.compile(r"emulat|simulat|oclgrind|llvmpipe|swiftshader|basic render", re.IGNORECASE)
# The usual lanes in a GPU's compute unit. Unweighted, a small Arc would beat the largest GeForce.
_LANES = {"nvidia": 128, "apple": 128, "amd": 64, "intel": 8}
_OTHER_LANES = 32
# What it means to win on each item of `rank`.
_MERITS = (
    "a better class",
    "more compute capacity",
    "more memory",
    "an earlier PCI address",
    "a newer driver",
)


def device_class(found: Found) -> str:
    """Return the member of CLASSES that a device belongs to."""
    facts = found.facts
    if _EMULATOR.search(f"{facts.name} {found.platform.name}"):
        return "emulator"
    if facts.type == "gpu":
        return "integrated GPU" if facts.host_unified_memory else "discrete GPU"
    return {"accelerator": "accelerator", "cpu": "CPU"}.get(facts.type or "", "other device")


def rank(found: Found) -> tuple[Any, ...]:
    """Return a sort key, best first, that does not depend on the order of platforms."""
    facts = found.facts
    return (
        CLASSES.index(device_class(found)),
        -(facts.max_compute_units or 0) * _lanes(facts),
        # In whole GiB, as drivers keep back a little more on a card that has a display.
        # A CPU's drivers all have the same memory, whatever share of it they report.
        0 if facts.type == "cpu" else -round((facts.global_mem_size or 0) / 2**30),
        (facts.pci is None, facts.pci or ""),
        (*(-number for number in numbers_in(facts.driver_version)), 1),
        found.platform.name,
        found.platform.version or "",
        found.platform.api,
        facts.name,
        facts.uuid or "",
        found.position,
    )


def preference(platform: PlatformFilter, found: Found) -> tuple[int, int]:
    """Return the sort key that goes before `rank`. The default order of APIs yields to class."""
    kind = CLASSES.index(device_class(found)) if platform.api == APIS else 0
    return kind, platform.api.index(found.platform.api)


def advantage(platform: PlatformFilter, winner: Found, loser: Found) -> str:
    """Say what puts one match before another."""
    own, other = preference(platform, winner), preference(platform, loser)
    if own[0] == other[0] and own != other:
        return f"{winner.platform.api} comes before {loser.platform.api}"
    if device_class(winner) != device_class(loser):
        return f"{device_class(winner)} comes before {device_class(loser)}"
    for merit, first, second in zip(_MERITS, rank(winner), rank(loser), strict=False):
        if first != second:
            return f"the chosen one has {merit}"
    return "an equal, later by name or position"


def _lanes(facts: Facts) -> int:
    if facts.type != "gpu":
        return 1
    vendors = vendors_of(facts.vendor, facts.vendor_id)
    return next((lanes for name, lanes in _LANES.items() if name in vendors), _OTHER_LANES)
