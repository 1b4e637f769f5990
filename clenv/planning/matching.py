"""Whether one device fits one alternative, and if not, why."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clenv.config.layout import Alternative, DeviceEntry
from clenv.config.selectors import Partition, Platform, Selector
from clenv.planning.facts import DeviceFacts
from clenv.planning.inventory import Found, PlatformFacts


def objections(entry: DeviceEntry, alternative: Alternative, found: Found) -> list[str]:
    """Return every reason that a device does not fit; none means that it does."""
    reasons = [
        *_platform_objections(alternative.platform, found.platform),
        *_device_objections(alternative.selector, found.facts),
    ]
    if barred := entry.barred.get(found.platform.api):
        reasons.append(barred)
    if unusable := found.facts._why_unusable():
        reasons.append(unusable)
    if found.facts.compiler_available is False and found.platform.api in entry.compiles:
        reasons.append(f"has no compiler for program {entry.compiles[found.platform.api]!r}")
    if alternative.selector.partition:
        reasons += _partition_objections(alternative.selector.partition, found)
    return reasons


def contains(text: str | None, part: str) -> bool:
    """Search a name as people read it: in any case, and blind to spacing and (R) or (TM)."""

    def plain(words: str) -> str:
        return re.sub(r"\((r|tm)\)|[®™\s]", "", words.casefold())

    return plain(part) in plain(text or "")


def _platform_objections(wanted: Platform, platform: PlatformFacts) -> Iterator[str]:
    if platform.api not in wanted.api:
        yield f"is on {platform.api}, not {' or '.join(wanted.api)}"
    if wanted.name and not contains(platform.name, wanted.name):
        yield f"its platform's name lacks {wanted.name!r}"
    if wanted.vendor and not contains(platform.vendor, wanted.vendor):
        yield f"its platform's vendor is {platform.vendor or 'unknown'}, not {wanted.vendor}"
    if wanted.version:
        words = rf"(?<![\d.]){re.escape(wanted.version)}(?!\d)"
        if not re.search(words, platform.version or "", re.IGNORECASE):
            yield f"its platform's version, {platform.version!r}, lacks {wanted.version!r}"


def _device_objections(wanted: Selector, facts: DeviceFacts) -> Iterator[str]:
    if wanted.type and facts.type != wanted.type:
        yield f"its type is {facts.type or 'unknown'}, not {wanted.type}"
    if wanted.name and not any(contains(n, wanted.name) for n in (facts.name, facts.board_name)):
        yield f"its name lacks {wanted.name!r}"


def _partition_objections(wanted: Partition, found: Found) -> Iterator[str]:
    facts = found.facts
    schemes = facts.partition_properties or ()
    if wanted.affinity:
        if wanted.affinity not in (facts.partition_affinity_domain or ()):
            yield f"cannot be partitioned by {wanted.affinity}"
    elif "equally" not in schemes and (wanted.equally or "by_counts" not in schemes):
        yield "cannot be partitioned" + " equally" * bool(schemes)
    elif wanted.units > (facts.max_compute_units or 0):
        yield f"has {facts.max_compute_units} compute units, too few for a part of {wanted.units}"
