"""The state of the OpenCL drivers."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from clenv.doctor.findings import Finding
from clenv.doctor.isolation import Outcome, Prober
from clenv.doctor.registrations import (
    Registration,
    installed_gpu_drivers,
    registered,
    vendors_folder,
)
from clenv.planning.inventory import Inventory, PlainPlatform
from clenv.planning.inventory_models import InventoryRecord
from clenv.planning.names import vendors_of

_INSTALL = "Install your GPU's OpenCL driver, or the extra pyclenv[cpu] to run on the CPU."


def examine_opencl(prober: Prober, findings: list[Finding]) -> tuple[Inventory, Prober]:
    """Add findings. Return the platforms, and a prober that avoids drivers which are fatal."""
    registrations = registered()
    # One fatal driver takes the loader down with it, and would hide all the others.
    harmless = [one for one in registrations if _survives_loading(one, prober, findings)]
    if harmless != registrations:
        prober = _with_only(harmless, prober)
    listing = prober.run("list_devices", "opencl")
    if listing.failure and harmless and not _list_with([], prober).failure:
        alone = {one: _list_with([one], prober) for one in harmless}
        findings += [_fatal(one, outcome) for one, outcome in alone.items() if outcome.failure]
        prober = _with_only([one for one in harmless if not alone[one].failure], prober)
        listing = prober.run("list_devices", "opencl")
    if listing.failure:
        message = f"Listing OpenCL's devices {listing.detail}."
        remedy = "Reinstall pyopencl and the OpenCL drivers. On a slow machine, raise --timeout."
        findings.append(Finding("error", f"driver-{listing.failure}", message, remedy))
        return Inventory(platforms=()), prober
    inventory = InventoryRecord.model_validate(listing.value["inventory"]).plain()
    findings += _from_notes(listing.value["notes"], inventory)
    findings += _duplicates(inventory.platforms, listing.value["loader_order"])
    findings += map(_empty, (one for one in inventory.platforms if not one.devices))
    findings += _unregistered(registrations, inventory, prober)
    return inventory, prober


def _with_only(registrations: Sequence[Registration], prober: Prober) -> Prober:
    folder = prober.folder()
    for index, registration in enumerate(registrations):
        (folder / f"{index:03}.icd").write_text(registration.library, errors="surrogateescape")
    return prober.with_variables(OCL_ICD_VENDORS=str(folder), OCL_ICD_FILENAMES=None)


def _list_with(registrations: Sequence[Registration], prober: Prober) -> Outcome:
    return _with_only(registrations, prober).run("list_devices", "opencl")


def _survives_loading(one: Registration, prober: Prober, findings: list[Finding]) -> bool:
    if one.unreadable:
        remedy = "Make it a readable file whose one line names the driver's library, or remove it."
        findings.append(Finding("warning", "icd-broken", f"{one.source} {one.unreadable}.", remedy))
        return True
    outcome = prober.run("load_driver", one.library)
    if outcome.failure:
        findings.append(_fatal(one, outcome))
    elif reason := outcome.value.get("unloadable"):
        message = f"{one.source} names {one.library!r}, which cannot be used: {reason}."
        remedy = f"Reinstall that driver, or {_removal(one)}."
        if one.library != one.library.strip():
            remedy = "Remove the spaces or line ends around the name."
        findings.append(Finding("warning", "icd-broken", message, remedy))
    elif not outcome.value["platforms"]:
        message = f"The driver {one.library}, named by {one.source}, offers no platform."
        remedy = f"Check that its hardware is here and its module loaded, or {_removal(one)}."
        findings.append(Finding("warning", "icd-idle", message, remedy))
    return not outcome.failure


def _removal(one: Registration) -> str:
    return f"remove {one.source}" if one.source.endswith(".icd") else f"take it out of {one.source}"


def _fatal(one: Registration, outcome: Outcome) -> Finding:
    message = f"The driver {one.library}, named by {one.source}, {outcome.detail}."
    remedy = f"It stops every OpenCL program. Update or reinstall it, or {_removal(one)}."
    remedy += " On a slow machine, raise --timeout." * (outcome.failure == "hung")
    return Finding("error", f"driver-{outcome.failure}", message, remedy)


def _from_notes(notes: Sequence[str], inventory: Inventory) -> Iterator[Finding]:
    failures = [note for note in notes if "no driver offers a device" not in note]
    for note in failures:
        # A note is one sentence on the fault, then its remedy.
        message, _, remedy = note.rpartition("). ")
        code = "no-pyopencl" if "cannot be imported" in note else "platform-failed"
        yield Finding("warning", code, f"{message}).", remedy)
    if not inventory.platforms and not failures:
        message = f"No OpenCL driver (ICD) offers a platform. The loader reads {vendors_folder()}."
        yield Finding("warning", "no-icd", message, _INSTALL)


def _duplicates(
    platforms: Sequence[PlainPlatform], loader_order: Sequence[int | None]
) -> Iterator[Finding]:
    listed = [platforms[position] for position in loader_order if position is not None]
    for name, count in Counter(platform.name for platform in listed).items():
        if count > 1:
            versions = "; ".join(one.version or "unknown" for one in listed if one.name == name)
            yield Finding(
                "warning",
                "duplicate-platform",
                f"The platform {name} is listed {count} times ({versions}).",
                f"Keep one of its entries in {vendors_folder()}, OCL_ICD_FILENAMES and the extra "
                "pyclenv[cpu], or choose between versions with `version` under `platforms`.",
            )


def _empty(platform: PlainPlatform) -> Finding:
    remedy = {
        "rusticl": "Set RUSTICL_ENABLE to your GPU's Mesa driver, such as radeonsi or iris.",
        "Portable Computing Language": "Check POCL_DEVICES, and that PoCL's cache is writable.",
    }.get(
        platform.name,
        "If its hardware is here, check its kernel module, and your access to /dev/dri and "
        "/dev/kfd (the groups render and video). If not, this is harmless.",
    )
    return Finding("note", "platform-empty", f"The platform {platform.name} has no device.", remedy)


def _unregistered(
    registrations: Sequence[Registration], inventory: Inventory, prober: Prober
) -> Iterator[Finding]:
    named = {Path(one.library).name.partition(".so")[0] for one in registrations}
    served = {
        vendor
        for found in inventory.found()
        if found.facts.type == "gpu"
        for vendor in vendors_of(found.platform.vendor)
    }
    for vendor, library in installed_gpu_drivers():
        if vendor in served or library.name.partition(".so")[0] in named:
            continue
        if (prober.run("load_driver", str(library)).value or {}).get("platforms"):
            folder, quoted = vendors_folder(), shlex.quote(str(library))
            icd = shlex.quote(str(folder / f"{vendor}.icd"))
            yield Finding(
                "warning",
                "icd-unregistered",
                f"The GPU driver {library} is installed, but no .icd file names it.",
                f"Run `mkdir -p {shlex.quote(str(folder))} && echo {quoted} > {icd}`, as root if "
                f"need be, or set OCL_ICD_FILENAMES={quoted}.",
            )
