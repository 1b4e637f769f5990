"""Which devices are better, and which are one piece of hardware."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Any

from clenv.planning.inventory import Found

CLASSES = ("discrete GPU", "integrated GPU", "accelerator", "CPU", "other device", "emulator")

_EMULATOR = re.compile(r"emulat|simulat|oclgrind|llvmpipe|swiftshader|basic render", re.IGNORECASE)


def device_class(found: Found) -> str:
    """Return the member of CLASSES that a device belongs to."""
    facts = found.facts
    if _EMULATOR.search(f"{facts.name} {found.platform.name}"):
        return "emulator"
    if facts.type == "gpu":
        return "integrated GPU" if facts.host_unified_memory else "discrete GPU"
    return {"accelerator": "accelerator", "cpu": "CPU"}.get(facts.type or "", "other device")


def numbers_in(text: str | None) -> tuple[int, ...]:
    """Return the numbers of a version text, for comparing."""
    return tuple(int(number) for number in re.findall(r"\d{1,18}", text or "", re.ASCII))


def rank(found: Found) -> tuple[Any, ...]:
    """Return a sort key, best first, that does not depend on the order of platforms."""
    facts = found.facts
    return (
        CLASSES.index(device_class(found)),
        -(facts.max_compute_units or 0),
        # In whole GiB, as drivers keep back a little more on a card that has a display.
        -round((facts.global_mem_size or 0) / 2**30),
        (facts.pci is None, facts.pci or ""),
        (facts.uuid is None, facts.uuid or "") if facts.type != "cpu" else (False, ""),
        (*(-number for number in numbers_in(facts.driver_version)), 1),
        found.platform.name,
        found.platform.version or "",
        found.position,
        facts.name,
    )


def identities(devices: Iterable[Found]) -> dict[Found, Hashable]:
    """Give devices the same key where they are the same hardware."""
    devices = sorted(devices, key=rank)
    # One driver may give a card's UUID and PCI address where another gives the address alone.
    uuid_at = {d.facts.pci: d.facts.uuid for d in reversed(devices) if d.facts.pci and d.facts.uuid}
    cpus_seen: dict[int, int] = {}
    keys: dict[Found, Hashable] = {}
    for device in devices:
        facts = device.facts
        if facts.type == "cpu" and device_class(device) == "CPU":
            # Drivers make up a CPU's UUID, so it cannot tell one processor from another.
            nth = cpus_seen[device.platform_position] = (
                cpus_seen.get(device.platform_position, 0) + 1
            )
            keys[device] = ("cpu", nth)
        elif known := facts.uuid or uuid_at.get(facts.pci or "") or facts.pci:
            keys[device] = known
        else:
            keys[device] = (device.platform_position, device.position)
    return keys
